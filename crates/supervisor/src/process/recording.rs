//! Keeps each process's recent calls and its buffers in the case folder.

use super::context::ProcessContext;
use culprit_report::{Finding, Recording, Severity};

/// Reading a process's host stacks takes time, and a job can have thousands of processes in which nothing went wrong.
const MOST_WITHOUT_FINDINGS: usize = 16;

#[derive(Clone, Copy, PartialEq)]
pub enum Stage {
    /// The process goes on, and in time its state forgets the calls that led to an error.
    Running,
    Fault,
    End,
}

/// The last recording that was kept.
#[derive(Default)]
pub struct Recorder(Option<Recording>);

impl Recorder {
    pub fn poll(&mut self, process: &ProcessContext, stage: Stage) {
        if stage == Stage::Running && self.0.is_some() {
            return;
        }
        let findings: Vec<Finding> = {
            let mut outcome = process.run.outcome();
            let is_own = |finding: &Finding| finding.details.process.as_ref() == Some(&process.connection.id);
            let has_error =
                outcome.verdicts.in_order().any(|finding| is_own(finding) && finding.severity == Severity::Error);
            if stage == Stage::Running && !has_error {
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
        let new = process.diagnose(|diagnoser| diagnoser.recording(&findings));
        let recording = match self.0.take() {
            // The earlier one shows more of what led to the finding.
            Some(old) if stage == Stage::End && old.blamed() > new.blamed() => {
                Recording { total_calls: new.total_calls, excerpts: new.excerpts, ..old }
            }
            _ => Recording { process: process.connection.id.clone(), ..new },
        };
        // One with no findings gives way to a later process of the same id.
        let name = match findings.is_empty() {
            true => Recording::file_name(process.pid()),
            false => Recording::file_name(process.connection.file_stem()),
        };
        process.run.outcome().keep_when_saved(name, recording.to_json().into_bytes());
        self.0 = Some(recording);
    }
}
