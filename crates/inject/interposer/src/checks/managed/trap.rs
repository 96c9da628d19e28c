//! What becomes of the host's access to managed memory that the GPU owns.

use super::{Managed, State};
use crate::checks::{protection, streams};
use crate::process::Process;
use culprit_cuda_abi::types::Address;
use culprit_journal::event::Position;
use culprit_journal::host_checks::{HostEvent, Touch};
use culprit_os::signals;
use culprit_os::signals::crashes::Crash;
use std::cell::Cell;

thread_local! {
    /// The thread is in a copy or a fill, which the driver may make with the processor.
    static IN_COPY: Cell<bool> = const { Cell::new(false) };
}

pub fn copying<T>(call: impl FnOnce() -> T) -> T {
    IN_COPY.set(true);
    let result = call();
    IN_COPY.set(false);
    result
}

impl Managed {
    /// Opens the buffers that have closed the page at `address`. Gives the access if the rules forbid it, because of a
    /// launch that was made by `began`.
    pub fn admit(&self, address: Address, wrote: bool, began: Position) -> Option<Touch> {
        let mut state = self.enforces().then(|| self.state.lock())?;
        let touch = state.touch(address, wrote).filter(|touch| touch.launch.before <= began);
        let was_closed = state.buffers.closers(address).map(|buffer| buffer.excused = true).count() != 0;
        if was_closed {
            state.protect();
        }
        touch.filter(|_| was_closed)
    }

    pub fn admit_instruction(&self, address: Address, wrote: bool) -> Option<Touch> {
        (!IN_COPY.get()).then(|| self.admit(address, wrote, Position::MAX))?
    }
}

/// For a fatal signal on a device that has these rules itself: records the access, if the rules forbid it.
pub fn explain(process: &Process, &Crash { signal, address, interrupted }: &Crash) {
    let is_about_memory = process.managed.follows_work() && signals::is_memory_fault(signal);
    let Some(address) = address.filter(|_| is_about_memory) else { return };
    // This may be any crash, in any code, so the lock may be this thread's.
    let pause = || std::thread::sleep(std::time::Duration::from_millis(1));
    let state = (0..200).inspect(|_| pause()).find_map(|_| process.managed.state.try_lock());
    if let Some(touch) = state.and_then(|mut state| state.touch(address, interrupted.was_writing())) {
        protection::record(process, HostEvent::Touched(Touch { signal: Some(signal), ..touch }), interrupted);
    }
}

impl State {
    fn touch(&mut self, address: Address, wrote: bool) -> Option<Touch> {
        let association = &self.buffers.find(address)?.1.association;
        let (run, attachment) = self.activity.owner(association)?;
        let (in_callback, is_reattached) = (streams::is_in_callback(), attachment != association.now);
        Some(Touch { address, wrote, attachment, is_reattached, launch: run.launch, in_callback, signal: None })
    }
}
