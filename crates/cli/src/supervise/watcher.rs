//! Follows one CUDA process from its first driver call to its end.

use super::incident::Handled;
use super::observations::Observations;
use super::recording::Moment;
use super::sightings::{self, Sightings};
use super::{Agent, Run, outcome};
use crate::rescue::Scratch;
use crate::scene::{Files, LiveScene};
use crate::workshop::Workshop;
use anyhow::{Result, anyhow};
use culprit_cuda_abi::{Call, Code};
use culprit_diagnose::{Enquiry, FailedCall, HostCrash, Ledger, Legends, Memo, Verdict};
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
enum Parting {
    Ended,
    /// By `exec`. The next program connects by itself.
    Replaced,
    ClosedDescriptors,
}

/// What never changes about a process.
pub struct Subject<'a> {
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
    pub legends: Mutex<Legends>,
    /// As last seen, for a diagnosis that is made after the process has ended.
    host_memory: Mutex<Vec<std::ops::Range<u64>>>,
}

pub struct Watcher<'a> {
    pub subject: &'a Subject<'a>,
    pub ledger: Ledger,
    reader: Reader,
    pub observations: Observations,
    pub sightings: Sightings,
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
    match Subject::greet(run, link, pid) {
        Ok(subject) => subject.follow(),
        Err(error) => run.outcome().lose(
            format!("process {pid}"),
            format!("its journal could not be opened: {error}"),
            RAISE_LIMITS,
        ),
    }
}

