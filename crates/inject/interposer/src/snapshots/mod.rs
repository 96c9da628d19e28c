//! Copies the program's buffers into shared memory while it runs, at a moment when no stream has any work.
//! Under `--watch`, samples their ranges.

mod gate;
mod slots;
mod stops;
mod watcher;

use crate::driver::{self, cuda};
use crate::invocation::Invocation;
use crate::process::Process;
use crate::record::driver_log;
use culprit_cuda_abi::Code;
use culprit_journal::snapshot::{Step, VARIABLE};
use culprit_os::sync::Mutex;
use gate::Gate;
use slots::Slots;
use std::fs::File;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};
use stops::Stops;
pub use watcher::Watcher;

const EXIT_PATIENCE: Duration = Duration::from_secs(2);

pub struct Snapshots {
    gate: Gate,
    stops: Stops,
    slots: Slots,
    /// The driver has no wait with a time limit, so each job has a thread. There is one job at a time.
    job: Mutex<Option<JoinHandle<Result<(), Code>>>>,
    exiting: AtomicBool,
}

impl Snapshots {
    pub fn if_wanted() -> Option<Self> {
        let (gate, slots, job, exiting) = Default::default();
        Some(Self { gate, stops: Stops::parse(&std::env::var(VARIABLE).ok()?), slots, job, exiting })
    }

    /// Makes one of the program's calls, when no snapshot is being taken.
    pub fn around(&self, process: &Process, invocation: &Invocation, call: impl FnOnce() -> Code) -> Code {
        if !gate::holds_back(invocation.call.role()) {
            return call();
        }
        self.stops.around(process, invocation, || self.gate.pass(process, call))
    }

    pub fn carry_out(&'static self, process: &'static Process, step: Step) -> Result<(u64, Option<File>), Code> {
        self.gate.renew();
        match step {
            Step::Open { bytes } => return self.slots.open(bytes).map(|(slot, file)| (slot, Some(file))),
            Step::Pin { slot } => self.begin(move || self.slots.pin(process, slot)),
            Step::Close { slot } => self.begin(move || self.slots.close(process, slot)),
            Step::Freeze => {
                // Looked at first, so that a capture is not even held up.
                process.captures.while_none(|| ()).ok_or(Code::CAPTURE_UNSUPPORTED)?;
                self.gate.close();
                self.begin(move || self.settle(process)).inspect_err(|_| _ = self.gate.open())
            }
            Step::Copy { slot, pieces } => {
                self.begin(move || process.protection.suspended(|| self.slots.copy(process, slot, pieces)))
            }
            Step::Poll => {
                let finished = self.job.lock().take_if(|job| job.is_finished()).ok_or(Code::NOT_READY)?;
                finished.join().unwrap_or(Err(Code::NOT_SUPPORTED))
            }
            Step::Thaw => self.gate.open().then_some(()).ok_or(Code::NOT_READY),
        }
        .map(|()| (0, None))
    }

    /// Keeps our threads out of the driver while it shuts down.
    pub fn finish(&self) {
        self.exiting.store(true, SeqCst);
        let start = Instant::now();
        while self.job.lock().as_ref().is_some_and(|job| !job.is_finished()) && start.elapsed() < EXIT_PATIENCE {
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    fn begin(&self, work: impl FnOnce() -> Result<(), Code> + Send + 'static) -> Result<(), Code> {
        let mut job = self.job.lock();
        if self.exiting.load(SeqCst) {
            return Err(Code::DEINITIALIZED);
        } else if job.as_ref().is_some_and(|job| !job.is_finished()) {
            return Err(Code::NOT_READY);
        }
        let thread = culprit_os::threads::spawn_without_signals(|| driver_log::discard(|| driver::relaxed(work)));
        *job = Some(thread.or(Err(Code::OUT_OF_MEMORY))?);
        Ok(())
    }

    fn settle(&self, process: &Process) -> Result<(), Code> {
        self.gate.wait_until_empty().then_some(()).ok_or(Code::NOT_READY)?;
        process.contexts.all().iter().try_for_each(|context| {
            // No capture begins while the gate is closed. Once it has opened, a wait could break one.
            let is_safe = process.captures.while_none(|| self.gate.is_closed()) == Some(true);
            is_safe.then_some(()).ok_or(Code::CAPTURE_UNSUPPORTED)?;
            // SAFETY: the gate holds back the calls that end a context.
            unsafe { cuda().cuCtxSetCurrent(context.handle).and_then(|()| cuda().cuCtxSynchronize()) }
        })
    }
}
