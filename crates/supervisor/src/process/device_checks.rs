//! Reads what a process's checked kernels report, and saves the arrays at its first error.

use super::context::ProcessContext;
use super::recipes::{Inputs, code_of, save_internals, write_recipe};
use super::slow_compile::SlowCompile;
use super::snapshots::Snapshots;
use super::{arrays, origins};
use crate::outcome::FINDINGS_PRINTED;
use culprit_check_abi::{DeviceReport, POSTED, Problem, RecordId, TAKEN};
use culprit_console as console;
use culprit_diagnose::{
    Coverage, Disposition, Incident, Merge, NullFromHeap, Saved, SiteTables, Taken, Verdict, echoes,
};
use culprit_images::signature;
use culprit_journal::coverage::Note;
use culprit_journal::event::Position;
use culprit_journal::host_checks::HostEvent;
use culprit_report::{Finding, Severity};
use std::collections::BTreeMap;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

/// A record is read once it has stood still for this long, or after the longest wait, so that the rest of its launch
/// has had its say.
const SETTLE_TIME: Duration = Duration::from_millis(15);
const LONGEST_WAIT: Duration = Duration::from_millis(300);
const LONGEST_REWRITE: Duration = Duration::from_secs(5);
/// The records after this many are not given that time: few of them are printed, and a kernel can have thousands.
const RECORDS_WAITED_FOR: usize = 3 * FINDINGS_PRINTED;
/// How long a launch may go on after it has branched on a refused load. A replay has its answer by then, and is waited
/// for.
const LONGEST_LOOP: Duration = Duration::from_secs(10);
const LONGEST_LOOP_IN_A_REPLAY: Duration = Duration::from_secs(2);

/// Each of the first errors is traced to its data, for which its kernel waits.
const ERRORS_EXPLAINED: usize = 4;

/// Makes a finding again, with what the arrays hold.
type Remake<'a> = &'a dyn Fn(&ProcessContext, &[Saved]) -> Option<Finding>;

#[derive(Default)]
pub struct DeviceChecks {
    taken: Vec<Taken>,
    taken_at: Option<Instant>,
    has_saved: bool,
    /// How many errors after the first have been traced to their data.
    traced: usize,
    /// The program has been ended. A kernel outlives its process for a moment, and may find more.
    is_stopped: bool,
    /// The launches that have branched on a refused load, and when each went on.
    steered: Vec<(Position, Instant)>,
    coverage: Coverage,
    slow_compile: SlowCompile,
}

fn diagnose(process: &ProcessContext, report: &DeviceReport, incident: &Incident, saved: &[Saved]) -> Option<Verdict> {
    let verdict =
        process.diagnose(|it| it.device_report(report, &process.connection.site_tables.lock(), incident, saved))?;
    Some(Verdict { finding: process.connection.own(verdict.finding), ..verdict })
}

impl DeviceChecks {
    pub fn poll(&mut self, process: &mut ProcessContext, snapshots: &mut Snapshots) {
        self.read_reports(process, snapshots);
        self.read_failures(process, snapshots);
        self.end_if_looping(process);
    }

    /// A kernel that has just had one bad line often has more, and waits at each.
    pub fn expects_more(&self) -> bool {
        self.taken_at.is_some_and(|at| at.elapsed() < LONGEST_WAIT)
    }

