//! `bar` and `barrier`. A warp arrives once all its live lanes have, wherever they are; its block does the counting.

use super::control::effect;
use crate::code::{LANES, Op, Step, first_lane};
use crate::decode::{Decoder, Lowered, Type};
use crate::machine::{Context, Pause, Warp};

const SYNC: u32 = 0;
const ARRIVE: u32 = 1;
const COUNT: u32 = 2;
const ALL: u32 = 3;

/// An op's slots are the barrier and the thread count, after the result and before the vote if it is a reduction.
pub fn lower(d: &mut Decoder) -> Lowered {
    d.ignore(&["cta", "aligned"]);
    let kind = d.required(&["sync", "arrive", "red"])? as u32;
    let reduces = usize::from(kind == COUNT);
    let barrier = d.input(reduces, Type::U32)?;
    let threads = if d.operands.len() > 1 + 2 * reduces { d.input(1 + reduces, Type::U32)? } else { d.narrow(0) };
    if kind != COUNT {
        let usual = kind == SYNC && d.known(barrier) == Some(0) && d.known(threads) == Some(0);
        d.emit(effect(if usual { synchronise } else { arrive }).mode(kind), &[], &[barrier, threads]);
        return Ok(());
    }
    let kind = COUNT + d.required(&["popc", "and", "or"])? as u32;
    let ty = d.ty_among(&[Type::U32, Type::Pred])?;
    let vote = d.input(d.operands.len() - 1, Type::Pred)?;
    let result = d.compute(effect(arrive).mode(kind), ty.class(), &[barrier, threads, vote]);
    d.output(result, ty)
}

fn synchronise(warp: &mut Warp, op: &Op, context: &mut Context) -> Step {
    if warp.registers.mask == warp.alive {
        warp.pause_together(op, Pause::Synchronised)
    } else {
        arrive(warp, op, context)
    }
}

#[inline(never)]
fn arrive(warp: &mut Warp, op: &Op, _: &mut Context) -> Step {
    let (registers, arrival) = (&warp.registers, &mut warp.arrival);
    let (lane, first) = (first_lane(registers.mask), usize::from(op.mode >= COUNT));
    arrival.barrier = registers.lanes::<u32>(op.slots[first])[lane] as usize % 16;
    arrival.threads = registers.lanes::<u32>(op.slots[first + 1])[lane];
    arrival.waits = op.mode != ARRIVE;
    arrival.lanes |= registers.mask;
    if op.mode >= COUNT {
        arrival.votes |= registers.predicate(op.slots[3]) & registers.mask;
    }
    warp.at_barrier.push(warp.strand(op, Step(0), warp.registers.mask));
    Step::LEAVE
}

/// Lets a warp go on, `votes` of the barrier's `voters` having voted true.
#[inline]
pub fn release(warp: &mut Warp, votes: u32, voters: u32) {
    while let Some(strand) = warp.at_barrier.pop() {
        let op = strand.op();
        if !matches!(op.mode, SYNC | ARRIVE) {
            warp.bind(strand.frame);
            warp.registers.mask = strand.mask;
            let result = if op.mode == ALL { (votes == voters).into() } else { votes.into() };
            warp.registers.set_each(op.slots[0], &[result; LANES]);
        }
        warp.enqueue(strand.advanced());
    }
}
