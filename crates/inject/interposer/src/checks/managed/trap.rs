//! Catches the host's access to a closed page, records it, and lets it go ahead.

use crate::checks::streams;
use crate::process::Process;
use crate::record::stacks::Stack;
use culprit_cuda_abi::types::Address;
use culprit_journal::event::Event;
use culprit_journal::host_checks::{HostEvent, Touch};
use culprit_os::signals::crashes::Crash;
use culprit_os::signals::{self, Interrupted, page_faults};
use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};

thread_local! {
    /// The thread is in a driver call that may use managed memory on the host.
    static IN_COPY: Cell<bool> = const { Cell::new(false) };
    /// Whether that call has had pages opened for it.
    static BORROWED: Cell<bool> = const { Cell::new(false) };
    /// The fault that was last retried, and how many openings there had been by then.
    static RETRIED: Cell<(Address, u64)> = const { Cell::new((0, 0)) };
}

/// Call this before every closing.
///
/// No code that holds one of our locks, or the allocator's, touches managed memory. So this handler may take them.
pub fn arm() {
    page_faults::catch(|address, interrupted| {
        let handle = || Process::existing().is_some_and(|process| admit(process, address, interrupted));
        catch_unwind(AssertUnwindSafe(handle)).unwrap_or(false)
    });
}

/// Has the buffers of the program's reads and writes of files opened too, since a system call does not trap.
pub fn watch_files() {
    fn look(address: Address, writes: bool) -> Option<()> {
        // A signal handler may make these calls, on a thread that holds the lock.
        let process = Process::existing()?;
        let mut state = process.managed.state.try_lock()?;
        let touch = state.touch(address, writes).filter(|_| state.open_page(address))?;
        drop(state);
        process.recorder.record(None, Event::HostEvent(HostEvent::Touched(touch)));
        Some(())
    }
    culprit_os::io_hooks::watch(|address, writes| _ = catch_unwind(|| look(address, writes)));
}

/// Runs a copy or a fill, which the driver may make with the processor. Also says whether it opened any pages.
pub fn copying<T>(call: impl FnOnce() -> T) -> (T, bool) {
    IN_COPY.set(true);
    let result = call();
    IN_COPY.set(false);
    (result, BORROWED.take())
}

/// Whether the access should be tried again.
fn admit(process: &Process, address: Address, interrupted: &Interrupted) -> bool {
    let mut state = process.managed.state.lock();
    let touch = state.touch(address, interrupted.was_writing());
    let was_closed = state.open_page(address);
    // If it is not closed, another thread may have opened the page since the fault.
    let attempt = (address, state.buffers.openings);
    drop(state);
    if was_closed && IN_COPY.get() {
        BORROWED.set(true);
    } else if let Some(touch) = touch.filter(|_| was_closed) {
        record(process, touch, interrupted);
    }
    RETRIED.replace(attempt) != attempt
}

/// For a fatal signal on a device that has these rules itself: records the access, if the rules forbid it.
pub fn explain(process: &Process, &Crash { signal, address, interrupted }: &Crash) {
    let is_about_memory = process.managed.follows_work() && signals::is_memory_fault(signal);
    let Some(address) = address.filter(|_| is_about_memory) else { return };
    // This may be any crash, in any code, so the lock may be this thread's.
    let pause = || std::thread::sleep(std::time::Duration::from_millis(1));
    let state = (0..200).inspect(|_| pause()).find_map(|_| process.managed.state.try_lock());
    if let Some(touch) = state.and_then(|mut state| state.touch(address, interrupted.was_writing())) {
        record(process, Touch { signal: Some(signal), ..touch }, interrupted);
    }
}

impl super::State {
    pub(super) fn touch(&mut self, address: Address, wrote: bool) -> Option<Touch> {
        let association = &self.buffers.find(address)?.1.association;
        let (run, attachment) = self.activity.owner(association)?;
        let (in_callback, is_reattached) = (streams::is_in_callback(), attachment != association.now);
        Some(Touch { address, wrote, attachment, is_reattached, launch: run.launch, in_callback, signal: None })
    }

    /// Opens the page at `address`, and says whether it was closed.
    pub(super) fn open_page(&mut self, address: Address) -> bool {
        let was_closed = self.buffers.closers(address).map(|buffer| buffer.excused = true).count() != 0;
        if was_closed {
            self.protect();
        }
        was_closed
    }
}

fn record(process: &Process, touch: Touch, interrupted: &Interrupted) {
    let (recorder, mut stack) = (&process.recorder, Stack::default());
    // The program may have loaded or unloaded a library since its last call.
    recorder.unwinder.capture(|_| {});
    recorder.unwinder.capture_interrupted(interrupted, &mut stack);
    recorder.append(None, Some(&stack), Event::HostEvent(HostEvent::Touched(touch)));
}
