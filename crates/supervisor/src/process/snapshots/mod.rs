//! `--rewind` and `--save-at`: copies of a running process's buffers. `--watch`: their ranges.
//!
//! A snapshot is raw bytes in shared memory, by address. It gets names and types only when it is written, from the
//! same inventory as the arrays at a fault.

mod capture;
mod files;
mod rewind;
mod stops;
mod watch;

use super::context::ProcessContext;
use crate::run::Run;
use culprit_diagnose::{Incident, mention_changes};
use culprit_report::{Array, Finding, Snapshot, words};
pub use files::announce;
use rewind::SnapshotHistory;
use std::sync::atomic::Ordering;
use std::time::Instant;
use stops::Stops;
use watch::Watching;

/// One process's snapshots.
#[derive(Default)]
pub struct Snapshots {
    /// When the process was last seen running.
    last_seen: Option<Instant>,
    history: SnapshotHistory,
    stops: Stops,
    watching: Watching,
}

impl Snapshots {
    /// Takes whatever snapshots are due.
    pub fn poll(&mut self, process: &mut ProcessContext) {
        self.stops.poll(process);
        if process.run.config.watch && self.watching.poll(process) {
            self.keep_after_runaway(process);
        }
        if let Some(interval) = process.run.config.rewind {
            self.history.poll(process, interval);
            self.last_seen = Some(Instant::now());
        }
    }

    /// Writes the ones that are in memory to the case. Gives a function that adds what the snapshots show to a finding.
    pub fn write(&mut self, process: &ProcessContext, incident: &Incident) -> impl Fn(&mut Finding) + use<> {
        let (run, pid, now) = (process.run, process.pid(), self.last_seen.unwrap_or(process.connection.started));
        self.stops.write_unfinished(process);
        let frames = self.history.take_unsaved();
        if let Some(why) = self.history.trouble.take().filter(|_| frames.is_empty()) {
            run.outcome()
                .gap(format!("the arrays of process {pid} before the end"), format!("no snapshot was taken: {why}"));
        }
        let wanted =
            if frames.is_empty() { Vec::new() } else { process.diagnose(|diagnoser| diagnoser.inventory(incident)) };
        let mut snapshots = Vec::new();
        for (number, capture) in frames {
            let when = format!("{} earlier", words::duration(now - capture.taken));
            let launch = capture.last_launch.and_then(|at| process.diagnose(|it| it.launch_at(at)));
            let snapshot = Snapshot { name: format!("rewind-{number}"), when, launch, ..Snapshot::default() };
            snapshots.extend(files::write(process, snapshot, &capture, &wanted, |_| true));
        }
        snapshots.sort_by(|a, b| a.seconds.total_cmp(&b.seconds));
        let mut outcome = run.outcome();
        outcome.report.snapshots.extend(snapshots.iter().cloned());
        let own = outcome.report.arrays.iter().filter(|array| array.pid == Some(pid) && !snapshots.is_empty());
        let last: Vec<Array> = own.cloned().collect();
        move |finding| mention_changes(finding, &snapshots, &last)
    }

    /// Adds to an error what ran away before it.
    pub fn mention_runaways(&mut self, process: &mut ProcessContext, error: &mut Finding) {
        if process.run.config.watch {
            self.watching.mention(process, error);
        }
    }

    /// The process has ended.
    pub fn conclude(&mut self, process: &mut ProcessContext) {
        if process.run.config.watch && self.watching.conclude(process) {
            self.keep_after_runaway(process);
        }
    }

    fn keep_after_runaway(&mut self, process: &ProcessContext) {
        self.keep(process, &Incident::about(Vec::from_iter(process.state.last_launch())), None);
    }

    /// The same for a finding that has been shown already.
    pub fn keep(&mut self, process: &ProcessContext, incident: &Incident, finding: Option<usize>) {
        let changes = self.write(process, incident);
        if let Some(number) = finding {
            let mut outcome = process.run.outcome();
            let finding = outcome.verdicts.finding(number);
            let known = finding.details.notes.len();
            changes(finding);
            finding.details.notes.texts().skip(known).for_each(culprit_console::say);
            outcome.save();
        }
        announce(process);
    }

    /// After the process has ended with no fault on the GPU, its snapshots are kept if anything went wrong.
    pub fn keep_after_failure(&mut self, process: &ProcessContext) {
        let run = process.run;
        if self.history.is_empty() && self.stops.is_empty() {
            return;
        }
        let finding = run.outcome().verdicts.errors_of(&process.connection.id).first().copied();
        let status = if process.pid() == run.root { Some(run.status.wait()) } else { status_soon(run) };
        let crashed = process.header().crash.signal.load(Ordering::Acquire) != 0;
        if finding.is_some() || crashed || status.is_some_and(|status| !status.success()) {
            self.keep(process, &Incident::about(Vec::from_iter(process.state.last_launch())), finding);
        }
    }
}

/// A child's own status is its parent's to see. A launcher or a script that fails with it does so at once.
fn status_soon(run: &Run) -> Option<&std::process::ExitStatus> {
    let start = Instant::now();
    while run.status.get().is_none() && start.elapsed().as_secs() < 5 {
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
    run.status.get()
}
