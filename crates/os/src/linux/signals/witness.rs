//! Tells a signal that was sent to culprit alone from one that went to others too. The kernel does not say which it
//! was, so a process that nobody has a reason to signal by itself stands by, and is asked whether it got the same.
//!
//! `pkill`, `pkill -f` and `pidof` must not take it for culprit. So it is this program as run by the dynamic loader,
//! with another name, command line and executable.

use super::raw::{set_handler, set_of};
use crate::process::{own_executable, tie_to_this_thread};
use libc::{SIGALRM, SIGHUP, SIGINT, SIGPWR, SIGQUIT, SIGTERM, SIGURG, SIGUSR1, SIGUSR2, SIGWINCH, SIGXCPU, c_int};
use rustix::event::{PollFd, PollFlags};
use std::collections::HashMap;
use std::ffi::{CStr, OsStr};
use std::fs::File;
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::{FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

const NAME: &CStr = c"signal-witness";
const VARIABLE: &str = "CULPRIT_SIGNAL_WITNESS";
/// A signal that culprit has not asked about by then was not sent to culprit.
const REMEMBERED_FOR: Duration = Duration::from_secs(2);
const PATIENCE: Duration = Duration::from_secs(2);

/// A bit for each signal.
pub type Set = u64;

pub fn only(signal: c_int) -> Set {
    1 << (signal - 1)
}

/// Schedulers and container images choose their own signals for warning and stopping a job.
pub fn forwarded() -> impl Iterator<Item = c_int> {
    let named = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGXCPU, SIGURG, SIGWINCH, SIGPWR];
    named.into_iter().chain(libc::SIGRTMIN()..=libc::SIGRTMAX())
}

/// Readable while one of these signals waits.
pub fn queue_of(signals: impl IntoIterator<Item = c_int>) -> io::Result<OwnedFd> {
    // SAFETY: the set is initialised, and a new descriptor is ours.
    unsafe {
        match libc::signalfd(-1, &set_of(signals), libc::SFD_CLOEXEC) {
            -1 => Err(io::Error::last_os_error()),
            descriptor => Ok(OwnedFd::from_raw_fd(descriptor)),
        }
    }
}

pub fn take(signals: impl IntoIterator<Item = c_int>) -> impl Iterator<Item = libc::siginfo_t> {
    let set = set_of(signals);
    // SAFETY: zeroes are a valid `siginfo_t`, and a time of none.
    std::iter::from_fn(move || unsafe {
        let mut info = std::mem::zeroed();
        (libc::sigtimedwait(&set, &mut info, &std::mem::zeroed()) > 0).then_some(info)
    })
}

pub struct Witness {
    process: Child,
    socket: UnixStream,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Placement {
    InOurGroup,
    /// Only a signal to every process, as of a cgroup, comes here.
    Apart,
}

impl Witness {
    /// The caller has blocked the signals, and the witness inherits that.
    pub fn start(placement: Placement) -> io::Result<Self> {
        let (socket, other_end) = UnixStream::pair()?;
        socket.set_read_timeout(Some(PATIENCE))?;
        // SAFETY: no preconditions.
        let loader = crate::library::file_at(unsafe { libc::getauxval(libc::AT_BASE) } as usize);
        let mut command = Command::new(loader.ok_or(io::ErrorKind::Unsupported)?);
        command.arg0(OsStr::from_bytes(NAME.to_bytes())).arg("/proc/self/fd/0");
        // It holds none of the job's secrets, and keeps no disk busy.
        let libraries = std::env::var_os("LD_LIBRARY_PATH").map(|path| ("LD_LIBRARY_PATH", path));
        command.env_clear().envs(libraries).env(VARIABLE, "1").current_dir("/");
        command.stdin(File::open(own_executable())?).stdout(OwnedFd::from(other_end)).stderr(Stdio::null());
        tie_to_this_thread(&mut command);
        if placement == Placement::Apart {
            // SAFETY: it is one system call.
            unsafe { command.pre_exec(|| Ok(rustix::process::setsid().map(drop)?)) };
        }
        Ok(Self { process: command.spawn()?, socket })
    }

    /// Which of `signals` it has had lately. It then forgets them. This may be called between `fork` and `exec`.
    pub fn has_had(&self, signals: Set) -> Option<Set> {
        let (mut socket, mut answer) = (&self.socket, [0; size_of::<Set>()]);
        let sent = rustix::net::send(socket, &signals.to_ne_bytes(), rustix::net::SendFlags::NOSIGNAL);
        if sent.is_err() || socket.read_exact(&mut answer).is_err() {
            // A late answer would pass for that to the next question.
            let _ = socket.shutdown(Shutdown::Both);
            return None;
        }
        Some(Set::from_ne_bytes(answer))
    }
}

impl Drop for Witness {
    /// A container's first process may never collect an orphan.
    fn drop(&mut self) {
        if let Ok(None) = self.process.try_wait() {
            let _ = self.process.kill().and_then(|()| self.process.wait());
        }
    }
}

/// Does not return if this process was started as a witness.
pub fn serve_if_asked() {
    if std::env::var_os(VARIABLE).is_some() {
        let _ = serve();
        std::process::exit(0);
    }
}

fn serve() -> io::Result<()> {
    // SAFETY: the name ends in a null, and nothing else in this process uses the socket on its stdout.
    let mut socket = unsafe {
        libc::prctl(libc::PR_SET_NAME, NAME.as_ptr());
        // A stopped witness could not answer.
        for signal in [libc::SIGPIPE, libc::SIGTSTP, libc::SIGTTIN, libc::SIGTTOU] {
            set_handler(signal, libc::SIG_IGN, 0);
        }
        UnixStream::from_raw_fd(libc::STDOUT_FILENO)
    };
    let (queue, mut had) = (queue_of(forwarded())?, HashMap::new());
    loop {
        let mut sources = [PollFd::new(&socket, PollFlags::IN), PollFd::new(&queue, PollFlags::IN)];
        let _ = rustix::event::poll(&mut sources, None);
        let is_asked = !sources[0].revents().is_empty();
        had.extend(take(forwarded()).map(|info| (only(info.si_signo), Instant::now())));
        if is_asked {
            let mut question = [0; size_of::<Set>()];
            socket.read_exact(&mut question)?;
            let asked = had.extract_if(|signal, _| signal & Set::from_ne_bytes(question) != 0);
            let answer: Set = asked.filter(|(_, when)| when.elapsed() < REMEMBERED_FOR).map(|(signal, _)| signal).sum();
            socket.write_all(&answer.to_ne_bytes())?;
        }
    }
}
