//! `--watch`: tells the process which arrays to sample, reads the samples, and reports a runaway.

use crate::process::context::ProcessContext;
use culprit_check_abi::{Check, WATCH_SAMPLES};
use culprit_diagnose::{Verdict, Watch};
use culprit_journal::link::Request;
use culprit_journal::watch::{FOR_NAMES, FOR_THE_END};
use culprit_report::{Finding, words};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

#[derive(Default)]
pub struct Watching {
    watch: Watch,
    /// The number of the last sample that has been read.
    read: u64,
    /// A process gets one warning, since what runs away later follows from the first.
    has_warned: bool,
}

impl Watching {
    /// Gives whether it has just warned of a runaway.
    pub fn poll(&mut self, process: &mut ProcessContext) -> bool {
        let samples = process.connection.journal.samples();
        let occasion = samples.asked.load(Acquire);
        let is_sure = self.read_samples(process) && !self.has_warned && self.watch.has_runaway(false);
        if occasion != 0 && occasion != FOR_THE_END {
            if process.state.has_new_arrays || occasion == FOR_NAMES {
                process.with_heartbeat(ProcessContext::take_array_scan);
                process.state.has_new_arrays = false;
            }
            let groups = self.refresh(process);
            let _ = process.connection.agent.ask(&Request::Watch(groups));
        }
        let is_over = occasion == FOR_THE_END;
        let has_warned = (is_sure || is_over) && process.with_heartbeat(|process| self.warn(process, is_over));
        if occasion != 0 {
            samples.asked.store(0, Release);
        }
        has_warned
    }

    /// Gives whether there were any.
    fn read_samples(&mut self, process: &mut ProcessContext) -> bool {
        let samples = process.connection.journal.samples();
        let sample = |number: u64| &samples.ring[number as usize % WATCH_SAMPLES];
        let ready = (self.read + 1..).take(WATCH_SAMPLES).take_while(|it| sample(*it).is_ready(*it)).count();
        // The launches before them are in the journal by now.
        process.read_journal(std::time::Duration::ZERO);
        for _ in 0..ready {
            self.read += 1;
            self.watch.add(&process.state, sample(self.read));
        }
        samples.read.store(self.read, Relaxed);
        ready > 0
    }

    fn refresh(&mut self, process: &ProcessContext) -> Vec<culprit_journal::watch::Group> {
        // Elsewhere a kernel that touches managed memory can take it from the host, or be refused it.
        let is_shared = process.state.main_device().is_some_and(|device| device.shares_managed_memory);
        let takes_managed = is_shared && !process.run.config.checks().has(Check::Managed);
        process.diagnose(|diagnoser| self.watch.refresh(&diagnoser, takes_managed))
    }

    fn warn(&mut self, process: &mut ProcessContext, is_over: bool) -> bool {
        if !self.has_warned && self.watch.is_in_doubt() && !process.gone {
            process.take_array_scan();
            self.refresh(process);
        }
        let is_due = !self.has_warned && self.watch.has_runaway(is_over);
        let Some(finding) = is_due.then(|| process.diagnose(|it| self.watch.finding(&it, &[]))).flatten() else {
            return false;
        };
        self.has_warned = true;
        self.keep_ranges(process);
        let mut outcome = process.run.outcome();
        let is_reported = outcome.announce(Verdict::settled(process.connection.own(finding))).is_some();
        if is_reported {
            // The plots are worth a case.
            outcome.folder_and_budget();
            outcome.save();
        }
        is_reported
    }

    /// Dates the blow-up that came before an error. Its warning is then only in the case.
    pub fn mention(&mut self, process: &mut ProcessContext, error: &mut Finding) {
        self.read_samples(process);
        self.refresh(process);
        let warning = process.diagnose(|diagnoser| self.watch.mention(&diagnoser, error));
        if let Some(warning) = warning.filter(|_| !std::mem::replace(&mut self.has_warned, true)) {
            process.run.outcome().verdicts.insert(Verdict::settled(process.connection.own(warning)));
        }
        self.keep_ranges(process);
    }

    fn keep_ranges(&self, process: &ProcessContext) {
        let own = process.diagnose(|diagnoser| self.watch.ranges(&diagnoser, process.pid()));
        let ranges = &mut process.run.outcome().report.ranges;
        ranges.retain(|range| range.pid != process.pid());
        ranges.extend(own);
    }

    /// The process has ended. Gives whether it has just warned of a runaway.
    pub fn conclude(&mut self, process: &mut ProcessContext) -> bool {
        self.read_samples(process);
        let has_warned = self.warn(process, true);
        self.keep_ranges(process);
        let left_out = process.diagnose(|diagnoser| self.watch.left_out(&diagnoser));
        let mut outcome = process.run.outcome();
        *outcome.arrays_watched.get_or_insert(0) += self.watch.arrays;
        if let Some((first, rest)) = left_out {
            let more =
                if rest == 0 { String::new() } else { format!(" and of {}", words::counted(rest, "more array")) };
            let why = "--watch follows 384 arrays in the GPU's own memory, with evenly spaced elements";
            outcome.gap(format!("the range of `{first}`{more}"), why);
        }
        has_warned
    }
}