    pub fn read_reports(&mut self, process: &mut ProcessContext, snapshots: &mut Snapshots) {
        let Some(checking) = &process.run.config.checking else { return };
        let compiling = process.state.compiling.values().next().map(String::as_str);
        if let Some(kernel) = self.slow_compile.look(compiling, Instant::now()) {
            console::say(format!(
                "the checks for `{}` are still being compiled, which happens only once; \
                 --kernel and --skip-kernel choose which are checked",
                signature::short_name(kernel)
            ));
        }
        let mailbox = process.connection.journal.mailbox();
        while mailbox.is_asked() {
            mailbox.answer(process.connection.environment().device_ranges(&process.state));
            // A kernel asks for two answers in a row.
            std::thread::sleep(Duration::from_millis(1));
            if process.connection.link.closes_within(Duration::ZERO) {
                break;
            }
        }
        self.read_probe(process, snapshots);
        while let waiting @ [_, ..] = &Vec::from_iter(mailbox.waiting())[..] {
            let (start, mut last) = (Instant::now(), Vec::new());
            while !process.gone && start.elapsed() < LONGEST_WAIT && self.taken.len() < RECORDS_WAITED_FOR {
                let now: Vec<_> = waiting.iter().map(|record| mailbox.read(*record)).collect();
                if now == std::mem::replace(&mut last, now.clone()) && now.iter().all(Option::is_some) {
                    break;
                }
                std::thread::sleep(SETTLE_TIME);
            }
            process.read_journal(Duration::ZERO);
            // Threads with nearer misses may rewrite a record for as long as their kernel runs.
            let read = |&record: &RecordId| {
                let start = Instant::now();
                let tries = std::iter::repeat_with(|| {
                    mailbox.read(record).or_else(|| {
                        std::thread::yield_now();
                        None
                    })
                });
                Some((
                    record,
                    tries.take_while(|read| read.is_some() || start.elapsed() < LONGEST_REWRITE).flatten().next()?,
                ))
            };
            let mut read: Vec<_> = waiting.iter().filter_map(read).collect();
            if read.len() < waiting.len() {
                process.run.outcome().lose(
                    "a problem that a kernel reported",
                    "its record could not be read",
                    "run it again",
                );
            }
            // A warning on the line of an error is folded into it.
            read.sort_by_key(|(_, it)| matches!(it.problem, Problem::DoubtfulRace | Problem::DoubtfulDivergence));
            for (record, report) in read {
                let taken = self.judge(process, snapshots, record, report);
                self.taken.push(taken);
            }
            self.taken_at = Some(Instant::now());
            waiting.iter().for_each(|record| mailbox.take(*record));
        }
        for (origin, note) in std::mem::take(&mut process.state.notes) {
            log::debug!("{note:?}");
            match note {
                Note::Unchecked { kernel, refusal } => {
                    let option = checking.leaves_out(&kernel);
                    process.diagnose(|it| self.coverage.add(it, &origin, kernel, refusal, option));
                }
                Note::Lost { what, why } => process.run.outcome().lose(what, why, "run it on a smaller input"),
                Note::LeftOut { what, why } => process.run.outcome().gap(what, why),
                Note::Compiling(_) => {}
                Note::HeapLeft { holdings, heap_bytes } => {
                    let leaks = process
                        .diagnose(|it| it.heap_leaks(&holdings, heap_bytes, &process.connection.site_tables.lock()));
                    for leak in leaks {
                        if !process.run.outcome().verdicts.has_heap_run_dry_at(&leak.finding) {
                            process.connection.announce(leak);
                        }
                    }
                }
            }
        }
    }

    /// Reports a NaN or an Inf that unchecked work has made. The probe waits, so that the work's inputs can be saved.
    fn read_probe(&mut self, process: &mut ProcessContext, snapshots: &mut Snapshots) {
        let slot = &process.connection.journal.mailbox().first_non_finite;
        if slot.full.load(Ordering::Acquire) != POSTED {
            return;
        }
        process.read_journal(Duration::ZERO);
        let event = HostEvent::probed(slot);
        let diagnose = |process: &ProcessContext, saved: &[Saved]| {
            let (finding, incident) =
                process.diagnose(|it| process.host_checks.checker.non_finite(it, &event, saved))?;
            Some((process.connection.own(finding), incident))
        };
        let mut outcome = process.run.outcome();
        let mut is_first = |it: &Finding| it.severity == Severity::Error && !self.has_saved && !outcome.suppresses(it);
        match diagnose(process, &[]).filter(|(finding, _)| is_first(finding)) {
            Some((finding, incident)) => {
                let number = outcome.verdicts.insert(Verdict::settled(finding));
                drop(outcome);
                process.host_checks.adopt(process.connection, &process.state, event.clone(), number);
                self.reach_error(
                    process,
                    snapshots,
                    number,
                    &incident,
                    Some(&|it, saved| Some(diagnose(it, saved)?.0)),
                );
            }
            None => {
                drop(outcome);
                process.host_checks.judge_event(process.connection, &process.state, event.clone());
            }
        }
        // The later ones come through the journal.
        slot.full.store(TAKEN, Ordering::Release);
    }

