//! After a fault: writes what `culprit replay` needs into the case, and replays the launch by itself.

use super::watcher::Watcher;
use crate::arguments::Device;
use crate::console;
use crate::replay::Replay;
use crate::rescue::Rescue;
use anyhow::{Context, Result, bail, ensure};
use culprit_cuda_abi::types::Handle;
use culprit_diagnose::{Incident, Saved, Scene};
use culprit_images::fatbin::{self, Kind as Form};
use culprit_journal::link::Request;
use culprit_replay::code::{Code, Survey};
use culprit_replay::{Attempt, Case, NOT_REPLAYED};
use culprit_report::recipe::{self, Recipe};
use culprit_report::{Buffer, Evidence, Finding, Kind, Site, words};
use std::io::{Read, Seek};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

const FOLDER: &str = "replay";
const MOST_SOURCE_LINES: usize = 5000;
/// An index into a null pointer stays below this, and no buffer lies there.
const NEAR_NULL: u64 = 1 << 32;

/// A replay that is under way.
pub struct Pending {
    thread: JoinHandle<Result<Attempt>>,
    cancelled: Arc<AtomicBool>,
    started: Instant,
}

impl Pending {
    fn settle(self, finding: &mut Finding) {
        match self.thread.join().unwrap_or_else(|_| bail!("culprit failed; please report this")) {
            Ok(attempt) => attempt.settle(finding),
            Err(error) => finding.details.notes.push(format!("{NOT_REPLAYED}{error:#}")),
        }
    }
}

