//! `culprit show`.

use super::output::{self, ReportFormat};
use crate::options::Saving;
use anyhow::Context;
use clap::Args;
use culprit_case::open;
use culprit_console as console;
use culprit_report::render_calls;
use std::path::PathBuf;
use std::process::ExitCode;

#[derive(Args)]
pub struct Show {
    /// A case folder, its report.json, or a GPU core dump
    #[arg(value_name = "CASE")]
    pub path: PathBuf,
    #[arg(long, value_enum, default_value_t = ReportFormat::Text)]
    pub format: ReportFormat,
    /// Print each finding whole, with its launch's arguments and what came before, and list every array
    #[arg(long)]
    pub verbose: bool,
    /// List the recorded calls instead: launches, copies, allocations and waits, each with its host line
    #[arg(long)]
    pub calls: bool,
    #[command(flatten)]
    pub saving: Saving,
}

pub fn show(show: &Show) -> ExitCode {
    let cannot = || format!("cannot show {}", show.path.display());
    if show.calls {
        let calls = open::recordings(&show.path).with_context(cannot);
        return output::print(calls.map(|calls| render_calls(&calls, show.format.view(true))), show.format);
    }
    match open::report(&show.path, &show.saving.chosen()).with_context(cannot) {
        Ok((report, folder)) => output::print_report(&report, folder.as_deref(), show.format, show.verbose),
        Err(error) => console::answer(Err(error)),
    }
}
