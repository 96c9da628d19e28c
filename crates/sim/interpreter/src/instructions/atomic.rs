//! Atomics and fences. Each atomic is sequentially consistent, whatever it asks for.

use super::control::effect;
use super::float::{self, canonical, flush};
use super::half::{f16_to_f32, f32_to_bf16, f32_to_f16};
use super::{memory, transfer};
use crate::AccessKind;
use crate::code::{Class, LANES, Lanes, Op, Scalar, Step, each_lane, first_lane};
use crate::decode::Type::{self, *};
use crate::decode::{Action, Address, Decoder, Kind, Limit, Lowered, Value, require};
use crate::machine::{Context, Hint, Place, Region, Via, Warp, read_quadword, write_quadword};
use crate::vectors::{Handlers, Isa, lanes_where, per_lane, vectorised};
use culprit_os::sync::Mutex;
use std::sync::atomic::Ordering::{AcqRel, SeqCst};
use std::sync::atomic::{AtomicU16, AtomicU32, AtomicU64};

const OPERATIONS: [&str; 10] = ["add", "min", "max", "and", "or", "xor", "inc", "dec", "exch", "cas"];

/// Flags in an op's mode, above its state space.
const COMPARES: u32 = 1 << 3;
const SECOND_SHIFT: u32 = 4;

pub fn lower(d: &mut Decoder, name: &str) -> Lowered {
    if matches!(name, "fence" | "membar") {
        // A block runs on one thread, and proxies are the same memory here.
        let wider = d.choice(&["gl", "gpu", "sys"]).is_some() && !d.has("proxy");
        let total = name == "membar" || d.has("sc");
        d.modifiers.clear();
        fence(d, wider && total);
        return Ok(());
    }
    let ordered = d.choice(&["release", "acq_rel"]).is_some();
    d.ignore(&["relaxed", "acquire", "noftz"]);
    d.ignore(memory::SCOPES);
    memory::ignore_hints(d);
    let (via, operation) = (memory::space(d), OPERATIONS[d.required(&OPERATIONS)?]);
    let first = usize::from(name == "atom");
    let mut address = d.address(first, via)?;
    if d.has("b128") {
        return lower_quad(d, operation, address);
    }
    let (ty, count) = memory::shape(d)?;
    let operands = d.read_parts(d.operand(first + 1)?, ty)?;
    let swapped = if operation == "cas" { d.input(first + 2, ty)? } else { d.narrow(0) };
    let mut action = action(operation, ty).filter(|_| operands.len() == count).ok_or(Limit::Instruction)?;
    if ordered {
        fence(d, false);
    } else if operation == "add" && matches!(ty, U32 | S32) && matches!(address.via, Via::Global | Via::Generic) {
        action.kind = Kind::Atomic(&TALLIED);
    }
    let mut olds = Vec::new();
    for operand in operands {
        olds.push(d.compute(memory::at(action, address), ty.class(), &[address.base, operand, swapped]));
        address.offset = address.offset.wrapping_add((ty.bits() / 8).into());
    }
    if name == "atom" { d.write_parts(d.operand(0)?, &olds, ty) } else { Ok(()) }
}

/// With `total`, earlier stores also come before later loads.
pub fn fence(d: &mut Decoder, total: bool) {
    let fence = |warp: &mut Warp, op: &Op, context: &mut Context| {
        context.tally.close();
        std::sync::atomic::fence(if op.mode == 1 { SeqCst } else { AcqRel });
        warp.poll(Hint::Weak);
        Step::NEXT
    };
    d.emit(effect(fence).mode(total.into()), &[], &[]);
}

/// An atomic whose op has the old value, the address and two operands. The function gets the last three of those, with
/// the old value in place of the address, and then whether the memory is shared.
macro_rules! atomic {
    ($word:ty, $update:expr) => {{
        static UNREAD: Handlers = Handlers::plain(|warp, op, context| run::<$word>(warp, op, context, false, $update));
        let read = Handlers::plain(|warp, op, context| run::<$word>(warp, op, context, true, $update));
        Action::new(Kind::Atomic(&UNREAD), read)
    }};
}

