//! Polls each part that follows a process, until the process or the program has ended.

use super::connection::{Connection, Disconnection};
use super::context::ProcessContext;
use super::device_checks::DeviceChecks;
use super::ending;
use super::fault::Fault;
use super::hang::HangDetector;
use super::recording::{Recorder, Stage};
use super::snapshots::Snapshots;
use crate::run::Run;
use culprit_os::channel::Channel;
use std::sync::atomic::Ordering;
use std::time::Duration;

/// The ring holds some tenths of a second of launches at full speed, and the process wakes us if it fills.
const POLL: Duration = Duration::from_millis(20);
/// A test runner waits for a round after each test, and a kernel after each new bad access.
const QUICK_POLL: Duration = Duration::from_millis(1);
pub const RAISE_LIMITS: &str = "raise the limits on open files and file size (ulimit -n, ulimit -f)";

pub fn watch(run: &Run, link: Channel, pid: u32) {
    log::debug!("process {pid} has connected");
    run.outcome().used_cuda = true;
    match Connection::accept(run, link, pid) {
        Ok(connection) => connection.while_serving(|| follow(&mut ProcessContext::new(&connection))),
        Err(error) => {
            let why = format!("its journal could not be opened: {error}");
            run.outcome().lose(format!("process {pid}"), why, RAISE_LIMITS);
        }
    }
}

fn follow(process: &mut ProcessContext) {
    let (run, header, mut fault) = (process.run, process.header(), None::<Fault>);
    let (mut checks, mut snapshots) = (DeviceChecks::default(), Snapshots::default());
    let (mut hang, mut recorder) = (HangDetector::default(), Recorder::default());
    // A process that outlives the program is left to run on, unrecorded.
    let (mut last_round, mut answered) = (false, 0);
    let registration = run.alarm.register(process.pid());
    header.heartbeat.fetch_add(1, Ordering::Release);
    while !process.gone && !last_round {
        last_round = run.status.get().is_some();
        let questions = run.test_runner.questions();
        let poll = if questions == 0 && !checks.expects_more() { POLL } else { QUICK_POLL };
        process.read_journal(if last_round { Duration::ZERO } else { poll });
        match &mut fault {
            None if header.has_fault() => {
                log::debug!("process {} has faulted", process.pid());
                checks.read_reports(process, &mut snapshots);
                fault = Some(Fault::handle(process, &checks, &mut snapshots));
                recorder.poll(process, Stage::Fault);
            }
            Some(fault) => fault.poll(process, &mut snapshots),
            None => {
                recorder.poll(process, Stage::Running);
                snapshots.poll(process);
                checks.poll(process, &mut snapshots);
                process.probe_if_quiet();
            }
        }
        hang.poll(process, &mut snapshots, fault.is_some());
        // A process that has gone has its crash still to be reported.
        if !process.gone && std::mem::replace(&mut answered, questions) != questions {
            checks.update_counts(process);
            run.test_runner.caught_up(process.pid(), questions, header.faulted.load(Ordering::Acquire));
        }
    }
    drop(registration);
    let disconnection = process.gone.then(|| process.connection.disconnection());
    log::debug!("process {} is no longer followed: {disconnection:?}", process.pid());
    hang.conclude(process);
    fault.iter_mut().for_each(|fault| fault.finish_replay(process, &mut snapshots, Duration::MAX));
    // After a fault, an abort is only its echo.
    if fault.is_none() && disconnection.is_none_or(|disconnection| disconnection == Disconnection::Ended) {
        ending::report_crash(process);
        snapshots.keep_after_failure(process);
    }
    checks.conclude(process, &mut snapshots);
    snapshots.conclude(process);
    ending::conclude_host_checks(process);
    ending::report_gaps(process, disconnection, fault.is_some());
    recorder.poll(process, Stage::End);
}
