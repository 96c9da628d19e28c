//! A fault on the GPU, from the first sign of it to the release of the process.
//!
//! The fault is diagnosed once to know what to save, and again with the arrays. With a core dump, the GPU stays stopped
//! only while its last page is unread, so the first diagnosis does without that page.

use super::arrays;
use super::context::ProcessContext;
use super::device_checks::DeviceChecks;
use super::recipes::{Inputs, code_of, save_internals, write_recipe};
use super::replays::{self, begin_replay, would_replay};
use super::snapshots::{self, Snapshots};
use crate::on_drop::OnDrop;
use culprit_console as console;
use culprit_diagnose::{DumpEvidence, Incident, Saved, Verdict};
use culprit_images::dump::Dump;
use culprit_journal::link::Request;
use culprit_journal::{DumpStage, RescueStage};
use culprit_report::{Array, Finding, Remark, Unsaved, text};
use std::collections::HashMap;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

const STEP: Duration = Duration::from_millis(2);
/// How long a dump may stop growing before it is taken as it is.
const DUMP_PATIENCE: Duration = Duration::from_secs(15);
/// How long the report waits for the program to meet the error, so that it can name the innocent call.
const SURFACE_PATIENCE: Duration = Duration::from_millis(1500);
/// A rescue that takes longer than this does not keep the user waiting for the diagnosis.
const EARLY_REPORT: Duration = Duration::from_secs(2);
/// How long the report waits for the rescue that a replay needs, and then for the replay, so that the fault is told once.
/// A slower replay reports later.
const REPLAY_PATIENCE: Duration = Duration::from_secs(10);

/// A fault that has been reported.
pub struct Fault {
    incident: Incident,
    finding: usize,
    surfaced: bool,
    saved: Vec<Saved>,
    replay: Option<replays::Pending>,
}

impl Fault {
    /// The process is held until this returns.
    pub fn handle(process: &mut ProcessContext, checks: &DeviceChecks, snapshots: &mut Snapshots) -> Self {
        let header = process.header();
        let _release = OnDrop(|| header.advance_rescue(RescueStage::Released));
        process.with_heartbeat(|process| investigate(process, checks, snapshots))
    }

    /// Takes in a replay that was too slow for the report.
    pub fn finish_replay(&mut self, process: &mut ProcessContext, snapshots: &mut Snapshots, patience: Duration) {
        let fault = (&self.incident, &self.saved[..]);
        self.replay =
            self.replay.take().and_then(|replay| replay.wait_late(process, snapshots, patience, fault, self.finding));
    }

    /// Adds the innocent call to a report that came before the program met the error.
    pub fn poll(&mut self, process: &mut ProcessContext, snapshots: &mut Snapshots) {
        self.finish_replay(process, snapshots, Duration::ZERO);
        if !self.surfaced
            && process.state.sticky_error().is_some()
            && let Some(call) = process.diagnose(|diagnoser| diagnoser.surfaced(&self.incident))
        {
            self.surfaced = true;
            let mut outcome = process.run.outcome();
            console::say("of the GPU fault above:");
            console::print(&text::surfaced(&call, console::colour()));
            outcome.verdicts.finding(self.finding).details.surfaced = Some(call);
            outcome.save();
        }
    }
}

