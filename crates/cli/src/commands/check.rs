//! `culprit check`.

use super::run::{self, Run};
use crate::values::{check_names, checks_named};
use clap::Args;
use culprit_check_abi::Check::{Guard, LivePrintf, Memory};
use culprit_supervisor::{Checking, Suppressions};
use std::process::ExitCode;

#[derive(Args)]
pub struct Check {
    /// Checks to make as well as the memory checks, separated by commas
    #[arg(long = "for", value_parser = check_names(), value_delimiter = ',', value_name = "LIST")]
    more: Vec<String>,
    /// End each allocation at an unmapped page, to catch overflows in kernels that have no PTX
    #[arg(long)]
    guard: bool,
    /// Show a kernel's printf while it runs, and not when the program next waits for it
    #[arg(long)]
    live_printf: bool,
    /// End the program at its first error, once the arrays are saved
    #[arg(long)]
    stop_at_first: bool,
    /// Give the program's own status even if no launch was checked, or part of the run was lost
    #[arg(long)]
    allow_unchecked: bool,
    /// Check only the kernels whose names match; * and ? are wild. May be repeated
    #[arg(long = "kernel", value_name = "PATTERN")]
    kernels: Vec<String>,
    /// Leave the kernels whose names match unchecked. May be repeated
    #[arg(long = "skip-kernel", value_name = "PATTERN")]
    skipped_kernels: Vec<String>,
    /// Report nothing that these rules cover. A case folder has a suppressions.txt to start from
    #[arg(long, env = "CULPRIT_SUPPRESSIONS", value_name = "FILE", value_parser = Suppressions::read)]
    suppressions: Option<Suppressions>,
    #[command(flatten)]
    run: Run,
}

pub fn check(check: Check) -> ExitCode {
    let Check { stop_at_first, allow_unchecked, kernels, skipped_kernels, suppressions, .. } = check;
    let flagged = [Some(Memory), check.guard.then_some(Guard), check.live_printf.then_some(LivePrintf)];
    let checks = checks_named(&check.more).chain(flagged.into_iter().flatten()).collect();
    let checking = Checking { checks, stop_at_first, allow_unchecked, kernels, skipped_kernels, suppressions };
    run::run(check.run, Some(checking))
}
