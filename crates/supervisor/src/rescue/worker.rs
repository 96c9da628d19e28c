//! The process that reads a program's memory and writes it out.

use super::import::Importer;
use super::protocol::{Assignment, Update};
use super::transfer::Transfer;
use crate::agent::Agent;
use anyhow::{Result, anyhow};
use culprit_console as console;
use culprit_os::channel::Channel;
use std::io::{self, BufReader, Seek};
use std::process::ExitCode;
use std::time::Duration;

/// How long the worker has to tidy up by itself once the supervisor has gone.
const GRACE: Duration = Duration::from_secs(3);

pub fn main() -> ExitCode {
    let is_broken_pipe = |error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe;
    match work() {
        Ok(()) => ExitCode::SUCCESS,
        // The supervisor is gone, and nobody is left to care.
        Err(error) if error.downcast_ref().is_some_and(is_broken_pipe) => ExitCode::FAILURE,
        Err(error) => {
            console::say(error.context("the rescue stopped"));
            ExitCode::FAILURE
        }
    }
}

fn work() -> Result<()> {
    let supervisor = Channel::from_stdin()?;
    let [mut assignment, agent] =
        supervisor.receive::<u8>(None)?.1.try_into().map_err(|_| anyhow!("no assignment came"))?;
    let watched = Channel(supervisor.0.try_clone()?);
    std::thread::spawn(move || {
        while !watched.closes_within(Duration::MAX) {}
        std::thread::sleep(GRACE);
        // Exit handlers are skipped, since the driver may be what is stuck.
        culprit_os::process::exit_now(1)
    });

    assignment.rewind()?;
    let Assignment { driver, jobs } = serde_json::from_reader(BufReader::new(assignment))?;

    let agent = Agent::new(Channel(agent));
    let mut importer = Importer::new(&driver, &agent)?;
    let (mut transfer, mut numbers) = (Transfer::default(), 0..);
    for batch in jobs.chunk_by(|a, b| a.urgent == b.urgent) {
        // Memory that has been opened stays readable even if the program is killed, so open first and copy after.
        let sources: Vec<_> = batch.iter().map(|job| importer.open(job)).collect();
        for ((job, source), number) in batch.iter().zip(sources).zip(&mut numbers) {
            let summary = source.and_then(|source| transfer.save(job, source, &importer, &supervisor));
            let summary = summary.and_then(|it| Ok(serde_json::to_string(&it)?)).map_err(|error| format!("{error:#}"));
            supervisor.send(&Update::Done { job: number, summary }, &[])?;
        }
    }
    Ok(())
}
