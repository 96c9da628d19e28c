//! Records a crash on the host. It does not end the process while the arrays are being saved.

use crate::process::Process;
use crate::record::stacks::Stack;
use culprit_os::signals::crashes::{self, Crash};
use culprit_os::threads;
use std::sync::atomic::Ordering;

pub fn catch_crashes() {
    crashes::catch(|crash| {
        if let Some(process) = Process::existing() {
            crash.inspect(|crash| record(process, crash));
            super::hold(process);
        }
    });
}

fn record(process: &Process, crash: &Crash) {
    let record = &process.recorder.journal.header().crash;
    if record.thread.compare_exchange(0, threads::id(), Ordering::AcqRel, Ordering::Acquire).is_err() {
        return;
    }
    let mut stack = Stack::default();
    process.recorder.unwinder.capture_interrupted(crash.interrupted, &mut stack);
    for (slot, frame) in record.frames.iter().zip(stack.frames()) {
        slot.store(*frame, Ordering::Relaxed);
    }
    crate::checks::managed::explain(process, crash);
    record.address.store(crash.address.unwrap_or(u64::MAX), Ordering::Relaxed);
    record.signal.store(crash.signal as u32, Ordering::Release);
}