impl Watcher<'_> {
    /// Saves what only a replay needs. Call it while the GPU still stands.
    pub fn save_internals(&self) -> Vec<Saved> {
        let (run, mut rescue) = (self.subject.run, Rescue::default());
        let mut outcome = run.outcome();
        let (folder, budget) = outcome.folder_and_budget();
        let (Some(folder), Ok(installation)) = (folder, &run.plan.installation) else { return Vec::new() };
        let wanted = self.subject.enquire(&self.ledger, |enquiry| enquiry.internals());
        rescue.plan_inside(FOLDER, wanted, &self.ledger, Some(folder), budget);
        drop(outcome);
        let start = Instant::now();
        rescue.run(&installation.driver, &self.subject.agent, |_, _| !run.must_stop(start));
        rescue.finish().0
    }

    /// Writes the recipe, and starts a replay if one could make `finding` more exact.
    pub fn begin_replay(&self, incident: &Incident, saved: &[&Saved], finding: &mut Finding) -> Option<Pending> {
        let options = &self.subject.run.plan.options;
        let written = self.write_recipe(incident, saved, finding);
        if !culprit_replay::is_about_an_address(&finding.kind)
            || options.replays.no_replay
            || options.checking.is_some()
        {
            return None;
        }
        let started = written.and_then(|(case, lacks)| match lacks.into_iter().next() {
            Some(why) => bail!(why),
            None => self.start_replay(case, finding.clone()),
        });
        started.inspect_err(|error| finding.details.notes.push(format!("{NOT_REPLAYED}{error:#}"))).ok()
    }

    /// Gives the replay back if it takes longer than `patience`.
    pub fn await_replay(&self, pending: Pending, patience: Duration, finding: &mut Finding) -> Option<Pending> {
        let start = Instant::now();
        while !pending.thread.is_finished() {
            if self.subject.run.must_stop(pending.started) {
                pending.cancelled.store(true, Ordering::Relaxed);
            }
            if start.elapsed() >= patience {
                return Some(pending);
            }
            std::thread::sleep(Duration::from_millis(5));
        }
        pending.settle(finding);
        None
    }

    /// The same for a finding that has been shown already.
    pub fn await_late_replay(&self, pending: Pending, patience: Duration, number: usize) -> Option<Pending> {
        let run = self.subject.run;
        if patience.is_zero() && !pending.thread.is_finished() {
            pending.cancelled.fetch_or(run.must_stop(pending.started), Ordering::Relaxed);
            return Some(pending);
        } else if !pending.thread.is_finished() {
            console::say("still replaying the launch (Ctrl-C skips this, as does --no-replay)");
        }
        let mut finding = run.outcome().verdicts.finding(number).clone();
        let pending = self.await_replay(pending, patience, &mut finding);
        let mut outcome = run.outcome();
        if finding.evidence == Evidence::Replayed {
            console::say("replaying the launch says more:");
            outcome.print(&finding, run.root);
        } else {
            finding.details.notes.last().into_iter().for_each(console::say);
        }
        *outcome.verdicts.finding(number) = finding;
        outcome.save();
        pending
    }

    fn start_replay(&self, case: Case, finding: Finding) -> Result<Pending> {
        let plan = &self.subject.run.plan;
        let is_simulated = plan.installation.as_ref().is_ok_and(|installation| installation.simulated);
        let replay = Replay {
            case,
            // The program still holds its memory, so the GPU may have no room for a copy.
            devices: if is_simulated { vec![Device::Sim] } else { vec![Device::Gpu, Device::Sim] },
            card: self.ledger.main_device().map(|device| crate::scene::card_name(device.uuid)),
            more_checks: Vec::new(),
            is_urgent: true,
            limit: Some(plan.options.replays.replay_limit),
            cancelled: Arc::default(),
        };
        let cancelled = replay.cancelled.clone();
        let thread = std::thread::Builder::new().spawn(move || replay.run(&finding))?;
        Ok(Pending { thread, cancelled, started: Instant::now() })
    }

    /// Also gives what the kernel depends on that the case lacks.
    fn write_recipe(
        &self,
        incident: &Incident,
        saved: &[&Saved],
        finding: &mut Finding,
    ) -> Result<(Case, Vec<String>)> {
        let (run, stem) = (self.subject.run, self.subject.file_stem());
        let (mut recipe, kernels) = self.subject.enquire(&self.ledger, |enquiry| enquiry.recipe(incident, saved));
        ensure!(!kernels.is_empty(), "culprit does not know the launch");
        let (mut files, mut lacks): (Vec<(String, String)>, _) = (Vec::new(), Vec::new());
        for (index, handles) in kernels.into_iter().enumerate() {
            if let Some(same) = recipe.trials[..index].iter().find(|it| it.symbol == recipe.trials[index].symbol) {
                recipe.trials[index].code = same.code.clone();
                continue;
            }
            let texts = handles.into_iter().find_map(|kernel| self.ptx(kernel).ok().filter(|texts| !texts.is_empty()));
            let texts = texts.context("culprit has no PTX for the kernel")?;
            let survey = Code::new(texts.clone(), &recipe.trials[index].symbol)?.survey();
            for text in texts {
                let known = files.iter().position(|(_, known)| *known == text).unwrap_or_else(|| {
                    files.push((format!("{FOLDER}/{stem}-{}.ptx", files.len() + 1), text));
                    files.len() - 1
                });
                recipe.trials[index].code.push(files[known].0.clone());
            }
            self.quote_sources(&mut recipe, &survey);
            if recipe.trials.iter().all(|trial| trial.symbol == recipe.trials[index].symbol) {
                blame_the_heap(finding, &survey, &recipe);
                lacks = culprit_replay::lacks(&survey);
            }
        }
        ensure!(run.plan.options.saving.save_limit > 0, "no memory was saved");
        let extent = |range: &std::ops::Range<u64>| Buffer {
            address: words::address(range.start),
            bytes: range.end - range.start,
            ..Buffer::default()
        };
        recipe.host = self.subject.scene().host_memory().iter().map(extent).collect();

        let name = format!("{FOLDER}/{stem}.json");
        files.push((name.clone(), serde_json::to_string(&recipe)?));
        let mut outcome = run.outcome();
        let folder = outcome.folder_and_budget().0.context("there is no case folder")?;
        folder.make(FOLDER)?;
        files.iter().try_for_each(|(name, text)| folder.write(name, text.as_bytes()))?;
        let case = Case::open(folder.path(), name.as_ref())?;
        finding.details.replay = Some(name);
        Ok((case, lacks))
    }

    /// Of each image in the kernel's module, the newest PTX that the device can run.
    fn ptx(&self, kernel: Handle) -> Result<Vec<String>> {
        let mut images = Vec::new();
        if let (_, Some(file)) = self.subject.agent.ask(&Request::Images { kernel })? {
            let mut file = std::fs::File::from(file);
            file.rewind().and_then(|()| file.read_to_end(&mut images))?;
        }
        let architecture = self.ledger.main_device().map_or(u32::MAX, |device| device.architecture);
        let (mut rest, mut texts) = (&images[..], Vec::new());
        while let Some((size, after)) = rest.split_first_chunk()
            && let Some((image, after)) = after.split_at_checked(usize::from_le_bytes(*size))
        {
            let entries = fatbin::entries(image).unwrap_or_default();
            let usable =
                entries.iter().filter(|entry| entry.kind == Form::Ptx && entry.architecture.sm <= architecture);
            if let Some(entry) = usable.max_by_key(|entry| entry.architecture) {
                texts.push(String::from_utf8_lossy(&entry.contents()?).trim_end_matches('\0').to_owned());
            }
            rest = after;
        }
        Ok(texts)
    }

    /// So that a replay on another machine can show its lines.
    fn quote_sources(&self, recipe: &mut Recipe, survey: &Survey) {
        let mut room = MOST_SOURCE_LINES;
        for (file, numbers) in &survey.lines {
            let Some(text) = self.subject.files.source(file) else { continue };
            let lines = (1..).zip(text.lines()).filter(|(number, _)| numbers.contains(number)).take(room);
            let quoted = recipe.sources.entry(file.clone()).or_default();
            quoted.extend(lines.map(|(number, line)| (number, line.chars().take(400).collect())));
            room = room.saturating_sub(quoted.len());
        }
    }
}

