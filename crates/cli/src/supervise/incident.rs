//! A fault on the GPU, from the first sign of it to the release of the process.
//!
//! The fault is diagnosed once to know what to save, and again with the arrays. With a core dump, the GPU stays stopped
//! only while its last page is unread, so the first diagnosis does without that page.

use super::monitor::ProcessMonitor;
use crate::console;
use crate::rescue::{Rescue, Step};
use culprit_diagnose::{DumpEvidence, Incident, Saved, Verdict};
use culprit_images::dump::Dump;
use culprit_journal::link::Request;
use culprit_journal::{DumpStage, RescueStage};
use culprit_report::Array;
use culprit_report::{Finding, Unsaved, text};
use std::collections::HashMap;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

const HEARTBEAT: Duration = Duration::from_millis(100);
const STEP: Duration = Duration::from_millis(2);
/// How long a dump may stop growing before it is taken as it is.
const DUMP_PATIENCE: Duration = Duration::from_secs(15);
/// How long the report waits for the program to meet the error, so that it can name the innocent call.
const SURFACE_PATIENCE: Duration = Duration::from_millis(1500);
/// A rescue that takes longer than this does not keep the user waiting for the diagnosis.
const EARLY_REPORT: Duration = Duration::from_secs(2);
/// How long the program is held for the replay, so that the fault is told once. A slower replay reports later.
const REPLAY_PATIENCE: Duration = Duration::from_secs(3);
const ARRAYS_PRINTED: usize = 8;

/// A fault that has been reported.
pub struct Handled {
    incident: Incident,
    finding: usize,
    surfaced: bool,
    saved: Vec<Saved>,
    replay: Option<super::replays::Pending>,
}

