//! Instructions in which the lanes of a warp meet: shuffles, votes, matches, reductions and `bar.warp.sync`.
//!
//! Usually all the lanes that the member mask names are running together. If not, those that come first wait, and the
//! others may arrive at another instruction of the same kind, even in another function.
//!
//! An op's slots are its result, its predicate result, the member mask, and up to three inputs.

use super::control::effect;
use crate::code::{Bank, Class, LANES, Lanes, Op, Step, each_lane, first_lane};
use crate::decode::{Action, Decoder, Kind, Limit, Lowered, Type, Value};
use crate::machine::{Context, Strand, Warp};
use crate::vectors::{Handlers, Isa, lanes_where, per_lane, vectorised};

const SHUFFLES: [&str; 4] = ["up", "down", "bfly", "idx"];
const VOTES: [&str; 4] = ["all", "any", "uni", "ballot"];
const REDUCTIONS: [&str; 6] = ["add", "min", "max", "and", "or", "xor"];

/// A mode is one of these, plus the index of a variant.
const SYNC: u32 = 0x00;
const SHUFFLE: u32 = 0x10;
const VOTE: u32 = 0x20;
const MATCH: u32 = 0x30;
const REDUCE: u32 = 0x40;
const ELECT: u32 = 0x50;
const SIGNED: u32 = 8;

pub fn lower(d: &mut Decoder, name: &str) -> Lowered {
    if name == "activemask" {
        d.ty_among(&[Type::B32])?;
        let mask = active_mask(d);
        return d.output(mask, Type::B32);
    }
    // Targets before Volta have forms without a mask.
    let last = d.operands.len().wrapping_sub(1);
    let members = if d.has("sync") { d.input(last, Type::B32)? } else { active_mask(d) };
    let mut handlers = Handlers::plain(meet);
    let (mode, inputs) = match name {
        "bar" => (SYNC, vec![]),
        "elect" => (ELECT, vec![]),
        "shfl" => {
            d.ty_among(&[Type::B32])?;
            handlers = vectorised!(shuffle::<I>);
            let inputs = (1..4).map(|index| d.input(index, Type::B32)).collect::<Lowered<_>>()?;
            (SHUFFLE + d.required(&SHUFFLES)? as u32, inputs)
        }
        "vote" => {
            d.ty_among(&[Type::B32, Type::Pred])?;
            handlers = vectorised!(vote::<I>);
            (VOTE + d.required(&VOTES)? as u32, vec![d.input(1, Type::Pred)?])
        }
        "match" => {
            let ty = d.ty_among(&[Type::B32, Type::B64])?;
            (MATCH + d.required(&["any", "all"])? as u32, vec![d.input(1, ty)?])
        }
        "redux" => {
            let ty = d.ty_among(&[Type::B32, Type::U32, Type::S32])?;
            (REDUCE + d.required(&REDUCTIONS)? as u32 + if ty.is_signed() { SIGNED } else { 0 }, vec![d.input(1, ty)?])
        }
        _ => return Err(Limit::Instruction),
    };
    let outputs = [d.temporary(Class::Narrow), d.temporary(Class::Predicate)];
    d.emit(Action::new(Kind::Effect, handlers).mode(mode), &outputs, &[&[members], &inputs[..]].concat());
    if mode == SYNC {
        return Ok(());
    }
    match d.output_names()? {
        (flag, _) if (VOTE..VOTE + 3).contains(&mode) => d.assign(flag, outputs[1], Type::Pred),
        (result, flag) => {
            d.assign(result, outputs[0], Type::B32)?;
            flag.map_or(Ok(()), |flag| d.assign(flag, outputs[1], Type::Pred))
        }
    }
}

/// `value` as another lane has it, for an instruction that the whole warp makes together.
pub fn from_lane(d: &mut Decoder, value: Value, lane: Value) -> Value {
    let (members, last_lane) = (d.narrow(u32::MAX), d.narrow(31));
    let outputs = [d.temporary(Class::Narrow), d.temporary(Class::Predicate)];
    let by_index = Action::new(Kind::Effect, vectorised!(shuffle::<I>)).mode(SHUFFLE + 3);
    d.emit(by_index, &outputs, &[members, value, lane, last_lane]);
    outputs[0]
}

