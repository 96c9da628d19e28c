//! The functions that the driver provides to kernels.

use super::control::{self, effect};
use super::{device_runtime, moves, printf};
use crate::code::{Class, Handler, LANES, Op, Step, each_lane};
use crate::decode::{Decoder, Limit, Lowered, Value};
use crate::machine::{Context, Warp};
use crate::{Assertion, FaultKind};

/// Each handler's op has a wide result, and then the arguments.
pub fn call(d: &mut Decoder, name: &str, results: &[Value], arguments: &[Value]) -> Lowered {
    let mut run = |handler: Handler| d.compute(effect(handler), Class::Wide, arguments);
    let result = match (name, arguments.len()) {
        ("vprintf", 2) => run(printf::run),
        ("malloc", 1) | ("__cuda_syscall_aligned_malloc", 2) => run(allocate),
        ("free", 1) => run(free),
        ("__assertfail", 5) => run(fail_assertion),
        ("__cxa_pure_virtual" | "__cxa_deleted_virtual", _) => {
            control::trap(d);
            return Ok(());
        }
        _ if device_runtime::plain_name(name).is_some() => device_runtime::call(d, name, arguments)?,
        _ => return Err(Limit::Feature(format!("`{name}`, a function that no PTX of the program defines"))),
    };
    results.first().map_or(Ok(()), |&target| moves::copy_resized(d, target, result, false))
}

pub fn allocate(warp: &mut Warp, op: &Op, context: &mut Context) -> Step {
    let mut addresses = [0; LANES];
    if let Some(heap) = context.grid.host.heap() {
        for lane in each_lane(warp.registers.mask) {
            let [bytes, alignment] = [1, 2].map(|slot| warp.registers.get(op.slots[slot], lane));
            let alignment = alignment.checked_next_power_of_two();
            addresses[lane] = alignment.and_then(|alignment| heap.allocate(bytes, alignment)).unwrap_or(0);
        }
    }
    warp.registers.set_each(op.slots[0], &addresses);
    Step::NEXT
}

pub fn free(warp: &mut Warp, op: &Op, context: &mut Context) -> Step {
    if let Some(heap) = context.grid.host.heap() {
        each_lane(warp.registers.mask).for_each(|lane| heap.free(warp.registers.get(op.slots[1], lane)));
    }
    Step::NEXT
}

/// The failing lanes exit and the others go on, so that each thread that fails gets its message.
fn fail_assertion(warp: &mut Warp, op: &Op, context: &mut Context) -> Step {
    for lane in each_lane(warp.registers.mask) {
        let line = warp.registers.get(op.slots[3], lane) as u32;
        let mut read = |slot: usize| {
            let address = warp.registers.get(op.slots[slot], lane);
            context.string(warp, op, lane, address, 1 << 16).map(|text| String::from_utf8_lossy(&text).into_owned())
        };
        let (Some(text), Some(file), Some(function)) = (read(1), read(2), read(4)) else { return Step::LEAVE };
        let [block, thread] = [context.block, warp.thread(lane)].map(|[x, y, z]| format!("[{x},{y},{z}]"));
        let message =
            format!("{file}:{line}: {function}: block: {block}, thread: {thread} Assertion `{text}` failed.\n");
        context.grid.host.print_assertion(&message);
        context.record(warp, op, lane, FaultKind::Assert(Assertion { text, file, line, function }), None);
    }
    control::exit(warp, op, context)
}
