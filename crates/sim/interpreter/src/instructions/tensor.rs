//! The tensor cores' `mma` and `wmma`.
//!
//! Every shape is made of tiles with eight rows, in which row `r` is spread over lanes `4r` to `4r + 3`. A tile of A or
//! of B, whose rows are its columns, takes one register. A tile of sums has eight columns, two to a lane. PTX fixes
//! this layout for `mma`, and leaves `wmma`'s open, which gets the same.

use super::control::effect;
use super::formula::scalar;
use super::{collective, half, memory, moves, special};
use crate::code::Class::{Narrow, Wide};
use crate::code::{Lanes, Op, Step};
use crate::decode::{Address, Decoder, Limit, Lowered, Type, Value, require};
use crate::machine::{Context, Warp};
use crate::softfloat::{self, Rounding};

#[derive(Clone, Copy, PartialEq)]
enum Element {
    F16,
    Bf16,
    Tf32,
    F32,
    F64,
    E4m3,
    E5m2,
    S32,
    S8,
    U8,
    S4,
    U4,
    B1,
}
use Element::*;

/// In the order of [`Element`], with their bits.
const ELEMENTS: [(&str, Element, u32); 13] = [
    ("f16", F16, 16),
    ("bf16", Bf16, 16),
    ("tf32", Tf32, 32),
    ("f32", F32, 32),
    ("f64", F64, 64),
    ("e4m3", E4m3, 8),
    ("e5m2", E5m2, 8),
    ("s32", S32, 32),
    ("s8", S8, 8),
    ("u8", U8, 8),
    ("s4", S4, 4),
    ("u4", U4, 4),
    ("b1", B1, 1),
];

impl Element {
    fn take(d: &mut Decoder) -> Option<Self> {
        d.take(|word| ELEMENTS.iter().find(|element| element.0 == word)).map(|element| element.1)
    }

    fn bits(self) -> u32 {
        ELEMENTS[self as usize].2
    }

    fn register(self) -> Type {
        if self == F64 { Type::B64 } else { Type::B32 }
    }

    fn per_register(self) -> u32 {
        self.register().bits() / self.bits()
    }

    /// An `f64` holds every element exactly, and every sum of integers.
    fn value(self, register: u64, index: u32) -> f64 {
        let bits = register >> (index * self.bits()) & u64::MAX >> (64 - self.bits());
        match self {
            F16 => half::f16_to_f32(bits as u32).into(),
            Bf16 => f32::from_bits((bits as u32) << 16).into(),
            Tf32 => f32::from_bits(bits as u32 & !0x1fff).into(),
            F32 => f32::from_bits(bits as u32).into(),
            F64 => f64::from_bits(bits),
            E4m3 => softfloat::E4M3.widen(bits),
            E5m2 => softfloat::E5M2.widen(bits),
            S32 | S8 | S4 => ((bits << (64 - self.bits())) as i64 >> (64 - self.bits())) as f64,
            U8 | U4 | B1 => bits as f64,
        }
    }

    fn round(self, sum: f64, saturates: bool) -> u64 {
        match self {
            F16 => softfloat::F16.narrow(sum, Rounding::Nearest),
            F32 => softfloat::F32.narrow(sum, Rounding::Nearest),
            S32 if saturates => sum as i32 as u64,
            S32 => sum as i64 as u64,
            _ => sum.to_bits(),
        }
    }
}

/// A mode holds up to two elements and two small numbers, above the byte that says how memory is reached.
fn mode(elements: [Element; 2], numbers: [u32; 2]) -> u32 {
    u32::from_le_bytes([0, elements[0] as u8, elements[1] as u8, (numbers[0] | numbers[1] << 4) as u8])
}

fn from_mode(mode: u32) -> ([Element; 2], [u32; 2]) {
    let [_, first, second, numbers] = mode.to_le_bytes();
    ([first, second].map(|index| ELEMENTS[usize::from(index)].1), [numbers & 15, numbers >> 4].map(u32::from))
}