/// A kernel that allocates, and then uses a null that was none of its arguments, has most likely been refused.
fn blame_the_heap(finding: &mut Finding, survey: &Survey, recipe: &Recipe) {
    let address = finding.details.access.as_ref().and_then(|access| recipe::address(access.address.as_ref()?));
    let used = finding.details.location.clone().unwrap_or_default();
    // A dump has no address when the access was its kernel's last instruction.
    let is_unguarded = || used.file.clone().zip(used.line).is_some_and(|place| survey.unguarded.contains(&place));
    let is_null = match finding.kind {
        Kind::NullPointer => finding.message.ends_with("through a null pointer"),
        Kind::IllegalAccess => {
            finding.details.buffer.is_none() && address.map_or_else(is_unguarded, |address| address < NEAR_NULL)
        }
        _ => false,
    };
    if !is_null || !survey.allocates {
        return;
    }
    let kernel = finding.details.kernel.as_ref().map_or("a kernel".into(), |kernel| format!("`{}`", kernel.name));
    finding.message = match address {
        None if finding.kind == Kind::IllegalAccess => {
            format!("{kernel} probably used a null pointer from a full device heap")
        }
        _ => format!("{kernel} used a null pointer, probably because the device heap was full"),
    };
    (finding.kind, finding.evidence) = (Kind::HeapExhausted, Evidence::Inferred);
    let help = [
        "test the result of malloc and new, free what the kernel allocates, or raise the limit before the first launch \
         with cudaDeviceSetLimit(cudaLimitMallocHeapSize, bytes); the default is 8 MiB",
        "`culprit check` shows which lines hold the heap",
    ];
    finding.help.splice(..finding.help.len().min(1), help.map(String::from));
    // Of several allocations, the last one before the access.
    let is_before = |(file, line): &&(String, u32)| used.file.as_ref() == Some(file) && Some(*line) <= used.line;
    if let Some((file, line)) = survey.allocations.iter().filter(is_before).max().or(survey.allocations.first()) {
        let source = recipe.sources.get(file).and_then(|lines| lines.get(line)).cloned();
        let label = std::mem::replace(&mut finding.details.label, "this gives null when the heap is full".into());
        finding.details.notes.insert(0, format!("the null pointer was used {}: {label}", used.at()));
        finding.details.location =
            Some(Site { file: Some(file.clone()), line: Some(*line), source, ..Site::default() });
    }
}
