//! Tries each launch in question, on each device, until one accounts for the fault.

use super::program::{self, Assignment};
use anyhow::{Context, Result, anyhow, bail, ensure};
use culprit_check_abi::Check;
use culprit_launcher::device::Device;
use culprit_os::shared_memory::{self, path_of};
use culprit_replay::{Attempt, Case};
use culprit_report::recipe::Trial;
use culprit_report::{Finding, Report, words};
use culprit_sources::NO_SOURCES_VARIABLE;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

const TRIES_FOR_ADDRESSES: usize = 4;
/// One block may wait for another that never runs, so alone it gets only part of the time.
const LONGEST_ALONE: Duration = Duration::from_secs(60);
/// Each replay on a GPU spends most of a second on starting. With this many, the simulator goes first.
const MANY_TRIALS: usize = 4;
const MOST_ON_A_GPU: usize = 8;
const QUICK_TRY: Duration = Duration::from_millis(500);

pub struct Replay {
    pub case: Case,
    /// Where to try, in order.
    pub devices: Vec<Device>,
    /// The GPU to use, as `CUDA_VISIBLE_DEVICES` names it.
    pub card: Option<String>,
    /// For `--for`. These checks need the whole grid.
    pub more_checks: Vec<Check>,
    /// The program is waiting, so what the simulator finds quickly will do.
    pub is_urgent: bool,
    pub limit: Option<Duration>,
    pub cancelled: Arc<AtomicBool>,
}

impl Replay {
    /// The attempt that best accounts for `original`, or else the last one.
    pub fn run(&self, original: &Finding) -> Result<Attempt> {
        let (start, mut last) = (Instant::now(), Err(anyhow!("the recipe holds no launch")));
        let left = || self.limit.unwrap_or(Duration::MAX).saturating_sub(start.elapsed());
        let (trials, mut possible) = (&self.case.recipe.trials, None);
        let tried =
            if self.devices.first() == Some(&Device::Sim) { trials.len() } else { trials.len().min(MOST_ON_A_GPU) };
        let is_enough =
            |it: &Attempt| self.is_urgent && it.objection().is_none() && (it.is_sure() || trials.len() == 1);
        let likeliest = match self.try_quickly(original, left() / 3) {
            Some((_, attempt)) if is_enough(&attempt) => return Ok(attempt),
            other => other.map(|(number, _)| number),
        };
        for number in likeliest.into_iter().chain((0..tried).filter(|number| Some(*number) != likeliest)) {
            let trial = &trials[number];
            let code = self.case.code(trial)?;
            for block in self.lone_block(trial, original).map(Some).into_iter().chain([None]) {
                let limit = if block.is_some() { (left() / 3).min(LONGEST_ALONE) } else { left() };
                last = match self.anywhere(number, block, limit) {
                    Ok(Some(report)) => Ok(Attempt::new(&self.case.recipe, trial, &code, block, report, original)),
                    _ if possible.is_some() => continue,
                    Err(error) => return Err(error),
                    Ok(None) if self.cancelled.load(Ordering::Relaxed) => bail!("culprit was told to stop"),
                    Ok(None) if block.is_some() => continue,
                    Ok(None) => bail!("it took more than {}", words::duration(self.limit.unwrap_or(limit))),
                };
                if last.as_ref().is_ok_and(Attempt::is_sure) {
                    return last;
                } else if possible.is_none() && last.as_ref().is_ok_and(Attempt::has_recurred) {
                    possible = std::mem::replace(&mut last, Err(anyhow!("no launch failed"))).ok();
                }
            }
        }
        possible.map_or(last, Ok)
    }

    fn lone_block(&self, trial: &Trial, original: &Finding) -> Option<[u32; 3]> {
        let may_be_alone = trial.launch.grid != [1; 3] && !trial.cooperative && self.more_checks.is_empty();
        original.details.block.filter(|_| may_be_alone)
    }

    /// Of small launches, the first that fails on the simulator as `original` did.
    fn try_quickly(&self, original: &Finding, limit: Duration) -> Option<(usize, Attempt)> {
        let (start, recipe) = (Instant::now(), &self.case.recipe);
        if !(self.is_urgent || recipe.trials.len() >= MANY_TRIALS) || self.devices.first() == Some(&Device::Sim) {
            return None;
        }
        for (number, trial) in recipe.trials.iter().enumerate().take_while(|_| start.elapsed() < limit) {
            let block = self.lone_block(trial, original);
            let (_, report) = self.once(Device::Sim, number, block, QUICK_TRY).ok()??;
            let attempt = Attempt::new(recipe, trial, &self.case.code(trial).ok()?, block, report, original);
            if attempt.has_recurred() {
                return Some((number, attempt));
            }
        }
        None
    }