/// Waits for the whole warp, whose lanes then run together.
pub fn converge(d: &mut Decoder) {
    let (members, outputs) = (d.narrow(u32::MAX), [d.temporary(Class::Narrow), d.temporary(Class::Predicate)]);
    d.emit(effect(meet).mode(SYNC), &outputs, &[members]);
}

fn active_mask(d: &mut Decoder) -> Value {
    let read = |warp: &mut Warp, op: &Op, _: &mut Context| {
        warp.registers.set_each(op.slots[0], &[warp.registers.mask.into(); LANES]);
        Step::NEXT
    };
    d.compute(effect(read), Class::Narrow, &[])
}

/// Whether every lane that a running one waits for is running too.
#[inline(always)]
fn all_here(warp: &Warp, op: &Op) -> bool {
    let (mask, members) = (warp.registers.mask, warp.registers.lanes::<u32>(op.slots[2]));
    let absent = warp.alive & !mask;
    absent == 0
        || each_lane(if op.slots[2].bank == Bank::Constant { 1 } else { mask }).all(|lane| members[lane] & absent == 0)
}

/// The lane that a shuffle reads, and whether that was in range.
#[inline(always)]
fn source_lane(mode: u32, lane: u32, b: u32, c: u32) -> (u32, bool) {
    let (lane, b, segment) = (lane as i32, b as i32 & 31, c as i32 >> 8 & 31);
    let bound = lane & segment | c as i32 & 31 & !segment;
    let source = match mode - SHUFFLE {
        0 => lane - b,
        1 => lane + b,
        2 => lane ^ b,
        _ => lane & segment | b & !segment,
    };
    let valid = if mode == SHUFFLE { source >= bound } else { source <= bound };
    (if valid { source } else { lane } as u32, valid)
}

#[inline(always)]
fn shuffle<I: Isa>(warp: &mut Warp, op: &Op, context: &mut Context) -> Step {
    if !all_here(warp, op) {
        return meet(warp, op, context);
    }
    let registers = &mut warp.registers;
    let [result, flag, _, a, b, c] = op.slots;
    let (b, c) = (registers.lanes::<u32>(b), registers.lanes::<u32>(c));
    let mut found = ([0; LANES], [false; LANES]);
    // One loop for each mode keeps the choice out of the loop.
    macro_rules! find {
        ($mode:expr) => {
            for lane in 0..LANES {
                (found.0[lane], found.1[lane]) = source_lane($mode, lane as u32, b[lane], c[lane]);
            }
        };
    }
    match op.mode - SHUFFLE {
        0 => find!(SHUFFLE),
        1 => find!(SHUFFLE + 1),
        2 => find!(SHUFFLE + 2),
        _ => find!(SHUFFLE + 3),
    }
    let offered = I::select(registers.mask, *registers.lanes::<u32>(a), [0; LANES]);
    registers.write::<I, u32>(result, I::permute(offered, found.0));
    registers.write_predicate(flag, lanes_where!(|lane| found.1[lane]));
    Step::NEXT
}

fn tally(mode: u32, votes: u32, voters: u32) -> bool {
    [votes == voters, votes != 0, votes == voters || votes == 0, false][mode as usize & 3]
}

#[inline(always)]
fn vote<I: Isa>(warp: &mut Warp, op: &Op, context: &mut Context) -> Step {
    let [result, flag, members, predicate, ..] = op.slots;
    let (mask, members) = (warp.registers.mask, warp.registers.lanes::<u32>(members));
    let group = members[first_lane(mask)];
    if group & warp.alive != mask || lanes_where!(|lane| members[lane] == group) & mask != mask {
        return meet(warp, op, context);
    }
    let votes = warp.registers.predicate(predicate) & mask;
    warp.registers.write::<I, u32>(result, per_lane!(|_lane| votes));
    warp.registers.write_predicate(flag, if tally(op.mode, votes, mask) { u32::MAX } else { 0 });
    Step::NEXT
}

#[inline(never)]
fn meet(warp: &mut Warp, op: &Op, _: &mut Context) -> Step {
    let (mask, complete) = (warp.registers.mask, all_here(warp, op));
    if complete && op.mode == SYNC {
        return Step::NEXT;
    }
    for lane in each_lane(mask) {
        warp.offers[lane] = (warp.registers.get(op.slots[3], lane), warp.registers.get(op.slots[2], lane) as u32);
    }
    if complete {
        finish(warp, op, mask);
        return Step::NEXT;
    }
    warp.at_collective.push(warp.strand(op, Step(0), mask));
    settle(warp);
    Step::LEAVE
}

