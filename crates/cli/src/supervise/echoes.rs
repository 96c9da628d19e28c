//! Under `check`, what comes of an earlier finding is no finding of its own. A refused load gives zero, which can lead
//! to a null pointer, a bad index, a NaN, a failed assert or a loop that does not end.

use super::device_reports::Taken;
use super::monitor::ProcessMonitor;
use crate::console;
use culprit_check_abi::{DeviceReport, Owner, Problem};
use culprit_diagnose::{Incident, SiteTables};
use culprit_journal::event::Position;
use culprit_report::{Finding, Kind};
use std::time::{Duration, Instant};

/// How long a launch may go on after it has branched on a refused load. A replay has its answer by then, and is waited
/// for.
const LONGEST_LOOP: Duration = Duration::from_secs(10);
const LONGEST_LOOP_IN_A_REPLAY: Duration = Duration::from_secs(2);

/// The earlier finding that a device report comes of.
pub enum Cause {
    Finding(usize),
    Suppressed,
}

fn place_of(finding: &Finding) -> String {
    finding.details.location.as_ref().or(finding.details.stack.first()).map(|site| site.at()).unwrap_or_default()
}

impl ProcessMonitor<'_> {
    fn add_note(&self, number: usize, note: String) {
        let mut outcome = self.subject.run.outcome();
        let notes = &mut outcome.verdicts.finding(number).details.notes;
        if !notes.contains(&note) {
            notes.push(note);
        }
    }

    pub(super) fn cause_of(
        &self,
        device_report: &DeviceReport,
        incident: &Incident,
        finding: &mut Finding,
    ) -> Option<Cause> {
        if let Some(number) = self.failed_malloc_behind(device_report, finding) {
            return Some(Cause::Finding(number));
        }
        let site_tables = self.subject.site_tables();
        let is_it = |earlier: &&Taken| {
            let is_shared = || self.subject.enquire(&self.state, |it| it.share_buffers(&earlier.incident, incident));
            site_tables.may_come_of(device_report, finding, &earlier.device_report)
                || (SiteTables::is_nan_from_zero(device_report)
                    && site_tables.is_refused_load(&earlier.device_report)
                    && earlier.device_report.launch_id != device_report.launch_id
                    && is_shared())
        };
        let earlier =
            self.device_reports.taken.iter().filter(|it| it.number.is_some() || it.is_suppressed).find(is_it)?;
        let what = format!("{} {}", finding.message, place_of(finding));
        let Some(number) = earlier.number else {
            let why = "that may come of the zero that culprit gave for a suppressed read";
            self.subject.run.outcome().gap(format!("whether it matters that {}", what.trim_end()), why);
            return Some(Cause::Suppressed);
        };
        if finding.kind != Kind::NullPointer {
            self.add_note(number, format!("the zero that culprit gave for this read may be why {}", what.trim_end()));
        }
        Some(Cause::Finding(number))
    }

    /// If a null pointer comes of a full heap, notes it there and gives that finding's number.
    fn failed_malloc_behind(&self, device_report: &DeviceReport, finding: &mut Finding) -> Option<usize> {
        let is_argument = finding.details.access.as_ref().is_some_and(|access| access.argument_offset.is_some());
        if finding.kind != Kind::NullPointer || is_argument {
            return None;
        }
        let mut earlier = self.device_reports.taken.iter().filter_map(|it| Some((&it.device_report, it.number?)));
        let (failed, number) = earlier.rfind(|(earlier, _)| earlier.problem == Problem::HeapExhausted)?;
        if Owner::of(device_report.tag) != Owner::FailedMalloc && failed.launch_id != device_report.launch_id {
            self.subject.run.outcome().promote(number, "a null pointer was then used");
            finding.details.notes.push("before this, a `malloc` or `new` in a kernel returned null".into());
            return None;
        }
        let note = format!("the null was then used {}", place_of(finding));
        self.add_note(number, note.clone());
        self.subject.run.outcome().promote(number, &note);
        Some(number)
    }

    /// The finding that explains a fault already: the trap itself, or the refused load that an assert then failed on.
    pub(super) fn cause_of_fault(&self, fault: &Finding, incident: &Incident) -> Option<usize> {
        let site_tables = self.subject.site_tables();
        let is_running =
            |it: &&Taken| self.subject.enquire(&self.state, |diagnoser| diagnoser.is_suspect(&it.incident, incident));
        let mut earlier = self.device_reports.taken.iter().filter(is_running);
        let cause = match fault.kind {
            Kind::KernelFault => earlier.find(|it| it.device_report.problem == Problem::Trap)?,
            Kind::DeviceAssert => earlier.find(|it| site_tables.may_have_failed_assert(&it.device_report, fault))?,
            _ => return None,
        };
        let number = cause.number.or(cause.echoes)?;
        if fault.kind == Kind::DeviceAssert {
            let note =
                format!("the zero that culprit gave for this read may be why {} {}", fault.message, place_of(fault));
            console::say(note.trim_end());
            self.add_note(number, note.trim_end().to_owned());
        }
        Some(number)
    }

    /// A loop can also hang on one refused load, as when that was its step. No kernel can be stopped, so the program
    /// is.
    pub fn end_if_looping(&mut self) {
        let (subject, run) = (self.subject, self.subject.run);
        let is_over = |launch: Position| self.state.has_finished(launch, |marker| subject.journal.reached(marker));
        self.device_reports.steered.retain(|(launch, _)| !is_over(*launch));
        let patience = if run.plan.options.replay_report.is_some() { LONGEST_LOOP_IN_A_REPLAY } else { LONGEST_LOOP };
        if !self.gone && self.device_reports.steered.iter().any(|(_, since): &(_, Instant)| since.elapsed() > patience)
        {
            console::say(
                "ending the program: a kernel branched on the zero that a refused load gave, and has not finished",
            );
            self.end_program("a kernel did not finish after culprit had refused one of its loads");
        }
    }
}