/// M, N and K, from a modifier such as `m16n8k8`.
fn shape(d: &mut Decoder) -> Lowered<[u32; 3]> {
    let parse = |word: &str| {
        let (m, rest) = word.strip_prefix('m')?.split_once('n')?;
        let (n, k) = rest.split_once('k')?;
        let [m, n, k] = [m.parse().ok()?, n.parse().ok()?, k.parse().ok()?];
        (matches!(m, 8 | 16 | 32) && matches!(n, 8 | 16 | 32) && (4..=256).contains(&k)).then_some([m, n, k])
    };
    d.take(parse).ok_or(Limit::Instruction)
}

pub fn lower(d: &mut Decoder, name: &str) -> Lowered {
    d.ignore(&["sync", "aligned"]);
    match if name == "mma" { 0 } else { d.required(&["mma", "load", "store"])? } {
        0 => multiply(d),
        way => transfer(d, way == 1),
    }
}

fn multiply(d: &mut Decoder) -> Lowered {
    // The loads have already put the elements in place.
    d.ignore(&["row", "col", "popc", "rn"]);
    let ([m, n, k], saturates, differs) = (shape(d)?, d.has("satfinite"), d.choice(&["xor", "and"]) == Some(0));
    let [result, a, b, start] = match std::iter::from_fn(|| Element::take(d)).collect::<Vec<_>>()[..] {
        [result, start] => [result, F16, F16, start],
        [result, a, b, start] if a.bits() == b.bits() => [result, a, b, start],
        _ => return Err(Limit::Instruction),
    };
    let [rows, columns, depth] = [m / 8, n / 8, k / (4 * a.per_register())].map(|tiles| tiles as usize);
    let mut fragment = |operand: usize, element: Element, least: usize| {
        let registers = d.read_parts(d.operand(operand)?, element.register())?;
        if registers.len() >= least { Ok(registers) } else { Err(Limit::Instruction) }
    };
    let (left, right) = (fragment(1, a, rows * depth)?, fragment(2, b, columns * depth)?);
    let starts = fragment(3, start, 2 * rows * columns / start.per_register() as usize)?;
    // The first leaves out `m8n8k4` of halves, in which each eighth of a warp has matrices of its own.
    require(depth > 0 && matches!(result, F16 | F32 | F64 | S32) && (!saturates || result == S32))?;
    collective::converge(d);
    let widen = scalar(Wide, |[register, ..], mode| {
        let ([element, _], [index, _]) = from_mode(mode);
        element.value(register, index).to_bits()
    });
    let narrow = scalar(result.register().class(), |[sum, ..], mode| {
        let ([element, _], [saturates, _]) = from_mode(mode);
        element.round(f64::from_bits(sum), saturates == 1)
    });
    let mut sums = Vec::new();
    for index in 0..2 * (rows * columns) as u32 {
        let (row, column, each) = (index as usize / 2 % rows, index as usize / 2 / rows, start.per_register());
        let mut sum = d.apply(widen.mode(mode([start; 2], [index % each, 0])), &[starts[(index / each) as usize]]);
        for step in 0..depth {
            let action = effect(add_products).mode(mode([a, b], [index % 2, differs.into()]));
            sum = d.compute(action, Wide, &[sum, left[step * rows + row], right[column * depth + step]]);
        }
        sums.push(d.apply(narrow.mode(mode([result; 2], [saturates.into(), 0])), &[sum]));
    }
    let registers: Vec<_> =
        sums.chunks(result.per_register() as usize).flat_map(|parts| moves::pack(d, parts, result.bits())).collect();
    d.write_parts(d.operand(0)?, &registers, result.register())
}

/// Adds a tile of A times a tile of B to the first or the second of each lane's two sums.
fn add_products(warp: &mut Warp, op: &Op, _: &mut Context) -> Step {
    let ([a, b], [second, differs]) = from_mode(op.mode);
    let mut sums: Lanes<f64> = warp.registers.lanes::<u64>(op.slots[1]).map(f64::from_bits);
    for index in 0..a.per_register() {
        let [left, right]: [Lanes<f64>; 2] = [(a, 2), (b, 3)].map(|(element, slot)| {
            std::array::from_fn(|lane| element.value(warp.registers.get(op.slots[slot], lane), index))
        });
        for (lane, sum) in sums.iter_mut().enumerate() {
            let (row, column) = (lane / 4, lane % 4 * 2 + second as usize);
            for (&x, &y) in left[4 * row..][..4].iter().zip(&right[4 * column..]) {
                *sum = match a {
                    F64 => x.mul_add(y, *sum),
                    _ if differs == 1 => *sum + (x - y).abs(),
                    _ => *sum + x * y,
                };
            }
        }
    }
    warp.registers.set_each(op.slots[0], &sums.map(f64::to_bits));
    Step::NEXT
}

