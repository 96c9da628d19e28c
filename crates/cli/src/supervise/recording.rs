//! Keeps each process's recent calls and its buffers in the case folder.

use super::monitor::ProcessMonitor;
use culprit_report::{Finding, Recording, Severity};

/// Reading a process's host stacks takes time, and a job can have thousands of processes in which nothing went wrong.
const MOST_WITHOUT_FINDINGS: usize = 16;

#[derive(Clone, Copy, PartialEq)]
pub enum Moment {
    /// The process goes on, and in time its process state forgets the calls that led to an error.
    Running,
    Fault,
    End,
}

impl ProcessMonitor<'_> {
    pub fn keep_recording(&mut self, moment: Moment) {
        if moment == Moment::Running && self.recording.is_some() {
            return;
        }
        let subject = self.subject;
        let findings: Vec<Finding> = {
            let mut outcome = subject.run.outcome();
            let is_own = |finding: &Finding| finding.details.process.as_ref() == Some(&subject.process);
            let has_error =
                outcome.verdicts.in_order().any(|finding| is_own(finding) && finding.severity == Severity::Error);
            if moment == Moment::Running && !has_error {
                return;
            }
            let findings: Vec<Finding> = outcome.verdicts.findings().into_iter().filter(is_own).collect();
            if findings.is_empty() {
                if outcome.folder_name().is_none() || outcome.recordings_without_findings == MOST_WITHOUT_FINDINGS {
                    return;
                }
                outcome.recordings_without_findings += 1;
            }
            findings
        };
        let new = subject.enquire(&self.state, |diagnoser| diagnoser.recording(&findings));
        let recording = match self.recording.take() {
            // The earlier one shows more of what led to the finding.
            Some(old) if moment == Moment::End && old.blamed() > new.blamed() => {
                Recording { total_calls: new.total_calls, excerpts: new.excerpts, ..old }
            }
            _ => Recording { process: subject.process.clone(), ..new },
        };
        // One with no findings gives way to a later process of the same id.
        let name = match findings.is_empty() {
            true => Recording::file_name(subject.process.pid),
            false => Recording::file_name(subject.file_stem()),
        };
        subject.run.outcome().keep_when_saved(name, recording.to_json().into_bytes());
        self.recording = Some(recording);
    }
}
