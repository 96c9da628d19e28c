//! The verbs.

use crate::commands::check::Check;
use crate::commands::completions::Completions;
use crate::commands::doctor::Doctor;
use crate::commands::explain::Explain;
use crate::commands::run::Run;
use crate::commands::show::Show;
use crate::options::RunOptions;
use clap::{Parser, Subcommand};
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
    CompileWorker,
    #[command(hide = true)]
    ReplayProgram { assignment: String },
    #[command(hide = true)]
    DoctorProbe { library: PathBuf },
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
}
