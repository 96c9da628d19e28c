//! The program that a replay runs under `culprit check`. It puts the saved buffers back where they were, and launches.

use super::cuda::Cuda;
use anyhow::{Context, Result};
use culprit_console as console;
use culprit_diagnose::Lane;
use culprit_os::pages::Reservation;
use culprit_replay::{Case, Memory};
use culprit_report::recipe::Held;
use culprit_report::{Array, Stored};
use serde::{Deserialize, Serialize};
use serde_json::json;
use std::ffi::OsString;
use std::ops::Range;
use std::process::ExitCode;

/// Something else has the buffers' addresses. A new process has other luck.
pub const ADDRESS_TAKEN: u8 = 75;
pub const CANNOT_REPLAY: u8 = 69;
/// What this program lists as not checked when it fails, with the reason.
pub const FAILURE: &str = "the replay";

/// The driver gives a process the addresses that it asks for only in multiples of this.
const RESERVATION: u64 = 32 << 20;
const PAGE: u64 = 2 << 20;
/// Below this, a driver keeps addresses of its own choosing, and must find them free.
const HIGH: u64 = 1 << 40;
/// The journal takes no larger record.
const LARGEST_SOURCE: usize = 400 << 10;

/// Its one argument, as JSON.
#[derive(Serialize, Deserialize)]
pub(super) struct Assignment {
    pub is_simulated: bool,
    /// The recipe is one that the culprit which started this has just made.
    pub is_own: bool,
    pub folder: OsString,
    pub recipe: OsString,
    pub trial: usize,
    /// The one block to run.
    pub block: Option<[u32; 3]>,
}

pub fn main(assignment: &str) -> ExitCode {
    let Ok(program) = &serde_json::from_str::<Assignment>(assignment) else { return CANNOT_REPLAY.into() };
    let (folder, recipe) = (program.folder.as_ref(), program.recipe.as_ref());
    let prepared = if program.is_own { Case::open_own(recipe) } else { Case::open(folder, recipe) }.and_then(|case| {
        let reservations = rounded(&case.recipe.buffers, RESERVATION)?;
        // This keeps the simulator's own memory and threads away from the addresses until they are asked for. A real driver never
        // gives out addresses that were mapped when it started.
        let hold = |range: &Range<u64>| {
            let held = || Reservation::new(range.start, (range.end - range.start) as usize).ok();
            (program.is_simulated && range.start >= HIGH).then(held)?.filter(|held| held.start as u64 == range.start)
        };
        let held: Vec<_> = reservations.iter().map(hold).collect();
        Ok((case, reservations, held, Cuda::open()?))
    });
    let Ok((case, reservations, held, cuda)) = prepared.inspect_err(|error| console::say(error)) else {
        return CANNOT_REPLAY.into();
    };
    let mut is_placed = true;
    let result = reservations.iter().zip(held).try_for_each(|(range, held)| {
        drop(held);
        is_placed = cuda.reserve(range)?;
        is_placed.then_some(()).context("the driver would not give the buffers their old addresses")
    });
    let Err(error) = result.and_then(|()| replay(program, &case, &cuda)) else { return ExitCode::SUCCESS };
    cuda.not_checked(FAILURE, &format!("{error:#}"));
    if is_placed { CANNOT_REPLAY } else { ADDRESS_TAKEN }.into()
}

fn replay(program: &Assignment, case: &Case, cuda: &Cuda) -> Result<()> {
    let recipe = &case.recipe;
    let trial = recipe.trials.get(program.trial).context("the recipe has no such launch")?;
    rounded(&recipe.buffers, PAGE)?.iter().try_for_each(|range| cuda.map(range))?;
    // These may share a page with a saved buffer, and must not pass for valid. Later ones replace what they overlap.
    for absent in recipe.freed.iter().rev().chain(&recipe.missing).filter_map(|buffer| buffer.range()) {
        (cuda.place_buffer)(absent.start, absent.end - absent.start, 1);
    }
    for held in &recipe.buffers {
        put_back(case, held, cuda).with_context(|| format!("`{}` cannot be put back", held.buffer.name))?;
    }
    for (path, lines) in &recipe.sources {
        let last = lines.keys().next_back().copied().filter(|last| (*last as usize) < LARGEST_SOURCE).unwrap_or(0);
        let lines = (1..=last).map(|number| lines.get(&number).map_or("", String::as_str));
        let text = lines.collect::<Vec<_>>().join("\n");
        if text.len() < LARGEST_SOURCE {
            cuda.tell(json!({ "source": { "path": path, "text": text } }));
        }
    }
    let texts = case.code(trial)?.texts(program.block);
    recipe.limits.iter().for_each(|(limit, value)| cuda.set_limit(*limit, *value));
    let kernel = cuda.load(texts, &trial.symbol)?;
    for (symbol, held) in recipe.variables.iter().filter_map(|(symbol, at)| Some((symbol, recipe.buffers.get(*at)?))) {
        cuda.set_variable(kernel, symbol, &held.buffer.range().unwrap_or_default());
    }
    cuda.name(trial);
    cuda.run(kernel, trial)
}

fn put_back(case: &Case, held: &Held, cuda: &Cuda) -> Result<()> {
    let (range, name) = (held.buffer.range().unwrap_or_default(), &held.buffer.name);
    // Buffers that touch get the benefit of the doubt, and blocks do not, so each is both.
    (cuda.place_buffer)(range.start, held.buffer.bytes, 0);
    (cuda.block_allocated)(range.start, held.buffer.bytes);
    if !held.uploaded.is_empty() {
        cuda.write(range.start, &held.uploaded[..held.uploaded.len().min(held.buffer.bytes as usize)])?;
    }
    held.arrays.iter().try_for_each(|array| case.restore(array, &range, cuda))?;
    let is_typed = |it: &Array| it.layout.is_none() && it.bytes == held.buffer.bytes && it.dtype != "uint8";
    let message = match &held.arrays[..] {
        [only @ Array { dtype, shape, .. }] if is_typed(only) => {
            let lanes = [Lane::new(range.start, shape, None, Stored::named(dtype).map_or(1, Stored::bytes))];
            json!({ "array": { "name": name, "dtype": dtype, "shape": shape, "lanes": lanes, "found": false } })
        }
        _ => json!({ "block_name": { "name": name, "address": range.start } }),
    };
    cuda.tell(message);
    Ok(())
}

/// The fewest ranges of whole units that hold the buffers, in order.
fn rounded(buffers: &[Held], unit: u64) -> Result<Vec<Range<u64>>> {
    let round = |held: &Held| {
        let range = held.buffer.range().filter(|range| range.start >= RESERVATION)?;
        Some(range.start / unit * unit..range.end.checked_next_multiple_of(unit)?)
    };
    let mut ranges: Vec<_> =
        buffers.iter().map(round).collect::<Option<_>>().context("a buffer's address is impossible")?;
    ranges.sort_by_key(|range| range.start);
    ranges.dedup_by(|next, last| {
        let joins = next.start <= last.end;
        last.end = if joins { last.end.max(next.end) } else { last.end };
        joins
    });
    Ok(ranges)
}
