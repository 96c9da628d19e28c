//! `cp.async`, `st.bulk` and `mbarrier`. A copy is done at once, so there is never one to wait for.

use super::control::{self, effect};
use super::formula::scalar;
use super::{atomic, memory, moves, transfer};
use crate::code::{Class, Op, Scalar, Step, each_lane};
use crate::decode::Type::{B64, Pred, U32};
use crate::decode::{Address, Decoder, Limit, Lowered, Value};
use crate::machine::{Context, Via, Warp};

/// An `mbarrier`, whose layout PTX leaves open. A token is the word as it was before an arrival.
#[derive(Clone, Copy)]
struct Barrier {
    phase: u64,
    expected: u64,
    pending: u64,
    /// Bytes still to come. They may land before they are announced, so this wraps.
    bytes: u64,
}

impl Barrier {
    const FIELD: u64 = (1 << 21) - 1;

    fn of(word: u64) -> Self {
        let [expected, pending, bytes] = [0, 21, 42].map(|shift| word >> shift & Self::FIELD);
        Self { phase: word >> 63, expected, pending, bytes }
    }

    /// Starts the next phase if this one is complete.
    fn word(self) -> u64 {
        let [expected, pending, bytes] = [self.expected, self.pending, self.bytes].map(|field| field & Self::FIELD);
        let (phase, pending) =
            if pending == 0 && bytes == 0 { (self.phase ^ 1, expected) } else { (self.phase, pending) };
        expected | pending << 21 | bytes << 42 | phase << 63
    }

    fn after(word: u64, arrivals: u64, bytes: u64, dropped: u64) -> u64 {
        let old = Self::of(word);
        let (expected, pending) = (old.expected.wrapping_sub(dropped), old.pending.wrapping_sub(arrivals));
        Self { expected, pending, bytes: old.bytes.wrapping_add(bytes), ..old }.word()
    }
}

const ARRIVE: Scalar = |[word, count, bytes, _], _| Barrier::after(word, count, bytes, 0);
const DROP: Scalar = |[word, count, bytes, _], _| Barrier::after(word, count, bytes, count);
const COMPLETE: Scalar = |[word, _, bytes, _], _| Barrier::after(word, 0, bytes.wrapping_neg(), 0);

fn update(d: &mut Decoder, address: Address, change: Scalar, count: Value, bytes: Value) -> Value {
    d.compute(memory::at(atomic::general(64, change), address), Class::Wide, &[address.base, count, bytes])
}

pub fn lower(d: &mut Decoder, name: &str) -> Lowered {
    let has_policy = d.has("L2::cache_hint");
    memory::ignore_hints(d);
    d.ignore(&["relaxed", "acquire", "release", "cta", "cluster", "b64"]);
    if name == "mbarrier" {
        return lower_barrier(d);
    }
    d.required(&["async"])?;
    if d.choice(&["commit_group", "wait_group", "wait_all", "prefetch"]).is_some() {
        d.modifiers.clear();
    } else if d.has("mbarrier") {
        d.required(&["arrive"])?;
        let via = memory::space(d);
        let (address, one, zero) = (d.address(0, via)?, d.narrow(1), d.narrow(0));
        // Without `.noinc` it adds an arrival to wait for and then makes it.
        if d.has("noinc") {
            update(d, address, ARRIVE, one, zero);
        }
    } else {
        return lower_copy(d, has_policy);
    }
    Ok(())
}

const BARRIER_OPERATIONS: [&str; 9] =
    ["init", "inval", "arrive", "arrive_drop", "expect_tx", "complete_tx", "test_wait", "try_wait", "pending_count"];

fn lower_barrier(d: &mut Decoder) -> Lowered {
    let (operation, via, zero) = (BARRIER_OPERATIONS[d.required(&BARRIER_OPERATIONS)?], memory::space(d), d.narrow(0));
    match operation {
        "init" => {
            let (address, count) = (d.address(0, via)?, d.input(1, U32)?);
            let fresh: Scalar = |[count, ..], _| Barrier { phase: 0, expected: count, pending: count, bytes: 0 }.word();
            let word = d.apply(scalar(Class::Wide, fresh), &[count]);
            memory::store(d, address, 8, &[word]);
        }
        "inval" => {}
        "expect_tx" | "complete_tx" => {
            let (address, bytes) = (d.address(0, via)?, d.input(1, U32)?);
            update(d, address, if operation == "expect_tx" { ARRIVE } else { COMPLETE }, zero, bytes);
        }
        "arrive" | "arrive_drop" => {
            d.ignore(&["noComplete"]);
            let (address, one) = (d.address(1, via)?, d.narrow(1));
            let last = if d.operands.len() > 2 { d.input(2, U32)? } else { one };
            let (count, bytes) = if d.has("expect_tx") { (one, last) } else { (last, zero) };
            let token = update(d, address, if operation == "arrive" { ARRIVE } else { DROP }, count, bytes);
            return d.output(token, B64);
        }
        "pending_count" => {
            let token = d.inputs([B64])?;
            let count = d.apply(scalar(Class::Narrow, |[token, ..], _| Barrier::of(token).pending), &token);
            return d.output(count, U32);
        }
        _ => {
            let (address, by_parity) = (d.address(1, via)?, d.has("parity"));
            let awaited = d.input(2, if by_parity { U32 } else { B64 })?;
            let word = memory::load(d, address, 8)[0];
            control::note_poll(d, false);
            let is_over =
                scalar(Class::Predicate, |[word, awaited, ..], bit| (Barrier::of(word).phase ^ awaited >> bit) & 1);
            let over = d.apply(is_over.mode(if by_parity { 0 } else { 63 }), &[word, awaited]);
            return d.output(over, Pred);
        }
    }
    Ok(())
}

