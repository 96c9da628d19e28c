//! The options of every verb that runs a program.

use crate::values::{Device, duration, size};
use clap::Args;
use culprit_launcher::Installation;
use culprit_supervisor::{Checking, Config, Stop};
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

#[derive(Args, Clone)]
pub struct RunOptions {
    /// Where the kernels run
    #[arg(long, value_enum, env = "CULPRIT_DEVICE", default_value_t = Device::Auto)]
    pub device: Device,
    #[command(flatten)]
    pub saving: Saving,
    /// Print each finding whole, with its launch's arguments and what came before, and list every array
    #[arg(long)]
    pub verbose: bool,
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
    /// Report a hang, save the arrays and end the program when a launch has not finished in this time, such as 30s
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    pub hang_after: Option<Duration>,
    /// Follow the range of each float array, and warn when one runs away; after a fault, say when that began
    #[arg(long)]
    pub watch: bool,
    /// Snapshot the buffers this often, such as 10s; after a failure, the case holds the last few
    #[arg(long, value_name = "INTERVAL", value_parser = duration)]
    pub rewind: Option<Duration>,
    /// Save the buffers of this kernel's N-th launch (the first by default), before and after it; may be repeated
    #[arg(long, value_name = "KERNEL[:N]", value_parser = Stop::parse)]
    pub save_at: Vec<Stop>,
    /// The most host memory that snapshots may take
    #[arg(long, value_name = "SIZE", default_value = "4G", value_parser = size)]
    pub rewind_memory: u64,
    /// After a fault, do not run its launch again with checks to find the buffer, the index and the thread
    #[arg(long, env = "CULPRIT_NO_REPLAY", value_parser = clap::builder::FalseyValueParser::new())]
    pub no_replay: bool,
    /// How long that replay may take
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = duration)]
    pub replay_limit: Duration,
    /// For a replay's own culprit: writes the report to this file, makes no case folder, and takes its program with it
    #[arg(long, hide = true, value_name = "FILE")]
    pub replay_report: Option<PathBuf>,
}

impl RunOptions {
    pub fn config(
        self,
        program: Vec<OsString>,
        name: OsString,
        installation: Result<Installation, String>,
        checking: Option<Checking>,
    ) -> Config {
        let Self { error_exitcode, junit, hang_after, rewind, rewind_memory, save_at, replay_report, .. } = self;
        Config {
            program,
            name,
            installation,
            checking,
            error_exitcode,
            junit,
            hang_after,
            rewind,
            rewind_memory,
            save_at,
            replay_report,
            saving: self.saving.chosen(),
            verbose: self.verbose,
            watch: self.watch,
            core_dump: (self.core_dump || self.no_core_dump).then_some(self.core_dump),
            replay_limit: (!self.no_replay).then_some(self.replay_limit),
        }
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
    pub fn chosen(&self) -> culprit_case::Saving {
        culprit_case::Saving { out: self.out.clone(), limit: self.save_limit }
    }
}
