//! `culprit run`.

use crate::options::RunOptions;
use anyhow::Context;
use clap::{Args, ValueHint};
use culprit_launcher::{device, program};
use culprit_os::signals::forward::{Signals, die_of};
use culprit_supervisor::{CANNOT_START, Checking, Ending, supervise};
use std::ffi::OsString;
use std::process::ExitCode;

#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    pub options: RunOptions,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM", value_hint = ValueHint::CommandWithArguments)]
    pub program: Vec<OsString>,
}

pub fn run(Run { options, program }: Run, checking: Option<Checking>) -> ExitCode {
    let name = program[0].clone();
    match supervised(program, name.clone(), options, checking, || program::holds_ptx(&name)) {
        Ending::Program(status) | Ending::Unable(status) => status.into(),
        Ending::Signal(signal) => die_of(signal),
    }
}

/// `name` goes into the case folder's name.
pub fn supervised(
    program: Vec<OsString>,
    name: OsString,
    options: RunOptions,
    checking: Option<Checking>,
    suits_simulator: impl FnOnce() -> bool,
) -> Ending {
    let ending = Signals::take_over().context("cannot take over signals").and_then(|signals| {
        let installation = device::choose(options.device.into(), suits_simulator)?;
        supervise(options.config(program, name, installation, checking), &signals)
    });
    ending.unwrap_or_else(|error| {
        culprit_console::say(error);
        Ending::Unable(CANNOT_START)
    })
}
