//! Catches the host's access to a closed page, tells the checks, and lets it go ahead.

use super::{EVERYTHING, Limit, Reason, limit_at, pages_around};
use crate::process::Process;
use crate::record::stacks::Stack;
use culprit_cuda_abi::types::Address;
use culprit_journal::event::Event;
use culprit_journal::host_checks::HostEvent;
use culprit_os::io_hooks::{self, Observer};
use culprit_os::signals::{Interrupted, page_faults, steps};
use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};

thread_local! {
    /// Present while the thread is in a driver call. It says whether the pages have been opened for that.
    static IN_DRIVER: Cell<Option<bool>> = const { Cell::new(None) };
    /// The fault that was last retried, and how many changes there had been by then.
    static RETRIED: Cell<(Address, u64)> = const { Cell::new((0, 0)) };
}

fn with_process<T>(work: impl FnOnce(&Process) -> T) -> Option<T> {
    let (process, _hidden) = (Process::existing()?, culprit_os::sanitizer::hide());
    catch_unwind(AssertUnwindSafe(|| work(process))).ok()
}

/// Call this before every closing.
pub(super) fn arm() {
    page_faults::catch(|address, interrupted| with_process(|it| admit(it, address, interrupted)) == Some(true));
}

/// For a check under which correct programs trap too.
pub fn keep_catchable() {
    page_faults::keep_catchable(|| _ = with_process(|process| process.protection.open_all()));
}

/// A system call does not trap, so its buffer is kept open while it runs.
pub(super) fn watch_system_calls() {
    io_hooks::watch(Observer {
        before: |bytes| {
            let hold = |process: &Process| {
                process.protection.may_close(bytes).then(|| {
                    process.protection.hold(Reason::SystemCall, pages_around(bytes));
                    process.recorder.position()
                })
            };
            with_process(hold)?
        },
        used: |bytes, wrote, since| {
            with_process(|process| {
                let touch = process.managed.admit(bytes.start, wrote, since).map(HostEvent::Touched);
                let access = process.claims.admit_system_call(process, bytes, wrote, since).map(HostEvent::Accessed);
                touch.into_iter().chain(access).for_each(|it| process.recorder.record(None, Event::HostEvent(it)));
            });
        },
        after: |bytes| _ = with_process(|it| it.protection.release(Reason::SystemCall, Some(pages_around(bytes)))),
    });
}

/// Runs a call in which the driver may use the program's memory with the processor. That is no race.
pub fn in_driver<T>(process: &Process, call: impl FnOnce() -> T) -> T {
    let outer = IN_DRIVER.replace(Some(false));
    let result = call();
    if IN_DRIVER.replace(outer) == Some(true) {
        process.protection.release(Reason::DriverCall, Some(EVERYTHING));
    }
    result
}

/// Runs a function of the program's that the driver has called.
pub fn outside_driver(call: impl FnOnce()) {
    // The driver's threads block signals.
    page_faults::unblock();
    let outer = IN_DRIVER.take();
    call();
    IN_DRIVER.set(outer);
}

/// Whether the access should be tried again.
fn admit(process: &Process, address: Address, interrupted: &mut Interrupted) -> bool {
    let (protection, wrote) = (&process.protection, interrupted.was_writing());
    let is_forbidden = || match limit_at(&protection.state.lock().applied, address) {
        Some(Limit::ReadOnly) => wrote,
        limit => limit.is_some(),
    };
    if is_forbidden() {
        if let Some(touch) = process.managed.admit_instruction(address, wrote) {
            record(process, HostEvent::Touched(touch), interrupted);
        }
        if IN_DRIVER.get().is_some() && is_forbidden() {
            IN_DRIVER.set(Some(true));
            protection.hold(Reason::DriverCall, EVERYTHING);
        }
    }
    if is_forbidden() {
        let page = pages_around(&(address..address + 1));
        // The C library may be about to give the page to the kernel, or to read a string beyond its end.
        let mut step = || {
            let close_again = || _ = with_process(|process| process.protection.release(Reason::Instruction, None));
            let steps = !interrupted.is_in_c_library() && steps::take_one(interrupted, close_again);
            steps.then(|| protection.hold(Reason::Instruction, page.clone())).is_some()
        };
        if let Some(access) = process.claims.admit_instruction(process, address, wrote, &mut step) {
            record(process, HostEvent::Accessed(access), interrupted);
        }
    }
    // If it was not forbidden, another thread may have opened the page since the fault.
    let attempt = (address, protection.state.lock().changes);
    RETRIED.replace(attempt) != attempt
}

/// With the stack that made the access.
pub fn record(process: &Process, event: HostEvent, interrupted: &Interrupted) {
    let (recorder, mut stack) = (&process.recorder, Stack::default());
    // The program may have loaded or unloaded a library since its last call.
    recorder.unwinder.capture(|_| {});
    recorder.unwinder.capture_interrupted(interrupted, &mut stack);
    recorder.append(None, Some(&stack), Event::HostEvent(event));
}