    fn judge(
        &mut self,
        process: &mut ProcessContext,
        snapshots: &mut Snapshots,
        record: RecordId,
        report: DeviceReport,
    ) -> Taken {
        let (run, site_tables) = (process.run, &process.connection.site_tables);
        let whole = SiteTables::completed(&report, self.taken.iter().map(|it| &it.report));
        let incident =
            process.diagnose(|it| it.incident_of(&whole, &site_tables.lock(), |marker| process.reached(marker)));
        let disposition = match diagnose(process, &whole, &incident, &[]).filter(|_| !self.is_stopped) {
            None => Disposition::Ignored,
            Some(mut verdict) => match self.fold_into_cause(process, &whole, &incident, &mut verdict.finding) {
                Some(echo) => {
                    echo.finding().inspect(|number| self.reach_error(process, snapshots, *number, &incident, None));
                    echo
                }
                None if run.outcome().suppresses(&verdict.finding) => Disposition::Suppressed,
                None => {
                    let number = self.report(process, snapshots, &whole, verdict, &incident);
                    let launches = incident.launches.iter().flatten().filter(|_| site_tables.lock().steers(&whole));
                    self.steered.extend(launches.map(|launch| (*launch, Instant::now())));
                    number.map_or(Disposition::Ignored, Disposition::Counted)
                }
            },
        };
        Taken { record, report, incident, disposition }
    }

    /// If the finding only comes of an earlier one, notes it there.
    fn fold_into_cause(
        &self,
        process: &ProcessContext,
        report: &DeviceReport,
        incident: &Incident,
        finding: &mut Finding,
    ) -> Option<Disposition> {
        if let Some(NullFromHeap { number, is_sure, consequence }) = echoes::failed_malloc(&self.taken, report, finding)
        {
            let mut outcome = process.run.outcome();
            outcome.promote(number, &consequence);
            if is_sure {
                outcome.verdicts.finding(number).details.notes.push_once(consequence);
                return Some(Disposition::Echo(number));
            }
        }
        if process.run.outcome().verdicts.fold_non_finite(finding) {
            return Some(Disposition::Ignored);
        }
        let shares_buffers = |earlier: &Incident| process.diagnose(|it| it.share_buffers(earlier, incident));
        let site_tables = process.connection.site_tables.lock();
        let (cause, mut outcome) =
            (echoes::refused_load(&self.taken, &site_tables, report, finding, shares_buffers)?, process.run.outcome());
        Some(match cause {
            echoes::Cause::Finding(number, note) => {
                note.into_iter().for_each(|note| outcome.verdicts.finding(number).details.notes.push_once(note));
                Disposition::Echo(number)
            }
            echoes::Cause::Suppressed(gap) => {
                outcome.add_gap(gap);
                Disposition::Ignored
            }
        })
    }

    /// The finding that explains a fault already.
    pub fn cause_of_fault(&self, process: &ProcessContext, fault: &Finding, incident: &Incident) -> Option<usize> {
        let is_running = |launch: &Incident| process.diagnose(|diagnoser| diagnoser.is_suspect(launch, incident));
        let (number, note) = echoes::of_fault(&self.taken, &process.connection.site_tables.lock(), fault, is_running)?;
        if let Some(note) = note {
            console::say(&note);
            process.run.outcome().verdicts.finding(number).details.notes.push_once(note);
        }
        Some(number)
    }

