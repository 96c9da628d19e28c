//! The supervisor's half of the checks: serves a process's kernels, and turns what they saw into findings.

use super::coverage::{Owner, UncheckedKernels};
use super::echoes::Cause;
use super::monitor::{ProcessContext, ProcessMonitor};
use super::outcome::FINDINGS_PRINTED;
use super::slow_compile::SlowCompile;
use crate::console;
use crate::instrumenter::Instrumenter;
use culprit_check_abi::{DeviceReport, Problem, RecordId};
use culprit_diagnose::{Incident, Saved, SiteTables, Verdict};
use culprit_images::signature;
use culprit_journal::coverage::Note;
use culprit_journal::event::Position;
use culprit_journal::instrumenter::{Answer, InstrumentRequest};
use culprit_journal::{Channel, Journal};
use culprit_report::{Finding, Kind, Severity};
use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::sync::atomic::Ordering;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

const HEARTBEAT: Duration = Duration::from_millis(500);
/// A record is read once it has stood still for this long, or after the longest wait, so that the rest of its launch
/// has had its say.
const STILLNESS: Duration = Duration::from_millis(15);
const LONGEST_WAIT: Duration = Duration::from_millis(300);
/// The records after this many are not given that time: few of them are printed, and a kernel can have thousands.
const RECORDS_WAITED_FOR: usize = 3 * FINDINGS_PRINTED;

#[derive(Default)]
pub struct DeviceReports {
    pub(super) taken: Vec<Taken>,
    taken_at: Option<Instant>,
    pub(super) has_saved: bool,
    /// The program has been ended. A kernel outlives its process for a moment, and may find more.
    is_stopped: bool,
    /// The launches that have branched on a refused load, and when each went on.
    pub(super) steered: Vec<(Position, Instant)>,
    unchecked: UncheckedKernels,
    slow_compile: SlowCompile,
}

/// A record that has been read.
pub struct Taken {
    record: RecordId,
    pub device_report: DeviceReport,
    pub incident: Incident,
    /// The finding that it counts towards.
    pub number: Option<usize>,
    /// Or else the one that it comes of.
    pub echoes: Option<usize>,
    pub is_suppressed: bool,
}

impl DeviceReports {
    /// A kernel that has just had one bad line often has more, and waits at each.
    pub fn are_coming(&self) -> bool {
        self.taken_at.is_some_and(|at| at.elapsed() < LONGEST_WAIT)
    }
}

/// Fills the orders that come down `channel` until it is closed, and shows kernels that the supervisor is alive.
pub fn serve(mut instrumenter: Instrumenter, channel: &Channel, journal: &Journal, site_tables: &Mutex<SiteTables>) {
    loop {
        journal.mailbox().heartbeat.fetch_add(1, Ordering::Relaxed);
        let (mut answer, site_table) = match channel.receive_large::<InstrumentRequest>(Some(HEARTBEAT)) {
            Ok(order) => instrumenter.fill(&order),
            Err(error) if error.kind() == ErrorKind::TimedOut => continue,
            Err(_) => return channel.close(),
        };
        if let (Answer::InstrumentedKernel(instrumented), Some(site_table)) = (&mut answer, site_table) {
            instrumented.first_site = site_tables.lock().unwrap_or_else(PoisonError::into_inner).add(site_table);
        }
        if channel.send_large(&answer).is_err() {
            return channel.close();
        }
    }
}

