//! Gathers what it takes to run a faulting launch again: for the case, and for the replay that follows at once.

use super::arrays;
use super::context::ProcessContext;
use crate::instrumenter::ptx_for_replay;
use anyhow::{Context, Result, anyhow, ensure};
use culprit_cuda_abi::types::Handle;
use culprit_diagnose::{Environment, Incident, Saved};
use culprit_instrument::KernelNeeds;
use culprit_journal::link::Request;
use culprit_replay::Case;
use culprit_replay::code::Code;
use culprit_report::recipe::Recipe;
use culprit_report::{Buffer, words};
use std::collections::HashMap;
use std::time::Instant;

const FOLDER: &str = "replay";
const NO_CODE: &str = "culprit has no PTX for the kernel";
const MOST_SOURCE_LINES: usize = 5000;

pub struct Kernel {
    texts: Vec<String>,
    pub needs: KernelNeeds,
}

/// The kernels in question that have PTX, by their symbols. The error says why there is none.
pub type Kernels = Result<HashMap<String, Kernel>, String>;

/// What a recipe is made from.
#[derive(Clone, Copy)]
pub struct Inputs<'a> {
    pub incident: &'a Incident,
    pub kernels: &'a Kernels,
    pub saved: &'a [&'a Saved],
}

pub fn code_of(process: &ProcessContext, incident: &Incident) -> Kernels {
    let suspects = process.diagnose(|diagnoser| diagnoser.kernels_in_question(incident));
    let (mut kernels, mut why) = (HashMap::new(), "culprit does not know the launch".to_owned());
    for (symbol, handles) in suspects {
        let mut tries = handles.into_iter().map(|kernel| ptx(process, kernel, &symbol));
        let first = tries.next().unwrap_or_else(|| Err(anyhow!(NO_CODE)));
        let texts = first.or_else(|error| tries.find(Result::is_ok).unwrap_or(Err(error)));
        let read = |texts: Vec<String>| Ok(Kernel { needs: Code::new(texts.clone(), &symbol)?.needs(), texts });
        match texts.and_then(read) {
            Ok(kernel) => {
                process.connection.footprints.keep_texts(&symbol, kernel.texts.clone());
                if let Some((file, line)) = &kernel.needs.first_line {
                    process.diagnose(|diagnoser| diagnoser.locate_kernel(&symbol, file, *line));
                }
                kernels.insert(symbol, kernel);
            }
            Err(error) => why = format!("{error:#}"),
        }
    }
    if kernels.is_empty() { Err(why) } else { Ok(kernels) }
}

/// Of each image in the kernel's module, the newest PTX that the device can run, or else its machine code lifted.
fn ptx(process: &ProcessContext, kernel: Handle, symbol: &str) -> Result<Vec<String>> {
    let (_, file) = process.connection.agent.ask(&Request::Images { kernel })?;
    let images = file.map(|file| culprit_os::files::read_all(&file)).transpose()?.unwrap_or_default();
    let architecture = process.state.main_device().map_or(u32::MAX, |device| device.architecture);
    let (mut rest, mut all) = (&images[..], Vec::new());
    while let Some((size, after)) = rest.split_first_chunk()
        && let Some((image, after)) = after.split_at_checked(usize::from_le_bytes(*size))
    {
        all.push(image);
        rest = after;
    }
    ensure!(!all.is_empty(), NO_CODE);
    let (may_lift, files) = (!process.run.config.is_simulated(), process.state.object_paths());
    let texts = ptx_for_replay(&all, architecture, symbol, may_lift, files).map_err(|refusal| anyhow!(refusal.why))?;
    ensure!(!texts.is_empty(), NO_CODE);
    Ok(texts)
}

/// Saves what only a replay needs. Call it while the GPU still stands.
pub fn save_internals(process: &mut ProcessContext, incident: &Incident, will_replay: bool) -> Vec<Saved> {
    if process.run.config.installation.is_err() || process.run.config.replay_report.is_some() {
        return Vec::new();
    }
    let wanted = process.diagnose(|diagnoser| diagnoser.internals(incident));
    let plan = arrays::plan(process, FOLDER, wanted, will_replay);
    arrays::rescue(process, plan, Instant::now(), |_| {}).0
}