fn lower_copy(d: &mut Decoder, has_policy: bool) -> Lowered {
    let bulk = d.has("bulk");
    let (to, from) = (memory::space(d), memory::space(d));
    let (target, source, bytes) = (d.address(0, to)?, d.address(1, from)?, d.input(2, U32)?);
    let unit = if bulk { Some(16) } else { d.known(bytes).filter(|bytes| matches!(bytes, 4 | 8 | 16)) };
    let unit = unit.ok_or(Limit::Instruction)? as u32;
    // The fourth operand is a size to read, a predicate that says to read nothing, or a 64-bit cache policy.
    let fourth = d.operands.get(3).filter(|_| !bulk && d.operands.len() > 3 + usize::from(has_policy));
    let present = match fourth.map(|operand| (d.read(operand, Pred), operand)) {
        None if !bulk => {
            let words = memory::load(d, source, unit);
            memory::store(d, target, unit, &words);
            return Ok(());
        }
        None => bytes,
        Some((Ok(ignored), _)) if d.known(ignored).is_none() => {
            let zero = d.narrow(0);
            moves::select(d, ignored, zero, bytes)
        }
        Some((_, size)) => d.read(size, U32)?,
    };
    let start = moves::displace(d, source.base, source.offset);
    let mode = unit << 8 | u32::from(source.via == Via::Shared) << 7;
    d.emit(memory::at(effect(copy).mode(mode), target), &[], &[target.base, start, bytes, present]);
    if bulk && d.required(&["mbarrier::complete_tx::bytes", "bulk_group"])? == 0 {
        let (address, zero) = (d.address(3, Via::Shared)?, d.narrow(0));
        update(d, address, COMPLETE, zero, bytes);
    }
    Ok(())
}

/// Copies in aligned units, filling with zeros past the bytes that are present.
fn copy(warp: &mut Warp, op: &Op, context: &mut Context) -> Step {
    let (unit, from) = (op.mode >> 8, if op.mode & 1 << 7 == 0 { Via::Global } else { Via::Shared });
    let mut copy_lane = |warp: &mut Warp, lane: usize| {
        let (to, target) = transfer::address(warp, op, op.slots[0], lane);
        let [source, bytes, present] = [1, 2, 3].map(|slot| warp.registers.get(op.slots[slot], lane));
        for offset in (0..bytes).step_by(unit as usize) {
            let mut read =
                |skip: u64, bytes| context.read(warp, op, lane, (from, source.wrapping_add(offset + skip)), bytes);
            let value = match present.saturating_sub(offset) {
                left if left >= unit.into() => read(0, unit)?,
                left => (0..left).try_fold(0, |value, byte| Some(value | read(byte, 1)? << (8 * byte)))?,
            };
            context.write(warp, op, lane, (to, target.wrapping_add(offset)), unit, value)?;
        }
        Some(())
    };
    if each_lane(warp.registers.mask).all(|lane| copy_lane(warp, lane).is_some()) { Step::NEXT } else { Step::LEAVE }
}

/// `st.bulk`, whose value can only be zero.
pub fn lower_zeroing(d: &mut Decoder) -> Lowered {
    d.ignore(&["weak"]);
    let via = memory::space(d);
    let (target, bytes) = (d.address(0, via)?, d.input(1, B64)?);
    d.emit(memory::at(effect(zero), target), &[], &[target.base, bytes]);
    Ok(())
}

fn zero(warp: &mut Warp, op: &Op, context: &mut Context) -> Step {
    let mut zero_lane = |warp: &mut Warp, lane: usize| {
        let (to, target) = transfer::address(warp, op, op.slots[0], lane);
        let mut offsets = (0..warp.registers.get(op.slots[1], lane)).step_by(8);
        offsets.try_for_each(|offset| context.write(warp, op, lane, (to, target.wrapping_add(offset)), 8, 0))
    };
    if each_lane(warp.registers.mask).all(|lane| zero_lane(warp, lane).is_some()) { Step::NEXT } else { Step::LEAVE }
}
