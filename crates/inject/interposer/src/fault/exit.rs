//! Waits for work in flight before its context goes, so that a late fault is caught and kernel `printf` appears.

use crate::api::array_scan;
use crate::contexts::Context;
use crate::driver::cuda;
use crate::process::Process;
use crate::record::driver_log;
use culprit_cuda_abi::Call;
use culprit_journal::event::{Event, Scope};
use std::cell::Cell;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// Some programs leave a kernel running that never ends, and must still exit.
const LONGEST_WAIT: Duration = Duration::from_secs(10);

/// Call this at the first launch. Exit handlers run last to first, so ours then runs before the runtime's and the
/// driver's.
pub fn wait_at_exit() {
    static REGISTERED: std::sync::Once = std::sync::Once::new();
    REGISTERED.call_once(|| {
        culprit_os::process::at_exit(at_exit);
        culprit_os::process::at_any_exit(before_leaving);
    });
}

extern "C" fn at_exit() {
    let _ = std::panic::catch_unwind(|| {
        if let Some(process) = Process::existing() {
            finish_work(process, process.contexts.all(), None);
            process.snapshots.iter().for_each(|snapshots| snapshots.finish());
        }
    });
}

/// For `_exit` and `exec`, which run no exit handlers. They are also what a signal handler and the child of a `vfork`
/// call, where waiting is not safe. The supervisor then sees by the markers what was left unfinished.
extern "C" fn before_leaving() {
    if !culprit_os::signals::may_be_in_handler()
        && Process::existing().is_some_and(|process| process.id == std::process::id())
    {
        at_exit();
    }
}

/// Waits for `contexts`, which `call` or else the program's exit is about to end, and for the rescue if they fault.
pub fn finish_work(process: &'static Process, contexts: Vec<Arc<Context>>, call: Option<Call>) {
    let (_hidden, is_abandoned) = (culprit_os::sanitizer::hide(), Cell::new(false));
    wait_for_work(process, contexts.clone(), call, || is_abandoned.set(true));
    if is_abandoned.get() {
        process.recorder.note(call, Event::Abandoned);
    } else if let Some(checker) = process.checker.as_ref().filter(|_| !process.recorder.journal.header().has_fault()) {
        let inspect = |context: &Arc<Context>| checker.inspect(process, context.handle);
        driver_log::discard(|| contexts.iter().for_each(inspect));
    }
}

/// The same wait in a program that goes on, so that work which outlasts it is not lost sight of.
pub fn settle(process: &'static Process) {
    let _hidden = culprit_os::sanitizer::hide();
    wait_for_work(process, process.contexts.all(), None, || {});
}

fn wait_for_work(process: &'static Process, mut contexts: Vec<Arc<Context>>, call: Option<Call>, give_up: impl Fn()) {
    contexts.retain(|context| context.is_busy());
    // The driver has no wait with a time limit, so another thread does the waiting.
    let wait = move || {
        contexts.iter().try_for_each(|context| {
            let since = process.recorder.position();
            // SAFETY: a context leaves the list before it is destroyed.
            if unsafe { cuda().cuCtxSetCurrent(context.handle) }.is_ok() {
                driver_log::discard(|| super::synchronise(process, context))?;
            }
            if !context.is_busy() {
                process.recorder.note(None, Event::Waited { scope: Scope::Context(context.handle), since });
            }
            Ok(())
        })
    };
    let is_held = || process.recorder.journal.header().has_fault() && !super::is_released(process);
    if let Ok(waiter) = culprit_os::threads::spawn_without_signals(wait) {
        let start = Instant::now();
        while !waiter.is_finished() && (start.elapsed() < LONGEST_WAIT || is_held()) {
            array_scan::while_waiting(|| std::thread::sleep(Duration::from_micros(200)));
        }
        if !waiter.is_finished() {
            give_up();
        } else if let Ok(Err(code)) = waiter.join() {
            super::surface(process, call, code);
        }
    }
    super::hold(process);
}
