//! The program that a replay runs under `culprit check`. It puts the saved buffers back where they were, and launches.

use super::cuda::{Cuda, at};
use anyhow::{Context, Result};
use clap::Args;
use culprit_diagnose::Lane;
use culprit_replay::{Case, Memory};
use culprit_report::recipe::Held;
use culprit_report::{Array, Stored};
use serde_json::json;
use std::ffi::CString;
use std::ops::Range;
use std::path::PathBuf;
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

#[derive(Args)]
pub struct Program {
    #[arg(long)]
    simulated: bool,
    /// The recipe is one that the culprit which started this has just made.
    #[arg(long)]
    own: bool,
    folder: PathBuf,
    recipe: PathBuf,
    trial: usize,
    /// The one block to run.
    #[arg(num_args = 3)]
    block: Vec<u32>,
}

pub fn main(program: &Program) -> ExitCode {
    let case = if program.own { Case::open_own(&program.recipe) } else { Case::open(&program.folder, &program.recipe) };
    let prepared = case.and_then(|case| {
        let reservations = rounded(&case.recipe.buffers, RESERVATION)?;
        let held: Vec<_> =
            reservations.iter().map(|range| program.simulated.then(|| Placeholder::new(range))).collect();
        Ok((case, reservations, held, Cuda::open()?))
    });
    let Ok((case, reservations, held, cuda)) = prepared.inspect_err(|error| crate::console::say(error)) else {
        return CANNOT_REPLAY.into();
    };
    let mut is_placed = true;
    let result = reservations.iter().zip(held).try_for_each(|(range, held)| {
        drop(held);
        is_placed = cuda.reserve(range)?;
        is_placed.then_some(()).context("the driver would not give the buffers their old addresses")
    });
    let Err(error) = result.and_then(|()| replay(program, &case, &cuda)) else { return ExitCode::SUCCESS };
    let [what, why] = [FAILURE.into(), format!("{error:#}")].map(|text| CString::new(text).unwrap_or_default());
    // SAFETY: both are C strings.
    unsafe { cuda.tell(c"culprit_not_checked", &[at(what.as_ptr()), at(why.as_ptr())]) };
    if is_placed { CANNOT_REPLAY } else { ADDRESS_TAKEN }.into()
}

fn replay(program: &Program, case: &Case, cuda: &Cuda) -> Result<()> {
    let recipe = &case.recipe;
    let trial = recipe.trials.get(program.trial).context("the recipe has no such launch")?;
    rounded(&recipe.buffers, PAGE)?.iter().try_for_each(|range| cuda.map(range))?;
    // These may share a page with a saved buffer, and must not pass for valid. Later ones replace what they overlap.
    for absent in recipe.freed.iter().rev().chain(&recipe.missing).filter_map(|buffer| buffer.range()) {
        // SAFETY: it takes three numbers.
        unsafe { cuda.tell(c"culprit_place_buffer", &[absent.start, absent.end - absent.start, 1]) };
    }
    for held in &recipe.buffers {
        put_back(case, held, cuda).with_context(|| format!("`{}` cannot be put back", held.buffer.name))?;
    }
    for (path, lines) in &recipe.sources {
        let last = lines.keys().next_back().copied().filter(|last| (*last as usize) < LARGEST_SOURCE).unwrap_or(0);
        let lines = (1..=last).map(|number| lines.get(&number).map_or("", String::as_str));
        let text = lines.collect::<Vec<_>>().join("\n");
        if text.len() < LARGEST_SOURCE {
            tell(cuda, json!({ "source": { "path": path, "text": text } }));
        }
    }
    let texts = case.code(trial)?.texts(program.block.clone().try_into().ok());
    for (limit, value) in &recipe.limits {
        // SAFETY: it takes two numbers. A limit that this device lacks is no reason to give up.
        unsafe { cuda.tell(c"cuCtxSetLimit", &[(*limit).into(), *value]) };
    }
    let kernel = cuda.load(texts, &trial.symbol)?;
    for (symbol, held) in recipe.variables.iter().filter_map(|(symbol, at)| Some((symbol, recipe.buffers.get(*at)?))) {
        set_variable(cuda, kernel, symbol, &held.buffer.range().unwrap_or_default())?;
    }
    cuda.run(kernel, trial)
}

/// Gives the module's variable what has been put back at its old address. It may be another module's, and then there is none.
fn set_variable(cuda: &Cuda, kernel: u64, symbol: &str, old: &Range<u64>) -> Result<()> {
    let (symbol, mut module, mut address, mut bytes) = (CString::new(symbol)?, 0u64, 0u64, 0u64);
    // SAFETY: the pointers are to locals, and the driver checks the copy's ranges.
    unsafe {
        cuda.tell(c"cuFuncGetModule", &[at(&raw mut module), kernel]);
        cuda.tell(c"cuModuleGetGlobal_v2", &[at(&raw mut address), at(&raw mut bytes), module, at(symbol.as_ptr())]);
        if bytes == old.end - old.start {
            cuda.tell(c"cuMemcpyDtoD_v2", &[address, old.start, bytes]);
        }
    }
    Ok(())
}

fn put_back(case: &Case, held: &Held, cuda: &Cuda) -> Result<()> {
    let (range, name) = (held.buffer.range().unwrap_or_default(), &held.buffer.name);
    // Buffers that touch get the benefit of the doubt, and blocks do not, so each is both.
    // SAFETY: both take numbers.
    unsafe {
        cuda.tell(c"culprit_place_buffer", &[range.start, held.buffer.bytes, 0]);
        cuda.tell(c"culprit_block_allocated", &[range.start, held.buffer.bytes]);
    }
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
        // This gives it a name and no type.
        _ => json!({ "internal": { "name": name, "address": range.start } }),
    };
    tell(cuda, message);
    Ok(())
}

fn tell(cuda: &Cuda, message: serde_json::Value) {
    let json = CString::new(message.to_string()).unwrap_or_default();
    // SAFETY: it takes a C string and a flag.
    unsafe { cuda.tell(c"culprit_tell", &[at(json.as_ptr()), 0]) };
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

/// Keeps the simulator's own memory and threads away from addresses until they are asked for. A real driver never gives
/// out addresses that were mapped when it started, so it must get none of these.
struct Placeholder(Option<Range<u64>>);

impl Placeholder {
    fn new(range: &Range<u64>) -> Self {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE | libc::MAP_FIXED_NOREPLACE;
        // SAFETY: with this flag, no mapping that exists is disturbed.
        let take =
            || unsafe { libc::mmap(range.start as _, (range.end - range.start) as _, libc::PROT_NONE, flags, -1, 0) };
        Self((range.start >= HIGH && take() as u64 == range.start).then(|| range.clone()))
    }
}

impl Drop for Placeholder {
    fn drop(&mut self) {
        if let Some(range) = &self.0 {
            // SAFETY: the mapping is ours, and nothing is in it.
            unsafe { libc::munmap(range.start as _, (range.end - range.start) as _) };
        }
    }
}
