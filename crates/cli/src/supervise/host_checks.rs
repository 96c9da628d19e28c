//! Takes what a process's [`HostChecker`] has to say to the run's outcome.

use super::monitor::{ProcessContext, ProcessMonitor};
use culprit_diagnose::{HostChecker, Judgement, ProcessState, Verdict};
use std::os::unix::process::ExitStatusExt;
use std::sync::atomic::Ordering;

pub struct HostEvents {
    pub host_checker: HostChecker,
    /// Where each of the host checker's findings went.
    verdicts: Vec<Option<usize>>,
}

impl HostEvents {
    pub fn new(subject: &ProcessContext) -> Self {
        Self { host_checker: HostChecker::new(subject.run.plan.options.checks()), verdicts: Vec::new() }
    }

    /// Judges the record that the process state has just been given, if it is a host event.
    pub fn judge(&mut self, subject: &ProcessContext, state: &mut ProcessState) {
        if let Some(observed) = state.observed.take() {
            let judgements = subject.enquire(state, |diagnoser| self.host_checker.judge(diagnoser, observed));
            self.pass_on(subject, judgements);
        }
    }

    fn pass_on(&mut self, subject: &ProcessContext, judgements: Vec<Judgement>) {
        for judgement in judgements {
            match judgement {
                Judgement::New(finding) => self.verdicts.push(subject.announce(Verdict::settled(*finding))),
                Judgement::Again(number) => {
                    self.verdicts[number].into_iter().for_each(|number| subject.run.outcome().verdicts.repeat(number));
                }
                Judgement::Unchecked { what, why } => subject.run.outcome().gap(what, why),
                Judgement::Hint(hint) => _ = subject.run.outcome().hints.insert(hint),
            }
        }
    }
}

impl ProcessMonitor<'_> {
    pub fn conclude_host_events(&mut self) {
        let (subject, header) = (self.subject, self.subject.journal.header());
        let signal = (subject.process.pid == subject.run.root).then(|| subject.run.status.wait().signal()).flatten();
        let is_recorded = header.crash.signal.load(Ordering::Acquire) != 0;
        let was_stopped = header.has_fault() || is_recorded || signal.is_some() || subject.run.limits.any_met();
        let ended_by_itself = self.gone && !was_stopped;
        let host_checker = &mut self.host_events.host_checker;
        if !is_recorded && matches!(signal, Some(libc::SIGSEGV | libc::SIGBUS)) {
            host_checker.suspect_signal();
        }
        let judgements = subject.enquire(&self.state, |diagnoser| host_checker.conclude(diagnoser, ended_by_itself));
        self.host_events.pass_on(subject, judgements);
    }
}
