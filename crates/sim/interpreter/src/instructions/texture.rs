//! Reads of texture objects, and reads and writes of surface objects.
//!
//! An op's inputs start with the object, and two wide values that hold x, y, z and the layer.

use super::control::effect;
use super::{memory, moves};
use crate::FaultKind;
use crate::code::{Class, Handler, LANES, Op, Slot, Step, each_lane};
use crate::decode::{Action, Decoder, Limit, Lowered, Type, Value, require};
use crate::machine::{Context, Via, Warp};
use crate::texture::{Point, Texture};
use culprit_ptx::OperandKind;
use std::sync::Arc;

/// Each has how many coordinates, and whether a layer comes before them.
const GEOMETRIES: [(&str, usize, bool); 7] = [
    ("1d", 1, false),
    ("2d", 2, false),
    ("3d", 3, false),
    ("a1d", 1, true),
    ("a2d", 2, true),
    ("cube", 3, false),
    ("acube", 3, true),
];

/// How a texture is read. The gathers follow, one for each channel.
const SAMPLE: u8 = 0;
const FETCH: u8 = 1;
const ON_CUBE: u8 = 2;
const GATHER: u8 = 3;

/// What a surface does about a place outside it.
const OUTSIDE: [&str; 3] = ["trap", "clamp", "zero"];
const TRAP: u8 = 0;
const CLAMP: u8 = 1;

/// The object and the place that an instruction names.
struct Place {
    inputs: Vec<Value>,
    axes: usize,
    on_cube: bool,
}

/// A mode that holds a way, and a count of axes or bytes.
fn action(handler: Handler, way: u8, count: usize) -> Action {
    effect(handler).mode(u32::from_le_bytes([Via::Global as u8, 0, way, count as u8]))
}

fn way_and_count(op: &Op) -> (u8, usize) {
    let [.., way, count] = op.mode.to_le_bytes();
    (way, count.into())
}

fn place(d: &mut Decoder, operand: usize) -> Lowered<Place> {
    let (name, axes, layered) =
        d.take(|word| GEOMETRIES.into_iter().find(|geometry| geometry.0 == word)).ok_or(Limit::Instruction)?;
    let OperandKind::Coordinates(inside) = &d.operand(operand)?.kind else { return Err(Limit::Instruction) };
    let [object, given] = &inside[..] else { return Err(Limit::Instruction) };
    let (object, given) = (d.read(object, Type::B64)?, d.read_parts(given, Type::B32)?);
    let mut parts = [d.narrow(0); 4];
    let first = usize::from(layered);
    parts[..axes].copy_from_slice(given.get(first..first + axes).ok_or(Limit::Instruction)?);
    if layered {
        parts[3] = given[0];
    }
    Ok(Place { inputs: [vec![object], moves::pack(d, &parts, 32)].concat(), axes, on_cube: name.ends_with("cube") })
}

pub fn lower_texture(d: &mut Decoder, gathers: bool) -> Lowered {
    let channel = if gathers { Some(d.required(&["r", "g", "b", "a"])? as u8) } else { None };
    d.ignore(&["base"]);
    let extras = d.choice(&["level", "grad"]).map_or(0, |index| index + 1);
    let Place { mut inputs, axes, on_cube } = place(d, 1)?;
    d.required(&["v4"])?;
    let ty = d.ty_among(&[Type::U32, Type::S32, Type::F32])?;
    let whole = d.ty_among(&[Type::S32, Type::F32])? == Type::S32;
    // Offsets and depth comparisons, which CUDA C++ cannot ask for, would follow.
    require(d.operands.len() == 2 + extras)?;
    let way = match (channel, whole, on_cube, extras) {
        (Some(channel), false, false, 0) => GATHER + channel,
        (None, true, false, 0) => FETCH,
        (None, false, true, 0 | 1) => ON_CUBE,
        (None, false, false, _) => SAMPLE,
        _ => return Err(Limit::Instruction),
    };
    let detail = match extras {
        0 => d.narrow(0),
        1 => d.input(2, Type::F32)?,
        _ => {
            let mut steps = [d.narrow(0); 6];
            for (operand, step) in (2..).zip(steps.chunks_mut(3)) {
                let given = d.read_parts(d.operand(operand)?, Type::F32)?;
                step[..axes].copy_from_slice(given.get(..axes).ok_or(Limit::Instruction)?);
            }
            let pairs = steps.chunks(2).flat_map(|pair| moves::pack(d, pair, 32));
            let operands: Vec<_> = [inputs[0]].into_iter().chain(pairs).collect();
            d.compute(action(find_detail, 0, 0), Class::Narrow, &operands)
        }
    };
    inputs.push(detail);
    let words = [d.temporary(Class::Wide), d.temporary(Class::Wide)];
    d.emit(action(read_texture, way, axes), &words, &inputs);
    let parts = moves::unpack(d, &words, 4, 32);
    d.write_parts(d.operand(0)?, &parts, ty)
}

pub fn lower_surface(d: &mut Decoder, loads: bool) -> Lowered {
    d.required(&["b"])?;
    memory::ignore_hints(d);
    let Place { inputs, .. } = place(d, usize::from(loads))?;
    let (outside, (ty, count)) = (d.required(&OUTSIDE)? as u8, memory::shape(d)?);
    let bytes = count * ty.bits() as usize / 8;
    require(bytes <= 16)?;
    if loads {
        let words = [d.temporary(Class::Wide), d.temporary(Class::Wide)];
        d.emit(action(read_surface, outside, bytes), &words, &inputs);
        let parts = moves::unpack(d, &words, count, ty.bits());
        let parts: Vec<_> = parts.into_iter().map(|part| moves::extend(d, part, ty)).collect();
        return d.write_parts(d.operand(0)?, &parts, ty);
    }
    let parts = d.read_parts(d.operand(1)?, ty)?;
    require(parts.len() == count)?;
    let words = moves::pack(d, &parts, ty.bits());
    d.emit(action(write_surface, outside, bytes), &[], &[inputs, words].concat());
    Ok(())
}