/// `keep` stores a text of PTX, and gives the name by which the recipe knows it.
fn recipe(process: &ProcessContext, inputs: Inputs, mut keep: impl FnMut(&str) -> Result<String>) -> Result<Recipe> {
    let kernels = inputs.kernels.as_ref().map_err(|why| anyhow!("{why}"))?;
    let mut recipe = process.diagnose(|diagnoser| diagnoser.recipe(inputs.incident, inputs.saved));
    recipe.trials.retain(|trial| kernels.contains_key(&trial.symbol));
    let mut names: HashMap<&str, String> = HashMap::new();
    for trial in &mut recipe.trials {
        for text in &kernels[&trial.symbol].texts {
            if !names.contains_key(text.as_str()) {
                names.insert(text, keep(text)?);
            }
            trial.code.push(names[text.as_str()].clone());
        }
    }
    kernels.values().for_each(|kernel| quote_sources(process, &mut recipe, &kernel.needs));
    let extent = |range: &std::ops::Range<u64>| Buffer {
        address: words::address(range.start),
        bytes: range.end - range.start,
        ..Buffer::default()
    };
    let environment = process.connection.environment();
    recipe.host = environment.host_memory().iter().map(extent).collect();
    recipe.reserved = environment.reserved_memory().iter().map(extent).collect();
    Ok(recipe)
}

/// Puts a recipe in the case, of the arrays that are there, and gives its file.
pub fn write_recipe(process: &ProcessContext, inputs: Inputs) -> Result<String> {
    let (run, stem) = (process.run, process.connection.file_stem());
    ensure!(!run.config.saving.saves_nothing(), "no memory was saved");
    let write = |name: String, text: &str| {
        let mut outcome = run.outcome();
        let folder = outcome.folder_and_budget().0.context("there is no case folder")?;
        folder.make(FOLDER).and_then(|()| folder.write(&name, text.as_bytes())).map(|()| name)
    };
    let (in_case, mut count) = (Vec::from_iter(inputs.saved.iter().copied().filter(|saved| saved.is_in_case)), 0);
    let recipe = recipe(process, Inputs { saved: &in_case, ..inputs }, |text| {
        count += 1;
        write(format!("{FOLDER}/{stem}-{count}.ptx"), text)
    })?;
    write(format!("{FOLDER}/{stem}.json"), &serde_json::to_string(&recipe)?)
}

/// A recipe that also has the arrays which the case lacks, and needs no case.
pub fn recipe_in_memory(process: &mut ProcessContext, inputs: Inputs) -> Result<Case> {
    let mut scratch = std::mem::take(&mut process.scratch);
    let path = recipe(process, inputs, |text| scratch.write(text.as_bytes())).and_then(|mut recipe| {
        let folder = process.run.outcome().folder_and_budget().0.map(|folder| std::path::absolute(folder.path()));
        let folder = folder.transpose()?.unwrap_or_default();
        for array in recipe.buffers.iter_mut().flat_map(|held| &mut held.arrays) {
            array.file = folder.join(&array.file).to_string_lossy().into_owned();
        }
        scratch.write(&serde_json::to_vec(&recipe)?)
    });
    process.scratch = scratch;
    Case::open_own(path?.as_ref())
}

/// So that a replay on another machine can show its lines.
fn quote_sources(process: &ProcessContext, recipe: &mut Recipe, needs: &KernelNeeds) {
    let mut room = MOST_SOURCE_LINES;
    for (file, numbers) in &needs.lines {
        let Some(text) = process.state.annotated_source(file).or_else(|| process.connection.files.source(file)) else {
            continue;
        };
        let lines = (1..).zip(text.lines()).filter(|(number, _)| numbers.contains(number)).take(room);
        let quoted = recipe.sources.entry(file.clone()).or_default();
        quoted.extend(lines.map(|(number, line)| (number, line.chars().take(400).collect())));
        room = room.saturating_sub(quoted.len());
    }
}