/// An atomic that goes through the op's scalar function.
pub fn general(bits: u32, update: Scalar) -> Action {
    let action = match bits {
        16 => atomic!(u16, |inputs, op| (op.scalar)(inputs, op.mode >> SECOND_SHIFT)),
        32 => atomic!(u32, |inputs, op| (op.scalar)(inputs, op.mode >> SECOND_SHIFT)),
        _ => atomic!(u64, |inputs, op| (op.scalar)(inputs, op.mode >> SECOND_SHIFT)),
    };
    Action { scalar: update, ..action }
}

fn action(operation: &str, ty: Type) -> Option<Action> {
    let update: Scalar = match (operation, ty) {
        ("add", U32 | S32) => return Some(atomic!(u32, |[old, b, ..], _| old + b)),
        ("add", U64 | S64) => return Some(atomic!(u64, |[old, b, ..], _| old.wrapping_add(b))),
        ("add", F32) => return Some(atomic!(u32, |inputs, _| add_f32(inputs))),
        ("add", F64) => return Some(atomic!(u64, |inputs, _| add_f64(inputs))),
        ("add" | "min" | "max", F16 | F16x2 | Bf16 | Bf16x2) => {
            let form = OPERATIONS.iter().position(|&each| each == operation)? as u32 * 2
                + u32::from(matches!(ty, Bf16 | Bf16x2));
            let pair: Scalar = |[old, b, ..], form| half(old, b, form) | half(old >> 16, b >> 16, form) << 16;
            return Some(general(ty.bits(), pair).mode(form << SECOND_SHIFT));
        }
        ("min", U32 | U64) => |[old, b, ..], _| old.min(b),
        ("max", U32 | U64) => |[old, b, ..], _| old.max(b),
        ("min", S32) => |[old, b, ..], _| (old as i32).min(b as i32) as u64,
        ("max", S32) => |[old, b, ..], _| (old as i32).max(b as i32) as u64,
        ("min", S64) => |[old, b, ..], _| (old as i64).min(b as i64) as u64,
        ("max", S64) => |[old, b, ..], _| (old as i64).max(b as i64) as u64,
        ("inc", U32) => |[old, b, ..], _| if old >= b { 0 } else { old + 1 },
        ("dec", U32) => |[old, b, ..], _| if old == 0 || old > b { b } else { old - 1 },
        _ if !ty.is_integer() || ty.bits() < 16 => return None,
        ("and", _) => |[old, b, ..], _| old & b,
        ("or", _) => |[old, b, ..], _| old | b,
        ("xor", _) => |[old, b, ..], _| old ^ b,
        ("exch", _) => |[_, b, ..], _| b,
        ("cas", B16) => |[old, b, c, _], _| if old == b & 0xffff { c } else { old },
        ("cas", _) => |[old, b, c, _], _| if old == b { c } else { old },
        _ => return None,
    };
    Some(general(ty.bits(), update))
}

/// The memory system's adder flushes subnormals, and shared memory's does not.
#[inline(always)]
fn add_f32([old, b, _, shared]: [u64; 4]) -> u64 {
    let (old, b) = (f32::from_bits(old as u32), f32::from_bits(b as u32));
    canonical(if shared == 1 { old + b } else { flush(flush(old) + flush(b)) }).into()
}

/// The memory system's adder passes a NaN on untouched.
#[inline(always)]
fn add_f64([old, b, _, shared]: [u64; 4]) -> u64 {
    let (old, b) = (f64::from_bits(old), f64::from_bits(b));
    match [b, old].into_iter().find(|input| input.is_nan()) {
        Some(nan) if shared == 0 => nan.to_bits(),
        _ => float::propagate(old + b, [old, b]),
    }
}

/// `form` is twice the operation's index, plus one for `.bf16`.
fn half(old: u64, operand: u64, form: u32) -> u64 {
    let [a, b] = [old, operand]
        .map(|bits| if form & 1 == 1 { f32::from_bits((bits as u32) << 16) } else { f16_to_f32(bits as u32) });
    let result = match form / 2 {
        0 => a + b,
        _ if a.is_nan() || b.is_nan() => a.min(b),
        1 => std::cmp::min_by(a, b, f32::total_cmp),
        _ => std::cmp::max_by(a, b, f32::total_cmp),
    };
    if form & 1 == 1 { f32_to_bf16(result) } else { f32_to_f16(result) }.into()
}

