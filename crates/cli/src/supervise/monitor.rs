//! Follows one CUDA process from its first driver call to its end.

use super::device_reports::{self, DeviceReports};
use super::host_checks::HostEvents;
use super::incident::Handled;
use super::recording::Moment;
use super::{Agent, Run, outcome};
use crate::environment::{Files, LiveEnvironment};
use crate::instrumenter::Instrumenter;
use crate::rescue::Scratch;
use anyhow::{Result, anyhow};
use culprit_cuda_abi::{Call, Code};
use culprit_diagnose::{Diagnoser, FailedCall, HostCrash, Memo, ProcessState, SiteTables, Verdict};
use culprit_journal::event::{Event, StackId};
use culprit_journal::link::Hello;
use culprit_journal::link::Request;
use culprit_journal::{Channel, Journal, Reader};
use culprit_report::{Finding, Process, Recording};
use std::collections::HashMap;
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::ExitStatusExt;
use std::sync::atomic::Ordering;
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

/// How long a process with unfinished work may record nothing before it is asked whether a kernel has faulted.
const QUIET: Duration = Duration::from_millis(250);
/// The ring holds some tenths of a second of launches at full speed, and the process wakes us if it fills.
const POLL: Duration = Duration::from_millis(20);
/// A test runner waits for a round after each test, and a kernel after each new bad access.
const QUICK_POLL: Duration = Duration::from_millis(1);
pub const RAISE_LIMITS: &str = "raise the limits on open files and file size (ulimit -n, ulimit -f)";
const FAILURES_REMEMBERED: usize = 100_000;
const CRASH_SIGNALS: [(i32, &str); 5] = [
    (libc::SIGSEGV, "SIGSEGV"),
    (libc::SIGBUS, "SIGBUS"),
    (libc::SIGILL, "SIGILL"),
    (libc::SIGFPE, "SIGFPE"),
    (libc::SIGABRT, "SIGABRT"),
];

/// The finding that each distinct failure went to, if any.
type Failures = HashMap<(StackId, Option<Call>, Option<Code>), Option<usize>>;

/// Why a process's connection has closed.
#[derive(Clone, Copy, PartialEq)]
enum Disconnection {
    Ended,
    /// By `exec`. The next program connects by itself.
    Replaced,
    ClosedDescriptors,
}

/// What never changes about a process.
pub struct ProcessContext<'a> {
    pub run: &'a Run,
    pub process: Process,
    pub link: Channel,
    pub journal: Journal,
    journal_inode: u64,
    file_stem: OnceLock<String>,
    pub dump: File,
    pub agent: Agent,
    pub files: Files,
    pub memo: Memo,
    orders: Channel,
    pub site_tables: Mutex<SiteTables>,
    /// As last seen, for a diagnosis that is made after the process has ended.
    host_memory: Mutex<Vec<std::ops::Range<u64>>>,
}

pub struct ProcessMonitor<'a> {
    pub subject: &'a ProcessContext<'a>,
    pub state: ProcessState,
    reader: Reader,
    pub host_events: HostEvents,
    pub device_reports: DeviceReports,
    failures: Failures,
    last_failure: Option<usize>,
    /// Whether the process has ended.
    pub gone: bool,
    pub stall: super::hang::Stall,
    pub snapshots: super::snapshots::Snapshots,
    pub recording: Option<Recording>,
    pub scratch: Scratch,
    /// When to look for a fault, if the process has recorded nothing more by then.
    probe_at: Option<Instant>,
}

pub fn watch(run: &Run, link: Channel, pid: u32) {
    run.outcome().used_cuda = true;
    match ProcessContext::greet(run, link, pid) {
        Ok(subject) => subject.follow(),
        Err(error) => run.outcome().lose(
            format!("process {pid}"),
            format!("its journal could not be opened: {error}"),
            RAISE_LIMITS,
        ),
    }
}

impl<'a> ProcessContext<'a> {
    fn greet(run: &'a Run, link: Channel, pid: u32) -> Result<Self> {
        let (hello, descriptors) = link
            .receive::<Hello>(Some(Duration::from_secs(10)))
            .map_err(|_| anyhow!("the process could not make one, or was killed as it started"))?;
        let [journal, dump, agent, orders] =
            descriptors.try_into().map_err(|_| anyhow!("culprit has run out of file descriptors"))?;
        let journal = File::from(journal);
        Ok(Self {
            run,
            process: outcome::process(pid, hello.rank),
            link,
            journal: Journal::open(&journal)?,
            journal_inode: journal.metadata()?.ino(),
            file_stem: OnceLock::new(),
            dump: dump.into(),
            agent: Agent::new(Channel(agent)),
            files: Files::default(),
            memo: Memo::default(),
            orders: Channel(orders),
            site_tables: Mutex::default(),
            host_memory: Mutex::default(),
        })
    }

