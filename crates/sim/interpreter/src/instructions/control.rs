//! Branches, and the ways in which a thread ends or pauses.

use super::collective;
use crate::FaultKind;
use crate::code::{Handler, Op, Step, each_lane, first_lane};
use crate::decode::{Action, Binding, Decoder, Kind, Limit, Lowered, Type};
use crate::machine::{Context, Hint, Pause, Warp};
use crate::vectors::Handlers;
use culprit_ptx::StatementKind;
use std::time::{Duration, Instant};

pub fn effect(handler: Handler) -> Action {
    Action::new(Kind::Effect, Handlers::plain(handler))
}

pub fn lower(d: &mut Decoder, name: &str) -> Lowered {
    match name {
        "bra" => {
            let target = label(d)?;
            d.end_block(vec![target]);
        }
        "brx" => switch(d)?,
        "exit" => end_thread(d),
        "trap" | "brkpt" => trap(d),
        "nanosleep" => {
            d.ty_among(&[Type::U32])?;
            let time = d.input(0, Type::U32)?;
            d.emit(effect(sleep), &[], &[time]);
        }
        // Counters, register budgets and early starts of a dependent grid change only a GPU's speed.
        _ => d.modifiers.clear(),
    }
    Ok(())
}

/// The block that a `bra` goes to.
pub fn label(d: &mut Decoder) -> Lowered<usize> {
    d.ignore(&["uni"]);
    match d.names.find(&d.source[d.operand(0)?.span]) {
        Some(Binding::Label(block)) if d.modifiers.is_empty() => Ok(block),
        _ => Err(Limit::Instruction),
    }
}

fn switch(d: &mut Decoder) -> Lowered {
    d.ignore(&["idx", "uni"]);
    let Some(Binding::Targets(statement)) = d.names.find(&d.source[d.operand(1)?.span]) else {
        return Err(Limit::Instruction);
    };
    let StatementKind::Targets { targets, .. } = &d.statements[statement].kind else { return Err(Limit::Instruction) };
    let blocks = targets.iter().map(|&target| match d.names.find(&d.source[target]) {
        Some(Binding::Label(block)) => Ok(block),
        _ => Err(Limit::Instruction),
    });
    let blocks = blocks.collect::<Lowered<_>>()?;
    let index = d.input(0, Type::U32)?;
    d.emit(Action::new(Kind::Switch, Handlers::plain(run_switch)), &[], &[index]);
    d.end_block(blocks);
    Ok(())
}

fn run_switch(warp: &mut Warp, op: &Op, context: &mut Context) -> Step {
    let table = &warp.current().routine().tables[op.immediate as usize];
    let indices = *warp.registers.lanes::<u32>(op.slots[0]);
    let mut left = warp.registers.mask;
    if let Some(lane) = each_lane(left).find(|&lane| indices[lane] as usize >= table.len()) {
        let kind = FaultKind::InvalidFunctionPointer { address: indices[lane].into() };
        return context.fault(warp, op, lane, kind, None);
    }
    loop {
        let index = indices[first_lane(left)];
        let lanes = each_lane(left).filter(|&lane| indices[lane] == index).fold(0, |lanes, lane| lanes | 1 << lane);
        let strand = warp.strand(op, table[index as usize], lanes);
        left &= !lanes;
        if table[index as usize].0 <= 0 && warp.spend_fuel() {
            warp.end_turn(strand);
        } else {
            warp.enqueue(strand);
        }
        if left == 0 {
            return Step::LEAVE;
        }
    }
}

/// Its immediate is the step to its target, as is a jump's.
pub fn branch() -> Action {
    let run: Handler = |warp, op, context| take(warp, op, context, warp.registers.predicate(op.slots[0]));
    Action::new(Kind::Branch, Handlers::plain(run))
}

pub fn jump(backward: bool) -> Action {
    effect(if backward { go_back } else { |_, op, _| Step(op.immediate as isize) })
}

/// Branches on a condition.
#[inline(always)]
pub fn take(warp: &mut Warp, op: &Op, context: &mut Context, condition: u32) -> Step {
    match (condition ^ op.mode) & warp.registers.mask {
        0 => Step::NEXT,
        taken if taken != warp.registers.mask => diverge(warp, op, context, taken),
        _ if op.immediate > 0 => Step(op.immediate as isize),
        _ => go_back(warp, op, context),
    }
}

/// The lanes that are headed for the lower op go on.
#[inline(never)]
fn diverge(warp: &mut Warp, op: &Op, context: &mut Context, taken: u32) -> Step {
    if op.immediate > 0 {
        warp.split_off(op, Step(op.immediate as isize), taken);
        return Step::NEXT;
    }
    warp.split_off(op, Step::NEXT, warp.registers.mask & !taken);
    go_back(warp, op, context)
}

#[inline(always)]
fn go_back(warp: &mut Warp, op: &Op, _: &mut Context) -> Step {
    #[cold]
    fn pause(warp: &mut Warp, op: &Op) -> Step {
        warp.end_turn(warp.strand(op, Step(op.immediate as isize), warp.registers.mask))
    }
    if warp.spend_fuel() { pause(warp, op) } else { Step(op.immediate as isize) }
}

pub fn end_thread(d: &mut Decoder) {
    d.emit(effect(exit), &[], &[]);
    d.end_block(Vec::new());
}

pub fn exit(warp: &mut Warp, _: &Op, _: &mut Context) -> Step {
    let (lanes, mut frame) = (warp.registers.mask, warp.frame);
    warp.alive &= !lanes;
    if warp.alive == 0 && frame == 0 {
        warp.pause = Some(Pause::Finished);
        return Step::LEAVE;
    }
    while frame != 0 {
        frame = warp.leave_frame(frame, lanes);
    }
    if !warp.at_collective.is_empty() {
        collective::settle(warp);
    }
    Step::LEAVE
}

pub fn trap(d: &mut Decoder) {
    let trap = |warp: &mut Warp, op: &Op, context: &mut Context| {
        context.fault(warp, op, first_lane(warp.registers.mask), FaultKind::Trap, None)
    };
    d.emit(effect(trap), &[], &[]);
    d.end_block(Vec::new());
}

/// Stops the launch, naming one of the routine's limits.
pub fn unsupported(limit: usize) -> Action {
    let stop = |warp: &mut Warp, op: &Op, context: &mut Context| {
        context.unsupported(warp, warp.current().routine().limits[op.immediate as usize].clone())
    };
    Action { immediate: limit as i64, ..effect(stop) }
}

/// Marks the instruction before it as one that loops use to wait for other threads.
pub fn note_poll(d: &mut Decoder, volatile: bool) {
    let poll = |warp: &mut Warp, op: &Op, _: &mut Context| {
        warp.poll(if op.mode == 1 { Hint::Fair } else { Hint::Strong });
        Step::NEXT
    };
    d.emit(effect(poll).mode(volatile.into()), &[], &[]);
}

fn sleep(warp: &mut Warp, op: &Op, _: &mut Context) -> Step {
    /// A short sleep is a spin loop's back-off, and a long one is meant to take time. A GPU sleeps 1 ms at most.
    const REAL: std::ops::RangeInclusive<u32> = 10_000..=1_000_000;
    let nanoseconds = warp.registers.lanes::<u32>(op.slots[0])[first_lane(warp.registers.mask)].min(*REAL.end());
    warp.poll(Hint::Strong);
    if !REAL.contains(&nanoseconds) {
        return Step::NEXT;
    }
    warp.asleep_until = Some(Instant::now() + Duration::from_nanos(nanoseconds.into()));
    warp.end_turn(warp.strand(op, Step::NEXT, warp.registers.mask))
}
