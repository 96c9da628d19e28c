//! Lets an instruction that has faulted run, and gets control back right after it.

use super::context::Interrupted;
use super::raw::{Handler, handler_of, install, raise, set_default};
use crate::process::keeping_errno;
use libc::{SIG_DFL, SIGTRAP, c_int, c_void, siginfo_t};
use std::sync::OnceLock;

static AFTER: OnceLock<fn()> = OnceLock::new();

/// Has the thread run `after` once it has got past the instruction. False if the program has a use for the signal that
/// this takes, or a debugger has.
pub fn take_one(interrupted: &mut Interrupted, after: fn()) -> bool {
    static IS_TRACED: OnceLock<bool> = OnceLock::new();
    let (first, ours) = (handler_of(SIGTRAP), on_step as Handler as usize);
    if ![SIG_DFL, ours].contains(&first) || interrupted.blocks(SIGTRAP) || *IS_TRACED.get_or_init(is_traced) {
        return false;
    }
    AFTER.get_or_init(|| after);
    if first != ours {
        install(SIGTRAP, on_step);
    }
    interrupted.set_stepping(true);
    true
}

fn is_traced() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    status.lines().find_map(|line| line.strip_prefix("TracerPid:")).is_some_and(|tracer| tracer.trim() != "0")
}

extern "C" fn on_step(signal: c_int, _: *mut siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes the context, though a handler that chains to us may pass null.
    let interrupted = unsafe { context.cast::<Interrupted>().as_mut() };
    match interrupted.and_then(|it| it.set_stepping(false).then_some(it)).zip(AFTER.get()) {
        Some((interrupted, after)) => keeping_errno(|| super::page_faults::with_room(interrupted, &mut |_| after())),
        None => {
            set_default(signal);
            raise(signal);
        }
    }
}