    fn follow(&self) {
        struct Close<'a>(&'a Channel);
        impl Drop for Close<'_> {
            fn drop(&mut self) {
                self.0.close();
            }
        }
        let (Self { orders, journal, site_tables, .. }, unchecked) = (self, Default::default());
        std::thread::scope(|scope| {
            let _close = Close(orders);
            let instrumenter = Instrumenter::new(
                self.run.plan.options.checking.as_ref().unwrap_or(&unchecked),
                &self.files.footprints,
            );
            scope.spawn(|| device_reports::serve(instrumenter, orders, journal, site_tables));
            ProcessMonitor::new(self).follow();
        });
    }

    /// What tells this process's files in the case from the others'.
    pub fn file_stem(&self) -> &str {
        self.file_stem.get_or_init(|| self.run.outcome().new_file_stem(self.process.pid))
    }

    /// A process that ends has given up its memory before its descriptors, and so has one that calls `exec`.
    fn disconnection(&self) -> Disconnection {
        let maps = std::fs::read(format!("/proc/{}/maps", self.process.pid)).unwrap_or_default();
        let inode = self.journal_inode.to_string();
        let is_journal =
            |line: &str| line.contains("culprit-journal") && line.split_whitespace().nth(4) == Some(&inode);
        match String::from_utf8_lossy(&maps) {
            maps if maps.is_empty() => Disconnection::Ended,
            maps if maps.lines().any(is_journal) => Disconnection::ClosedDescriptors,
            _ => Disconnection::Replaced,
        }
    }

    pub fn environment(&self) -> LiveEnvironment<'_> {
        LiveEnvironment::new(&self.files, &self.agent, self.process.pid, &self.host_memory)
    }

    pub fn enquire<T>(&self, state: &ProcessState, ask: impl FnOnce(Diagnoser) -> T) -> T {
        ask(Diagnoser { state, environment: &self.environment(), memo: &self.memo })
    }

    /// Marks a finding as this process's.
    pub fn own(&self, mut finding: Finding) -> Finding {
        finding.details.process = Some(self.process.clone());
        finding.details.time.get_or_insert_with(outcome::now);
        self.files.note_changed_sources(&mut finding);
        finding
    }

    pub fn announce(&self, verdict: Verdict) -> Option<usize> {
        self.run.outcome().announce(Verdict { finding: self.own(verdict.finding), ..verdict }, self.run.root)
    }
}

impl<'a> ProcessMonitor<'a> {
    fn new(subject: &'a ProcessContext<'a>) -> Self {
        Self {
            subject,
            state: ProcessState::default(),
            reader: Reader::default(),
            host_events: HostEvents::new(subject),
            device_reports: DeviceReports::default(),
            failures: HashMap::new(),
            last_failure: None,
            gone: false,
            stall: Default::default(),
            snapshots: Default::default(),
            recording: None,
            scratch: Scratch::default(),
            probe_at: None,
        }
    }

    fn follow(mut self) {
        let mut fault: Option<Handled> = None;
        // A process that outlives the program is left to run on, unrecorded.
        let (mut last_round, mut answered) = (false, 0);
        let enrolment = self.subject.run.alarm.enrol(self.subject.process.pid);
        self.subject.journal.header().heartbeat.fetch_add(1, Ordering::Release);
        while !self.gone && !last_round {
            last_round = self.subject.run.status.get().is_some();
            let questions = self.subject.run.test_runner_socket.questions();
            let poll = if questions == 0 && !self.device_reports.are_coming() { POLL } else { QUICK_POLL };
            self.take_in(if last_round { Duration::ZERO } else { poll });
            match &mut fault {
                None if self.subject.journal.header().has_fault() => {
                    self.attend_to_checks();
                    fault = Some(self.handle_fault());
                    self.keep_recording(Moment::Fault);
                }
                Some(fault) => self.follow_up(fault),
                None => {
                    self.keep_recording(Moment::Running);
                    self.take_snapshots();
                    self.attend_to_checks();
                    self.save_if_asked();
                    self.end_if_looping();
                    self.probe_if_quiet();
                }
            }
            self.look_for_hang(fault.is_some());
            // A process that has gone has its crash still to be reported.
            if !self.gone && std::mem::replace(&mut answered, questions) != questions {
                self.count_device_reports();
                let sticky_errors = self.subject.journal.header().faulted.load(Ordering::Acquire);
                self.subject.run.test_runner_socket.caught_up(self.subject.process.pid, questions, sticky_errors);
            }
        }
        drop(enrolment);
        let disconnection = self.gone.then(|| self.subject.disconnection());
        self.end_if_hung();
        fault.iter_mut().for_each(|fault| self.finish_replay(fault, Duration::MAX));
        // After a fault, an abort is only its echo.
        if fault.is_none() && disconnection.is_none_or(|disconnection| disconnection == Disconnection::Ended) {
            self.report_crash();
            self.keep_snapshots_of_failure();
        }
        self.conclude_checks();
        self.conclude_host_events();
        self.report_gaps(disconnection, fault.is_some());
        self.keep_recording(Moment::End);
    }

    /// A program that does not call the driver never meets its kernel's fault, and one that waits for what the kernel
    /// was to write never ends.
    fn probe_if_quiet(&mut self) {
        if self.probe_at.take_if(|due| *due <= Instant::now()).is_some()
            && self.state.has_unfinished(|marker| self.subject.journal.reached(marker))
        {
            self.probe_at = self.subject.agent.ask(&Request::Probe).ok().map(|_| Instant::now() + QUIET);
        }
    }