fn investigate(process: &mut ProcessContext, checks: &DeviceChecks, snapshots: &mut Snapshots) -> Fault {
    let (run, header) = (process.run, process.header());
    let _ = process.connection.agent.ask(&Request::Hold);
    let has_begun = || header.dump() != DumpStage::None;
    wait(process, DUMP_PATIENCE, |process| has_begun() || process.state.sticky_error().is_some());
    wait(process, DUMP_PATIENCE, |_| header.dump() != DumpStage::Begun);
    process.take_array_scan();
    let markers_reached = process.state.markers().filter(|marker| process.reached(*marker)).collect();
    let assertions = || header.asserted.load(Ordering::Acquire);
    let mut incident =
        Incident { dump: read_dump(process).0, markers_reached, assertions: assertions(), ..Incident::default() };

    let code = code_of(process, &incident);
    let first = replays::findings(process, &incident, &[]).swap_remove(0);
    if let Some(finding) = checks.cause_of_fault(process, &first, &incident) {
        header.advance_rescue(RescueStage::Saved);
        wait(process, DUMP_PATIENCE, |_| matches!(header.dump(), DumpStage::None | DumpStage::Ended));
        return Fault { incident, finding, surfaced: false, saved: Vec::new(), replay: None };
    }
    let finding = {
        let mut outcome = run.outcome();
        if let Some(device) = process.state.main_device() {
            outcome.report.device.name.clone_from(&device.name);
        }
        let number = outcome.verdicts.insert(Verdict::settled(first.clone()));
        outcome.save();
        number
    };
    let will_replay = code.is_ok() && would_replay(process, &first);
    let (saved, unsaved, printed) = save_arrays(process, &incident, &first, will_replay);
    let internals = save_internals(process, &incident, will_replay);

    header.advance_rescue(RescueStage::Saved);
    wait(process, DUMP_PATIENCE, |_| matches!(header.dump(), DumpStage::None | DumpStage::Ended));
    wait(process, SURFACE_PATIENCE, |process| process.state.sticky_error().is_some());
    let (dump, bytes) = read_dump(process);
    if matches!(dump, DumpEvidence::Faults(_)) || !matches!(incident.dump, DumpEvidence::Faults(_)) {
        incident.dump = dump;
    }
    incident.assertions = assertions();
    header.asserted.fetch_max(incident.is_assertion().into(), Ordering::AcqRel);
    let mut findings = replays::findings(process, &incident, &saved);
    findings.iter_mut().for_each(|each| each.details.time = first.details.time);
    // The whole dump may leave fewer launches in question than its first part did.
    let code = if header.dump() == DumpStage::None { code } else { code_of(process, &incident) };
    let all = Vec::from_iter(saved.iter().chain(&internals));
    let (inputs, cause) = (Inputs { incident: &incident, kernels: &code, saved: &all }, &mut findings[0]);
    cause.details.replay = write_recipe(process, inputs).ok();
    let mut replay = begin_replay(process, inputs, cause);
    let mention_changes = snapshots.write(process, &incident);
    mention_changes(cause);
    if let Some(replay) = &mut replay {
        replay.mention_changes = Some(Box::new(mention_changes));
    }
    if printed.is_none() {
        replay = replay.and_then(|replay| replay.wait(process, REPLAY_PATIENCE, (&incident, &saved), cause));
    }

    snapshots.mention_runaways(process, cause);

    let (stem, mut outcome) = (process.connection.file_stem(), run.outcome());
    match &printed {
        Some(early) if early.message == cause.message => {
            let is_new = |it: &&Remark| !early.details.notes.contains(it) && !early.help.contains(it);
            replay.iter_mut().for_each(|replay| replay.is_unadvised = true);
            let help = cause.help.iter().filter(|_| replay.is_none());
            cause.details.notes.iter().chain(help).filter(is_new).for_each(|it| console::say(&it.text));
            cause
                .details
                .surfaced
                .iter()
                .filter(|_| early.details.surfaced.is_none())
                .for_each(|call| console::print(&text::surfaced(call, console::colour())));
        }
        Some(_) => {
            console::say("with the arrays saved, there is more to say:");
            outcome.print(cause);
        }
        None => outcome.print(cause),
    }
    outcome.verdicts.finding(finding).clone_from(cause);
    for other in &findings[1..] {
        outcome.print(other);
        outcome.verdicts.insert(Verdict::settled(other.clone()));
    }
    arrays::print(run.config, outcome.folder_name(), &saved, &unsaved, findings.first());
    findings[0].rank_arrays(&mut outcome.report.arrays);
    outcome.report.unsaved.extend(unsaved);
    outcome.save();
    if let Some(bytes) = bytes.filter(|_| run.config.core_dump == Some(true) && !run.config.saving.saves_nothing()) {
        outcome.keep(&format!("gpu-{stem}.core"), &bytes);
    }
    drop(outcome);
    snapshots::announce(process);
    Fault { incident, finding, surfaced: findings[0].details.surfaced.is_some(), saved, replay }
}

