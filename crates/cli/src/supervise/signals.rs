//! Signals sent to culprit are the program's. It gets each once, as it would without culprit.

mod witness;

use libc::{SIGALRM, SIGCHLD, SIGHUP, SIGINT, SIGPWR, SIGQUIT, SIGTERM, SIGURG, SIGUSR1, SIGUSR2, SIGWINCH, SIGXCPU};
use libc::{SIGPIPE, SIGXFSZ, c_int, siginfo_t, sigset_t};
use rustix::event::EventfdFlags;
use rustix::process::{Pid, Resource, Rlimit, getrlimit, setrlimit};
use std::cell::Cell;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};
use std::sync::{Arc, LazyLock};
use std::time::Duration;
use witness::{Post, Witness};

/// A bit for each signal.
type Set = u64;

/// `timeout`, systemd and Slurm signal one process after another, so the witness may get its turn later than we do.
/// Counting pauses, and not time, also gives the sender its chance after the whole machine has stalled.
const PAUSES: u32 = 8;
const PAUSE: Duration = Duration::from_millis(10);

/// SIGCHLD only wakes us. With SIGXFSZ blocked, a file that is too large is an error rather than our death.
const KEPT: [c_int; 2] = [SIGCHLD, SIGXFSZ];

/// Schedulers and container images choose their own signals for warning and stopping a job.
fn forwarded() -> impl Iterator<Item = c_int> {
    let named = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGXCPU, SIGURG, SIGWINCH, SIGPWR];
    named.into_iter().chain(libc::SIGRTMIN()..=libc::SIGRTMAX())
}

/// The signals that culprit was started with ignored.
static IGNORED: LazyLock<Set> = LazyLock::new(|| {
    // SAFETY: zeroes are a valid action, and the call only reads the current one.
    let is_ignored = |signal: &c_int| unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(*signal, std::ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    };
    (1..=libc::SIGRTMAX()).filter(is_ignored).map(only).sum()
});

/// By `main`, Rust's runtime has changed SIGPIPE.
#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = {
    extern "C" fn before_main() {
        witness::serve_if_asked();
        LazyLock::force(&IGNORED);
    }
    before_main
};

pub struct Signals {
    /// Readable while a signal waits.
    queue: OwnedFd,
    original_mask: sigset_t,
    audience: Arc<Audience>,
    program: Cell<Option<Pid>>,
}

/// Who else may get a signal.
struct Audience {
    in_our_group: Option<Witness>,
    apart: Option<Witness>,
    /// The program's process writes its id here before it begins.
    program: OwnedFd,
}

pub struct Signal {
    number: c_int,
    /// Whether it went to the program too.
    is_shared: bool,
}

fn only(signal: c_int) -> Set {
    1 << (signal - 1)
}

fn set_of(signals: impl IntoIterator<Item = c_int>) -> sigset_t {
    // SAFETY: the set is initialised before it is added to.
    unsafe {
        let mut set = std::mem::zeroed();
        libc::sigemptyset(&mut set);
        signals.into_iter().for_each(|signal| _ = libc::sigaddset(&mut set, signal));
        set
    }
}

fn queue_of(signals: impl IntoIterator<Item = c_int>) -> io::Result<OwnedFd> {
    // SAFETY: the set is initialised, and a new descriptor is ours.
    unsafe {
        match libc::signalfd(-1, &set_of(signals), libc::SFD_CLOEXEC) {
            -1 => Err(io::Error::last_os_error()),
            descriptor => Ok(OwnedFd::from_raw_fd(descriptor)),
        }
    }
}

/// Those of the forwarded signals that wait to be taken.
fn waiting() -> Set {
    let mut set = set_of([]);
    // SAFETY: the set is initialised.
    unsafe {
        libc::sigpending(&mut set);
        forwarded().filter(|signal| libc::sigismember(&set, *signal) == 1).map(only).sum()
    }
}

fn take(signals: impl IntoIterator<Item = c_int>) -> impl Iterator<Item = siginfo_t> {
    let set = set_of(signals);
    // SAFETY: zeroes are a valid `siginfo_t`, and a time of none.
    std::iter::from_fn(move || unsafe {
        let mut info = std::mem::zeroed();
        (libc::sigtimedwait(&set, &mut info, &std::mem::zeroed()) > 0).then_some(info)
    })
}

impl Signals {
    /// Call this before starting any thread, so that all of them block these signals.
    pub fn take_over() -> io::Result<Self> {
        let mut original_mask = set_of([]);
        // SAFETY: the sets are initialised.
        unsafe {
            // If our parent left it ignored, the program's status would be thrown away.
            libc::signal(SIGCHLD, libc::SIG_DFL);
            libc::pthread_sigmask(libc::SIG_BLOCK, &set_of(forwarded().chain(KEPT)), &mut original_mask);
        }
        let queue = queue_of(forwarded().chain(KEPT))?;
        let program = rustix::event::eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        // Without them a signal may arrive twice, which is no reason not to run.
        let [in_our_group, apart] = [Post::InOurGroup, Post::Apart].map(|post| Witness::start(post).ok());
        let audience = Arc::new(Audience { in_our_group, apart, program });
        Ok(Self { queue, original_mask, audience, program: Cell::new(None) })
    }

