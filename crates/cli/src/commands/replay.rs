//! `culprit replay`.

use super::output::{ReportFormat, print_report};
use crate::values::{Device, check_names, checks_named, duration};
use anyhow::Context;
use clap::Args;
use culprit_console as console;
use culprit_supervisor::replay::saved;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

#[derive(Args)]
pub struct Replay {
    /// A case folder, or its report.json
    #[arg(value_name = "CASE")]
    path: PathBuf,
    /// Checks to make as well as the memory checks, separated by commas
    #[arg(long = "for", value_parser = check_names(), value_delimiter = ',', value_name = "LIST")]
    more: Vec<String>,
    /// Where the kernel runs. With no NVIDIA hardware, or if the GPU cannot hold the case, auto takes the simulator
    #[arg(long, value_enum, env = "CULPRIT_DEVICE", default_value_t = Device::Auto)]
    device: Device,
    #[arg(long, value_enum, default_value_t = ReportFormat::Text)]
    format: ReportFormat,
    /// Print each finding whole, with its launch's arguments and what came before, and list every array
    #[arg(long)]
    verbose: bool,
    /// Give up after this long, such as 30s
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    replay_limit: Option<Duration>,
    /// The exit status when the replay has an error finding [default: 0]
    #[arg(long, value_name = "N")]
    error_exitcode: Option<u8>,
}

pub fn replay(options: &Replay) -> ExitCode {
    let replayed = culprit_case::open::case(&options.path).and_then(|(case, folder)| {
        let checks = checks_named(&options.more).collect();
        Ok((saved::replay(case, folder, options.device.into(), checks, options.replay_limit)?, folder))
    });
    let (report, folder) = match replayed.with_context(|| format!("cannot replay {}", options.path.display())) {
        Ok(replayed) => replayed,
        Err(error) => return console::answer(Err(error)),
    };
    let status = print_report(&report, Some(folder), options.format, options.verbose);
    options.error_exitcode.filter(|_| report.has_error() && status == ExitCode::SUCCESS).map_or(status, ExitCode::from)
}
