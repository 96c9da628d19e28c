//! What the main thread and the monitors share.

use crate::alarm::Alarm;
use crate::config::{Config, Stop};
use crate::limits::Limits;
use crate::outcome::Outcome;
use crate::test_runner::TestRunnerSocket;
use culprit_os::sync::Mutex;
use std::process::ExitStatus;
use std::sync::atomic::AtomicU64;
use std::sync::{MutexGuard, OnceLock};
use std::time::{Duration, Instant};

pub struct Run {
    pub config: &'static Config,
    /// The program's own process.
    pub root: u32,
    pub status: OnceLock<ExitStatus>,
    /// When we were last asked to stop, and how long a rescue may go on after that.
    pub stop: Mutex<Option<(Instant, Duration)>>,
    pub outcome: Mutex<Outcome>,
    pub alarm: Alarm,
    /// How many processes divide the memory for snapshots.
    pub rewinding: AtomicU64,
    pub stops_reached: Mutex<Vec<Stop>>,
    pub test_runner: TestRunnerSocket,
    pub limits: Limits,
}

impl Run {
    pub fn outcome(&self) -> MutexGuard<'_, Outcome> {
        self.outcome.lock()
    }

    /// Whether a rescue that began at `start` must give up. A signal from long before it was not meant for it.
    pub fn must_stop(&self, start: Instant) -> bool {
        self.stop.lock().is_some_and(|(asked, grace)| asked + grace >= start && asked.elapsed() >= grace)
    }

    /// The signal that ended this process, if it is the program's own. That waits for its end.
    pub fn fatal_signal(&self, pid: u32) -> Option<i32> {
        (pid == self.root).then(|| culprit_os::process::signal_of(self.status.wait()))?
    }
}
