//! Everything that the interposer knows about this process. A forked child starts again with a new one, so it never
//! meets a lock that another of its parent's threads held.

use crate::captures::Captures;
use crate::checks::claims::Claims;
use crate::checks::managed::Managed;
use crate::checks::protection::Protection;
use crate::checks::{Checker, Instrumenter};
use crate::contexts::Contexts;
use crate::fault::{Dumps, ErrorCodes};
use crate::record::hooks::{Kernels, Pools};
use crate::record::images::Images;
use crate::record::libraries::Libraries;
use crate::record::markers::Markers;
use crate::record::mirrors::Mirrors;
use crate::record::recorder::Recorder;
use crate::record::resources::Textures;
use crate::snapshots::{Snapshots, Watcher};
use crate::torch::full_card::FullCard;
use culprit_check_abi::{Check, Checks, Mailbox};
use culprit_cuda_abi::types::Handle;
use culprit_journal::Journal;
use culprit_journal::event::Event;
use culprit_journal::host_checks::HostEvent;
use culprit_journal::launcher::Place;
use culprit_journal::link::{self, Hello};
use culprit_os::channel::Channel;
use culprit_os::descriptors::{Kept, Spare};
use culprit_os::sync::Mutex;
use culprit_os::{shared_memory, threads};
use std::io::{self, Write};
use std::sync::Once;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, Ordering};

static CURRENT: AtomicPtr<Process> = AtomicPtr::new(std::ptr::null_mut());
static UNSUPERVISED: AtomicBool = AtomicBool::new(false);
/// The id of the process in which a thread is connecting. Unlike a lock, it does not hold up a forked child.
static CONNECTING: AtomicU32 = AtomicU32::new(0);

pub struct Process {
    pub id: u32,
    pub recorder: Recorder,
    /// The supervisor's requests arrive here.
    pub requests: Kept<Channel>,
    pub spare: Spare,
    /// Runs after the first `cuInit` that succeeds.
    pub started: Once,
    pub dumps: Dumps,
    pub error_codes: ErrorCodes,
    pub markers: Markers,
    pub contexts: Contexts,
    /// A context is here once for each `cuCtxAttach` that has not been undone.
    pub attachments: Mutex<Vec<Handle>>,
    pub captures: Captures,
    pub kernels: Kernels,
    pub pools: Pools,
    pub images: Images,
    pub libraries: Libraries,
    pub mirrors: Mirrors,
    pub full_card: FullCard,
    pub textures: Textures,
    pub instrumenter: Instrumenter,
    pub printer: crate::checks::console::Printer,
    pub selected: Checks,
    pub checker: Option<Checker>,
    pub protection: Protection,
    pub managed: Managed,
    pub claims: Claims,
    pub snapshots: Option<Snapshots>,
    pub watcher: Option<Watcher>,
}

impl Process {
    /// The process's state, if it has connected. May be called from a signal handler.
    pub fn existing() -> Option<&'static Process> {
        // SAFETY: a published process is never freed.
        unsafe { CURRENT.load(Ordering::Acquire).as_ref() }
    }

    /// The process's state, connecting on first use. Absent when there is no supervisor to record for.
    pub fn get() -> Option<&'static Process> {
        Self::existing().or_else(Self::start)
    }

    pub fn mailbox(&self) -> &Mailbox {
        self.recorder.journal.mailbox()
    }

    pub fn note_host_event(&self, event: HostEvent) {
        self.recorder.note(None, Event::HostEvent(event));
    }

    #[cold]
    fn start() -> Option<&'static Process> {
        if UNSUPERVISED.load(Ordering::Relaxed) {
            return None;
        }
        let socket = std::env::var(link::SOCKET_VARIABLE).ok()?;
        // The supervisor would take a second connection for a second process of the same id.
        let pid = std::process::id();
        while CONNECTING.swap(pid, Ordering::Acquire) == pid {
            std::thread::sleep(std::time::Duration::from_micros(100));
        }
        if Self::existing().is_none() && !UNSUPERVISED.load(Ordering::Relaxed) {
            Self::publish(Self::connect(&socket));
        }
        CONNECTING.store(0, Ordering::Release);
        Self::existing()
    }

    fn publish(connected: io::Result<Process>) {
        match connected {
            Ok(process) => {
                static ON_FORK: Once = Once::new();
                // SAFETY: the handler makes only async-signal-safe calls.
                ON_FORK.call_once(|| unsafe { culprit_os::process::in_forked_child(forget_in_child) });
                CURRENT.store(Box::into_raw(Box::new(process)), Ordering::Release);
            }
            Err(error) => {
                if UNSUPERVISED.swap(true, Ordering::Relaxed) {
                    return;
                }
                // If culprit has exited and left this process running, its inbox has gone too.
                let is_refused = error.kind() == io::ErrorKind::ConnectionRefused;
                let why = if is_refused { "it is in another network namespace".into() } else { error.to_string() };
                if !crate::notices::report("unrecorded", &why) && !is_refused {
                    let _ = writeln!(io::stderr(), "culprit: process {} is not recorded: {error}", std::process::id());
                }
            }
        }
    }

    fn connect(socket: &str) -> io::Result<Process> {
        // First, so that the supervisor hears of a process that gets no further.
        let supervisor = Channel::connect(socket)?;
        let (journal, journal_file) = Journal::create()?;
        let dump = shared_memory::new("culprit-core-dump")?;
        let (requests, their_end) = Channel::pair()?;
        let (to_instrumenter, instrumenter) = Channel::pair()?;
        let selected = Checks::from_environment();
        let rank = Place::of_this_process().map(|place| place.rank);
        supervisor.send(&Hello { rank }, &[&journal_file, &dump, &their_end.0, &instrumenter.0])?;
        drop((journal_file, their_end, instrumenter));
        let recorder = Recorder::new(journal, Kept::new(supervisor.0)?);
        let instrumenter = Instrumenter::new(Kept::new(to_instrumenter.0)?);
        recorder.await_supervisor();
        Ok(Process {
            id: std::process::id(),
            recorder,
            requests: Kept::new(requests.0)?,
            spare: Spare::take(),
            started: Once::new(),
            dumps: Dumps::new(Kept::new(dump)?),
            error_codes: ErrorCodes::default(),
            markers: Markers::default(),
            contexts: Contexts::default(),
            attachments: Mutex::default(),
            captures: Captures::default(),
            kernels: Kernels::default(),
            pools: Pools::default(),
            images: Images::new(!selected.has(Check::Memory)),
            printer: Default::default(),
            selected,
            checker: selected.has(Check::Memory).then(Checker::default),
            instrumenter,
            libraries: Libraries::default(),
            mirrors: Mirrors::default(),
            full_card: FullCard::default(),
            textures: Textures::default(),
            protection: Protection::default(),
            managed: Managed::new(selected),
            claims: Claims::new(selected),
            snapshots: Snapshots::if_wanted(),
            watcher: Watcher::if_wanted(),
        })
    }
}

extern "C" fn forget_in_child() {
    threads::forget_id();
    // SAFETY: a published process is never freed.
    if let Some(parent) = unsafe { CURRENT.swap(std::ptr::null_mut(), Ordering::AcqRel).as_ref() } {
        // The supervisor learns that the parent is gone when the last copy of its socket closes.
        parent.recorder.supervisor.close();
        parent.requests.close();
        parent.dumps.close();
        parent.instrumenter.channel.close();
        parent.protection.open_all();
    }
}
