//! Signals sent to culprit are the program's. It gets each once, as it would without culprit.

use super::raw::{change_mask, every_signal, handler_of, has, raise, set_default, set_handler, set_of};
use super::witness::{self, Placement, Set, Witness, forwarded, only, queue_of, take};
use libc::{SIG_IGN, SIGCHLD, SIGHUP, SIGINT, SIGPIPE, SIGQUIT, SIGTERM, SIGWINCH, SIGXFSZ, c_int, sigset_t};
use rustix::event::EventfdFlags;
use rustix::process::Pid;
use std::cell::Cell;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

/// `timeout`, systemd and Slurm signal one process after another, so the witness may get its turn later than we do.
/// Counting pauses, and not time, also gives the sender its chance after the whole machine has stalled.
const PAUSES: u32 = 8;
const PAUSE: Duration = Duration::from_millis(10);

/// SIGCHLD only wakes us. With SIGXFSZ blocked, a file that is too large is an error rather than our death.
const KEPT: [c_int; 2] = [SIGCHLD, SIGXFSZ];

/// The signals that culprit was started with ignored.
static IGNORED: LazyLock<Set> =
    LazyLock::new(|| every_signal().filter(|it| handler_of(*it) == SIG_IGN).map(only).sum());

/// A program that uses [`Signals`] calls this [at load](crate::at_load). By `main`, Rust's runtime has changed SIGPIPE.
pub fn before_main() {
    witness::serve_if_asked();
    LazyLock::force(&IGNORED);
}

pub struct Signals {
    /// Readable while a signal waits.
    queue: OwnedFd,
    original_mask: sigset_t,
    recipients: Arc<Recipients>,
    program: Cell<Option<Pid>>,
}

/// Who else may get a signal.
struct Recipients {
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

/// Those of the forwarded signals that wait to be taken.
fn waiting() -> Set {
    let mut set = set_of([]);
    // SAFETY: the set is initialised.
    unsafe { libc::sigpending(&mut set) };
    forwarded().filter(|signal| has(&set, *signal)).map(only).sum()
}

impl Signals {
    /// Call this before starting any thread, so that all of them block these signals.
    pub fn take_over() -> io::Result<Self> {
        // If our parent left it ignored, the program's status would be thrown away.
        set_default(SIGCHLD);
        let original_mask = change_mask(libc::SIG_BLOCK, &set_of(forwarded().chain(KEPT)));
        let queue = queue_of(forwarded().chain(KEPT))?;
        let program = rustix::event::eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        // Without them a signal may arrive twice, which is no reason not to run.
        let [in_our_group, apart] =
            [Placement::InOurGroup, Placement::Apart].map(|placement| Witness::start(placement).ok());
        let recipients = Arc::new(Recipients { in_our_group, apart, program });
        Ok(Self { queue, original_mask, recipients, program: Cell::new(None) })
    }

    /// Starts `command` with the signals blocked and ignored that culprit was started with.
    pub fn hand_back_to(&self, command: &mut Command) {
        let (mask, ignored, recipients) = (self.original_mask, *IGNORED, self.recipients.clone());
        // SAFETY: it makes only system calls.
        unsafe {
            command.pre_exec(move || {
                let _ = rustix::io::write(&recipients.program, &u64::from(std::process::id()).to_ne_bytes());
                // What they have had so far came before there was a program to get it.
                let witnesses = recipients.in_our_group.iter().chain(&recipients.apart);
                witnesses.for_each(|witness| _ = witness.has_had(Set::MAX));
                for signal in [SIGPIPE, SIGCHLD].into_iter().filter(|signal| ignored & only(*signal) != 0) {
                    set_handler(signal, SIG_IGN, 0);
                }
                change_mask(libc::SIG_SETMASK, &mask);
                Ok(())
            });
        }
    }

    /// A signal that came to culprit alone takes a moment to be sure of.
    pub fn pending(&self) -> impl Iterator<Item = Signal> {
        take(KEPT).for_each(drop);
        let (signals, is_in_our_group) = (waiting(), self.program_is_in_our_group());
        let (near, far) = (&self.recipients.in_our_group, &self.recipients.apart);
        let (witness, other) = if is_in_our_group { (near, far) } else { (far, near) };
        let ask = |witness: &Option<Witness>| witness.as_ref().filter(|_| signals != 0)?.has_had(signals);
        let mut shared = 0;
        for _ in 0..PAUSES {
            let Some(had) = ask(witness) else { break };
            shared |= had;
            if shared == signals {
                break;
            }
            std::thread::sleep(PAUSE);
        }
        // Two that come close together may be one for us and two for the witness, which must keep none for later.
        let mut taken = Vec::new();
        loop {
            taken.extend(take(forwarded().filter(|signal| signals & only(*signal) != 0)));
            let Some(had @ 1..) = ask(witness) else { break };
            shared |= had;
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
        if self.program.get().is_none() && rustix::io::read(&self.recipients.program, &mut id).is_ok() {
            self.program.set(Pid::from_raw(u64::from_ne_bytes(id) as i32));
        }
        // In a container whose group began outside it, a group's id is zero, which only libc can give.
        // SAFETY: neither has a precondition.
        self.program.get().is_some_and(|pid| unsafe { libc::getpgid(pid.as_raw_pid()) == libc::getpgrp() })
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
    set_default(signal);
    change_mask(libc::SIG_UNBLOCK, &set_of([signal]));
    raise(signal);
    // A container's first process cannot kill itself.
    ExitCode::from(128 + signal as u8)
}
