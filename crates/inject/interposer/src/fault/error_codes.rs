//! Undoes what core dumps do to the program's error codes.
//!
//! With dumps on, a wait that meets a fault returns success, in one of two ways:
//!
//! - It blocks until the dump is written, and the error comes some milliseconds later.
//! - When the bad store is a kernel's last instruction, the GPU stalls for about 5 ms, the kernel counts as finished,
//!   and the dump begins some 70 ms later. Until it is written the context runs nothing more, so a fence shows this:
//!   a four-byte fill that does not finish.

use crate::api::array_scan;
use crate::contexts::Context;
use crate::driver::{self, cuda};
use crate::process::Process;
use culprit_cuda_abi::types::STREAM_PER_THREAD;
use culprit_cuda_abi::{Code, answer};
use culprit_journal::DumpStage;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

/// In nanoseconds. A fault stalls the GPU for longer, so none can hide between two checks that are this close.
const CHECK_INTERVAL: u64 = 2_000_000;
/// In nanoseconds. Twice the longest that a dump was seen to take to begin, with six processes faulting at once.
const DUMP_DELAY: u64 = 1_000_000_000;
/// A fence can also be stuck behind the program's other streams. Beyond a first [`DUMP_DELAY`], waiting for such
/// fences may take one part in this many of the run.
const FENCE_SHARE: u64 = 100;
/// How long after the dump's end the driver may take to report the error: under half a second, unless other
/// processes are recovering from faults too. With several contexts the fault may be another's, so that wait is short.
const ERROR_DELAY: Duration = Duration::from_secs(30);
const SHARED_ERROR_DELAY: Duration = Duration::from_secs(5);

pub struct ErrorCodes {
    clock: Instant,
    /// Nanoseconds spent on fences that may have been stuck behind other streams.
    fence_time: AtomicU64,
    dump_ended: OnceLock<Instant>,
}

impl Default for ErrorCodes {
    fn default() -> Self {
        Self { clock: Instant::now(), fence_time: 0.into(), dump_ended: OnceLock::new() }
    }
}

impl ErrorCodes {
    fn now(&self) -> u64 {
        self.clock.elapsed().as_nanos() as u64
    }

    /// Whether a fill queued now in `context` finishes. `idle` says that nothing of the program's can be in its way.
    fn fence(&self, process: &Process, context: &Context, idle: bool) -> bool {
        let (Some(address), Some(stream)) = (context.markers(process), context.own_stream()) else { return false };
        let start = self.now();
        let allowance = (DUMP_DELAY + start / FENCE_SHARE).saturating_sub(self.fence_time.load(Relaxed));
        let deadline = start + if idle { DUMP_DELAY } else { allowance.min(DUMP_DELAY) };
        // SAFETY: the stream and the memory are ours.
        let mut state = unsafe { cuda().cuMemsetD32Async(address, 0, 1, stream) }.and(Err(Code::NOT_READY));
        while state == Err(Code::NOT_READY) && self.now() < deadline && !is_dumping(process) {
            if self.now() - start > CHECK_INTERVAL {
                std::thread::sleep(Duration::from_micros(100));
            }
            // SAFETY: as above.
            state = unsafe { cuda().cuStreamQuery(stream) };
        }
        if !idle {
            self.fence_time.fetch_add(self.now() - start, Relaxed);
        }
        state.is_ok()
    }
}

#[inline]
pub fn is_dumping(process: &Process) -> bool {
    process.recorder.journal.header().dump() != DumpStage::None
}

/// If a dump has begun, waits for it to end and for the driver to own up to the fault. Success then means that the
/// fault is another context's.
#[inline]
pub fn await_error(process: &Process) -> Result<(), Code> {
    if is_dumping(process) { poll_for_error(process) } else { Ok(()) }
}

#[cold]
fn poll_for_error(process: &Process) -> Result<(), Code> {
    let pause = || array_scan::while_waiting(|| std::thread::sleep(Duration::from_millis(1)));
    while process.recorder.journal.header().dump() != DumpStage::Ended && !super::is_released(process) {
        pause();
    }
    let ended = process.error_codes.dump_ended.get_or_init(Instant::now);
    let delay = if process.contexts.is_only(driver::current_context()) { ERROR_DELAY } else { SHARED_ERROR_DELAY };
    loop {
        // This call neither waits nor disturbs a capture, and gives a sticky error like any other.
        // SAFETY: the pointer is to a local.
        match driver::relaxed(|| answer(|status| unsafe { cuda().cuStreamIsCapturing(STREAM_PER_THREAD, status) })) {
            Err(code) if code.is_sticky() => return Err(code),
            Ok(_) if ended.elapsed() < delay => pause(),
            _ => return Ok(()),
        }
    }
}

/// Call this after a wait in the current context has succeeded. Gives the sticky error that the wait should have had.
/// `launches` is the context's count from before the wait, if the wait was for all of them.
pub fn confirm(process: &Process, context: &Context, launches: Option<u64>) -> Result<(), Code> {
    let codes = &process.error_codes;
    let due = || codes.now().saturating_sub(context.checked_at.load(Relaxed)) >= CHECK_INTERVAL;
    let mut certain = !process.dumps.are_on();
    if !certain && context.is_busy() && !is_dumping(process) && due() {
        certain = process.captures.while_none(|| codes.fence(process, context, launches.is_some())) == Some(true);
        if certain {
            context.checked_at.store(codes.now(), Relaxed);
        }
    }
    await_error(process)?;
    if let (true, Some(launches)) = (certain, launches) {
        context.cleared.fetch_max(launches, Relaxed);
    }
    Ok(())
}

/// Waits for all work in `context`, which is current, unless that would disturb a capture. Gives any sticky error.
pub fn synchronise(process: &Process, context: &Context) -> Result<(), Code> {
    let launches = context.launches.load(Relaxed);
    // SAFETY: no arguments.
    match process.captures.while_none(|| unsafe { cuda().cuCtxSynchronize() }) {
        Some(Ok(())) => {
            // What follows destroys evidence, so this check is never skipped as too soon.
            context.checked_at.store(0, Relaxed);
            confirm(process, context, Some(launches))
        }
        Some(Err(code)) if code.is_sticky() => Err(code),
        _ => Ok(()),
    }
}