    /// The report from the first device that can run the launch, unless it runs out of time.
    fn anywhere(&self, trial: usize, block: Option<[u32; 3]>, limit: Duration) -> Result<Option<Report>> {
        let (start, mut first_error) = (Instant::now(), None);
        for device in &self.devices {
            for tries_left in (0..TRIES_FOR_ADDRESSES).rev() {
                let (status, report) = match self.once(*device, trial, block, limit.saturating_sub(start.elapsed())) {
                    Ok(Some(outcome)) => outcome,
                    Ok(None) => return Ok(None),
                    Err(error) => {
                        first_error.get_or_insert(error);
                        break;
                    }
                };
                if status == Some(0) || (report.has_error() && status.is_none()) {
                    return Ok(Some(report));
                } else if status != Some(program::ADDRESS_TAKEN.into()) || tries_left == 0 {
                    let gaps = &report.unchecked;
                    let why = gaps.iter().find(|gap| gap.what == program::FAILURE).or(gaps.last());
                    first_error.get_or_insert(anyhow!(why.map_or("its process died".into(), |gap| gap.why.clone())));
                    break;
                }
            }
        }
        Err(first_error.unwrap_or_else(|| anyhow!("there is no device to run it on")))
    }

    /// The status and report of one `culprit check`, unless it runs out of time.
    fn once(
        &self,
        device: Device,
        trial: usize,
        block: Option<[u32; 3]>,
        limit: Duration,
    ) -> Result<Option<(Option<i32>, Report)>> {
        // In memory, so that a replay needs no disk and leaves nothing.
        let scratch = shared_memory::new;
        let (start, out, log) = (Instant::now(), scratch("culprit-report")?, scratch("culprit-log")?);
        let is_lifted = self.case.code(&self.case.recipe.trials[trial])?.is_lifted();
        ensure!(
            device != Device::Sim || !is_lifted,
            "its kernel was lifted from machine code, which runs only on an NVIDIA GPU"
        );
        // The program needs the path too, so it must mean the same in any process.
        let culprit = std::env::current_exe()?;
        let mut command = Command::new(&culprit);
        command.args(["check", "--device", if device == Device::Sim { "sim" } else { "gpu" }]);
        command.args(["--save-limit", "0", "--error-exitcode", "0", "--allow-unchecked"]);
        command.args(["--replay-report", &path_of(&out)]);
        command.args(self.more_checks.iter().flat_map(|check| ["--for", check.name()]));
        let Case { folder, name, .. } = &self.case;
        let (folder, recipe, is_simulated) = (folder.into(), name.into(), device == Device::Sim);
        let assignment = Assignment { is_simulated, is_own: self.case.is_own(), folder, recipe, trial, block };
        command.arg("--").arg(&culprit).arg("replay-program").arg(serde_json::to_string(&assignment)?);
        // Whatever job this is part of, the replay is a job of its own, and its findings are not the user's tests'.
        command.envs([("RANK", "0"), ("WORLD_SIZE", "1"), (NO_SOURCES_VARIABLE, "1")]).env_remove("CULPRIT_JUNIT");
        command.env_remove("CULPRIT_SUPPRESSIONS").env_remove(culprit_journal::link::LOG_VARIABLE);
        match (device, &self.card) {
            (Device::Sim, _) => command.env_remove("CUDA_VISIBLE_DEVICES"),
            (_, card) => command.envs(card.iter().map(|card| ("CUDA_VISIBLE_DEVICES", card))),
        };
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(log.try_clone()?);
        // A kernel may never end, so nothing of a replay may outlive what started it.
        culprit_os::process::tie_to_this_thread(&mut command);
        log::debug!("replaying launch {trial} on {device:?}, block {block:?}");
        let mut child = command.spawn().context("culprit cannot start itself")?;
        let status = loop {
            if let Some(status) = child.try_wait()? {
                break status;
            } else if start.elapsed() > limit || self.cancelled.load(Ordering::Relaxed) {
                let _ = child.kill().and_then(|()| child.wait());
                return Ok(None);
            }
            std::thread::sleep(Duration::from_millis(5));
        };
        log::debug!("the replay ended with {status}");
        let json = std::fs::read(path_of(&out))?;
        if json.is_empty() || culprit_os::process::signal_of(&status).is_some() && Report::from_json(&json).is_err() {
            let log = String::from_utf8_lossy(&std::fs::read(path_of(&log))?).into_owned();
            bail!("{}", log.lines().last().unwrap_or("its process died").trim_start_matches("culprit: "));
        }
        Ok(Some((status.code(), Report::from_json(&json)?)))
    }
}