    /// Gives the number of the finding that it counts towards.
    fn report(
        &mut self,
        process: &mut ProcessContext,
        snapshots: &mut Snapshots,
        report: &DeviceReport,
        verdict: Verdict,
        incident: &Incident,
    ) -> Option<usize> {
        let mut outcome = process.run.outcome();
        let (number, unshown) = match outcome.verdicts.merge(&verdict.finding) {
            Some(Merge::Counted(number)) => return Some(number),
            Some(Merge::NowAnError(number)) => {
                outcome.print(&verdict.finding);
                (number, None)
            }
            None if verdict.finding.severity != Severity::Error && verdict.finding.details.operator.is_some() => {
                drop(outcome);
                process.take_array_scan();
                return process.run.outcome().announce(diagnose(process, report, incident, &[]).unwrap_or(verdict));
            }
            None if verdict.finding.severity != Severity::Error => return outcome.announce(verdict),
            None if self.has_saved => {
                drop(outcome);
                return self.report_later(process, snapshots, verdict, incident);
            }
            None => (outcome.verdicts.insert(verdict), Some(report)),
        };
        drop(outcome);
        let remake = unshown.map(|report| {
            |process: &ProcessContext, saved: &[Saved]| Some(diagnose(process, report, incident, saved)?.finding)
        });
        self.reach_error(process, snapshots, number, incident, remake.as_ref().map(|it| it as Remake));
        Some(number)
    }

    /// For an error that comes after the arrays have been saved. Gives its number, unless it is folded into another.
    fn report_later(
        &mut self,
        process: &mut ProcessContext,
        snapshots: &mut Snapshots,
        mut verdict: Verdict,
        incident: &Incident,
    ) -> Option<usize> {
        let finding = &mut verdict.finding;
        if process.run.outcome().verdicts.fold(finding, true).is_some() {
            return None;
        }
        self.traced += 1;
        let read =
            (self.traced < ERRORS_EXPLAINED).then(|| origins::explain_afresh(process, incident, finding)).flatten();
        let is_independent = read.is_some() && finding.arrays_involved().is_empty();
        if process.run.outcome().verdicts.fold(finding, is_independent).is_some() {
            return None;
        }
        snapshots.mention_runaways(process, finding);
        let finding = finding.clone();
        let number = process.run.outcome().announce(verdict);
        read.inspect(|(arrays, _files)| origins::keep_arrays(process, &finding, arrays));
        number
    }

    /// At the process's first error, saves the arrays while its kernel waits. With `unshown`, the finding is then made
    /// again, and printed.
    fn reach_error(
        &mut self,
        process: &mut ProcessContext,
        snapshots: &mut Snapshots,
        number: usize,
        incident: &Incident,
        unshown: Option<Remake>,
    ) {
        let run = process.run;
        if std::mem::replace(&mut self.has_saved, true) {
            return;
        }
        run.outcome().save();
        process.take_array_scan();
        let (saved, unsaved) = arrays::rescue_running(process, incident, Instant::now());
        let (internals, kernels) = (save_internals(process, incident, false), code_of(process, incident));
        let all = Vec::from_iter(saved.iter().chain(&internals));
        let inputs = Inputs { incident, kernels: &kernels, saved: &all };
        if let Some(mut finding) = unshown.and_then(|remake| remake(process, &saved)) {
            if !origins::explain(process, inputs, &mut finding)
                && finding.details.access.as_ref().is_some_and(|it| !it.index.is_empty())
            {
                Saved::mention_non_finite(&saved, &mut finding);
            }
            snapshots.mention_runaways(process, &mut finding);
            let mut outcome = run.outcome();
            outcome.print(&finding);
            *outcome.verdicts.finding(number) = finding;
        }
        let recipe = write_recipe(process, inputs);
        run.outcome().verdicts.finding(number).details.replay = recipe.ok();
        arrays::list(process, &saved, unsaved, Some(number));
        snapshots.keep(process, incident, Some(number));
        self.stop_if_asked(process);
    }

    /// Reports the checks that a framework's own compiler put in, and that have failed. Its adapter words them: during an
    /// array scan if their threads are waiting, and otherwise when it comes upon them.
    fn read_failures(&mut self, process: &mut ProcessContext, snapshots: &mut Snapshots) {
        let assertions = &process.connection.journal.mailbox().assertions;
        let waiting = Vec::from_iter(assertions.posted().filter(|(_, it)| it.is_waiting()));
        let (is_asked, mut failures) = (process.state.take_save(), process.state.take_failures());
        process.word_host_findings();
        if !waiting.is_empty() || !failures.is_empty() {
            self.taken_at = Some(Instant::now());
            process.with_heartbeat(|process| {
                process.take_array_scan();
                failures.extend(process.state.take_failures());
                for failure in failures {
                    let (finding, incident) =
                        process.diagnose(|it| it.framework_failure(failure, |marker| process.reached(marker)));
                    self.report_failure(process, snapshots, process.connection.own(finding), &incident);
                }
            });
        }
        waiting.iter().for_each(|(_, it)| it.take());
        process.header().saved.fetch_add(is_asked.into(), Ordering::Release);
    }

