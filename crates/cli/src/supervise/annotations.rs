//! Takes in what the program says of itself.

use super::monitor::{ProcessContext, ProcessMonitor};
use super::{Outcome, Run, outcome};
use crate::{console, install};
use culprit_diagnose::{Message, ProcessState, Saved, Verdict};
use culprit_journal::link::{INBOX_VARIABLE, Request};
use culprit_report::{Finding, Kind, Severity};
use serde::Deserialize;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

/// What culprit's own libraries put in the inbox.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Notice {
    /// With the reason.
    Unrecorded(String),
    /// The program of this name loaded the driver directly.
    Bypassed(String),
    LookedUpDriver,
}

impl ProcessMonitor<'_> {
    /// Has the program's interpreter, if it has one, list the arrays in its variables.
    pub fn take_array_scan(&mut self) {
        let answer = self.subject.agent.ask(&Request::ArrayScan);
        self.take_in(Duration::ZERO);
        if answer.is_err() && !self.gone {
            let what = format!("the names of the arrays in process {}", self.subject.process.pid);
            self.subject.run.outcome().gap(what, "its interpreter was busy, and did not list them in time");
        }
    }

    /// Saves the arrays of a process that has made a finding of its own, and is waiting for that.
    pub fn save_if_asked(&mut self) {
        let (Some(incident), subject) = (self.state.take_save(), self.subject) else { return };
        // There is no error if the finding was suppressed.
        let error = subject.run.outcome().verdicts.first_error_of(&subject.process);
        if let Some(number) = error.filter(|_| !std::mem::replace(&mut self.device_reports.has_saved, true)) {
            self.with_heartbeat(|this| {
                this.take_array_scan();
                let saved = this.save_running(&incident, Instant::now());
                let mut outcome = subject.run.outcome();
                let finding = outcome.verdicts.finding(number);
                if finding.kind == Kind::OutOfBounds {
                    Saved::mention_non_finite(&saved, finding).iter().for_each(console::say);
                }
                drop(outcome);
                this.keep_snapshots(&incident, Some(number));
                this.stop_if_asked();
            });
        }
        subject.journal.header().saved.fetch_add(1, Ordering::Release);
    }
}

impl ProcessContext<'_> {
    /// Announces the findings that the program has made.
    pub fn pass_on_program_findings(&self, state: &mut ProcessState) {
        for program_finding in state.take_program_findings() {
            let finding = self.own(self.enquire(state, |diagnoser| diagnoser.program_finding(program_finding)));
            announce(self.run, finding);
        }
    }
}

fn announce(run: &Run, finding: Finding) {
    let mut outcome = run.outcome();
    match outcome.verdicts.number_of(&finding) {
        Some(number) => outcome.verdicts.repeat(number),
        None if finding.kind == Kind::OutOfMemory && finding.severity == Severity::Warning => {
            outcome.announce(Verdict::doubtful(finding), run.root);
        }
        None => _ = outcome.announce(Verdict::settled(finding), run.root),
    }
}

/// Where `gpu_culprit` writes when its process is not using CUDA, or has no driver to stand in front of: a line of
/// a process id and a [`Message`] for each thing that it has to say.
pub struct PythonInbox(File);

impl PythonInbox {
    pub fn new() -> io::Result<Self> {
        Ok(Self(rustix::fs::memfd_create("culprit-inbox", rustix::fs::MemfdFlags::CLOEXEC)?.into()))
    }

    /// The variables that load `gpu_culprit` into any interpreter, and lead it here.
    pub(super) fn add_to(&self, environment: &mut install::Environment, outcome: &mut Outcome) {
        environment.set(INBOX_VARIABLE, crate::path_of(&self.0));
        if let Err(error) = install::python::add_to(environment) {
            outcome.gap("Python's arrays and frameworks", format!("{error:#}"));
        }
    }

    /// Passes on what has come since the last call.
    pub(super) fn empty_into(&self, run: &Run) {
        let mut text = Vec::new();
        let _ = (&self.0).read_to_end(&mut text);
        // A line that is still being written is left for the next time.
        let unfinished = text.iter().rev().take_while(|byte| **byte != b'\n').count();
        let _ = (&self.0).seek_relative(-(unfinished as i64));
        for line in text[..text.len() - unfinished].split(|byte| *byte == b'\n') {
            match serde_json::from_slice(line) {
                Ok((_, Message::Unchecked(gap))) => run.outcome().gap(gap.what, gap.why),
                Ok((pid, Message::Finding(mut finding))) => {
                    finding.details.process = Some(outcome::process(pid, None));
                    announce(run, *finding);
                }
                _ => {}
            }
            match serde_json::from_slice::<(u32, _)>(line) {
                Ok((pid, Notice::Unrecorded(why))) => run.outcome().unrecorded(pid, &why),
                Ok((pid, Notice::Bypassed(name))) => run.outcome().bypassed(pid, &name),
                Ok((_, Notice::LookedUpDriver)) => run.outcome().looked_up_driver = true,
                Err(_) => {}
            }
        }
    }
}
