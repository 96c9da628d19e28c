//! The command line.

use crate::commands::check::{Check, Checking};
use crate::commands::completions::Completions;
use crate::commands::doctor::Doctor;
use crate::commands::explain::Explain;
use crate::commands::output::ReportFormat;
use clap::{Args, Parser, Subcommand, ValueEnum, ValueHint};
use culprit_check_abi::Checks;
use std::ffi::OsString;
use std::path::PathBuf;

const EXAMPLES: &str = "\
Examples:
  culprit demo                        see a crash diagnosed, with or without a GPU
  culprit run -- ./simulation         run it; on a crash, name the cause and save the arrays
  culprit run -- python train.py
  culprit check -- ./simulation       find every bad access, also those that do not crash
  culprit explain train.log           find the first real error in a log, and its likely cause
  culprit show culprit-simulation-*/  show a saved case again";

const RUN_EXAMPLES: &str = "\
Examples:
  culprit run -- ./simulation --steps 1000
  culprit run --out case -- python train.py      keep the case in case/
  culprit run --device sim -- ./simulation       run it with no GPU
  culprit run --junit culprit.xml -- ./tests     write results for CI too";

const CHECK_EXAMPLES: &str = "\
Examples:
  culprit check -- ./simulation                  find every bad access
  culprit check --for race,nan -- ./simulation   and races, and where a NaN starts
  culprit check -- pytest                        fail the test that launched the bad kernel";

const SHOW_EXAMPLES: &str = "\
Examples:
  culprit show case/
  culprit show case/ --format html > report.html  one file to attach to a bug report
  culprit show case/ --calls                      list the calls that led to the fault
  culprit show gpu.core                           read a GPU core dump from anywhere";

const REPLAY_EXAMPLES: &str = "\
Examples:
  culprit replay case                             get the index and the thread of the fault in case/
  culprit replay --device sim case                do that on the simulator";

const DEMO_EXAMPLES: &str = "\
Examples:
  culprit demo
  culprit demo --device sim --out demo           use the simulator, and keep the case in demo/";

/// Names the kernel, line and buffer behind a CUDA crash, and saves the GPU's arrays
#[derive(Parser)]
#[command(name = "culprit", version, before_help = EXAMPLES)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run a program at full speed; if it fails, say why and save its arrays
    #[command(before_help = RUN_EXAMPLES)]
    Run(Run),
    /// Run a program with checks compiled into its kernels, to find the bugs that do not crash
    #[command(before_help = CHECK_EXAMPLES)]
    Check(Check),
    /// Show a saved case, or a GPU core dump from anywhere
    #[command(before_help = SHOW_EXAMPLES)]
    Show(Show),
    /// Run a case's faulting launch again from its saved memory, with checks; needs neither the program nor a GPU
    #[command(before_help = REPLAY_EXAMPLES)]
    Replay(crate::commands::replay::Replay),
    /// Explain a log, a traceback, or an error's code, name or message; needs no GPU
    Explain(Explain),
    /// Say whether this machine's driver, GPUs and toolkit fit each other and a program
    Doctor(Doctor),
    /// Run a bundled particle simulation that has a real bug
    #[command(before_help = DEMO_EXAMPLES)]
    Demo(RunOptions),
    /// Print a script that makes your shell complete culprit's commands and options
    Completions(Completions),
    #[command(hide = true)]
    DemoProgram { source: PathBuf },
    #[command(hide = true)]
    RescueWorker,
    #[command(hide = true)]
    ReplayProgram(crate::replay::program::Program),
    #[command(hide = true)]
    DoctorProbe { library: PathBuf },
}

#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    pub options: RunOptions,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM", value_hint = ValueHint::CommandWithArguments)]
    pub program: Vec<OsString>,
}

#[derive(Args, Clone)]
pub struct RunOptions {
    /// Where the kernels run
    #[arg(long, value_enum, env = "CULPRIT_DEVICE", default_value_t = Device::Auto)]
    pub device: Device,
    #[command(flatten)]
    pub saving: Saving,
    /// The exit status when the program exits with 0 despite an error finding
    #[arg(long, value_name = "N", default_value_t = 1)]
    pub error_exitcode: u8,
    /// Write the findings as JUnit XML too; a path that ends in / is a folder, with a file for each run
    #[arg(long, env = "CULPRIT_JUNIT", value_name = "FILE")]
    pub junit: Option<PathBuf>,
    /// Mark the end of every launch, as is the default
    #[arg(long, hide = true)]
    mark_launches: bool,
    /// Have the GPU write a core dump on a fault, which gives the line in a kernel that cannot be replayed. It can be slow,
    /// and on a shared card it can hang
    #[arg(long, overrides_with = "no_core_dump")]
    pub core_dump: bool,
    /// Do without GPU core dumps, as is the default. The simulator then tells no more of a fault than a GPU does
    #[arg(long, overrides_with = "core_dump")]
    pub no_core_dump: bool,
    #[command(flatten)]
    pub moments: crate::moments::Moments,
    #[command(flatten)]
    pub replays: crate::moments::Replays,
    /// For a replay's own culprit: writes the report to this file, makes no case folder, and takes its program with it
    #[arg(long, hide = true, value_name = "FILE")]
    pub replay_report: Option<PathBuf>,
    /// Present under `culprit check`.
    #[arg(skip)]
    pub checking: Option<Checking>,
}

