//! `culprit check`.

use super::run;
use crate::arguments::Run;
use crate::suppressions::Suppressions;
use clap::{Args, ValueEnum};
use culprit_check_abi as checks;
use culprit_check_abi::Checks;
use culprit_images::signature;
use std::process::ExitCode;
use wildmatch::WildMatch;

#[derive(Args)]
pub struct Check {
    #[command(flatten)]
    pub checking: Checking,
    #[command(flatten)]
    pub run: Run,
}

#[derive(Args, Clone, Default)]
pub struct Checking {
    /// Checks to make as well as the memory checks, separated by commas
    #[arg(long = "for", value_enum, value_delimiter = ',', value_name = "LIST")]
    pub more: Vec<Extra>,
    /// End each allocation at an unmapped page, to catch overflows in kernels that have no PTX
    #[arg(long)]
    pub guard: bool,
    /// Show a kernel's printf while it runs, and not when the program next waits for it
    #[arg(long)]
    pub live_printf: bool,
    /// End the program at its first error, once the arrays are saved
    #[arg(long)]
    pub stop_at_first: bool,
    /// Give the program's own status even if no launch was checked, or part of the run was lost
    #[arg(long)]
    pub allow_unchecked: bool,
    /// Check only the kernels whose names match; * and ? are wild. May be repeated
    #[arg(long = "kernel", value_name = "PATTERN")]
    pub kernels: Vec<String>,
    /// Leave the kernels whose names match unchecked. May be repeated
    #[arg(long = "skip-kernel", value_name = "PATTERN")]
    pub skipped_kernels: Vec<String>,
    /// Report nothing that these rules cover. A case folder has a suppressions.txt to start from
    #[arg(long, env = "CULPRIT_SUPPRESSIONS", value_name = "FILE", value_parser = Suppressions::read)]
    pub suppressions: Option<Suppressions>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Extra {
    /// Data races between threads, and between streams
    Race,
    /// Reads of memory that nothing wrote
    Init,
    /// Barriers and warp masks that only some threads reach
    Sync,
    /// The instruction that first made a NaN or an Inf
    Nan,
    /// Allocations that are never freed
    Leak,
    /// The five above
    All,
    /// Host accesses to managed memory that would crash on a Jetson or under WSL
    Managed,
}

impl Checking {
    /// The option that leaves out the kernel of this mangled name, if one does.
    pub fn leaves_out(&self, kernel: &str) -> Option<&'static str> {
        let short = signature::short_name(kernel);
        let names = [kernel, &short, short.rsplit("::").next().unwrap_or_default()];
        let any = |patterns: &[String]| {
            patterns.iter().any(|pattern| names.iter().any(|name| WildMatch::new(pattern).matches(name)))
        };
        match (&self.kernels[..], any(&self.skipped_kernels)) {
            (_, true) => Some("--skip-kernel"),
            // One whose name is unknown may be among those that are wanted.
            (wanted @ [_, ..], _) if !any(wanted) && !kernel.is_empty() => Some("--kernel"),
            _ => None,
        }
    }

    pub fn checks(&self) -> Checks {
        use checks::Check::*;
        let more = self.more.iter().flat_map(|extra| match extra {
            Extra::Race => &[Race][..],
            Extra::Init => &[Init],
            Extra::Sync => &[Sync],
            Extra::Nan => &[Nan],
            Extra::Leak => &[Leak],
            Extra::All => &[Race, Init, Sync, Nan, Leak],
            Extra::Managed => &[Managed],
        });
        more.copied()
            .chain([Memory])
            .chain(self.guard.then_some(Guard))
            .chain(self.live_printf.then_some(LivePrintf))
            .collect()
    }
}

pub fn check(Check { checking, mut run }: Check) -> ExitCode {
    run.options.checking = Some(checking);
    run::run(run)
}
