//! `culprit replay`.

use super::check::Extra;
use super::output::{ReportFormat, print_report};
use crate::arguments::Device;
use crate::replay::Replay as Replayer;
use crate::{console, device, moments};
use anyhow::{Context, Result, anyhow};
use clap::{Args, ValueEnum};
use culprit_replay::{Case, NOT_REPLAYED};
use culprit_report::{REPORT_FILE, Report, Unchecked};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

#[derive(Args)]
pub struct Replay {
    /// A case folder, or its report.json
    #[arg(value_name = "CASE")]
    path: PathBuf,
    /// Checks to make as well as the memory checks, separated by commas
    #[arg(long = "for", value_enum, value_delimiter = ',', value_name = "LIST")]
    more: Vec<Extra>,
    /// Where the kernel runs. With no NVIDIA hardware, or if the GPU cannot hold the case, auto takes the simulator
    #[arg(long, value_enum, env = "CULPRIT_DEVICE", default_value_t = Device::Auto)]
    device: Device,
    #[arg(long, value_enum, default_value_t = ReportFormat::Text)]
    format: ReportFormat,
    /// Give up after this long, such as 30s
    #[arg(long, value_name = "DURATION", value_parser = moments::duration)]
    replay_limit: Option<Duration>,
    /// The exit status when the replay has an error finding [default: 0]
    #[arg(long, value_name = "N")]
    error_exitcode: Option<u8>,
}

pub fn replay(options: &Replay) -> ExitCode {
    let folder = if options.path.is_dir() { &options.path } else { options.path.parent().unwrap_or(Path::new("")) };
    let report = replayed(options, folder).with_context(|| format!("cannot replay {}", options.path.display()));
    let report = match report {
        Ok(report) => report,
        Err(error) => return console::answer(Err(error)),
    };
    let status = print_report(&report, Some(folder), options.format);
    options.error_exitcode.filter(|_| report.has_error() && status == ExitCode::SUCCESS).map_or(status, ExitCode::from)
}

fn read(path: &Path, folder: &Path) -> Result<Report> {
    if let Some(merged) = path.is_dir().then(|| culprit_report::job::read(path)).flatten() {
        return Ok(merged);
    }
    let name = if path.is_dir() { REPORT_FILE.as_ref() } else { path.file_name().unwrap_or_default() };
    path.symlink_metadata()?;
    let json = super::show::report_in(folder, name.as_ref())?;
    Report::from_json(&json).context("a replay needs a case folder that `culprit run` made")
}

fn replayed(options: &Replay, folder: &Path) -> Result<Report> {
    let case = read(&options.path, folder)?;
    let Some((original, name)) = case.findings.iter().find_map(|it| Some((it, it.details.replay.as_ref()?))) else {
        let mut notes = case.findings.iter().flat_map(|finding| &finding.details.notes);
        let why = notes.find_map(|note| note.strip_prefix(NOT_REPLAYED));
        return Err(anyhow!(why.unwrap_or("it holds no launch that faulted, with its PTX and its memory").to_owned()));
    };
    let devices = match options.device {
        Device::Auto if device::has_hardware() => vec![Device::Gpu, Device::Sim],
        Device::Auto => {
            console::say("this machine has no NVIDIA GPU, so the kernel runs on the simulator");
            vec![Device::Sim]
        }
        chosen => vec![chosen],
    };
    if devices[0] == Device::Gpu {
        crate::install::Driver::find().context("cannot load the NVIDIA driver (--device sim needs none)")?;
    }
    let more_checks =
        options.more.iter().filter_map(|check| Some(check.to_possible_value()?.get_name().into())).collect();
    let recipe = Case::open(&Path::new(".").join(folder), name.as_ref())?;
    let limit = options.replay_limit;
    let attempt = Replayer {
        case: recipe,
        devices,
        card: None,
        more_checks,
        is_urgent: false,
        limit,
        cancelled: Default::default(),
    }
    .run(original)?;

    let mut report = Report { command: case.command.clone(), device: attempt.device.clone(), ..Report::default() };
    match attempt.objection() {
        None => {
            report.findings.push(original.clone());
            attempt.settle(&mut report.findings[0]);
        }
        Some(why) => report.unchecked.push(Unchecked::new(format!("the case's fault ({})", original.message), why)),
    }
    for mut other in attempt.others {
        other.details.process.clone_from(&original.details.process);
        report.findings.push(
            attempt.lacks.iter().fold(other, |other, why| other.warning().note(format!("this may be false: {why}"))),
        );
    }
    if options.more.iter().any(|check| matches!(check, Extra::Init | Extra::All)) {
        let why = "a case does not record which bytes had been written, so all of them count as written";
        report.unchecked.push(Unchecked::new("uninitialised reads of the saved buffers", why));
    }
    report.unchecked.extend(attempt.unchecked);
    report.arrays = case.arrays;
    Ok(report)
}
