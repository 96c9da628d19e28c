//! Adds `came_from` to the findings of `culprit check`, while their kernels or their programs wait.

use super::arrays;
use super::context::ProcessContext;
use super::recipes::{Inputs, code_of, recipe_in_memory};
use crate::rescue::Scratch;
use anyhow::{Context, Result};
use culprit_diagnose::{Incident, Saved};
use culprit_report::{Array, Finding, Kind, Snapshot};
use std::time::Instant;

/// The case has the arrays of the first error. For a later one they are read again, if they are no larger than this.
const MOST_READ_AGAIN: u64 = 1 << 30;

fn is_frameworks_assert(finding: &Finding) -> bool {
    finding.kind == Kind::DeviceAssert && finding.details.launch.as_ref().is_some_and(|launch| launch.is_call)
}

/// Gives whether the origin could be shown.
pub fn explain(process: &mut ProcessContext, inputs: Inputs, finding: &mut Finding) -> bool {
    let is_wanted = (finding.details.access.is_some() || is_frameworks_assert(finding))
        && process.run.config.replay_report.is_none();
    let case = || recipe_in_memory(process, inputs).inspect_err(|why| log::debug!("no origin: {why:#}")).ok();
    is_wanted.then(case).flatten().is_some_and(|case| culprit_replay::explain_origin(&case, finding))
}

/// The same from memory as it is now. Gives the arrays that it read, whose files last as long as the second value.
pub fn explain_afresh(
    process: &mut ProcessContext,
    incident: &Incident,
    finding: &mut Finding,
) -> Option<(Vec<Saved>, Scratch)> {
    let is_traced = matches!(finding.kind, Kind::OutOfBounds | Kind::NonFinite) || is_frameworks_assert(finding);
    if !is_traced || process.run.config.replay_report.is_some() {
        return None;
    }
    let kernels = &code_of(process, incident);
    let mut wanted = process.diagnose(|diagnoser| diagnoser.inventory(incident));
    wanted.extend(process.diagnose(|diagnoser| diagnoser.internals(incident)));
    if kernels.is_err() || wanted.iter().map(|it| it.array.bytes).sum::<u64>() > MOST_READ_AGAIN {
        return None;
    }
    let kept = std::mem::take(&mut process.scratch);
    let plan = arrays::plan_in_memory(process, wanted);
    let (saved, _) = arrays::rescue(process, plan, Instant::now(), |_| {});
    let is_shown = explain(process, Inputs { incident, kernels, saved: &Vec::from_iter(&saved) }, finding);
    Some((saved, std::mem::replace(&mut process.scratch, kept))).filter(|_| is_shown)
}

/// Saves the arrays that a later error came from, since the case's own are from before it.
pub fn keep_arrays(process: &ProcessContext, finding: &Finding, read: &[Saved]) {
    let mut outcome = process.run.outcome();
    let number = outcome.verdicts.errors_of(&process.connection.id).len();
    let (Some(folder), budget) = outcome.folder_and_budget() else { return };
    let (name, mut room) = (folder.name_snapshot(&format!("error-{number}")), folder.room());
    let copy = |array: &Array| -> Result<Array> {
        budget.take_bytes(array.bytes, &mut room)?;
        let file = folder.name_in_snapshot(&name, &array.name)?;
        std::fs::copy(&array.file, folder.path().join(&file)).context("its file could not be written")?;
        Ok(Array { file, pid: Some(process.pid()), ..array.clone() })
    };
    let involved = finding.arrays_involved();
    let wanted = read.iter().map(|it| &it.array).filter(|array| involved.contains(&&array.name));
    let mut arrays = Vec::from_iter(wanted.flat_map(copy));
    if !arrays.is_empty() {
        finding.rank_arrays(&mut arrays);
        let (when, seconds) = (format!("at error {number}"), process.connection.started.elapsed().as_secs_f64());
        outcome.report.snapshots.push(Snapshot {
            name,
            when,
            seconds,
            pid: process.pid(),
            arrays,
            ..Snapshot::default()
        });
        drop(outcome);
        super::snapshots::announce(process);
    }
}