    /// Starts `command` with the signals blocked and ignored that culprit was started with.
    pub fn hand_back_to(&self, command: &mut Command) {
        let (mask, ignored, audience) = (self.original_mask, *IGNORED, self.audience.clone());
        // SAFETY: it makes only system calls.
        unsafe {
            command.pre_exec(move || {
                let _ = rustix::io::write(&audience.program, &u64::from(std::process::id()).to_ne_bytes());
                // What they have had so far came before there was a program to get it.
                audience.witnesses().for_each(|witness| _ = witness.has_had(Set::MAX));
                for signal in [SIGPIPE, SIGCHLD].into_iter().filter(|signal| ignored & only(*signal) != 0) {
                    libc::signal(signal, libc::SIG_IGN);
                }
                libc::pthread_sigmask(libc::SIG_SETMASK, &mask, std::ptr::null_mut());
                Ok(())
            });
        }
    }

    /// A signal that came to culprit alone takes a moment to be sure of.
    pub fn pending(&self) -> impl Iterator<Item = Signal> {
        take(KEPT).for_each(drop);
        let (signals, is_in_our_group) = (waiting(), self.program_is_in_our_group());
        let (near, far) = (&self.audience.in_our_group, &self.audience.apart);
        let (witness, other) = if is_in_our_group { (near, far) } else { (far, near) };
        let ask = |witness: &Option<Witness>| witness.as_ref().filter(|_| signals != 0)?.has_had(signals);
        let mut shared = 0;
        for _ in 0..PAUSES {
            match ask(witness) {
                Some(had) => shared |= had,
                None => break,
            }
            if shared == signals {
                break;
            }
            std::thread::sleep(PAUSE);
        }
        // Two that come close together may be one for us and two for the witness, which must keep none for later.
        let mut taken = Vec::new();
        loop {
            taken.extend(take(forwarded().filter(|signal| signals & only(*signal) != 0)));
            match ask(witness) {
                Some(had @ 1..) => shared |= had,
                _ => break,
            }
        }
        ask(other);
        taken.into_iter().map(move |info| {
            // The terminal signals its whole foreground group, so those need no witness.
            let number = info.si_signo;
            let from_terminal = info.si_code == libc::SI_KERNEL && matches!(number, SIGINT | SIGQUIT | SIGWINCH);
            Signal { number, is_shared: shared & only(number) != 0 || (from_terminal && is_in_our_group) }
        })
    }

    fn program_is_in_our_group(&self) -> bool {
        let mut id = [0; size_of::<u64>()];
        if self.program.get().is_none() && rustix::io::read(&self.audience.program, &mut id).is_ok() {
            self.program.set(Pid::from_raw(u64::from_ne_bytes(id) as i32));
        }
        // In a container whose group began outside it, a group's id is zero, which only libc can give.
        // SAFETY: neither has a precondition.
        self.program.get().is_some_and(|pid| unsafe { libc::getpgid(pid.as_raw_pid()) == libc::getpgrp() })
    }
}

impl Audience {
    fn witnesses(&self) -> impl Iterator<Item = &Witness> {
        self.in_our_group.iter().chain(&self.apart)
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.queue.as_fd()
    }
}

impl Signal {
    /// Does nothing if the program has it already.
    pub fn forward_to(&self, pid: u32) {
        if !self.is_shared {
            // SAFETY: the process is our child and has not been reaped, so the id is still its own.
            unsafe { libc::kill(pid as libc::pid_t, self.number) };
        }
    }

    /// For SIGQUIT, whether the program has yet to get it. It does once it has been looked at.
    pub fn quits(&self) -> Option<bool> {
        (self.number == SIGQUIT).then_some(!self.is_shared)
    }

    /// For a request to stop, whether it is a person's and so should take effect at once.
    pub fn asks_to_stop(&self) -> Option<bool> {
        let is_request =
            matches!(self.number, SIGINT | SIGQUIT | SIGTERM | SIGHUP) && *IGNORED & only(self.number) == 0;
        is_request.then_some(matches!(self.number, SIGINT | SIGQUIT))
    }
}

/// Ends as the program did, so that whoever started culprit sees the same.
pub fn die_of(signal: c_int) -> ExitCode {
    // A core file of ours would only overwrite the program's.
    let _ = rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable);
    // SAFETY: nothing of ours is left to run.
    unsafe {
        libc::signal(signal, libc::SIG_DFL);
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &set_of([signal]), std::ptr::null_mut());
        libc::raise(signal);
    }
    // A container's first process cannot kill itself.
    ExitCode::from(128 + signal as u8)
}

/// Call this after starting the program, which keeps the limit it was given. Says how many processes can then be
/// watched, with descriptors left for a rescue.
pub fn raise_descriptor_limit() -> usize {
    const FOR_EACH: u64 = 4;
    const KEPT_BACK: u64 = 32;
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    (getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX).saturating_sub(KEPT_BACK) / FOR_EACH).max(1) as usize
}
