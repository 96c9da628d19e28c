//! Under `check`, what comes of an earlier finding is no finding of its own. A refused load gives zero, which can lead to a
//! null pointer, a bad index, a NaN, a failed assert or a loop that does not end.

use super::sightings::Taken;
use super::watcher::Watcher;
use crate::console;
use culprit_check_abi::{Owner, Problem, Sighting};
use culprit_diagnose::{Incident, Legends};
use culprit_journal::event::Position;
use culprit_report::{Finding, Kind};
use std::time::{Duration, Instant};

/// How long a launch may go on after it has branched on a refused load. A replay has its answer by then, and is waited for.
const LONGEST_LOOP: Duration = Duration::from_secs(10);
const LONGEST_LOOP_IN_A_REPLAY: Duration = Duration::from_secs(2);

/// The earlier finding that a sighting comes of.
pub enum Cause {
    Finding(usize),
    Suppressed,
}

fn place_of(finding: &Finding) -> String {
    finding.details.location.as_ref().or(finding.details.stack.first()).map(|site| site.at()).unwrap_or_default()
}

impl Watcher<'_> {
    fn add_note(&self, number: usize, note: String) {
        let mut outcome = self.subject.run.outcome();
        let notes = &mut outcome.verdicts.finding(number).details.notes;
        if !notes.contains(&note) {
            notes.push(note);
        }
    }

    pub(super) fn cause_of(&self, sighting: &Sighting, incident: &Incident, finding: &mut Finding) -> Option<Cause> {
        if let Some(number) = self.failed_malloc_behind(sighting, finding) {
            return Some(Cause::Finding(number));
        }
        let legends = self.subject.legends();
        let is_it = |earlier: &&Taken| {
            let is_shared = || self.subject.enquire(&self.ledger, |it| it.share_buffers(&earlier.incident, incident));
            legends.may_come_of(sighting, finding, &earlier.sighting)
                || (Legends::is_nan_from_zero(sighting)
                    && legends.is_refused_load(&earlier.sighting)
                    && earlier.sighting.ticket != sighting.ticket
                    && is_shared())
        };
        let earlier = self.sightings.taken.iter().filter(|it| it.number.is_some() || it.is_suppressed).find(is_it)?;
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
    fn failed_malloc_behind(&self, sighting: &Sighting, finding: &mut Finding) -> Option<usize> {
        let is_argument = finding.details.access.as_ref().is_some_and(|access| access.argument_offset.is_some());
        if finding.kind != Kind::NullPointer || is_argument {
            return None;
        }
        let mut earlier = self.sightings.taken.iter().filter_map(|it| Some((&it.sighting, it.number?)));
        let (failed, number) = earlier.rfind(|(earlier, _)| earlier.problem == Problem::HeapExhausted)?;
        if Owner::of(sighting.tag) != Owner::FailedMalloc && failed.ticket != sighting.ticket {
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
        let legends = self.subject.legends();
        let is_running =
            |it: &&Taken| self.subject.enquire(&self.ledger, |enquiry| enquiry.is_suspect(&it.incident, incident));
        let mut earlier = self.sightings.taken.iter().filter(is_running);
        let cause = match fault.kind {
            Kind::KernelFault => earlier.find(|it| it.sighting.problem == Problem::Trap)?,
            Kind::DeviceAssert => earlier.find(|it| legends.may_have_failed_assert(&it.sighting, fault))?,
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

    /// A loop can also hang on one refused load, as when that was its step. No kernel can be stopped, so the program is.
    pub fn end_if_looping(&mut self) {
        let (subject, run) = (self.subject, self.subject.run);
        let is_over = |launch: Position| self.ledger.has_finished(launch, |marker| subject.journal.reached(marker));
        self.sightings.steered.retain(|(launch, _)| !is_over(*launch));
        let patience = if run.plan.options.replay_report.is_some() { LONGEST_LOOP_IN_A_REPLAY } else { LONGEST_LOOP };
        if !self.gone && self.sightings.steered.iter().any(|(_, since): &(_, Instant)| since.elapsed() > patience) {
            console::say(
                "ending the program: a kernel branched on the zero that a refused load gave, and has not finished",
            );
            self.end_program("a kernel did not finish after culprit had refused one of its loads");
        }
    }
}
