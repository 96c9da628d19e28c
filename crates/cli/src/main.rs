//! The `culprit` command. It only reads the command line, and hands the work to the other crates.

mod arguments;
mod commands;
mod options;
mod values;

use arguments::{Arguments, Command};
use clap::Parser;
use std::process::ExitCode;

culprit_os::at_load!(culprit_supervisor::before_main());

fn main() -> ExitCode {
    culprit_console::start_log(culprit_journal::link::LOG_VARIABLE);
    match Arguments::parse().command {
        Command::Run(run) => commands::run::run(run, None),
        Command::Check(check) => commands::check::check(check),
        Command::Show(show) => commands::show::show(&show),
        Command::Explain(explain) => commands::explain::explain(&explain),
        Command::Doctor(doctor) => commands::doctor::doctor(&doctor),
        Command::Demo(options) => commands::demo::demo(options),
        Command::Completions(completions) => commands::completions::completions(completions),
        Command::DemoProgram { source } => culprit_demo::run(&source),
        Command::DoctorProbe { library } => culprit_doctor::driver::probe(&library),
        Command::Replay(replay) => commands::replay::replay(&replay),
        Command::ReplayProgram { assignment } => culprit_supervisor::replay::program::main(&assignment),
        Command::CompileWorker => culprit_supervisor::compile_worker(),
        Command::RescueWorker => culprit_supervisor::rescue::worker::main(),
    }
}