/// `wmma.load` and `wmma.store`.
fn transfer(d: &mut Decoder, loads: bool) -> Lowered {
    let (matrix, by_rows) = (d.required(&["a", "b", "c", "d"])?, d.required(&["row", "col"])? == 0);
    let ([m, n, k], via) = (shape(d)?, memory::space(d));
    let element = Element::take(d).ok_or(Limit::Instruction)?;
    // As its tiles lie: the fragment's rows and columns, how many neighbours a lane has, and whether memory agrees.
    let (rows, columns, run, contiguous) = match matrix {
        0 => (m, k, element.per_register(), by_rows),
        1 => (n, k, element.per_register(), !by_rows),
        _ => (m, n, 2, by_rows),
    };
    let (down, across, bits) = (rows / 8, columns / (4 * run), element.bits());
    require(across > 0 && loads != (matrix == 3) && (bits >= 8 || contiguous && matrix <= 1) && run * bits >= 32)?;
    let start = d.address(usize::from(loads), via)?;
    let stride = match d.operands.len() {
        2 => d.narrow(if contiguous { columns } else { rows }),
        _ => d.input(2, Type::B32)?,
    };
    collective::converge(d);
    let (lane, class) = (special::register(d, "%laneid")?, d.graph.class(start.base));
    let group = d.apply(scalar(Narrow, |[lane, ..], _| lane / 4), &[lane]);
    let member = d.apply(scalar(Narrow, |[lane, ..], run| lane % 4 * u64::from(run)).mode(run), &[lane]);
    let locate = scalar(class, |[base, line, stride, within], bits| {
        base.wrapping_add(line.wrapping_mul(stride).wrapping_add(within).wrapping_mul(bits.into()) / 8)
    });
    // Elements move a register at a time if they are neighbours in memory, and else one by one.
    let together = if contiguous { element.per_register() } else { 1 };
    let mut places = Vec::new();
    for tile in 0..down * across {
        let (row, column) = if matrix == 1 { (tile / across, tile % across) } else { (tile % down, tile / down) };
        for index in (0..run).step_by(together as usize) {
            let row = moves::displace(d, group, (8 * row).into());
            let column = moves::displace(d, member, (4 * run * column + index).into());
            let (line, within) = if contiguous { (row, column) } else { (column, row) };
            places.push(Address { base: d.apply(locate.mode(bits), &[start.base, line, stride, within]), ..start });
        }
    }
    let (pieces, piece_bits) = ((element.per_register() / together) as usize, bits * together);
    if loads { load(d, &places, pieces, piece_bits, element) } else { store(d, &places, pieces, piece_bits, element) }?;
    // The other lanes may go on to use this one's part of memory.
    collective::converge(d);
    Ok(())
}

/// Each register is made of `pieces` places of `bits` bits.
fn load(d: &mut Decoder, places: &[Address], pieces: usize, bits: u32, element: Element) -> Lowered {
    let register = |places: &[Address]| -> Value {
        let parts: Vec<_> = places.iter().map(|&place| memory::load(d, place, bits / 8)[0]).collect();
        moves::pack(d, &parts, bits)[0]
    };
    let registers: Vec<_> = places.chunks(pieces).map(register).collect();
    // A fragment of halves has eight registers whatever its shape, and repeats itself.
    let count = d.read_parts(d.operand(0)?, element.register())?.len().max(registers.len());
    let registers: Vec<_> = registers.into_iter().cycle().take(count).collect();
    d.write_parts(d.operand(0)?, &registers, element.register())
}

fn store(d: &mut Decoder, places: &[Address], pieces: usize, bits: u32, element: Element) -> Lowered {
    let registers = d.read_parts(d.operand(1)?, element.register())?;
    require(registers.len() * pieces == places.len())?;
    for (places, register) in places.chunks(pieces).zip(registers) {
        for (&place, part) in places.iter().zip(moves::unpack(d, &[register], pieces, bits)) {
            memory::store(d, place, bits / 8, &[part]);
        }
    }
    Ok(())
}