    fn report_failure(
        &mut self,
        process: &mut ProcessContext,
        snapshots: &mut Snapshots,
        finding: Finding,
        incident: &Incident,
    ) {
        let mut outcome = process.run.outcome();
        if self.is_stopped || outcome.verdicts.number_of(&finding).is_some() || outcome.suppresses(&finding) {
            return;
        } else if self.has_saved {
            drop(outcome);
            self.report_later(process, snapshots, Verdict::settled(finding), incident);
            return;
        }
        let number = outcome.verdicts.insert(Verdict::settled(finding.clone()));
        drop(outcome);
        self.reach_error(process, snapshots, number, incident, Some(&|_, _| Some(finding.clone())));
    }

    fn stop_if_asked(&mut self, process: &ProcessContext) {
        if process.run.config.checking.as_ref().is_some_and(|checking| checking.stop_at_first) {
            console::say("ending the program at its first error");
            self.end_program(process, "--stop-at-first ended it");
        }
    }

    /// A loop can hang on one refused load, as when that was its step. No kernel can be stopped, so the program is.
    fn end_if_looping(&mut self, process: &ProcessContext) {
        self.steered.retain(|(launch, _)| !process.state.has_finished(*launch, |marker| process.reached(marker)));
        let patience = if process.run.config.replay_report.is_some() { LONGEST_LOOP_IN_A_REPLAY } else { LONGEST_LOOP };
        if !process.gone && self.steered.iter().any(|(_, since)| since.elapsed() > patience) {
            console::say(
                "ending the program: a kernel branched on the zero that a refused load gave, and has not finished",
            );
            self.end_program(process, "a kernel did not finish after culprit had refused one of its loads");
        }
    }

    fn end_program(&mut self, process: &ProcessContext, why: &str) {
        (self.is_stopped, self.steered) = (true, Vec::new());
        process.run.outcome().gap("the rest of the run", why);
        process.run.alarm.end_program(process.pid(), process.run.root);
        process.connection.link.closes_within(Duration::from_secs(10));
    }

    /// A site that is reached again adds only to the count in its record.
    pub fn update_counts(&self, process: &ProcessContext) {
        // A read and a write on one line are of the same threads.
        let mut counts: BTreeMap<usize, BTreeMap<bool, u64>> = BTreeMap::new();
        for Taken { record, report: first, disposition, .. } in &self.taken {
            let Disposition::Counted(number) = disposition else { continue };
            let is_read = process.connection.site_tables.lock().is_read(first.site);
            let count = process.connection.journal.mailbox().read(*record).map_or(first.count, |last| last.count);
            *counts.entry(*number).or_default().entry(is_read).or_default() += count;
        }
        for (number, counts) in counts {
            process.run.outcome().verdicts.finding(number).details.count =
                counts.into_values().max().filter(|count| *count > 1);
        }
    }

    /// Brings the counts up to date, and lists what was not checked.
    pub fn conclude(&mut self, process: &mut ProcessContext, snapshots: &mut Snapshots) {
        let (config, mailbox) = (process.run.config, process.connection.journal.mailbox());
        if config.checking.is_none() {
            return;
        }
        self.read_reports(process, snapshots);
        self.read_failures(process, snapshots);
        self.update_counts(process);
        let (site_tables, mut outcome) = (process.connection.site_tables.lock(), process.run.outcome());
        let (checks, state, has_runtime) = (config.checks(), &process.state, outcome.looked_up_driver);
        self.coverage.gaps(checks, state, &site_tables, mailbox).into_iter().for_each(|gap| outcome.add_gap(gap));
        let limits = Coverage::limits(checks, state, &site_tables, mailbox, config.is_simulated(), has_runtime);
        limits.into_iter().for_each(|limit| outcome.add_limit(limit));
        outcome.cover(mailbox.launches());
    }
}
