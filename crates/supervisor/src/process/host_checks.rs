//! Takes what a process's [`HostChecker`] has to say to the run's outcome.

use super::connection::Connection;
use culprit_check_abi::Checks;
use culprit_diagnose::{HostChecker, HostFinding, Judgement, ProcessState, Verdict};

pub struct HostChecks {
    pub checker: HostChecker,
    /// Where each of the checker's findings went.
    verdicts: Vec<Option<usize>>,
}

impl HostChecks {
    pub fn new(checks: Checks) -> Self {
        Self { checker: HostChecker::new(checks), verdicts: Vec::new() }
    }

    /// Judges the record that the process state has just been given, if it is a host event.
    pub fn judge(&mut self, connection: &Connection, state: &mut ProcessState) {
        if let Some(event) = state.host_finding.take() {
            self.judge_event(connection, state, event);
        }
    }

    pub fn judge_event(&mut self, connection: &Connection, state: &ProcessState, event: impl Into<HostFinding>) {
        let judgements = connection.diagnose(state, |diagnoser| self.checker.judge(diagnoser, event.into()));
        self.pass_on(connection, judgements);
    }

    /// For an event that has been reported as this finding, so that its repeats count towards that.
    pub fn adopt(
        &mut self,
        connection: &Connection,
        state: &ProcessState,
        event: impl Into<HostFinding>,
        number: usize,
    ) {
        let judgements = connection.diagnose(state, |diagnoser| self.checker.judge(diagnoser, event.into()));
        self.verdicts.extend(judgements.iter().filter(|it| matches!(it, Judgement::New(_))).map(|_| Some(number)));
    }

    /// Announces what has waited for an array scan.
    pub fn word(&mut self, connection: &Connection, state: &ProcessState) {
        let judgements = connection.diagnose(state, |diagnoser| self.checker.word(diagnoser));
        self.pass_on(connection, judgements);
    }

    pub fn conclude(&mut self, connection: &Connection, state: &ProcessState, ended_by_itself: bool) {
        let judgements = connection.diagnose(state, |diagnoser| self.checker.conclude(diagnoser, ended_by_itself));
        self.pass_on(connection, judgements);
    }

    fn pass_on(&mut self, connection: &Connection, judgements: Vec<Judgement>) {
        for judgement in judgements {
            match judgement {
                Judgement::New(finding) => {
                    let finding = connection.own(*finding);
                    let is_echo = connection.run.outcome().verdicts.fold_non_finite(&finding);
                    self.verdicts.push((!is_echo).then(|| connection.announce(Verdict::settled(finding))).flatten());
                }
                Judgement::Again(index) => {
                    let Some(number) = self.verdicts[index] else { continue };
                    connection.run.outcome().verdicts.repeat(number);
                }
                Judgement::Unchecked { what, why } => connection.run.outcome().gap(what, why),
                Judgement::Hint(hint) => _ = connection.run.outcome().hints.insert(hint),
            }
        }
    }
}
