//! Adds `came_from` to the findings of `culprit check`, while their kernels or their programs wait.

use super::arrays;
use super::context::ProcessContext;
use super::recipes::{Inputs, code_of, recipe_in_memory, save_internals};
use culprit_console as console;
use culprit_diagnose::{Incident, Saved};
use culprit_report::{Finding, Kind, Topic};
use std::time::Instant;

/// The case has the arrays of the first error. For a later one they are read again, if they are no larger than this.
const MOST_READ_AGAIN: u64 = 1 << 30;

/// Gives whether the origin could be shown.
pub fn explain(process: &mut ProcessContext, inputs: Inputs, finding: &mut Finding) -> bool {
    let is_wanted = finding.details.access.is_some() && process.run.config.replay_report.is_none();
    let case = || recipe_in_memory(process, inputs).inspect_err(|why| log::debug!("no origin: {why:#}")).ok();
    is_wanted.then(case).flatten().is_some_and(|case| culprit_replay::explain_origin(&case, finding))
}

/// The same from memory as it is now, of which nothing is kept.
pub fn explain_afresh(process: &mut ProcessContext, incident: &Incident, finding: &mut Finding) -> bool {
    if !matches!(finding.kind, Kind::OutOfBounds | Kind::NonFinite) || process.run.config.replay_report.is_some() {
        return false;
    }
    let kernels = &code_of(process, incident);
    let mut wanted = process.diagnose(|diagnoser| diagnoser.inventory(incident));
    wanted.extend(process.diagnose(|diagnoser| diagnoser.internals(incident)));
    if kernels.is_err() || wanted.iter().map(|it| it.array.bytes).sum::<u64>() > MOST_READ_AGAIN {
        return false;
    }
    let kept = std::mem::take(&mut process.scratch);
    let plan = arrays::plan_in_memory(process, wanted);
    let (saved, _) = arrays::rescue(process, plan, Instant::now(), |_| {});
    let is_shown = explain(process, Inputs { incident, kernels, saved: &Vec::from_iter(&saved) }, finding);
    process.scratch = kept;
    is_shown
}

/// For a bad index that the program has reported itself, and that has been printed. `saved` are the arrays, if they
/// have just been saved.
pub fn explain_programs_own(process: &mut ProcessContext, number: usize, saved: Option<&[Saved]>) {
    let mut finding = process.run.outcome().verdicts.finding(number).clone();
    if finding.kind != Kind::OutOfBounds {
        return;
    }
    let incident = &process.state.latest_launches_of(finding.details.kernel.as_ref().map_or("", |it| &it.name));
    let is_shown = match saved {
        None => explain_afresh(process, incident, &mut finding),
        Some(saved) => {
            let (internals, kernels) = (save_internals(process, incident, true), &code_of(process, incident));
            let saved = &Vec::from_iter(saved.iter().chain(&internals));
            explain(process, Inputs { incident, kernels, saved }, &mut finding)
        }
    };
    if is_shown {
        let remarks = finding.details.notes.iter().chain(finding.help.iter());
        remarks.filter(|it| it.is(Topic::CameFrom)).for_each(|it| console::say(&it.text));
    } else {
        Saved::mention_non_finite(saved.unwrap_or_default(), &mut finding).iter().for_each(console::say);
    }
    *process.run.outcome().verdicts.finding(number) = finding;
}
