//! What never changes about a process: its channels, its shared memory and its files.

use crate::agent::Agent;
use crate::environment::LiveEnvironment;
use crate::instrumenter::{Footprints, Instrumenter};
use crate::on_drop::OnDrop;
use crate::outcome;
use crate::run::Run;
use anyhow::{Result, anyhow};
use culprit_diagnose::{Diagnoser, Memo, ProcessState, SiteTables, Verdict};
use culprit_journal::Journal;
use culprit_journal::instrumenter::{Answer, InstrumentRequest};
use culprit_journal::link::Hello;
use culprit_os::channel::Channel;
use culprit_os::sync::Mutex;
use culprit_report::{Finding, Process};
use culprit_sources::Files;
use std::cell::OnceCell;
use std::fs::File;
use std::io::ErrorKind;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

const HEARTBEAT: Duration = Duration::from_millis(500);

/// Why a process's connection has closed.
#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Disconnection {
    Ended,
    /// By `exec`. The next program connects by itself.
    Replaced,
    ClosedDescriptors,
}

pub struct Connection<'a> {
    pub run: &'a Run,
    pub id: Process,
    /// When it was first seen.
    pub started: Instant,
    pub link: Channel,
    pub journal: Journal,
    journal_file: u64,
    file_stem: OnceCell<String>,
    pub dump: File,
    pub agent: Agent,
    pub files: Files,
    pub footprints: Footprints,
    memo: Memo,
    instrument_requests: Channel,
    pub site_tables: Mutex<SiteTables>,
    /// As last seen, for a diagnosis that is made after the process has ended.
    host_memory: Mutex<Vec<std::ops::Range<u64>>>,
}

impl<'a> Connection<'a> {
    pub fn accept(run: &'a Run, link: Channel, pid: u32) -> Result<Self> {
        let (hello, files) = link
            .receive::<Hello>(Some(Duration::from_secs(10)))
            .map_err(|_| anyhow!("the process could not make one, or was killed as it started"))?;
        let [journal, dump, agent, instrument_requests] =
            files.try_into().map_err(|_| anyhow!("culprit has run out of file descriptors"))?;
        Ok(Self {
            run,
            id: outcome::process(pid, hello.rank),
            started: Instant::now(),
            link,
            journal: Journal::open(&journal)?,
            journal_file: culprit_os::descriptors::identity(&journal)?.1,
            file_stem: OnceCell::new(),
            dump,
            agent: Agent::new(Channel(agent)),
            files: Files::default(),
            footprints: Footprints::default(),
            memo: Memo::default(),
            instrument_requests: Channel(instrument_requests),
            site_tables: Mutex::default(),
            host_memory: Mutex::default(),
        })
    }

    /// Meanwhile another thread rewrites the process's kernels, and shows them that the supervisor is alive.
    pub fn while_serving(&self, work: impl FnOnce()) {
        let Self { instrument_requests: requests, journal, site_tables, .. } = self;
        let (config, pid, modules) = (self.run.config, self.id.pid, self.footprints.modules.clone());
        let serve = move |instrumenter: &mut Instrumenter| {
            journal.mailbox().heartbeat.fetch_add(1, Ordering::Relaxed);
            let (mut answer, site_table) = match requests.receive_large::<InstrumentRequest>(Some(HEARTBEAT)) {
                Err(error) if error.kind() == ErrorKind::TimedOut => return Ok(()),
                request => instrumenter.answer(request?),
            };
            if let Answer::Refused(refusal) = &answer {
                log::debug!("the request was refused: {refusal:?}");
            }
            if let (Answer::InstrumentedKernel(kernel), Some(site_table)) = (&mut answer, site_table) {
                kernel.first_site = site_tables.lock().add(site_table);
            }
            requests.send_large(&answer)
        };
        std::thread::scope(|scope| {
            let _close = OnDrop(|| requests.close());
            scope.spawn(move || {
                let _close = OnDrop(|| requests.close());
                let mut instrumenter = Instrumenter::new(config, pid, Footprints::sharing(modules));
                while serve(&mut instrumenter).is_ok() {}
            });
            work();
        });
    }

    /// What tells this process's files in the case from the others'.
    pub fn file_stem(&self) -> &str {
        self.file_stem.get_or_init(|| self.run.outcome().new_file_stem(self.id.pid))
    }

    /// A process that ends has given up its memory before its descriptors, and so has one that calls `exec`.
    pub fn disconnection(&self) -> Disconnection {
        match culprit_os::process::mappings(self.id.pid).unwrap_or_default() {
            all if all.is_empty() => Disconnection::Ended,
            all if all.iter().any(|it| it.file == self.journal_file && it.path.contains(Journal::NAME)) => {
                Disconnection::ClosedDescriptors
            }
            _ => Disconnection::Replaced,
        }
    }

    pub fn environment(&self) -> LiveEnvironment<'_> {
        let (Self { files, footprints, agent, host_memory, .. }, (readable, known)) = (self, Default::default());
        LiveEnvironment { files, footprints, agent, pid: self.id.pid, last_readable: host_memory, readable, known }
    }

    pub fn diagnose<T>(&self, state: &ProcessState, ask: impl FnOnce(Diagnoser) -> T) -> T {
        ask(Diagnoser { state, environment: &self.environment(), memo: &self.memo })
    }

    /// Marks a finding as this process's.
    pub fn own(&self, mut finding: Finding) -> Finding {
        finding.details.process = Some(self.id.clone());
        finding.details.time.get_or_insert_with(outcome::now);
        self.files.note_changed_sources(&mut finding);
        finding
    }

    pub fn announce(&self, verdict: Verdict) -> Option<usize> {
        self.run.outcome().announce(Verdict { finding: self.own(verdict.finding), ..verdict })
    }
}