impl ProcessContext<'_> {
    pub fn site_tables(&self) -> MutexGuard<'_, SiteTables> {
        self.site_tables.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl ProcessMonitor<'_> {
    pub fn attend_to_checks(&mut self) {
        let Some(checking) = &self.subject.run.plan.options.checking else { return };
        let compiling = self.state.compiling.values().next().map(String::as_str);
        if let Some(kernel) = self.device_reports.slow_compile.look(compiling, Instant::now()) {
            console::say(format!(
                "the driver is still compiling the checks for `{}`. A large kernel can take minutes the first time; \
                 --kernel and --skip-kernel choose which are checked",
                signature::short_name(kernel)
            ));
        }
        let mailbox = self.subject.journal.mailbox();
        while mailbox.is_asked() {
            mailbox.answer(self.subject.environment().device_ranges(&self.state));
            // A kernel asks for two answers in a row.
            std::thread::sleep(Duration::from_millis(1));
            if self.subject.link.closes_within(Duration::ZERO) {
                break;
            }
        }
        while let waiting @ [_, ..] = &Vec::from_iter(mailbox.waiting())[..] {
            let (start, mut last) = (Instant::now(), Vec::new());
            while !self.gone && start.elapsed() < LONGEST_WAIT && self.device_reports.taken.len() < RECORDS_WAITED_FOR {
                let now: Vec<_> = waiting.iter().map(|record| mailbox.read(*record)).collect();
                if now == std::mem::replace(&mut last, now.clone()) && now.iter().all(Option::is_some) {
                    break;
                }
                std::thread::sleep(STILLNESS);
            }
            self.take_in(Duration::ZERO);
            let read = |&record: &RecordId| Some((record, (0..1000).find_map(|_| mailbox.read(record))?));
            let mut read: Vec<_> = waiting.iter().filter_map(read).collect();
            // A warning on the line of an error is folded into it.
            read.sort_by_key(|(_, it)| matches!(it.problem, Problem::DoubtfulRace | Problem::DoubtfulDivergence));
            for (record, device_report) in read {
                let taken = self.judge(record, device_report);
                self.device_reports.taken.push(taken);
            }
            self.device_reports.taken_at = Some(Instant::now());
            waiting.iter().for_each(|record| mailbox.take(*record));
        }
        for (origin, note) in std::mem::take(&mut self.state.notes) {
            match note {
                Note::Unchecked { kernel, why, obstacle } => {
                    let (library, package) =
                        self.subject.enquire(&self.state, |it| (it.nvidia_library(&origin), it.package_of(&origin)));
                    self.device_reports.unchecked.add(checking, kernel, why, obstacle, Owner { library, package });
                }
                Note::Lost { what, why } => self.subject.run.outcome().lose(what, why, "run it on a smaller input"),
                Note::LeftOut { what, why } => self.subject.run.outcome().gap(what, why),
                Note::Compiling(_) => {}
                Note::HeapLeft { holdings, heap_bytes } => {
                    let leaks = self
                        .subject
                        .enquire(&self.state, |it| it.heap_leaks(&holdings, heap_bytes, &self.subject.site_tables()));
                    leaks
                        .into_iter()
                        .filter(|leak| !self.ran_heap_dry(&leak.finding))
                        .for_each(|leak| _ = self.subject.announce(leak));
                }
            }
        }
    }

    fn ran_heap_dry(&self, leak: &Finding) -> bool {
        let is_same = |it: &Finding| it.kind == Kind::HeapExhausted && it.details.location == leak.details.location;
        self.subject.run.outcome().verdicts.in_order().any(is_same)
    }

    fn diagnose_device_report(
        &self,
        device_report: &DeviceReport,
        incident: &Incident,
        saved: &[Saved],
    ) -> Option<Verdict> {
        let verdict = self
            .subject
            .enquire(&self.state, |it| it.sighted(device_report, &self.subject.site_tables(), incident, saved))?;
        Some(Verdict { finding: self.subject.own(verdict.finding), ..verdict })
    }

    fn judge(&mut self, record: RecordId, device_report: DeviceReport) -> Taken {
        let (subject, whole) = (
            self.subject,
            SiteTables::completed(&device_report, self.device_reports.taken.iter().map(|it| &it.device_report)),
        );
        let reached = |marker| subject.journal.reached(marker);
        let incident =
            subject.enquire(&self.state, |diagnoser| diagnoser.incident_of(&whole, &subject.site_tables(), reached));
        let mut taken = Taken { record, device_report, incident, number: None, echoes: None, is_suppressed: false };
        let verdict =
            self.diagnose_device_report(&whole, &taken.incident, &[]).filter(|_| !self.device_reports.is_stopped);
        let Some(mut verdict) = verdict else { return taken };
        match self.cause_of(&whole, &taken.incident, &mut verdict.finding) {
            Some(Cause::Finding(number)) => {
                taken.echoes = Some(number);
                self.reach_error(number, &taken.incident, None);
            }
            Some(Cause::Suppressed) => {}
            None if subject.run.outcome().suppresses(&verdict.finding) => taken.is_suppressed = true,
            None => {
                taken.number = self.report(&whole, verdict, &taken.incident);
                let launches =
                    taken.incident.launches.iter().flatten().filter(|_| subject.site_tables().steers(&whole));
                self.device_reports.steered.extend(launches.map(|launch| (*launch, Instant::now())));
            }
        }
        taken
    }

    /// Gives the number of the finding that it counts towards.
    fn report(&mut self, device_report: &DeviceReport, verdict: Verdict, incident: &Incident) -> Option<usize> {
        let run = self.subject.run;
        let mut outcome = run.outcome();
        // The copies of a line, and its read and its write, are one finding.
        if let Some(number) = outcome.verdicts.of_same_site(&verdict.finding) {
            if outcome.verdicts.finding(number).severity == Severity::Warning
                && verdict.finding.severity == Severity::Error
            {
                outcome.print(&verdict.finding, run.root);
                *outcome.verdicts.finding(number) = verdict.finding;
                drop(outcome);
                self.reach_error(number, incident, None);
                return Some(number);
            }
            let operation = |it: &Finding| it.details.access.as_ref().map(|access| access.operation.clone());
            let (old, note) = (outcome.verdicts.finding(number), "it wrote there too".to_owned());
            let is_news = [&*old, &verdict.finding].map(operation) == ["read", "write"].map(|it| Some(it.into()));
            if is_news && !old.details.notes.contains(&note) {
                old.details.notes.insert(0, note);
            }
            return Some(number);
        }
        if verdict.finding.severity != Severity::Error || self.device_reports.has_saved {
            return outcome.announce(verdict, run.root);
        }
        let number = outcome.verdicts.insert(verdict);
        drop(outcome);
        self.reach_error(number, incident, Some(device_report));
        Some(number)
    }

    /// At the process's first error, saves the arrays while its kernel waits. With `unshown`, the finding is then made
    /// again with what they hold, and printed.
    fn reach_error(&mut self, number: usize, incident: &Incident, unshown: Option<&DeviceReport>) {
        let run = self.subject.run;
        if std::mem::replace(&mut self.device_reports.has_saved, true) {
            return;
        }
        run.outcome().save();
        self.take_array_scan();
        let (saved, unsaved) = self.rescue_running(incident, Instant::now());
        if let Some(verdict) =
            unshown.and_then(|device_report| self.diagnose_device_report(device_report, incident, &saved))
        {
            let mut outcome = run.outcome();
            outcome.print(&verdict.finding, run.root);
            *outcome.verdicts.finding(number) = verdict.finding;
        }
        let internals = self.save_internals(incident, false);
        let recipe =
            self.write_recipe(incident, &self.code_of(incident), &Vec::from_iter(saved.iter().chain(&internals)));
        run.outcome().verdicts.finding(number).details.replay = recipe.ok();
        self.list_arrays(&saved, unsaved);
        self.keep_snapshots(incident, Some(number));
        self.stop_if_asked();
    }

    /// For the process's first error, once its arrays are saved.
    pub(super) fn stop_if_asked(&mut self) {
        if self.subject.run.plan.options.checking.as_ref().is_some_and(|checking| checking.stop_at_first) {
            console::say("ending the program at its first error");
            self.end_program("--stop-at-first ended it");
        }
    }

    pub(super) fn end_program(&mut self, why: &str) {
        let (subject, run) = (self.subject, self.subject.run);
        (self.device_reports.is_stopped, self.device_reports.steered) = (true, Vec::new());
        run.outcome().gap("the rest of the run", why);
        run.alarm.end_program(subject.process.pid, run.root);
        subject.link.closes_within(Duration::from_secs(10));
    }

    /// A site that is reached again adds only to the count in its record.
    pub fn count_device_reports(&self) {
        if self.device_reports.taken.is_empty() {
            return;
        }
        let (mailbox, mut outcome) = (self.subject.journal.mailbox(), self.subject.run.outcome());
        // A read and a write on one line are of the same threads.
        let mut counts: BTreeMap<usize, BTreeMap<bool, u64>> = BTreeMap::new();
        for Taken { record, device_report: first, number, .. } in &self.device_reports.taken {
            let is_read = self.subject.site_tables().is_read(first.site);
            let count = mailbox.read(*record).map_or(first.count, |last| last.count);
            number.iter().for_each(|number| *counts.entry(*number).or_default().entry(is_read).or_default() += count);
        }
        for (number, counts) in counts {
            outcome.verdicts.finding(number).details.count = counts.into_values().max().filter(|count| *count > 1);
        }
    }

    /// Brings the counts up to date, and lists what was not checked.
    pub fn conclude_checks(&mut self) {
        if self.subject.run.plan.options.checking.is_none() {
            return;
        }
        self.attend_to_checks();
        self.count_device_reports();
        self.report_coverage(&self.device_reports.unchecked);
    }
}