/// Releases the waiting lanes whose members have all come or exited.
pub fn settle(warp: &mut Warp) {
    let mut wants = [None; LANES];
    for strand in &warp.at_collective {
        each_lane(strand.mask)
            .for_each(|lane| wants[lane] = Some((strand.op().mode, warp.offers[lane].1 & warp.alive)));
    }
    let met = |lane: &usize| {
        wants[*lane].is_some_and(|(_, members)| each_lane(members).all(|other| wants[other] == wants[*lane]))
    };
    let lanes = (0..LANES).filter(met).fold(0, |lanes, lane| lanes | 1 << lane);
    release(warp, lanes);
}

/// For when the lanes that some wait for will never come. That is undefined, and a GPU mostly goes on without them.
#[cold]
pub fn force(warp: &mut Warp) {
    // The earliest may be all that the others were waiting for.
    let earliest = warp.at_collective.iter().min_by_key(|strand| (std::cmp::Reverse(strand.frame), strand.next));
    if let Some(earliest) = earliest {
        release(warp, earliest.mask);
    }
}

fn release(warp: &mut Warp, lanes: u32) {
    for index in 0..warp.at_collective.len() {
        let strand = Strand { mask: warp.at_collective[index].mask & lanes, ..warp.at_collective[index] };
        if strand.mask != 0 {
            warp.at_collective[index].mask &= !lanes;
            warp.bind(strand.frame);
            warp.registers.mask = strand.mask;
            finish(warp, strand.op(), lanes);
            warp.enqueue(strand.advanced());
        }
    }
    warp.at_collective.retain(|strand| strand.mask != 0);
}

/// Gives the running lanes their results, from the offers of the lanes that are `present`.
fn finish(warp: &mut Warp, op: &Op, present: u32) {
    let (mut results, mut flags): (Lanes<u64>, u32) = ([0; LANES], 0);
    let offer = |lane: usize| warp.offers[lane].0;
    let equal = |group: u32, value: u64| {
        each_lane(group).filter(|&lane| offer(lane) == value).fold(0, |set, lane| set | 1 << lane)
    };
    let mut left = warp.registers.mask;
    while left != 0 {
        let lane = first_lane(left);
        let members = warp.offers[lane].1;
        let group = members & present | 1 << lane;
        let (result, flag, alike) = match op.mode & !15 {
            SHUFFLE => {
                let [b, c] = [4, 5].map(|slot| warp.registers.get(op.slots[slot], lane) as u32);
                let (source, valid) = source_lane(op.mode, lane as u32, b, c);
                (if present >> source & 1 == 1 { offer(source as usize) as u32 } else { 0 }, valid, 1 << lane)
            }
            VOTE => (equal(group, 1), tally(op.mode, equal(group, 1), group), group),
            MATCH => match equal(group, offer(lane)) {
                same if op.mode == MATCH => (same, false, same),
                same => (if same == group { group } else { 0 }, same == group, group),
            },
            REDUCE => {
                (each_lane(group).map(|lane| offer(lane) as u32).reduce(reduction(op.mode)).unwrap_or(0), false, group)
            }
            ELECT => (first_lane(group) as u32, first_lane(group) == lane, 1 << lane),
            _ => return,
        };
        for other in each_lane(alike & left).filter(|&other| warp.offers[other].1 == members) {
            results[other] = result.into();
            flags |= u32::from(flag) << other;
            left &= !(1 << other);
        }
    }
    warp.registers.set_each(op.slots[0], &results);
    warp.registers.write_predicate(op.slots[1], flags);
}

fn reduction(mode: u32) -> fn(u32, u32) -> u32 {
    match (REDUCTIONS[mode as usize & 7], mode & SIGNED != 0) {
        ("add", _) => u32::wrapping_add,
        ("min", false) => u32::min,
        ("max", false) => u32::max,
        ("min", true) => |a, b| (a as i32).min(b as i32) as u32,
        ("max", true) => |a, b| (a as i32).max(b as i32) as u32,
        ("and", _) => |a, b| a & b,
        ("or", _) => |a, b| a | b,
        _ => |a, b| a ^ b,
    }
}
