//! What happens when the GPU faults: the process is held until the supervisor has what it needs, and the program then
//! gets the error that it would have had without culprit.

pub mod assertions;
mod crash;
mod dump;
mod error_codes;
mod exit;
pub mod threads;

use crate::api::array_scan;
use crate::contexts::Context;
use crate::driver::cuda;
use crate::process::Process;
pub use crash::catch_crashes;
use culprit_cuda_abi::types::STREAM_LEGACY;
use culprit_cuda_abi::{Call, Code, answer};
use culprit_journal::RescueStage;
use culprit_journal::event::Event;
pub use dump::Dumps;
pub use error_codes::{ErrorCodes, await_error, confirm, is_dumping, synchronise};
pub use exit::{finish_work, settle, wait_at_exit};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

const PAUSE: Duration = Duration::from_millis(2);
/// How many pauses may pass without a heartbeat before the supervisor is taken to be stuck: about twenty seconds.
const PATIENCE: u32 = 10_000;

/// Tells the supervisor that `call` met the sticky error `code`, waits for the rescue, and gives the program's error.
pub fn surface(process: &Process, call: Option<Call>, code: Code) -> Code {
    let header = process.recorder.journal.header();
    let first = header.faulted.fetch_add(1, Ordering::AcqRel) == 0;
    if first || !is_released(process) {
        let launch = call.is_some_and(|call| call.role().launches());
        // A blocking launch returns its own kernel's fault. Any other launch can only return an earlier one's.
        let blocking = std::env::var_os("CUDA_LAUNCH_BLOCKING").is_some_and(|value| value != "0");
        process.recorder.record(call, Event::Faulted { code, refused: launch && !blocking });
        hold(process);
        if process.dumps.are_on() {
            culprit_os::signals::teardown::guard_exit();
        }
    }
    // After writing a core dump, the driver reports a failed assert as an unspecified failure.
    if code == Code::LAUNCH_FAILED && header.asserted.load(Ordering::Acquire) != 0 { Code::ASSERT } else { code }
}

/// Looks for a fault that the program has not met, since it is not calling the driver. For the agent's thread.
pub fn probe(process: &Process) {
    let error_of = |context: &Arc<Context>| {
        // This query neither waits nor disturbs a capture, and gives a sticky error like any other call.
        // SAFETY: the context is the program's, and the pointer is to a local.
        let ask = |status| unsafe {
            cuda().cuCtxSetCurrent(context.handle)?;
            cuda().cuStreamIsCapturing(STREAM_LEGACY, status)
        };
        answer(ask).err().filter(|code| code.is_sticky())
    };
    if let Some(code) = process.contexts.all().iter().filter(|context| context.is_busy()).find_map(error_of) {
        process.recorder.note(None, Event::Noticed(code));
        process.recorder.journal.header().noticed.store(1, Ordering::Release);
    }
}

pub fn is_released(process: &Process) -> bool {
    process.recorder.journal.header().rescue() == RescueStage::Released
}

/// If the GPU has faulted, waits until the supervisor has finished or is gone. May be called from a signal handler.
pub fn hold(process: &Process) {
    if process.recorder.journal.header().has_fault() {
        wait_for(process, RescueStage::Released);
    }
}

fn wait_for(process: &Process, stage: RescueStage) {
    let header = process.recorder.journal.header();
    if !wait_until(process, || header.rescue() >= stage) {
        header.advance_rescue(RescueStage::Released);
    }
}

/// Wakes the supervisor and waits for it. False if it is gone or stuck. May be called from a signal handler.
pub fn wait_until(process: &Process, done: impl Fn() -> bool) -> bool {
    let header = process.recorder.journal.header();
    process.recorder.supervisor.ring();
    let (mut heartbeat, mut silence) = (0, 0);
    while !done() {
        let now = header.heartbeat.load(Ordering::Relaxed);
        silence = if now == heartbeat { silence + 1 } else { 0 };
        heartbeat = now;
        if silence > PATIENCE || array_scan::while_waiting(|| process.recorder.supervisor.closes_within(PAUSE)) {
            return false;
        }
    }
    true
}