trait Word: Copy + PartialEq + Into<u64> {
    fn wrap(value: u64) -> Self;

    /// Replaces the word with what `update` makes of it, and says whether that changed it.
    ///
    /// # Safety
    /// The word is writable and aligned. If `private`, no other thread touches it.
    unsafe fn update(host: *mut u8, private: bool, update: impl FnMut(Self) -> Self) -> bool;
}

macro_rules! words {
    ($($word:ty: $atomic:ty),+) => {$(
        impl Word for $word {
            #[inline(always)]
            fn wrap(value: u64) -> Self {
                value as Self
            }

            #[inline(always)]
            unsafe fn update(host: *mut u8, private: bool, mut update: impl FnMut(Self) -> Self) -> bool {
                // SAFETY: the caller's promise.
                let word = unsafe { <$atomic>::from_ptr(host.cast()) };
                let mut old = word.load(SeqCst);
                loop {
                    let new = update(old);
                    if private {
                        word.store(new, std::sync::atomic::Ordering::Relaxed);
                    } else if new != old && let Err(current) = word.compare_exchange_weak(old, new, SeqCst, SeqCst) {
                        old = current;
                        continue;
                    }
                    return new != old;
                }
            }
        }
    )+};
}
words!(u16: AtomicU16, u32: AtomicU32, u64: AtomicU64);

/// Checks every running lane's address. On `None`, the fault has been recorded.
#[inline(never)]
fn locate(
    warp: &mut Warp,
    op: &Op,
    context: &mut Context,
    slot: usize,
    bytes: u32,
    hosts: &mut Lanes<*mut u8>,
) -> Option<()> {
    let mut region = Region::EMPTY;
    for lane in each_lane(warp.registers.mask) {
        let (via, address) = transfer::address(warp, op, op.slots[slot], lane);
        hosts[lane] = match region.locate(address, bytes.into()).filter(|_| address & u64::from(bytes - 1) == 0) {
            Some(host) => host,
            None => {
                let Place::Host(host) = context.place(warp, op, lane, (via, address), bytes, AccessKind::Atomic)?
                else {
                    unreachable!("an atomic on local memory is a fault");
                };
                region = context.region(op, via, address);
                host
            }
        };
    }
    Some(())
}

/// Lanes go in order. Neighbours that share an address take one trip to memory between them.
#[inline(always)]
fn run<W: Word>(
    warp: &mut Warp,
    op: &Op,
    context: &mut Context,
    is_read: bool,
    update: impl Fn([u64; 4], &Op) -> u64,
) -> Step {
    let mut hosts = [std::ptr::null_mut(); LANES];
    if locate(warp, op, context, 1, size_of::<W>() as u32, &mut hosts).is_none() {
        return Step::LEAVE;
    }
    let (mut olds, mut left, mut changed) = ([0; LANES], warp.registers.mask, false);
    while left != 0 {
        let (lanes, host) = (left, hosts[first_lane(left)]);
        let shared = context.is_shared(host);
        if is_read && !shared {
            context.tally.close();
        }
        let apply = |mut word: W| {
            left = lanes;
            while left != 0 && hosts[first_lane(left)] == host {
                let lane = first_lane(left);
                let (b, c) = (warp.registers.get(op.slots[2], lane), warp.registers.get(op.slots[3], lane));
                olds[lane] = word.into();
                word = W::wrap(update([word.into(), b, c, shared.into()], op));
                left &= left - 1;
            }
            word
        };
        // SAFETY: `locate` checked the word, and only this thread runs the block.
        changed |= unsafe { W::update(host, shared, apply) };
    }
    if is_read {
        warp.registers.set_each(op.slots[0], &olds);
        warp.poll(if changed { Hint::Weak } else { Hint::Strong });
    }
    context.progress |= changed;
    Step::NEXT
}

static TALLIED: Handlers = vectorised!(tally::<I>);

