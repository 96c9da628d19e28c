//! Replays a case that was saved earlier, perhaps on another machine.

use super::attempts::Replay;
use anyhow::{Context, Result, anyhow};
use culprit_check_abi::Check;
use culprit_console as console;
use culprit_launcher::device::{self, Device};
use culprit_replay::Case;
use culprit_report::{Finding, Report, Topic, Unchecked};
use std::path::Path;
use std::time::Duration;

pub fn replay(
    case: Report,
    folder: &Path,
    device: Device,
    more_checks: Vec<Check>,
    limit: Option<Duration>,
) -> Result<Report> {
    let Some((original, name)) = case.findings.iter().find_map(|it| Some((it, it.details.replay.as_ref()?))) else {
        let mut notes = case.findings.iter().flat_map(|finding| finding.details.notes.iter());
        let why = notes.find(|note| note.is(Topic::NotReplayed)).map(|note| note.subject.as_str());
        return Err(anyhow!(why.unwrap_or("it holds no launch that faulted, with its PTX and its memory").to_owned()));
    };
    let devices = match device {
        Device::Auto if device::has_hardware() => vec![Device::Gpu, Device::Sim],
        Device::Auto => {
            console::say("this machine has no NVIDIA GPU, so the kernel runs on the simulator");
            vec![Device::Sim]
        }
        chosen => vec![chosen],
    };
    if devices[0] == Device::Gpu {
        culprit_launcher::Driver::find().context("cannot load the NVIDIA driver (--device sim needs none)")?;
    }
    let checks_init = more_checks.contains(&Check::Init);
    let recipe = Case::open(&Path::new(".").join(folder), name.as_ref())?;
    let cancelled = Default::default();
    let replay = Replay { case: recipe, devices, card: None, more_checks, is_urgent: false, limit, cancelled };
    let attempt = replay.run(original)?;

    let mut report = Report { command: case.command.clone(), device: attempt.device.clone(), ..Report::default() };
    match attempt.objection() {
        None => {
            report.findings.push(original.clone());
            attempt.settle(&mut report.findings[0]);
            culprit_replay::explain_origin(&replay.case, &mut report.findings[0]);
        }
        Some(why) => report.unchecked.push(Unchecked::new(format!("the case's fault ({})", original.message), why)),
    }
    for mut other in attempt.others {
        other.details.process.clone_from(&original.details.process);
        let doubt = |other: Finding, why| other.warning().note(format!("this may be false: {why}"));
        report.findings.push(attempt.lacks.iter().fold(other, doubt));
    }
    if checks_init {
        let why = "a case does not record which bytes had been written, so all of them count as written";
        report.unchecked.push(Unchecked::new("uninitialised reads of the saved buffers", why));
    }
    report.unchecked.extend(attempt.unchecked);
    report.arrays = case.arrays;
    Ok(report)
}