/// Reads the journal until `done`, the process ends, or the dump has not grown for `patience`.
fn wait(process: &mut ProcessContext, patience: Duration, done: impl Fn(&ProcessContext) -> bool) {
    let connection = process.connection;
    let size = || connection.dump.metadata().map_or(0, |file| file.len());
    let (mut bytes, mut since) = (size(), Instant::now());
    while !done(process) && !process.gone && since.elapsed() < patience {
        process.read_journal(STEP);
        if size() != bytes {
            (bytes, since) = (size(), Instant::now());
        }
    }
    process.read_journal(Duration::ZERO);
}

/// What the dump shows so far, and its bytes if it can be read.
fn read_dump(process: &ProcessContext) -> (DumpEvidence, Option<memmap2::Mmap>) {
    if process.header().dump() == DumpStage::None {
        return (DumpEvidence::Absent, None);
    }
    // SAFETY: the process only ever appends to this file.
    let read =
        unsafe { memmap2::Mmap::map(&process.connection.dump) }.map_err(|error| error.to_string()).and_then(|bytes| {
            let faults = Dump::parse(&bytes).map_err(|error| error.to_string())?.faults();
            Ok((DumpEvidence::Faults(faults), Some(bytes)))
        });
    read.unwrap_or_else(|why| (DumpEvidence::Unreadable(why), None))
}

/// Also gives the finding as it was printed, if the rescue was long enough for that.
fn save_arrays(
    process: &mut ProcessContext,
    incident: &Incident,
    finding: &Finding,
    will_replay: bool,
) -> (Vec<Saved>, Vec<Unsaved>, Option<Finding>) {
    let (run, start, rescue) = (process.run, Instant::now(), arrays::plan_all(process, incident, will_replay));
    let name = finding.operator_name().or(finding.details.kernel.as_ref().map(|kernel| kernel.name.as_str()));
    let kernel = name.map_or("a kernel".into(), |name| format!("`{name}`"));
    if let Some(amount) = rescue.amount() {
        console::say(format!("the GPU faulted while {kernel} was running; saving {amount}"));
    }

    let (mut printed, mut written_at, mut seen) = (None, start, 0);
    let (saved, unsaved) = arrays::rescue(process, rescue, start, |saved| {
        let new = &saved[std::mem::replace(&mut seen, saved.len())..];
        for new in new.iter().filter(|new| new.is_in_case) {
            let mut outcome = run.outcome();
            outcome.report.arrays.push(new.array.clone());
            // So that the report lists what is there if culprit is killed now.
            if written_at.elapsed() > Duration::from_millis(500) || saved.len() == 1 {
                outcome.save();
                written_at = Instant::now();
            }
        }
        if printed.is_none() && start.elapsed() > if will_replay { REPLAY_PATIENCE } else { EARLY_REPORT } {
            let mut finding = replays::findings(process, incident, saved).swap_remove(0);
            finding.help.retain(|_| !will_replay);
            run.outcome().print(&finding);
            printed = Some(finding);
        }
    });
    // Some have been given a type since they were listed.
    let finished: HashMap<&str, &Array> = saved.iter().map(|it| (it.array.file.as_str(), &it.array)).collect();
    for listed in &mut run.outcome().report.arrays {
        finished.get(listed.file.as_str()).into_iter().for_each(|array| listed.clone_from(array));
    }

    (saved, unsaved, printed)
}
