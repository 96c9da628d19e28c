//! Says which of the program's data made a bad index or a NaN, by evaluating the guilty thread on the saved arrays.

mod advice;
mod arrays;
mod element;

use crate::Case;
use crate::translate::address_of;
use arrays::SavedMemory;
use culprit_cuda_abi::launch::Shape;
use culprit_instrument::{Goal, KernelSlice, Load, Provenance};
use culprit_journal::event::Launch;
use culprit_report::recipe::Trial;
use culprit_report::{Datum, Finding, Kind, Topic, words};
use element::Element;

const MOST_LISTED: usize = 8;
const MOST_DESCRIBED: usize = 3;
const MOST_BESIDE: usize = 2;
/// Each is sampled, which takes some milliseconds.
const MOST_COMPARED: usize = 64;

/// Leaves the finding as it is unless the evaluation arrives at what the finding reports. Gives whether it did.
pub fn explain_origin(case: &Case, finding: &mut Finding) -> bool {
    let memory = SavedMemory::new(case);
    let own = finding.details.launch.clone();
    let is_it = |trial: &&Trial| {
        own.as_ref().is_none_or(|it| (&it.kernel, it.grid) == (&trial.launch.kernel, trial.launch.grid))
    };
    let variable =
        |symbol: &str| Some(case.recipe.buffers.get(*case.recipe.variables.get(symbol)?)?.buffer.range()?.start);
    let mut may_truncate = false;
    let traced = |trial| {
        let slice = case.code(trial).ok().and_then(|code| code.slice(variable));
        may_truncate |= slice.as_ref().is_none_or(KernelSlice::truncates_floats);
        Some((trial, trace(&slice?, trial, finding, &memory)?))
    };
    let Some((trial, provenance)) = case.recipe.trials.iter().filter(is_it).find_map(traced) else {
        if !may_truncate && finding.kind == Kind::OutOfBounds && case.recipe.trials.iter().any(|it| is_it(&it)) {
            finding.details.notes.forget(&[Topic::PossibleNan]);
            finding.help.forget(&[Topic::PossibleNan]);
        }
        return false;
    };

    let mut sources: Vec<(&Load, Element)> = Vec::new();
    for load in provenance.loads.iter().filter(|load| finding.kind != Kind::NonFinite || load.depth == 0) {
        let is_new = |new: &Element| sources.iter().all(|(_, old)| old.name() != new.name());
        let new = (sources.len() < MOST_COMPARED).then(|| Element::loaded(&memory, load)).flatten().filter(is_new);
        sources.extend(new.map(|element| (load, element)));
    }
    sources.sort_by_key(|(load, it)| (load.depth, it.is_finite(), !it.is_far_out()));
    sources.truncate(MOST_LISTED);
    let beside = sources.first().map(|(_, first)| beside(&memory, first, &sources)).unwrap_or_default();

    let what = match finding.kind {
        Kind::NonFinite => "its operands",
        Kind::OutOfBounds => "the index",
        Kind::DeviceAssert => "what it tested",
        _ => "the address",
    };
    let mut notes = Vec::new();
    for (number, (load, element)) in sources.iter().enumerate().take(MOST_DESCRIBED) {
        let start = match load.depth {
            _ if number == 0 => format!("{what} came from"),
            0 => "and from".into(),
            _ => "which was found through".into(),
        };
        notes.push(format!("{start} {}", element.describe()));
    }
    notes.extend(beside.iter().map(|element| format!("in the same place, {}", element.describe())));
    if finding.kind == Kind::DeviceAssert {
        finding.help.extend(advice::on_assert(&sources).map(|help| Topic::CameFrom.says(help)));
    } else if finding.kind != Kind::NonFinite {
        finding.details.notes.forget(&[Topic::PossibleNan]);
        finding.help.forget(&[Topic::PossibleNan]);
        let overrun = memory
            .arrays
            .iter()
            .find(|it| finding.details.buffer.as_ref().is_some_and(|buffer| buffer.name == it.array.name));
        if let Some((note, help)) =
            advice::advise(finding, &provenance, &sources, overrun.and_then(|it| it.array.shape.first().copied()))
        {
            notes.extend(note);
            finding.details.notes.forget(&[Topic::PossibleOverflow]);
            finding.help.replace_first([Topic::CameFrom.says(help)]);
        }
    }
    let details = &mut finding.details;
    details.notes.forget(if sources.is_empty() {
        &[Topic::CameFrom]
    } else {
        &[Topic::CameFrom, Topic::PossibleIndex]
    });
    details.notes.splice(..0, notes.into_iter().map(|note| Topic::CameFrom.says(note)));
    details.came_from = sources.into_iter().map(|(_, it)| it.datum).chain(arguments(trial, &provenance)).collect();
    details.beside = beside.into_iter().map(|it| it.datum).collect();
    if trial.launch.is_call && trial.symbol.ends_with("_range_for") {
        // The user wrote a loop, and chose no threads.
        let threads = details.thread.zip(details.block).map(|(thread, block)| words::by_thread(thread, block));
        let label = details.label.trim_start_matches("in this loop, ").trim_end_matches(&threads.unwrap_or_default());
        let of = if details.in_loop { " of this loop" } else { "" };
        let label = label.trim_end_matches(", ");
        details.label =
            format!("{label}{}in iteration {}{of}", if label.is_empty() { "" } else { ", " }, provenance.iteration);
        details.iteration = Some(provenance.iteration);
    }
    true
}

