//! A thread's call stack at the time of its fault.

use super::modules::Modules;
use crate::cubin::Frame;
use crate::sass::is_assert_routine;

/// Calls beyond this many are dropped from the middle of a stack.
const MAX_CALLS: usize = 1024;
/// The outer calls are dropped once the frames take this much. A few bytes of line table can repeat a long name.
const MAX_FRAME_BYTES: usize = 8 << 20;

/// The instruction before an address: for a return address, the call.
pub(super) fn previous(address: u64) -> u64 {
    address.wrapping_sub(16)
}

/// The driver's routines (`malloc`, `vprintf`) live in modules of their own, which a dump may leave out.
fn is_users(modules: &Modules<'_>, kernel: Option<u64>, address: u64) -> bool {
    let home = kernel.and_then(|kernel| modules.module_at(kernel));
    modules.module_at(address).is_some_and(|module| home.is_none_or(|home| home == module))
}

/// The call in the user's code that reported a failed assertion. The driver leaves the thread just after a call.
pub(super) fn assert_call(modules: &Modules<'_>, kernel: Option<u64>, pc: u64, returns: &[u64]) -> Option<u64> {
    let is_caller = |&call: &u64| {
        is_users(modules, kernel, call)
            && modules.function_at(call).is_some_and(|function| !is_assert_routine(function.name))
    };
    [pc].iter().chain(returns).map(|&address| previous(address)).find(is_caller)
}

/// The frames at a PC, and the driver's routine if that is where the PC is.
type Stack = (Vec<Frame>, Option<String>);

/// The return addresses belong to `stopped`, by when the thread may have made a call or returned from one.
pub(super) fn frames(modules: &Modules<'_>, kernel: Option<u64>, pc: u64, stopped: u64, returns: &[u64]) -> Stack {
    let function = |address| modules.function_at(address).map(|function| function.address);
    let mut calls: Vec<u64> = returns.iter().map(|&address| previous(address)).collect();
    let mut returned_to = None;
    if function(pc).is_some() && function(pc) != function(stopped) {
        match calls.iter().position(|&call| function(call) == function(pc)) {
            Some(own) => drop(calls.drain(..=own)),
            None => returned_to = modules.function_at(stopped).filter(|_| is_users(modules, kernel, stopped)),
        }
    }
    calls.insert(0, pc);
    if calls.len() > MAX_CALLS {
        calls.drain(MAX_CALLS / 2..calls.len() - MAX_CALLS / 2);
    }
    let in_driver = calls.iter().take_while(|&&call| !is_users(modules, kernel, call)).count();
    let routine = calls[..in_driver].iter().rev().find_map(|&call| modules.function_at(call));
    let (mut frames, mut bytes) = (Vec::new(), 0);
    for (depth, &call) in calls.iter().enumerate().skip(in_driver) {
        if bytes > MAX_FRAME_BYTES {
            break;
        }
        let inlined = modules.cubin_at(call).into_iter().flat_map(|cubin| cubin.frames(call));
        frames.extend(inlined.inspect(|frame| bytes += frame.weight()));
        if let Some(caller) = returned_to.filter(|_| depth == 0) {
            frames.push(Frame { function: caller.name.to_owned(), ..Frame::default() });
        }
    }
    (frames, routine.map(|routine| routine.name.to_owned()))
}