    /// Waits up to `patience` for the process to wake us, and reads what it has recorded.
    pub fn take_in(&mut self, patience: Duration) {
        let Self { subject, state, reader, host_events, failures, last_failure, gone, probe_at, .. } = self;
        let mut has_news = false;
        let _ = subject.link.receive::<u8>(Some(patience));
        *gone |= subject.link.closes_within(Duration::ZERO);
        let header = subject.journal.header();
        state.incomplete |= header.lost.load(Ordering::Relaxed) != 0;
        let had_session = state.session.is_some();
        let drained = reader.drain(&subject.journal, |position, record| {
            has_news = true;
            if let Event::ModuleLoaded { file: Some(path) } = &record.event {
                subject.files.note_module(path);
            }
            if let Some(failed) = state.apply(position, record) {
                *last_failure = Self::report_failure(subject, state, failures, &failed).or(*last_failure);
            }
            subject.pass_on_program_findings(state);
            host_events.judge(subject, state);
        });
        state.incomplete |= drained.is_err();
        if has_news {
            *probe_at = Some(Instant::now() + QUIET);
        }
        if !had_session && let Some(device) = state.main_device() {
            subject.run.outcome().report.device.name.clone_from(&device.name);
        }
    }

    fn report_failure(
        subject: &ProcessContext,
        state: &ProcessState,
        failures: &mut Failures,
        failed: &FailedCall,
    ) -> Option<usize> {
        if let Some(&known) = failures.get(&failed.identity()) {
            return known.inspect(|number| subject.run.outcome().verdicts.repeat(*number));
        }
        let number = subject
            .enquire(state, |diagnoser| diagnoser.failed_call(failed))
            .and_then(|verdict| subject.announce(verdict));
        if failures.len() < FAILURES_REMEMBERED {
            failures.insert(failed.identity(), number);
        }
        number
    }

    fn report_crash(&self) {
        let ProcessContext { run, journal, process, .. } = self.subject;
        let (recorded, is_root) = (&journal.header().crash, process.pid == run.root);
        // A program with a handler of its own records nothing, but its status tells.
        let signal = match recorded.signal.load(Ordering::Acquire) as i32 {
            0 if is_root => run.status.wait().signal().unwrap_or_default(),
            signal => signal,
        };
        let Some((_, name)) = CRASH_SIGNALS.iter().find(|(number, _)| *number == signal) else { return };
        if self.host_events.host_checker.explained_crash {
            return;
        }
        if let (libc::SIGABRT, Some(failure)) = (signal, self.last_failure) {
            return run.outcome().verdicts.finding(failure).details.notes.push("the process later aborted".into());
        }
        let frames = recorded.frames.iter().map(|frame| frame.load(Ordering::Relaxed)).take_while(|frame| *frame != 0);
        let frames: Vec<u64> = frames.collect();
        let address =
            Some(recorded.address.load(Ordering::Relaxed)).filter(|address| !frames.is_empty() && *address != u64::MAX);
        let thread = Some(recorded.thread.load(Ordering::Relaxed)).filter(|thread| *thread != 0);
        let crash = HostCrash { signal: name, thread, address, frames };
        let finding = self.subject.enquire(&self.state, |diagnoser| diagnoser.host_crash(&crash));
        // A parent may expect its child to die, as a test of an assertion does.
        self.subject.announce(if is_root { Verdict::settled(finding) } else { Verdict::doubtful(finding) });
    }

    fn report_gaps(&self, disconnection: Option<Disconnection>, has_faulted: bool) {
        let (run, pid) = (self.subject.run, self.subject.process.pid);
        let mut outcome = run.outcome();
        self.state.annotated_gaps().iter().for_each(|gap| outcome.gap(&gap.what, &gap.why));
        if self.state.incomplete {
            let why = "their records were lost, because culprit was stopped or the journal was overwritten";
            outcome.lose(
                format!("some calls of process {pid}"),
                why,
                "let culprit run for as long as the program does",
            );
        }
        let (last, wait) =
            (format!("the last kernels of process {pid}"), "have the program wait for its kernels before it ends");
        let is_unfinished = || self.state.has_unfinished(|marker| self.subject.journal.reached(marker));
        if self.state.abandoned {
            outcome.lose(last, "they were still running ten seconds after it began to exit", wait);
        } else if !self.gone {
            let (why, step) =
                ("it was still running when the program ended", "have the program wait for its processes");
            outcome.lose(format!("the rest of process {pid}"), why, step);
        } else if disconnection == Some(Disconnection::ClosedDescriptors) {
            let (why, step) = ("it closed culprit's file descriptors", "have it close them before its first CUDA call");
            outcome.lose(format!("the rest of process {pid}"), why, step);
        } else if !has_faulted && !run.alarm.ended_the_program() && !run.limits.any_met() && is_unfinished() {
            outcome.lose(last, "they had not finished when it ended", wait);
        }
    }
}
