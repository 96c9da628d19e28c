//! A process as its journal has shown it so far. Every part of its monitor works on this.

use super::calls::FailedCalls;
use super::connection::Connection;
use super::host_checks::HostChecks;
use crate::rescue::Scratch;
use crate::run::Run;
use culprit_diagnose::{Diagnoser, ProcessState};
use culprit_journal::event::Event;
use culprit_journal::link::Request;
use culprit_journal::{Header, QUIT_ASKED, Reader};
use std::sync::atomic::Ordering;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

const HEARTBEAT: Duration = Duration::from_millis(100);
/// How long a process with unfinished work may record nothing before it is asked whether a kernel has faulted.
const QUIET: Duration = Duration::from_millis(250);

pub struct ProcessContext<'a> {
    pub run: &'a Run,
    pub connection: &'a Connection<'a>,
    pub state: ProcessState,
    pub failed_calls: FailedCalls,
    pub host_checks: HostChecks,
    pub scratch: Scratch,
    /// Whether the process has ended.
    pub gone: bool,
    reader: Reader,
    /// When to look for a fault, if the process has recorded nothing more by then.
    probe_at: Option<Instant>,
}

impl<'a> ProcessContext<'a> {
    pub fn new(connection: &'a Connection<'a>) -> Self {
        let (run, (state, failed_calls, scratch, reader)) = (connection.run, Default::default());
        let host_checks = HostChecks::new(run.config.checks());
        Self { run, connection, state, failed_calls, host_checks, scratch, gone: false, reader, probe_at: None }
    }

    pub fn pid(&self) -> u32 {
        self.connection.id.pid
    }

    pub fn header(&self) -> &'a Header {
        self.connection.journal.header()
    }

    pub fn reached(&self, marker: u32) -> bool {
        self.connection.journal.reached(marker)
    }

    pub fn has_unfinished_work(&self) -> bool {
        self.state.has_unfinished(|marker| self.reached(marker))
    }

    pub fn diagnose<T>(&self, ask: impl FnOnce(Diagnoser) -> T) -> T {
        self.connection.diagnose(&self.state, ask)
    }

    /// Waits up to `patience` for the process to wake us, and reads what it has recorded.
    pub fn read_journal(&mut self, patience: Duration) {
        let (Self { run, connection, state, failed_calls, host_checks, reader, .. }, mut has_news) =
            (&mut *self, false);
        let _ = connection.link.receive::<u8>(Some(patience));
        let is_closed = connection.link.closes_within(Duration::ZERO);
        state.incomplete |= connection.journal.header().lost.load(Ordering::Relaxed) != 0;
        let had_session = state.session.is_some();
        let drained = reader.drain(&connection.journal, |position, record| {
            match &record.event {
                Event::Log(line) => {
                    return log::debug!(target: "culprit_interposer", "process {}: {line}", connection.id.pid);
                }
                Event::ModuleLoaded { file: Some(path) } => connection.files.note_module(path),
                _ => {}
            }
            log::trace!("process {} at {position}: {:?} {:?}", connection.id.pid, record.call, record.event);
            has_news = true;
            if let Some(failed) = state.apply(position, record) {
                failed_calls.report(connection, state, &failed);
            }
            for own in state.take_program_findings() {
                let finding = connection.own(connection.diagnose(state, |diagnoser| diagnoser.program_finding(own)));
                run.outcome().announce_programs_own(finding);
            }
            host_checks.judge(connection, state);
        });
        state.incomplete |= drained.is_err();
        if !had_session && let Some(device) = state.main_device() {
            run.outcome().report.device.name.clone_from(&device.name);
        }
        self.gone |= is_closed;
        if has_news {
            self.probe_at = Some(Instant::now() + QUIET);
        }
    }

    /// A program that does not call the driver never meets its kernel's fault, and one that waits for what the kernel
    /// was to write never ends.
    pub fn probe_if_quiet(&mut self) {
        if self.probe_at.take_if(|due| *due <= Instant::now()).is_some() && self.has_unfinished_work() {
            self.probe_at = self.connection.agent.ask(&Request::Probe).ok().map(|_| Instant::now() + QUIET);
        }
    }

    /// Has the program's interpreter, if it has one, list the arrays in its variables.
    pub fn take_array_scan(&mut self) {
        let answer = self.connection.agent.ask(&Request::ArrayScan);
        self.read_journal(Duration::ZERO);
        if answer.is_err() && !self.gone {
            let what = format!("the names of the arrays in process {}", self.pid());
            self.run.outcome().gap(what, "its interpreter was busy, and did not list them in time");
        }
    }

    /// Has the findings of the host's checks worded, once their arrays have names.
    pub fn word_host_findings(&mut self) {
        if self.host_checks.checker.awaits_names() {
            self.take_array_scan();
            self.host_checks.word(self.connection, &self.state);
        }
    }

    /// Whether a long wait should be given up, because the process has ended or is to be looked at.
    pub fn is_interrupted(&self) -> bool {
        let is_quitting = self.header().quit.load(Ordering::Acquire) == QUIT_ASKED;
        self.gone || is_quitting || self.run.status.get().is_some() || self.run.alarm.is_ringing()
    }

    /// Shows a process that waits for us that we are still at work.
    pub fn with_heartbeat<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        let (header, (_working, done)) = (self.header(), mpsc::channel::<()>());
        std::thread::scope(move |scope| {
            let _working = _working;
            scope.spawn(move || {
                while done.recv_timeout(HEARTBEAT) == Err(RecvTimeoutError::Timeout) {
                    header.heartbeat.fetch_add(1, Ordering::Relaxed);
                }
            });
            work(self)
        })
    }
}
