//! Prints a report on stdout, in the format that the user chose.

use clap::ValueEnum;
use culprit_console as console;
use culprit_report::{Report, View};
use std::io::IsTerminal;
use std::path::Path;
use std::process::ExitCode;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum ReportFormat {
    Text,
    Json,
    /// One file that needs no network, with a timeline, a map of the buffers and a picture of each array
    Html,
}

impl ReportFormat {
    pub fn view(self, verbose: bool) -> View {
        match self {
            Self::Text => View::Text { colour: console::wants_colour(&std::io::stdout()), verbose },
            Self::Json => View::Json,
            Self::Html => View::Html,
        }
    }
}

/// `folder` is the case folder that the report's arrays are in, if there is one.
pub fn print_report(report: &Report, folder: Option<&Path>, format: ReportFormat, verbose: bool) -> ExitCode {
    print(Ok(culprit_report::render(report, folder, format.view(verbose))), format)
}

pub fn print(text: anyhow::Result<String>, format: ReportFormat) -> ExitCode {
    let is_misplaced = text.is_ok() && format == ReportFormat::Html && std::io::stdout().is_terminal();
    let status = console::answer(text);
    if is_misplaced {
        console::say("that is a web page: add `> report.html` to the command, and open the file in a browser");
    }
    status
}