impl ProcessMonitor<'_> {
    pub fn handle_fault(&mut self) -> Handled {
        let header = self.subject.journal.header();
        struct Release<'a>(&'a culprit_journal::Header);
        impl Drop for Release<'_> {
            fn drop(&mut self) {
                self.0.advance_rescue(RescueStage::Released);
            }
        }
        std::thread::scope(|scope| {
            let _release = Release(header);
            scope.spawn(|| {
                while header.rescue() != RescueStage::Released {
                    header.heartbeat.fetch_add(1, Ordering::Relaxed);
                    std::thread::sleep(HEARTBEAT);
                }
            });
            self.investigate()
        })
    }

    fn investigate(&mut self) -> Handled {
        let subject = self.subject;
        let (run, header) = (subject.run, subject.journal.header());
        let _ = subject.agent.ask(&Request::Hold);
        let has_begun = || header.dump() != DumpStage::None;
        self.wait(DUMP_PATIENCE, |this| has_begun() || this.state.sticky_error().is_some());
        self.wait(DUMP_PATIENCE, |_| header.dump() != DumpStage::Begun);
        self.take_array_scan();
        let markers_reached = self.state.markers().filter(|marker| subject.journal.reached(*marker)).collect();
        let assertions = || header.asserted.load(Ordering::Acquire);
        let mut incident =
            Incident { dump: self.read_dump().0, markers_reached, assertions: assertions(), ..Incident::default() };

        let code = self.code_of(&incident);
        let first = self.diagnose(&incident, &[]).swap_remove(0);
        if let Some(finding) = self.cause_of_fault(&first, &incident) {
            header.advance_rescue(RescueStage::Saved);
            self.wait(DUMP_PATIENCE, |_| matches!(header.dump(), DumpStage::None | DumpStage::Ended));
            return Handled { incident, finding, surfaced: false, saved: Vec::new(), replay: None };
        }
        let finding = {
            let mut outcome = run.outcome();
            if let Some(device) = self.state.main_device() {
                outcome.report.device.name.clone_from(&device.name);
            }
            let number = outcome.verdicts.insert(Verdict::settled(first.clone()));
            outcome.save();
            number
        };
        let will_replay = code.is_ok() && self.would_replay(&first);
        let (saved, unsaved, printed) = self.save_arrays(&incident, &first, will_replay);
        let internals = self.save_internals(&incident, will_replay);

        header.advance_rescue(RescueStage::Saved);
        self.wait(DUMP_PATIENCE, |_| matches!(header.dump(), DumpStage::None | DumpStage::Ended));
        self.wait(SURFACE_PATIENCE, |this| this.state.sticky_error().is_some());
        let (dump, bytes) = self.read_dump();
        if matches!(dump, DumpEvidence::Faults(_)) || !matches!(incident.dump, DumpEvidence::Faults(_)) {
            incident.dump = dump;
        }
        incident.assertions = assertions();
        header.asserted.fetch_max(incident.is_assertion().into(), Ordering::AcqRel);
        let mut findings = self.diagnose(&incident, &saved);
        findings.iter_mut().for_each(|each| each.details.time = first.details.time);
        // The whole dump may leave fewer launches in question than its first part did.
        let code = if header.dump() == DumpStage::None { code } else { self.code_of(&incident) };
        let all = Vec::from_iter(saved.iter().chain(&internals));
        findings[0].details.replay = self.write_recipe(&incident, &code, &all).ok();
        let mut replay = self.begin_replay(&incident, &code, &all, &mut findings[0]);
        let mention_changes = self.write_snapshots(&incident);
        mention_changes(&mut findings[0]);
        if let Some(replay) = &mut replay {
            replay.mention_changes = Some(Box::new(mention_changes));
        }
        if printed.is_none() {
            replay = replay
                .and_then(|replay| self.await_replay(replay, REPLAY_PATIENCE, (&incident, &saved), &mut findings[0]));
        }

        let (stem, mut outcome) = (subject.file_stem(), run.outcome());
        for (index, each) in findings.iter().enumerate() {
            match (index, &each.details.surfaced) {
                (0, surfaced) if let Some(early) = printed.as_ref().filter(|early| early.message == each.message) => {
                    let is_new = |text: &&String| !early.details.notes.contains(text) && !early.help.contains(text);
                    each.details.notes.iter().chain(&each.help).filter(is_new).for_each(console::say);
                    console::print(
                        &surfaced.as_ref().map(|call| text::surfaced(call, console::colour())).unwrap_or_default(),
                    );
                }
                (0, _) if printed.is_some() => {
                    console::say("with the arrays saved, there is more to say:");
                    outcome.print(each, run.root);
                }
                _ => outcome.print(each, run.root),
            }
            match index {
                0 => outcome.verdicts.finding(finding).clone_from(each),
                _ => _ = outcome.verdicts.insert(Verdict::settled(each.clone())),
            }
        }
        let arrays: Vec<_> = saved.iter().filter(|saved| saved.is_in_case).map(|saved| saved.array.clone()).collect();
        console::print(&text::arrays(
            &arrays,
            &unsaved,
            outcome.folder_name().as_deref(),
            ARRAYS_PRINTED,
            console::colour(),
        ));
        outcome.report.unsaved.extend(unsaved);
        outcome.save();
        if let Some(bytes) = bytes.filter(|_| run.plan.options.core_dump && !run.plan.options.saving.saves_nothing()) {
            outcome.keep(&format!("gpu-{stem}.core"), &bytes);
        }
        drop(outcome);
        self.announce_snapshots();
        Handled { incident, finding, surfaced: findings[0].details.surfaced.is_some(), saved, replay }
    }

    /// Takes in a replay that was too slow for the report.
    pub fn finish_replay(&self, fault: &mut Handled, patience: Duration) {
        fault.replay = fault.replay.take().and_then(|replay| {
            self.await_late_replay(replay, patience, (&fault.incident, &fault.saved), fault.finding)
        });
    }

    /// Adds the innocent call to a report that came before the program met the error.
    pub fn follow_up(&self, fault: &mut Handled) {
        self.finish_replay(fault, Duration::ZERO);
        if !fault.surfaced
            && self.state.sticky_error().is_some()
            && let Some(call) = self.subject.enquire(&self.state, |diagnoser| diagnoser.surfaced(&fault.incident))
        {
            fault.surfaced = true;
            let mut outcome = self.subject.run.outcome();
            console::say("of the GPU fault above:");
            console::print(&text::surfaced(&call, console::colour()));
            outcome.verdicts.finding(fault.finding).details.surfaced = Some(call);
            outcome.save();
        }
    }

    /// Reads the journal until `done`, the process ends, or the dump has not grown for `patience`.
    fn wait(&mut self, patience: Duration, done: impl Fn(&Self) -> bool) {
        let size = || self.subject.dump.metadata().map_or(0, |file| file.len());
        let (mut bytes, mut since) = (size(), Instant::now());
        while !done(self) && !self.gone && since.elapsed() < patience {
            self.take_in(STEP);
            if size() != bytes {
                (bytes, since) = (size(), Instant::now());
            }
        }
        self.take_in(Duration::ZERO);
    }

    /// What the dump shows so far, and its bytes if it can be read.
    fn read_dump(&self) -> (DumpEvidence, Option<memmap2::Mmap>) {
        if self.subject.journal.header().dump() == DumpStage::None {
            return (DumpEvidence::Absent, None);
        }
        // SAFETY: the process only ever appends to this file.
        let read =
            unsafe { memmap2::Mmap::map(&self.subject.dump) }.map_err(|error| error.to_string()).and_then(|bytes| {
                let faults = Dump::parse(&bytes).map_err(|error| error.to_string())?.faults();
                Ok((DumpEvidence::Faults(faults), Some(bytes)))
            });
        read.unwrap_or_else(|why| (DumpEvidence::Unreadable(why), None))
    }

    /// Never empty.
    pub(super) fn diagnose(&self, incident: &Incident, saved: &[Saved]) -> Vec<Finding> {
        let findings = self.subject.enquire(&self.state, |diagnoser| diagnoser.fault(incident, saved));
        findings.into_iter().map(|finding| self.subject.own(finding)).collect()
    }

    /// Also gives the finding as it was printed, if the rescue was long enough for that.
    fn save_arrays(
        &mut self,
        incident: &Incident,
        finding: &Finding,
        will_replay: bool,
    ) -> (Vec<Saved>, Vec<Unsaved>, Option<Finding>) {
        let (subject, start) = (self.subject, Instant::now());
        let (run, mut rescue) = (subject.run, Rescue::default());
        let mut wanted = subject.enquire(&self.state, |diagnoser| diagnoser.inventory(incident));
        wanted.iter_mut().for_each(|wanted| wanted.array.pid = Some(subject.process.pid));
        {
            let mut outcome = run.outcome();
            let (folder, budget) = outcome.folder_and_budget();
            rescue.plan(wanted, &self.state, folder, budget, self.scratch.for_replay(will_replay));
        }
        let kernel = finding.details.kernel.as_ref().map_or("a kernel".into(), |kernel| format!("`{}`", kernel.name));
        if let Some(amount) = rescue.amount() {
            console::say(format!("the GPU faulted while {kernel} was running; saving {amount}"));
        }

        let (mut printed, mut written_at) = (None, start);
        if let Ok(installation) = &run.plan.installation {
            rescue.run(&installation.driver, &subject.agent, |step, saved| {
                if let (Step::Saved, Some(last)) = (step, saved.last().filter(|last| last.is_in_case)) {
                    let mut outcome = run.outcome();
                    outcome.report.arrays.push(last.array.clone());
                    // So that the report lists what is there if culprit is killed now.
                    if written_at.elapsed() > Duration::from_millis(500) || saved.len() == 1 {
                        outcome.save();
                        written_at = Instant::now();
                    }
                }
                if printed.is_none() && start.elapsed() > EARLY_REPORT {
                    let finding = self.diagnose(incident, saved).swap_remove(0);
                    run.outcome().print(&finding, run.root);
                    printed = Some(finding);
                }
                !run.must_stop(start)
            });
        }
        let (saved, mut unsaved) = rescue.finish();
        // Some have been given a type since they were listed.
        let finished: HashMap<&str, &Array> = saved.iter().map(|it| (it.array.file.as_str(), &it.array)).collect();
        for listed in &mut run.outcome().report.arrays {
            finished.get(listed.file.as_str()).into_iter().for_each(|array| listed.clone_from(array));
        }
        unsaved.extend_from_slice(self.state.annotated_unsaved());
        (saved, unsaved, printed)
    }
}