impl<'a> Subject<'a> {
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
            legends: Mutex::default(),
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
        let (Self { orders, journal, legends, .. }, unchecked) = (self, Default::default());
        std::thread::scope(|scope| {
            let _close = Close(orders);
            let workshop =
                Workshop::new(self.run.plan.options.checking.as_ref().unwrap_or(&unchecked), &self.files.rehearsals);
            scope.spawn(|| sightings::serve(workshop, orders, journal, legends));
            Watcher::new(self).follow();
        });
    }

    /// What tells this process's files in the case from the others'.
    pub fn file_stem(&self) -> &str {
        self.file_stem.get_or_init(|| self.run.outcome().new_file_stem(self.process.pid))
    }

    /// A process that ends has given up its memory before its descriptors, and so has one that calls `exec`.
    fn parting(&self) -> Parting {
        let maps = std::fs::read(format!("/proc/{}/maps", self.process.pid)).unwrap_or_default();
        let inode = self.journal_inode.to_string();
        let is_journal =
            |line: &str| line.contains("culprit-journal") && line.split_whitespace().nth(4) == Some(&inode);
        match String::from_utf8_lossy(&maps) {
            maps if maps.is_empty() => Parting::Ended,
            maps if maps.lines().any(is_journal) => Parting::ClosedDescriptors,
            _ => Parting::Replaced,
        }
    }

    pub fn scene(&self) -> LiveScene<'_> {
        LiveScene::new(&self.files, &self.agent, self.process.pid, &self.host_memory)
    }

    pub fn enquire<T>(&self, ledger: &Ledger, ask: impl FnOnce(Enquiry) -> T) -> T {
        ask(Enquiry { ledger, scene: &self.scene(), memo: &self.memo })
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

impl<'a> Watcher<'a> {
    fn new(subject: &'a Subject<'a>) -> Self {
        Self {
            subject,
            ledger: Ledger::default(),
            reader: Reader::default(),
            observations: Observations::new(subject),
            sightings: Sightings::default(),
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
            let questions = self.subject.run.desk.questions();
            let poll = if questions == 0 && !self.sightings.are_coming() { POLL } else { QUICK_POLL };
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
                self.count_sightings();
                let sticky_errors = self.subject.journal.header().faulted.load(Ordering::Acquire);
                self.subject.run.desk.caught_up(self.subject.process.pid, questions, sticky_errors);
            }
        }
        drop(enrolment);
        let parting = self.gone.then(|| self.subject.parting());
        self.end_if_hung();
        fault.iter_mut().for_each(|fault| self.finish_replay(fault, Duration::MAX));
        // After a fault, an abort is only its echo.
        if fault.is_none() && parting.is_none_or(|parting| parting == Parting::Ended) {
            self.report_crash();
            self.keep_snapshots_of_failure();
        }
        self.conclude_checks();
        self.conclude_observations();
        self.report_gaps(parting, fault.is_some());
        self.keep_recording(Moment::End);
    }

    /// A program that does not call the driver never meets its kernel's fault, and one that waits for what the kernel was
    /// to write never ends.
    fn probe_if_quiet(&mut self) {
        if self.probe_at.take_if(|due| *due <= Instant::now()).is_some()
            && self.ledger.has_unfinished(|marker| self.subject.journal.reached(marker))
        {
            self.probe_at = self.subject.agent.ask(&Request::Probe).ok().map(|_| Instant::now() + QUIET);
        }
    }

    /// Waits up to `patience` for the process to wake us, and reads what it has recorded.
    pub fn take_in(&mut self, patience: Duration) {
        let Self { subject, ledger, reader, observations, failures, last_failure, gone, probe_at, .. } = self;
        let mut has_news = false;
        let _ = subject.link.receive::<u8>(Some(patience));
        *gone |= subject.link.closes_within(Duration::ZERO);
        let header = subject.journal.header();
        ledger.incomplete |= header.lost.load(Ordering::Relaxed) != 0;
        let had_session = ledger.session.is_some();
        let drained = reader.drain(&subject.journal, |position, record| {
            has_news = true;
            if let Event::ModuleLoaded { file: Some(path) } = &record.event {
                subject.files.note_module(path);
            }
            if let Some(failed) = ledger.apply(position, record) {
                *last_failure = Self::report_failure(subject, ledger, failures, &failed).or(*last_failure);
            }
            subject.pass_on_remarks(ledger);
            observations.judge(subject, ledger);
        });
        ledger.incomplete |= drained.is_err();
        if has_news {
            *probe_at = Some(Instant::now() + QUIET);
        }
        if !had_session && let Some(device) = ledger.main_device() {
            subject.run.outcome().report.device.name.clone_from(&device.name);
        }
    }

    fn report_failure(
        subject: &Subject,
        ledger: &Ledger,
        failures: &mut Failures,
        failed: &FailedCall,
    ) -> Option<usize> {
        if let Some(&known) = failures.get(&failed.identity()) {
            return known.inspect(|number| subject.run.outcome().verdicts.repeat(*number));
        }
        let number = subject
            .enquire(ledger, |enquiry| enquiry.failed_call(failed))
            .and_then(|verdict| subject.announce(verdict));
        if failures.len() < FAILURES_REMEMBERED {
            failures.insert(failed.identity(), number);
        }
        number
    }

    fn report_crash(&self) {
        let Subject { run, journal, process, .. } = self.subject;
        let (recorded, is_root) = (&journal.header().crash, process.pid == run.root);
        // A program with a handler of its own records nothing, but its status tells.
        let signal = match recorded.signal.load(Ordering::Acquire) as i32 {
            0 if is_root => run.status.wait().signal().unwrap_or_default(),
            signal => signal,
        };
        let Some((_, name)) = CRASH_SIGNALS.iter().find(|(number, _)| *number == signal) else { return };
        if self.observations.observer.explained_crash {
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
        let finding = self.subject.enquire(&self.ledger, |enquiry| enquiry.host_crash(&crash));
        // A parent may expect its child to die, as a test of an assertion does.
        self.subject.announce(if is_root { Verdict::settled(finding) } else { Verdict::doubtful(finding) });
    }

    fn report_gaps(&self, parting: Option<Parting>, has_faulted: bool) {
        let (run, pid) = (self.subject.run, self.subject.process.pid);
        let mut outcome = run.outcome();
        self.ledger.told_gaps().iter().for_each(|gap| outcome.gap(&gap.what, &gap.why));
        if self.ledger.incomplete {
            let why = "their records were lost, because culprit was stopped or the journal was overwritten";
            outcome.lose(
                format!("some calls of process {pid}"),
                why,
                "let culprit run for as long as the program does",
            );
        }
        let (last, wait) =
            (format!("the last kernels of process {pid}"), "have the program wait for its kernels before it ends");
        let is_unfinished = || self.ledger.has_unfinished(|marker| self.subject.journal.reached(marker));
        if self.ledger.abandoned {
            outcome.lose(last, "they were still running ten seconds after it began to exit", wait);
        } else if !self.gone {
            let (why, step) =
                ("it was still running when the program ended", "have the program wait for its processes");
            outcome.lose(format!("the rest of process {pid}"), why, step);
        } else if parting == Some(Parting::ClosedDescriptors) {
            let (why, step) = ("it closed culprit's file descriptors", "have it close them before its first CUDA call");
            outcome.lose(format!("the rest of process {pid}"), why, step);
        } else if !has_faulted && !run.alarm.ended_the_program() && !run.limits.any_met() && is_unfinished() {
            outcome.lose(last, "they had not finished when it ended", wait);
        }
    }
}
