//! Saves a process's arrays, and lists them.

use super::context::ProcessContext;
use crate::config::Config;
use crate::rescue::Rescue;
use culprit_console as console;
use culprit_diagnose::{Incident, Saved, Wanted};
use culprit_report::{ARRAYS_FOLDER, Array, Finding, Unsaved, text};
use std::time::Instant;

/// `folder` is the case's subfolder that they go in.
pub fn plan(process: &mut ProcessContext, folder: &str, wanted: Vec<Wanted>, will_replay: bool) -> Rescue {
    let (mut rescue, mut outcome) = (Rescue::default(), process.run.outcome());
    let (case, budget) = outcome.folder_and_budget();
    rescue.plan(folder, wanted, &process.state, case, budget, (&mut process.scratch, will_replay));
    rescue
}

pub fn plan_in_memory(process: &mut ProcessContext, wanted: Vec<Wanted>) -> Rescue {
    let (mut rescue, mut outcome) = (Rescue::default(), process.run.outcome());
    rescue.plan("", wanted, &process.state, None, outcome.folder_and_budget().1, (&mut process.scratch, true));
    rescue
}

pub fn plan_all(process: &mut ProcessContext, incident: &Incident, will_replay: bool) -> Rescue {
    let mut wanted = process.diagnose(|diagnoser| diagnoser.inventory(incident));
    wanted.iter_mut().for_each(|wanted| wanted.array.pid = Some(process.pid()));
    plan(process, ARRAYS_FOLDER, wanted, will_replay)
}

/// A request to stop that came before `start` does not count. `progress` is called often, with what has been saved.
pub fn rescue(
    process: &ProcessContext,
    mut rescue: Rescue,
    start: Instant,
    mut progress: impl FnMut(&[Saved]),
) -> (Vec<Saved>, Vec<Unsaved>) {
    if let Ok(installation) = &process.run.config.installation {
        rescue.run(&installation.driver, &process.connection.agent, |saved| {
            progress(saved);
            !process.run.must_stop(start)
        });
    }
    let (saved, mut unsaved) = rescue.finish();
    unsaved.extend_from_slice(process.state.annotated_unsaved());
    (saved, unsaved)
}

/// The kernel runs on meanwhile, so an array that it writes is not all of one moment.
pub fn rescue_running(process: &mut ProcessContext, incident: &Incident, start: Instant) -> (Vec<Saved>, Vec<Unsaved>) {
    let plan = plan_all(process, incident, false);
    rescue(process, plan, start, |_| {})
}

/// Gives the arrays that it has printed, with those first that have a part in `finding`.
pub fn print(
    config: &Config,
    folder: Option<String>,
    saved: &[Saved],
    unsaved: &[Unsaved],
    finding: Option<&Finding>,
) -> Vec<Array> {
    let mut arrays = Vec::from_iter(saved.iter().filter(|saved| saved.is_in_case).map(|saved| saved.array.clone()));
    finding.inspect(|finding| finding.rank_arrays(&mut arrays));
    let most = if config.verbose { usize::MAX } else { text::ARRAYS_LISTED };
    console::print(&text::arrays(&arrays, unsaved, folder.as_deref(), most, console::colour()));
    // `gpu_culprit.enable` sets this.
    if let Some(folder) = folder.filter(|_| !arrays.is_empty() && std::env::var_os("CULPRIT_NOTEBOOK").is_some()) {
        console::say(format!("to look at the arrays: gpu_culprit.load({folder:?})"));
    }
    arrays
}

/// Prints them, and adds them to the report.
pub fn list(process: &ProcessContext, saved: &[Saved], unsaved: Vec<Unsaved>, finding: Option<usize>) {
    let mut outcome = process.run.outcome();
    let finding = finding.map(|number| outcome.verdicts.finding(number).clone());
    let arrays = print(process.run.config, outcome.folder_name(), saved, &unsaved, finding.as_ref());
    outcome.report.arrays.extend(arrays);
    outcome.report.unsaved.extend(unsaved);
    outcome.save();
}
