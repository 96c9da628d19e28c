//! Starts the program, and decides how culprit ends.

use crate::config::Config;
use crate::inbox::Inbox;
use crate::limits::Limits;
use crate::main_loop;
use crate::outcome::{self, Conclusion, Outcome};
use crate::run::Run;
use crate::test_runner::TestRunnerSocket;
use anyhow::{Context, Result};
use culprit_console as console;
use culprit_journal::link;
use culprit_launcher::Environment;
use culprit_os::channel::Listener;
use culprit_os::process;
use culprit_os::signals::forward::Signals;
use culprit_os::sync::Mutex;
use culprit_report::Exit;
use std::process::{Child, Command};

/// culprit could not start or simulate the program, or `check` saw too little of it.
pub const CANNOT_START: u8 = 125;
const FEWEST_DESCRIPTORS: u64 = 24;
const CANNOT_EXECUTE: u8 = 126;
const NOT_FOUND: u8 = 127;

/// How culprit itself should end.
pub enum Ending {
    Program(u8),
    Signal(i32),
    /// The program could not be run, or not to its end.
    Unable(u8),
}

pub fn supervise(config: Config, signals: &Signals) -> Result<Ending> {
    let config: &Config = Box::leak(config.into());
    let socket = format!("culprit-{}-{}", std::process::id(), culprit_os::unique_word());
    let listener = Listener::bind(&socket).context("cannot open a socket for the program to report to")?;
    let (mut outcome, mut environment) = (Outcome::new(config), Environment::default());
    let (limits, inbox) = (Limits::new()?, Inbox::new(&mut environment)?);
    if let Err(error) = culprit_launcher::python::add_to(&mut environment) {
        outcome.gap("Python's arrays and frameworks", format!("{error:#}"));
    }
    let test_runner = TestRunnerSocket::open(format!("{socket}-tests"), &mut environment)?;
    let root = match start(config, &socket, &limits, environment, signals) {
        Ok(child) => child.id(),
        Err(error) => {
            console::say(format!("cannot run {}: {error}", config.program[0].display()));
            return Ok(Ending::Unable(match error.kind() {
                std::io::ErrorKind::NotFound => NOT_FOUND,
                _ if process::lacked_resources(&error) => CANNOT_START,
                _ => CANNOT_EXECUTE,
            }));
        }
    };
    outcome.note_start(root);
    let (outcome, (status, stop, alarm, rewinding, stops_reached)) = (Mutex::new(outcome), Default::default());
    let run = Run { config, root, status, stop, outcome, alarm, rewinding, stops_reached, test_runner, limits };
    let status = main_loop::watch(&run, &listener, &inbox, &socket, signals).context("lost track of the program")?;

    let (limits, mut outcome) = (run.limits.met(), run.outcome());
    if !limits.is_empty() {
        outcome.cut_short(limits);
        return Ok(Ending::Unable(CANNOT_START));
    }
    for stop in config.save_at.iter().filter(|stop| !run.stops_reached.lock().contains(stop)) {
        let why = "no kernel of that name was launched so often, outside a graph";
        outcome.gap(format!("--save-at {}:{}", stop.kernel, stop.number), why);
    }
    outcome.note_rank(false, Some(outcome::now()));
    let (code, signal) = (status.code(), process::signal_of(&status));
    Ok(match (outcome.finish(Exit { code, signal }), code, signal) {
        (Conclusion::Errors, Some(0), _) => Ending::Program(config.error_exitcode),
        (Conclusion::Inconclusive, Some(0), _) => Ending::Unable(CANNOT_START),
        (.., Some(_)) if run.alarm.ended_the_program() => Ending::Program(config.error_exitcode),
        (.., Some(signal)) => Ending::Signal(signal),
        (.., None) => Ending::Program(code.unwrap_or(1) as u8),
    })
}

fn start(
    config: &Config,
    socket: &str,
    limits: &Limits,
    mut environment: Environment,
    signals: &Signals,
) -> std::io::Result<Child> {
    // A check that could not watch the program would only waste its time.
    if config.checking.is_some() {
        culprit_os::descriptors::require(FEWEST_DESCRIPTORS)?;
    }
    let mut command = Command::new(&config.program[0]);
    command.args(&config.program[1..]);
    let mut settings = Vec::from_iter(config.snapshot_variable());
    settings.extend(config.watch.then(|| (culprit_journal::watch::VARIABLE, "1".into())));
    if let Ok(installation) = &config.installation {
        installation.add_to(&mut environment);
        environment.set(link::SOCKET_VARIABLE, socket);
        settings.push(config.checks().environment());
        settings.extend(installation.simulated.then(|| limits.environment()));
        // The simulator's dump is how it tells of a fault. It takes no time, and cannot hang.
        if config.core_dump.unwrap_or(installation.simulated) {
            command.env_remove(link::NO_DUMP_VARIABLE);
        } else {
            environment.set(link::NO_DUMP_VARIABLE, "1");
        }
    }
    settings.into_iter().for_each(|(name, value)| environment.set(name, value));
    environment.apply(&mut command);
    if config.replay_report.is_some() {
        process::tie_to_this_thread(&mut command);
    }
    signals.hand_back_to(&mut command);
    command.spawn()
}
