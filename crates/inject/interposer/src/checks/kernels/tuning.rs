//! Replaces a hot kernel's provisional form with its tuned one.
//!
//! Loading a module can wait for the kernels in flight, and one of those may be waiting for the host. So the load is
//! made only once all launches have finished, and the waits for that are short and few.

use super::{Loaded, Original};
use crate::api::array_scan::while_waiting;
use crate::process::Process;
use culprit_check_abi::{InstrumentedKernel, Variant};
use culprit_journal::instrumenter::{Answer, Urgency};
use std::time::{Duration, Instant};

/// A kernel is hot once it has had this many threads, or if it is still being launched after this long.
const HOT_THREADS: u64 = 1 << 20;
const HOT_AGE: Duration = Duration::from_millis(100);
const FIRST_INTERVAL: Duration = Duration::from_millis(10);
/// No more launches than this are queued before a compact form, since a program can queue thousands at once.
const MOST_QUEUED: u32 = 4;
const PAUSE: Duration = Duration::from_micros(50);

pub struct Tuning {
    pub variant: Variant,
    threads: u64,
    since: Instant,
    next_question: Instant,
    /// How much longer this kernel's launches may wait for the GPU, in all.
    patience: Duration,
    ready: Option<Box<InstrumentedKernel>>,
}

impl Tuning {
    pub fn new(variant: Variant, is_compact: bool) -> Self {
        let (now, patience) = (Instant::now(), Duration::from_millis(if is_compact { 10_000 } else { 200 }));
        Self { variant, threads: 0, since: now, next_question: now, patience, ready: None }
    }
}

impl Original {
    /// Call this before each launch. It gives the tuned form once, when that can be loaded.
    pub(super) fn tuned(
        &self,
        process: &Process,
        loaded: &Loaded,
        threads: u64,
    ) -> Option<(Variant, InstrumentedKernel)> {
        let mut slot = loaded.tuning.try_lock()?;
        let tuning = slot.as_mut()?;
        tuning.threads = tuning.threads.saturating_add(threads);
        (tuning.threads >= HOT_THREADS || tuning.since.elapsed() >= HOT_AGE).then_some(())?;
        loop {
            let now = Instant::now();
            if tuning.ready.is_none() && now >= tuning.next_question {
                match self.ask(process, &tuning.variant, Urgency::Tuned) {
                    Answer::InstrumentedKernel(kernel) => tuning.ready = Some(kernel),
                    Answer::Pending => tuning.next_question = now + FIRST_INTERVAL.max(tuning.since.elapsed() / 8),
                    _ => return slot.take().and(None),
                }
            }
            let most = match (&tuning.ready, loaded.kernel.is_compact) {
                (Some(_), _) => 0,
                (None, true) => MOST_QUEUED,
                (None, false) => return None,
            };
            if process.markers.unfinished(process) <= most {
                let kernel = tuning.ready.take()?;
                return Some((slot.take()?.variant, *kernel));
            } else if tuning.patience.is_zero() || process.recorder.journal.header().has_fault() {
                return None;
            }
            while_waiting(|| std::thread::sleep(PAUSE));
            tuning.patience = tuning.patience.saturating_sub(now.elapsed());
        }
    }
}