/// Gives each running lane's answer, from the texture that `object` names there. On `None`, a fault has been recorded.
fn each_object(
    warp: &mut Warp,
    op: &Op,
    context: &mut Context,
    object: Slot,
    answer: impl Fn(&mut Warp, &mut Context, usize, &Texture) -> Option<u128>,
) -> Option<[u128; LANES]> {
    let (mut answers, mut last) = ([0; LANES], None::<(u64, Arc<Texture>)>);
    for lane in each_lane(warp.registers.mask) {
        let handle = warp.registers.get(object, lane);
        last = last.filter(|last| last.0 == handle).or_else(|| Some((handle, context.grid.host.texture(handle)?)));
        let Some((_, texture)) = &last else {
            context.fault(warp, op, lane, FaultKind::IllegalAddress, None);
            return None;
        };
        answers[lane] = answer(warp, context, lane, texture)?;
    }
    Some(answers)
}

/// Puts answers in an op's two wide outputs.
fn deliver(warp: &mut Warp, op: &Op, answers: Option<[u128; LANES]>) -> Step {
    let Some(answers) = answers else { return Step::LEAVE };
    warp.registers.set_each(op.slots[0], &answers.map(|answer| answer as u64));
    warp.registers.set_each(op.slots[1], &answers.map(|answer| (answer >> 64) as u64));
    Step::NEXT
}

fn halves(warp: &Warp, slot: Slot, lane: usize) -> [u32; 2] {
    let both = warp.registers.get(slot, lane);
    [both as u32, (both >> 32) as u32]
}

fn find_detail(warp: &mut Warp, op: &Op, context: &mut Context) -> Step {
    let answers = each_object(warp, op, context, op.slots[1], |warp, _, lane, texture| {
        let [[a, b], [c, d], [e, f]] = [2, 3, 4].map(|slot| halves(warp, op.slots[slot], lane).map(f32::from_bits));
        Some(texture.detail([[a, b, c], [d, e, f]]).to_bits().into())
    });
    let Some(answers) = answers else { return Step::LEAVE };
    warp.registers.set_each(op.slots[0], &answers.map(|answer| answer as u64));
    Step::NEXT
}

fn read_texture(warp: &mut Warp, op: &Op, context: &mut Context) -> Step {
    let (way, axes) = way_and_count(op);
    let answers = each_object(warp, op, context, op.slots[2], |warp, context, lane, texture| {
        let [[x, y], [z, layer]] = [3, 4].map(|slot| halves(warp, op.slots[slot], lane));
        let detail = f32::from_bits(warp.registers.get(op.slots[5], lane) as u32);
        let point = Point { at: [x, y, z].map(f32::from_bits), axes, layer, on_cube: false };
        let read = &mut |address, bytes| context.read(warp, op, lane, (Via::Global, address), bytes);
        let texel = match way {
            SAMPLE => texture.sample(point, detail, read),
            FETCH => texture.fetch([x, y, z | layer], read),
            ON_CUBE => texture.sample(Point::towards(point.at, layer), detail, read),
            _ => texture.gather(point, (way - GATHER).into(), read),
        };
        Some(texel?.iter().rfold(0, |all, &channel| all << 32 | u128::from(channel)))
    });
    deliver(warp, op, answers)
}

/// The address that a lane means, whose x counts bytes, or `Some(None)` if the access is dropped. On `None`, the fault
/// has been recorded. The op's coordinates start at slot `first`.
fn locate(
    warp: &mut Warp,
    op: &Op,
    context: &mut Context,
    (lane, first): (usize, usize),
    surface: &Texture,
) -> Option<Option<(Via, u64)>> {
    let ((outside, bytes), level) = (way_and_count(op), &surface.levels[0]);
    let [[x, y], [z, layer]] = [first, first + 1].map(|slot| halves(warp, op.slots[slot], lane));
    let [width, height, depth] = level.extent.map(i64::from);
    let last = [(width * i64::from(surface.texel_bytes()) - bytes as i64).max(0), height - 1, depth - 1];
    let wanted = [x, y, z | layer].map(|coordinate| i64::from(coordinate as i32));
    let [x, y, z] = [0, 1, 2].map(|axis| wanted[axis].clamp(0, last[axis]));
    if [x, y, z] == wanted || outside == CLAMP {
        return Some(Some((Via::Global, level.locate(x as u64, y as u32, z as u32))));
    }
    if outside == TRAP {
        context.fault(warp, op, lane, FaultKind::IllegalAddress, None);
        return None;
    }
    Some(None)
}

fn read_surface(warp: &mut Warp, op: &Op, context: &mut Context) -> Step {
    let answers = each_object(warp, op, context, op.slots[2], |warp, context, lane, surface| {
        let address = locate(warp, op, context, (lane, 3), surface)?;
        address.map_or(Some(0), |address| context.read(warp, op, lane, address, way_and_count(op).1 as u32))
    });
    deliver(warp, op, answers)
}

fn write_surface(warp: &mut Warp, op: &Op, context: &mut Context) -> Step {
    let done = each_object(warp, op, context, op.slots[0], |warp, context, lane, surface| {
        let [low, high] = [3, 4].map(|slot| u128::from(warp.registers.get(op.slots[slot], lane)));
        if let Some(address) = locate(warp, op, context, (lane, 1), surface)? {
            context.write(warp, op, lane, address, way_and_count(op).1 as u32, low | high << 64)?;
        }
        Some(0)
    });
    if done.is_some() { Step::NEXT } else { Step::LEAVE }
}
