//! The supervisor's half of the checks: serves a process's kernels, and turns what they saw into findings.

use super::slow_compile::SlowCompile;
use super::watcher::{Subject, Watcher};
use crate::console;
use crate::workshop::Workshop;
use culprit_diagnose::{Incident, Legends, Saved, Verdict};
use culprit_images::signature;
use culprit_journal::checks::{Answer, Note, Order, Owner, Problem, RecordId, Sighting};
use culprit_journal::{Channel, Journal};
use culprit_report::{Finding, Kind, Severity, words};
use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::sync::atomic::Ordering;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

const HEARTBEAT: Duration = Duration::from_millis(500);
/// A record is read once it has stood still for this long, or after the longest wait, so that the rest of its launch has
/// had its say.
const STILLNESS: Duration = Duration::from_millis(15);
const LONGEST_WAIT: Duration = Duration::from_millis(300);
const KERNELS_NAMED: usize = 12;

#[derive(Default)]
pub struct Sightings {
    /// Each record that has been taken, with the number of its finding. An echo has none.
    taken: Vec<(RecordId, Sighting, Option<usize>)>,
    pub(super) has_saved: bool,
    /// By `--stop-at-first`. A kernel outlives its process for a moment, and may find more.
    is_stopped: bool,
    /// The kernels that ran unchecked, by the reason.
    unchecked: BTreeMap<String, Vec<String>>,
    slow_compile: SlowCompile,
}

/// Fills the orders that come down `channel` until it is closed, and shows kernels that the supervisor is alive.
pub fn serve(mut workshop: Workshop, channel: &Channel, journal: &Journal, legends: &Mutex<Legends>) {
    loop {
        journal.mailbox().heartbeat.fetch_add(1, Ordering::Relaxed);
        let (mut answer, legend) = match channel.receive_large::<Order>(Some(HEARTBEAT)) {
            Ok(order) => workshop.fill(&order),
            Err(error) if error.kind() == ErrorKind::TimedOut => continue,
            Err(_) => return channel.close(),
        };
        if let (Answer::Twin(twin), Some(legend)) = (&mut answer, legend) {
            twin.first_site = legends.lock().unwrap_or_else(PoisonError::into_inner).add(legend);
        }
        if channel.send_large(&answer).is_err() {
            return channel.close();
        }
    }
}

