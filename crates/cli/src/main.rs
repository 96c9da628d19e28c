//! The `culprit` command.

mod arguments;
mod case;
mod commands;
mod console;
mod device;
mod doctor;
mod environment;
mod install;
mod instrumenter;
mod library;
mod moments;
mod partial;
mod replay;
mod rescue;
mod supervise;
mod suppressions;

use arguments::{Arguments, Command};
use clap::Parser;
use std::hash::{BuildHasher, RandomState};
use std::os::fd::AsRawFd;
use std::process::ExitCode;

fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// For a name that no other culprit has. Containers that share a folder may also share a host name and a process id.
fn unique_word() -> String {
    format!("{:016x}", RandomState::new().hash_one(0))
}

/// A path to one of our descriptors, for this process and its user's others.
fn path_of(file: &impl AsRawFd) -> String {
    // `/proc` may be another namespace's, where we have another number.
    let own = std::fs::read_link("/proc/self").unwrap_or_else(|_| std::process::id().to_string().into());
    format!("/proc/{}/fd/{}", own.display(), file.as_raw_fd())
}

fn main() -> ExitCode {
    match Arguments::parse().command {
        Command::Run(run) => commands::run::run(run),
        Command::Check(check) => commands::check::check(check),
        Command::Show(show) => commands::show::show(&show),
        Command::Explain(explain) => commands::explain::explain(&explain),
        Command::Doctor(doctor) => commands::doctor::doctor(&doctor),
        Command::Demo(options) => commands::demo::demo(options),
        Command::Completions(completions) => commands::completions::completions(completions),
        Command::DemoProgram { source } => culprit_demo::run(&source),
        Command::DoctorProbe { library } => doctor::driver::probe(&library),
        Command::Replay(replay) => commands::replay::replay(&replay),
        Command::ReplayProgram(program) => replay::program::main(&program),
        Command::RescueWorker => rescue::worker::main(),
    }
}