/// A 32-bit addition whose result is unread.
#[inline(always)]
fn tally<I: Isa>(warp: &mut Warp, op: &Op, context: &mut Context) -> Step {
    let (mask, range) = (warp.registers.mask, context.tally.range);
    let (addresses, addends) = (warp.registers.lanes::<u64>(op.slots[1]), warp.registers.lanes::<u32>(op.slots[2]));
    let bias = (op.immediate as u64).wrapping_sub(range.start);
    // Rotating makes a misaligned address a huge index.
    let indices: Lanes<u64> = per_lane!(|lane| addresses[lane].wrapping_add(bias).rotate_right(2));
    if lanes_where!(|lane| indices[lane] >= range.bytes / 4) & mask != 0 {
        return add_beyond_tally(warp, op, context);
    }
    let sums = &mut context.tally.sums[..];
    let mut add = |lane: usize| sums[indices[lane] as usize] = sums[indices[lane] as usize].wrapping_add(addends[lane]);
    if mask == u32::MAX {
        (0..LANES).for_each(&mut add)
    } else {
        each_lane(mask).for_each(&mut add)
    }
    context.progress = true;
    Step::NEXT
}

#[inline(never)]
fn add_beyond_tally(warp: &mut Warp, op: &Op, context: &mut Context) -> Step {
    if !context.tally.is_closed() {
        let addresses = each_lane(warp.registers.mask).map(|lane| transfer::address(warp, op, op.slots[1], lane).1);
        let (low, high) = addresses.fold((u64::MAX, 0), |(low, high), address| (low.min(address), high.max(address)));
        let (span, old) = (context.span(low).unwrap_or(Region::EMPTY), context.tally.release());
        if context.tally.cover(span, old, low, high) {
            context.forget_regions();
            return Step(0);
        }
    }
    run::<u32>(warp, op, context, false, |[old, b, ..], _| old + b)
}

fn lower_quad(d: &mut Decoder, operation: &str, address: Address) -> Lowered {
    require(matches!(operation, "exch" | "cas"))?;
    let compares = operation == "cas";
    let mut halves = |index: usize| -> Lowered<[Value; 2]> {
        d.read_parts(d.operand(index)?, B128)?.try_into().map_err(|_| Limit::Instruction)
    };
    let (expected, new) = (halves(2)?, halves(2 + usize::from(compares))?);
    // An op has too few slots for all the operands, so one just before it leaves the expected value in the warp.
    let expect = |warp: &mut Warp, op: &Op, _: &mut Context| {
        warp.expected = std::array::from_fn(|lane| quad(warp, op, 0, lane));
        Step::NEXT
    };
    d.emit(effect(expect), &[], &expected);
    let olds = [d.temporary(Class::Wide), d.temporary(Class::Wide)];
    let action = memory::at(effect(run_quad).mode(if compares { COMPARES } else { 0 }), address);
    d.emit(action, &olds, &[address.base, new[0], new[1]]);
    d.write_parts(d.operand(0)?, &olds, B64)
}

fn quad(warp: &Warp, op: &Op, slot: usize, lane: usize) -> u128 {
    u128::from(warp.registers.get(op.slots[slot], lane))
        | u128::from(warp.registers.get(op.slots[slot + 1], lane)) << 64
}

fn run_quad(warp: &mut Warp, op: &Op, context: &mut Context) -> Step {
    /// Rust has no 128-bit atomics. Loads and stores of that size are single instructions, so they need no lock.
    static QUADS: Mutex<()> = Mutex::new(());
    let mut hosts = [std::ptr::null_mut(); LANES];
    if locate(warp, op, context, 2, 16, &mut hosts).is_none() {
        return Step::LEAVE;
    }
    let _alone = QUADS.lock();
    for lane in each_lane(warp.registers.mask) {
        // SAFETY: `locate` checked that the 16 bytes are aligned and writable.
        let old = unsafe { read_quadword(hosts[lane]) };
        if op.mode & COMPARES == 0 || old == warp.expected[lane] {
            // SAFETY: as above.
            unsafe { write_quadword(hosts[lane], quad(warp, op, 3, lane)) };
        }
        warp.registers.lanes_mut(op.slots[0])[lane] = old as u64;
        warp.registers.lanes_mut(op.slots[1])[lane] = (old >> 64) as u64;
    }
    warp.poll(Hint::Weak);
    Step::NEXT
}