impl Subject<'_> {
    fn legends(&self) -> MutexGuard<'_, Legends> {
        self.legends.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Watcher<'_> {
    pub fn attend_to_checks(&mut self) {
        if self.subject.run.plan.options.checking.is_none() {
            return;
        }
        let compiling = self.ledger.compiling.values().next().map(String::as_str);
        if let Some(kernel) = self.sightings.slow_compile.look(compiling, Instant::now()) {
            console::say(format!(
                "the driver is still compiling the checks for `{}`. A large kernel can take minutes the first time; \
                 --kernel and --skip-kernel choose which are checked",
                signature::short_name(kernel)
            ));
        }
        let mailbox = self.subject.journal.mailbox();
        while mailbox.is_asked() {
            mailbox.answer(self.subject.scene().device_ranges(&self.ledger));
            // A kernel asks for two answers in a row.
            std::thread::sleep(Duration::from_millis(1));
            if self.subject.link.closes_within(Duration::ZERO) {
                break;
            }
        }
        while let waiting @ [_, ..] = &Vec::from_iter(mailbox.waiting())[..] {
            let (start, mut last) = (Instant::now(), Vec::new());
            while !self.gone && start.elapsed() < LONGEST_WAIT {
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
            for (record, sighting) in read {
                let number = self.judge(&Legends::completed(&sighting, self.sightings.taken.iter().map(|it| &it.1)));
                self.sightings.taken.push((record, sighting, number));
            }
            waiting.iter().for_each(|record| mailbox.take(*record));
        }
        for note in std::mem::take(&mut self.ledger.notes) {
            match note {
                Note::Unchecked { kernel, why } => self.sightings.unchecked.entry(why).or_default().push(kernel),
                Note::LeftOut { what, why } => self.subject.run.outcome().gap(what, why),
                Note::Compiling(_) => {}
                Note::HeapLeft { holdings, heap_bytes } => {
                    let leaks = self
                        .subject
                        .enquire(&self.ledger, |it| it.heap_leaks(&holdings, heap_bytes, &self.subject.legends()));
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

    fn diagnose_sighting(&self, sighting: &Sighting, incident: &Incident, saved: &[Saved]) -> Option<Verdict> {
        let verdict =
            self.subject.enquire(&self.ledger, |it| it.sighted(sighting, &self.subject.legends(), incident, saved))?;
        Some(Verdict { finding: self.subject.own(verdict.finding), ..verdict })
    }

    /// Gives the number of the finding that it counts towards.
    fn judge(&mut self, sighting: &Sighting) -> Option<usize> {
        if self.sightings.is_stopped {
            return None;
        }
        let (subject, run) = (self.subject, self.subject.run);
        let reached = |marker| subject.journal.reached(marker);
        let incident =
            subject.enquire(&self.ledger, |enquiry| enquiry.incident_of(sighting, &subject.legends(), reached));
        let mut verdict = self.diagnose_sighting(sighting, &incident, &[])?;
        if let Some(cause) = self.fold_echo(sighting, &mut verdict.finding) {
            self.reach_error(cause, &incident, None);
            return None;
        }
        let mut outcome = run.outcome();
        if outcome.suppresses(&verdict.finding) {
            return None;
        }
        // The copies of a line, and its read and its write, are one finding.
        if let Some(number) = outcome.verdicts.of_same_site(&verdict.finding) {
            if outcome.verdicts.finding(number).severity == Severity::Warning
                && verdict.finding.severity == Severity::Error
            {
                outcome.print(&verdict.finding, run.root);
                *outcome.verdicts.finding(number) = verdict.finding;
                drop(outcome);
                self.reach_error(number, &incident, None);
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
        if verdict.finding.severity != Severity::Error || self.sightings.has_saved {
            return outcome.announce(verdict, run.root);
        }
        let number = outcome.verdicts.insert(verdict);
        drop(outcome);
        self.reach_error(number, &incident, Some(sighting));
        Some(number)
    }

    /// If a null pointer comes of an earlier finding, notes it there and gives that one's number.
    fn fold_echo(&self, sighting: &Sighting, finding: &mut Finding) -> Option<usize> {
        let is_argument = finding.message.contains(", which is null");
        if finding.kind != Kind::NullPointer || is_argument {
            return None;
        }
        let earlier = || self.sightings.taken.iter().filter_map(|(_, earlier, number)| Some((earlier, (*number)?)));
        let place = finding
            .details
            .location
            .as_ref()
            .or(finding.details.stack.first())
            .map(|site| site.at())
            .unwrap_or_default();
        let mut outcome = self.subject.run.outcome();
        let (cause, note) = match earlier().rfind(|(earlier, _)| earlier.problem == Problem::HeapExhausted) {
            Some((failed, number))
                if Owner::of(sighting.tag) == Owner::FailedMalloc || failed.ticket == sighting.ticket =>
            {
                (number, format!("the null was then used {place}"))
            }
            Some((_, number)) => {
                outcome.promote(number, "a null pointer was then used");
                finding.details.notes.push("before this, a `malloc` or `new` in a kernel returned null".into());
                return None;
            }
            // A load that is refused gives zero.
            None => {
                let legends = self.subject.legends();
                let loaded_it = |it: &Sighting| {
                    it.ticket == sighting.ticket && it.values[1] as u32 >= 8 && legends.is_read(it.site)
                };
                return earlier().find(|(it, _)| loaded_it(it)).map(|(_, number)| number);
            }
        };
        let notes = &mut outcome.verdicts.finding(cause).details.notes;
        if !notes.contains(&note) {
            notes.push(note.clone());
        }
        outcome.promote(cause, &note);
        Some(cause)
    }

    /// At the process's first error, saves the arrays while its kernel waits. With `unshown`, the finding is then made
    /// again with what they hold, and printed.
    fn reach_error(&mut self, number: usize, incident: &Incident, unshown: Option<&Sighting>) {
        let run = self.subject.run;
        if std::mem::replace(&mut self.sightings.has_saved, true) {
            return;
        }
        run.outcome().save();
        self.take_census();
        let (saved, unsaved) = self.rescue_running(incident, Instant::now());
        if let Some(verdict) = unshown.and_then(|sighting| self.diagnose_sighting(sighting, incident, &saved)) {
            let mut outcome = run.outcome();
            outcome.print(&verdict.finding, run.root);
            *outcome.verdicts.finding(number) = verdict.finding;
        }
        let (internals, mut finding) = (self.save_internals(), run.outcome().verdicts.finding(number).clone());
        self.begin_replay(incident, &Vec::from_iter(saved.iter().chain(&internals)), &mut finding);
        run.outcome().verdicts.finding(number).details.replay = finding.details.replay;
        self.list_arrays(&saved, unsaved);
        self.keep_snapshots(incident, Some(number));
        self.stop_if_asked();
    }

    /// For the process's first error, once its arrays are saved.
    pub(super) fn stop_if_asked(&mut self) {
        let (subject, run) = (self.subject, self.subject.run);
        if run.plan.options.checking.as_ref().is_some_and(|checking| checking.stop_at_first) {
            self.sightings.is_stopped = true;
            console::say("ending the program at its first error");
            run.outcome().gap("the rest of the run", "--stop-at-first ended it");
            run.alarm.end_program(subject.process.pid, run.root);
            subject.link.closes_within(Duration::from_secs(10));
        }
    }

    /// A site that is reached again adds only to the count in its record.
    pub fn count_sightings(&self) {
        if self.sightings.taken.is_empty() {
            return;
        }
        let (mailbox, mut outcome) = (self.subject.journal.mailbox(), self.subject.run.outcome());
        // A read and a write on one line are of the same threads.
        let mut counts: BTreeMap<usize, BTreeMap<bool, u64>> = BTreeMap::new();
        for (record, first, number) in &self.sightings.taken {
            let is_read = self.subject.legends().is_read(first.site);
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
        self.count_sightings();
        let (mailbox, mut outcome) = (self.subject.journal.mailbox(), self.subject.run.outcome());
        if mailbox.overflowed() {
            outcome.gap("some sites of bad accesses", "there were too many to list");
        }
        for (why, kernels) in &self.sightings.unchecked {
            outcome.gap(name_kernels(kernels.iter()), why);
        }
        let (legends, mut skipped) = (self.subject.legends(), BTreeMap::<_, Vec<_>>::new());
        for legend in legends.all() {
            legend.skipped.iter().for_each(|what| skipped.entry(what).or_default().push(&legend.kernel));
        }
        for (what, kernels) in skipped {
            outcome.gap(format!("{what} in {}", name_kernels(kernels.into_iter())), "culprit has no check for them");
        }
        outcome.cover(mailbox.launches());
    }
}

fn name_kernels<'a>(mangled: impl Iterator<Item = &'a String>) -> String {
    let mut names: Vec<String> =
        mangled.filter(|name| !name.is_empty()).map(|name| format!("`{}`", signature::short_name(name))).collect();
    names.sort();
    names.dedup();
    match names.len() {
        0 => "some kernels".into(),
        1 => format!("kernel {}", names[0]),
        2..=KERNELS_NAMED => format!("kernels {}", names.join(", ")),
        count => format!(
            "kernels {} and {}",
            names[..KERNELS_NAMED].join(", "),
            words::counted((count - KERNELS_NAMED) as u64, "other")
        ),
    }
}
