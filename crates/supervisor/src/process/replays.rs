//! After a fault, replays its launch with checks, which gives the line, the thread and the index.

use super::context::ProcessContext;
use super::recipes::{Inputs, recipe_in_memory};
use crate::replay::Replay;
use anyhow::{Result, bail};
use culprit_check_abi::SiteTable;
use culprit_console as console;
use culprit_diagnose::{Incident, Saved};
use culprit_images::signature;
use culprit_launcher::device::Device;
use culprit_replay::{Attempt, Case, HeapUse};
use culprit_report::{Evidence, Finding, Kind, Remark};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

type Amendment = Box<dyn Fn(&mut Finding)>;

/// A replay that is under way.
pub struct Pending {
    thread: JoinHandle<Result<(Attempt, Case)>>,
    cancelled: Arc<AtomicBool>,
    started: Instant,
    /// Of the kernel, if there is just one in question.
    heap: Option<HeapUse>,
    /// The finding has been printed without its advice, which the replay may change.
    pub is_unadvised: bool,
    /// Adds what the snapshots show, to a finding that has been made again.
    pub mention_changes: Option<Amendment>,
}

/// A fault, and the arrays that were read after it.
type Fault<'a> = (&'a Incident, &'a [Saved]);

/// The root cause first. Never empty.
pub fn findings(process: &ProcessContext, incident: &Incident, saved: &[Saved]) -> Vec<Finding> {
    let findings = process.diagnose(|diagnoser| diagnoser.fault(incident, saved));
    findings.into_iter().map(|finding| process.connection.own(finding)).collect()
}

/// Whether a replay could make the finding more exact, and the user has not declined one.
pub fn would_replay(process: &ProcessContext, finding: &Finding) -> bool {
    let config = process.run.config;
    let lacks_line =
        finding.details.stack.is_empty() && matches!(finding.kind, Kind::KernelFault | Kind::StackOverflow);
    let is_its = |site_table: &SiteTable| {
        finding.details.kernel.as_ref().is_none_or(|it| it.signature == signature::demangle(&site_table.kernel))
    };
    let was_checked = process.connection.site_tables.lock().all().any(is_its);
    let is_nvidias = finding.details.kernel.as_ref().is_some_and(culprit_diagnose::is_nvidias);
    (culprit_replay::is_about_an_address(&finding.kind) || lacks_line)
        && config.replay_limit.is_some()
        && config.replay_report.is_none()
        && !was_checked
        && !is_nvidias
}

/// Starts a replay if one is due. Otherwise `finding` gets what can be said without one.
pub fn begin_replay(process: &mut ProcessContext, inputs: Inputs, finding: &mut Finding) -> Option<Pending> {
    let only = inputs.kernels.as_ref().ok().filter(|all| all.len() == 1).and_then(|all| all.values().next());
    let source_line = |file: &str, line| process.diagnose(|it| it.site(Some(file), Some(line), "", false)).source;
    let heap = only.map(|kernel| HeapUse::new(&kernel.needs, source_line));
    heap.iter().for_each(|heap| heap.blame_null(finding));
    if would_replay(process, finding) {
        match recipe_in_memory(process, inputs).and_then(|case| start_replay(process, case, finding.clone(), heap)) {
            Ok(pending) => return Some(pending),
            Err(error) => finding.details.notes.push(Remark::not_replayed(format!("{error:#}"))),
        }
    }
    process.diagnose(|diagnoser| diagnoser.advise_without_replay(finding));
    None
}

fn start_replay(process: &ProcessContext, case: Case, finding: Finding, heap: Option<HeapUse>) -> Result<Pending> {
    let replay = Replay {
        case,
        // The program still holds its memory, so the GPU may have no room for a copy.
        devices: if process.run.config.is_simulated() { vec![Device::Sim] } else { vec![Device::Gpu, Device::Sim] },
        card: process.state.main_device().map(|device| culprit_cuda_abi::card::card_name(device.uuid)),
        more_checks: Vec::new(),
        is_urgent: true,
        limit: process.run.config.replay_limit,
        cancelled: Arc::default(),
    };
    let cancelled = replay.cancelled.clone();
    let thread = std::thread::Builder::new().spawn(move || Ok((replay.run(&finding)?, replay.case)))?;
    Ok(Pending { thread, cancelled, started: Instant::now(), heap, is_unadvised: false, mention_changes: None })
}

impl Pending {
    /// Gives the replay back if it takes longer than `limit`.
    pub fn wait(self, process: &ProcessContext, limit: Duration, fault: Fault, finding: &mut Finding) -> Option<Self> {
        let (start, (incident, saved)) = (Instant::now(), fault);
        while !self.thread.is_finished() {
            if process.run.must_stop(self.started) {
                self.cancelled.store(true, Ordering::Relaxed);
            }
            if start.elapsed() >= limit {
                return Some(self);
            }
            std::thread::sleep(Duration::from_millis(2));
        }
        match self.thread.join().unwrap_or_else(|_| bail!("culprit failed; please report this")) {
            Ok((attempt, case)) => {
                // With no dump, the replay's account of the fault stands in for one. The journal then adds what only it
                // knows: which row of a table the pointer was, and who freed its buffer.
                if let Some(replayed) = attempt.confirmation().and_then(|(trial, it)| incident.as_replayed(trial, it)) {
                    let before = std::mem::replace(finding, findings(process, &replayed, saved).swap_remove(0)).details;
                    (finding.details.time, finding.details.replay) = (before.time, before.replay);
                    self.mention_changes.iter().for_each(|mention| mention(finding));
                }
                attempt.settle(finding);
                // A dump gives the thread and the address too.
                culprit_replay::explain_origin(&case, finding);
                self.heap.iter().filter(|_| attempt.is_uneventful()).for_each(|heap| heap.blame_unguarded(finding));
            }
            Err(error) => finding.details.notes.push(Remark::not_replayed(format!("{error:#}"))),
        }
        process.diagnose(|diagnoser| diagnoser.advise_without_replay(finding));
        None
    }

    /// The same for a finding that has been shown already.
    pub fn wait_late(
        self,
        process: &mut ProcessContext,
        snapshots: &mut super::snapshots::Snapshots,
        limit: Duration,
        fault: Fault,
        number: usize,
    ) -> Option<Self> {
        let run = process.run;
        if limit.is_zero() && !self.thread.is_finished() {
            self.cancelled.fetch_or(run.must_stop(self.started), Ordering::Relaxed);
            return Some(self);
        } else if !self.thread.is_finished() {
            console::say("still replaying the launch (Ctrl-C skips this, as does --no-replay)");
        }
        let shown = run.outcome().verdicts.finding(number).clone();
        let (mut finding, is_unadvised) = (shown.clone(), self.is_unadvised);
        let pending = self.wait(process, limit, fault, &mut finding);
        snapshots.mention_runaways(process, &mut finding);
        let mut outcome = run.outcome();
        let is_traced = finding.details.notes.iter().any(|note| note.is(culprit_report::Topic::CameFrom));
        if finding.evidence == Evidence::Replayed || finding.kind != shown.kind || is_traced {
            console::say("replaying the launch says more:");
            outcome.print(&finding);
        } else {
            let notes = finding.details.notes.iter().filter(|note| !shown.details.notes.contains(note));
            let help = finding.help.iter().filter(|help| is_unadvised || !shown.help.contains(help));
            notes.chain(help).for_each(|it| console::say(&it.text));
        }
        finding.rank_arrays(&mut outcome.report.arrays);
        *outcome.verdicts.finding(number) = finding;
        outcome.save();
        pending
    }
}