fn trace(slice: &KernelSlice, trial: &Trial, finding: &Finding, memory: &SavedMemory) -> Option<Provenance> {
    let (details, culprit_report::Launch { grid, block, shared_bytes, .. }) = (&finding.details, &trial.launch);
    let line = details.stack.first().and_then(|site| site.known_line());
    let goal = match (&finding.kind, address_of(finding), details.access.as_ref().map_or(&[][..], |it| &it.index)) {
        (Kind::DeviceAssert, ..) if trial.launch.is_call => Goal::TaichiAssert,
        (Kind::NonFinite, Some(address), _) => Goal::Stored(address),
        (Kind::OutOfBounds | Kind::IllegalAccess | Kind::Misaligned, Some(address), _) => Goal::Address(address, line),
        (Kind::OutOfBounds, None, index @ [_, ..]) => Goal::TaichiIndex(index),
        _ => return None,
    };
    let rank = |[x, y, z]: [u32; 3], size: &[u32; 3]| {
        (u64::from(z) * u64::from(size[1]) + u64::from(y)).wrapping_mul(size[0].into()).wrapping_add(x.into())
    };
    let who = details.block.zip(details.thread).map(|(own, thread)| [rank(own, grid), rank(thread, block)]);
    (who.is_some() || matches!(goal, Goal::TaichiIndex(_))).then_some(())?;
    let shape = Shape { grid: *grid, block: *block, shared_bytes: *shared_bytes };
    let launch = Launch { kernel: 0, shape, arguments: trial.arguments.clone() };
    slice.provenance(&launch, who, &goal, &|address, bytes| memory.load(address, bytes))
}

/// When an element has run away, the same one of other arrays often has too: a particle's speed with its position.
fn beside(memory: &SavedMemory, first: &Element, sources: &[(&Load, Element)]) -> Vec<Element> {
    let is_wild = |element: &Element| element.is_float() && element.datum.is_outlier;
    let is_other = |name: &String| sources.iter().all(|(_, source)| source.datum.array != *name);
    let alike =
        memory.arrays.iter().filter(|it| first.is_float() && it.rows().0 == first.shape && is_other(&it.array.name));
    let elements =
        alike.take(MOST_COMPARED).filter_map(|it| Element::holding(it, first.row * it.rows().1 * it.dtype.bytes()));
    // Beside an ordinary element, one that only differs from an array of zeros shows nothing.
    let is_telling = |it: &Element| {
        first.datum.is_outlier || !it.is_finite() || it.datum.usual.is_some_and(|[low, high]| low < high)
    };
    elements.filter(is_wild).filter(is_telling).take(MOST_BESIDE).collect()
}

/// Those that are numbers.
fn arguments(trial: &Trial, provenance: &Provenance) -> Vec<Datum> {
    let mut parameters = provenance.arguments.clone();
    parameters.sort();
    parameters.dedup();
    let datum = |parameter: usize| {
        let argument = trial.launch.arguments.get(parameter).filter(|it| it.buffer.is_none())?;
        let value = serde_json::Value::Number(argument.value.parse().ok()?);
        Some(Datum { array: argument.name.clone(), value, is_argument: true, ..Datum::default() })
    };
    parameters.into_iter().filter_map(datum).collect()
}
