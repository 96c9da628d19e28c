//! `--rewind` and `--save-at`: copies of a running process's buffers.
//!
//! A snapshot is raw bytes in shared memory, by address. It gets names and types only when it is written, from the
//! same inventory as the arrays at a fault.

mod capture;
mod files;
mod memory;
mod rewind;
mod stops;

use super::monitor::ProcessMonitor;
use crate::moments::Stop;
use culprit_diagnose::Incident;
use rewind::SnapshotHistory;
use std::collections::HashMap;
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::time::Instant;

/// One process's snapshots.
pub struct Snapshots {
    started: Instant,
    /// When the process was last seen running.
    last_seen: Instant,
    history: SnapshotHistory,
    /// The launches that have been saved before and not yet after, by thread.
    halfway: HashMap<u32, stops::Halfway>,
}

impl Default for Snapshots {
    fn default() -> Self {
        Self {
            started: Instant::now(),
            last_seen: Instant::now(),
            history: SnapshotHistory::default(),
            halfway: HashMap::new(),
        }
    }
}

/// What the processes of a run share.
#[derive(Default)]
pub struct Shared {
    /// How many divide the memory budget.
    processes: AtomicU64,
    reached: Mutex<Vec<Stop>>,
}

impl ProcessMonitor<'_> {
    /// Takes whatever snapshots are due.
    pub fn take_snapshots(&mut self) {
        self.attend_pauses();
        if let Some(interval) = self.subject.run.plan.options.moments.rewind {
            self.advance_history(interval);
            self.snapshots.last_seen = Instant::now();
        }
    }

    /// Writes the snapshots that are in memory to the case, and adds what they show to a finding.
    pub fn keep_snapshots(&mut self, incident: &Incident, finding: Option<usize>) {
        let changes = self.write_snapshots(incident);
        if let Some(number) = finding {
            let mut outcome = self.subject.run.outcome();
            let finding = outcome.verdicts.finding(number);
            let known = finding.details.notes.len();
            changes(finding);
            finding.details.notes[known..].iter().for_each(crate::console::say);
            outcome.save();
        }
        self.announce_snapshots();
    }

    /// After the process has ended with no fault on the GPU, its snapshots are kept if anything went wrong.
    pub fn keep_snapshots_of_failure(&mut self) {
        let (run, process) = (self.subject.run, &self.subject.process);
        if self.snapshots.history.is_empty() && self.snapshots.halfway.is_empty() {
            return;
        }
        let finding = run.outcome().verdicts.first_error_of(process);
        let status = if process.pid == run.root { Some(run.status.wait()) } else { self.status_soon() };
        let crashed = self.subject.journal.header().crash.signal.load(std::sync::atomic::Ordering::Acquire) != 0;
        if finding.is_some() || crashed || status.is_some_and(|status| !status.success()) {
            self.keep_snapshots(&Incident::about(Vec::from_iter(self.state.last_launch())), finding);
        }
    }

    /// A child's own status is its parent's to see. A launcher or a script that fails with it does so at once.
    fn status_soon(&self) -> Option<&std::process::ExitStatus> {
        let start = Instant::now();
        while self.subject.run.status.get().is_none() && start.elapsed().as_secs() < 5 {
            std::thread::sleep(std::time::Duration::from_millis(10));
        }
        self.subject.run.status.get()
    }
}