impl RunOptions {
    pub fn checks(&self) -> Checks {
        self.checking.as_ref().map(Checking::checks).unwrap_or_default()
    }
}

#[derive(Args, Clone)]
pub struct Saving {
    /// The case folder, always written when given [default: culprit-PROGRAM-TIME, when there is something to keep]
    #[arg(long, env = "CULPRIT_OUT", value_name = "DIR")]
    pub out: Option<PathBuf>,
    /// The most to save in arrays, such as 500M or 20G; 0 saves none. When given, libraries' workspaces and a large
    /// model's weights are saved too [default: 8G]
    #[arg(long, env = "CULPRIT_SAVE_LIMIT", value_name = "SIZE", value_parser = size)]
    pub save_limit: Option<u64>,
}

impl Saving {
    pub fn saves_nothing(&self) -> bool {
        self.save_limit == Some(0)
    }
}

#[derive(Args)]
pub struct Show {
    /// A case folder, its report.json, or a GPU core dump
    #[arg(value_name = "CASE")]
    pub path: PathBuf,
    #[arg(long, value_enum, default_value_t = ReportFormat::Text)]
    pub format: ReportFormat,
    /// List the recorded calls instead: launches, copies, allocations and waits, each with its host line
    #[arg(long)]
    pub calls: bool,
    #[command(flatten)]
    pub saving: Saving,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Device {
    /// The GPU. With no NVIDIA hardware, the simulator for an executable that holds PTX
    Auto,
    /// The GPU, or fail
    Gpu,
    /// The simulator
    Sim,
}

/// The formats of the commands that make no report.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum PlainFormat {
    Text,
    Json,
}

/// A number of bytes, with an optional K, M, G or T in powers of 1,024.
pub fn size(text: &str) -> Result<u64, String> {
    let (number, unit) = text.split_at(text.find(|c: char| c.is_alphabetic()).unwrap_or(text.len()));
    let unit = unit.to_uppercase();
    let power = ["", "K", "M", "G", "T"].iter().position(|letter| {
        unit.strip_prefix(letter).is_some_and(|rest| matches!(rest, "" | "B") || (rest == "IB" && !letter.is_empty()))
    });
    match (number.trim().parse::<f64>(), power) {
        (Ok(number), Some(power)) if number >= 0.0 => Ok((number * (1u64 << (10 * power)) as f64) as u64),
        _ => Err("expected a size such as 4096, 500M or 20G".into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_help_opens_with_examples_that_parse() {
        let all = <Arguments as clap::CommandFactory>::command();
        for command in all.get_subcommands().filter(|command| !command.is_hide_set()).chain([&all]) {
            let help = command.clone().render_long_help().to_string();
            assert!(help.starts_with("Examples:\n"), "give `{}` some, with `before_help`", command.get_name());
            for line in help.lines().skip(1).take_while(|line| !line.is_empty()) {
                let example = line.trim().split("  ").next().unwrap_or_default();
                // Leaves out a launcher or a pipe before it and a redirection after it. A quotation is one word.
                let example = example.split(['>', '<']).next().unwrap_or_default().split(['\'', '"']).enumerate();
                let words = example.flat_map(|(index, part)| match index % 2 {
                    0 => part.split_whitespace().collect(),
                    _ => vec![part],
                });
                let words: Vec<&str> = words.skip_while(|word| *word != "culprit").collect();
                assert!(words.is_empty() || Arguments::try_parse_from(words).is_ok(), "{line}");
            }
        }
    }

    #[test]
    fn sizes_take_the_usual_spellings() {
        let sizes = ["0", "4096", "10B", "2k", "1.5 MiB", "20GB"].map(|text| size(text).unwrap());
        assert_eq!(sizes, [0, 4096, 10, 2048, 3 << 19, 20 << 30]);
        assert!(["", "-1", "G", "5X", "1iB"].iter().all(|text| size(text).is_err()));
    }
}
