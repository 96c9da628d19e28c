//! Processes: what can be seen of others, starting and ending them, and this one's own end.

use rustix::process::{
    Pid, Signal, getpid, getppid, getpriority_process, kill_process, set_parent_process_death_signal,
    setpriority_process,
};
use std::collections::HashSet;
use std::ffi::c_int;
use std::ops::Range;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::{fs, io};

/// A range of a process's addresses.
pub struct Mapping {
    pub range: Range<u64>,
    is_readable: bool,
    /// The second half of its file's [identity](super::descriptors::identity).
    pub file: u64,
    pub path: String,
}

impl Mapping {
    /// Whether the host can read it, and it is not the GPU's own.
    pub fn is_hosts(&self) -> bool {
        self.is_readable && !["/dev/nvidia", "/dev/dxg", "/dmabuf"].iter().any(|it| self.path.contains(it))
    }

    /// Whether only a process that has started CUDA maps this.
    pub fn shows_cuda_has_started(&self) -> bool {
        ["/dev/nvidia-uvm", "/dev/dxg"].iter().any(|it| self.path.contains(it))
    }
}

fn read(pid: u32, file: &str) -> io::Result<String> {
    Ok(String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/{file}"))?).into_owned())
}

/// In order. A process that is ending has none.
pub fn mappings(pid: u32) -> io::Result<Vec<Mapping>> {
    let parse = |line: &str| {
        let mut fields = line.splitn(6, ' ');
        let (start, end) = fields.next()?.split_once('-')?;
        Some(Mapping {
            range: u64::from_str_radix(start, 16).ok()?..u64::from_str_radix(end, 16).ok()?,
            is_readable: fields.next()?.starts_with('r'),
            file: fields.nth(2)?.parse().ok()?,
            path: fields.next().unwrap_or_default().trim_start().trim_end_matches(" (deleted)").into(),
        })
    };
    Ok(read(pid, "maps")?.lines().filter_map(parse).collect())
}

/// The ids that name the entries of a folder in `/proc`.
pub(super) fn ids_in(folder: &str) -> impl Iterator<Item = u32> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

/// The processes that were started with this text in their environment.
pub fn with_in_environment(text: &str) -> impl Iterator<Item = u32> {
    ids_in("/proc").filter(move |pid| read(*pid, "environ").is_ok_and(|all| all.contains(text)))
}

/// With the process itself.
pub fn descendants(root: u32) -> HashSet<u32> {
    let (mut found, mut waiting) = (HashSet::new(), vec![root]);
    while let Some(pid) = waiting.pop() {
        for thread in found.insert(pid).then(|| ids_in(&format!("/proc/{pid}/task"))).into_iter().flatten() {
            let children = read(pid, &format!("task/{thread}/children")).unwrap_or_default();
            waiting.extend(children.split_whitespace().filter_map(|child| child.parse::<u32>().ok()));
        }
    }
    found
}

pub fn parent_of(pid: u32) -> Option<u32> {
    // The program's name comes before, in brackets, and may hold anything.
    read(pid, "stat").ok()?.rsplit_once(')')?.1.split_whitespace().nth(1)?.parse().ok()
}

pub fn name_of(pid: u32) -> Option<String> {
    Some(read(pid, "comm").ok()?.trim().to_owned())
}

pub fn executable_of(pid: u32) -> Option<PathBuf> {
    fs::read_link(format!("/proc/{pid}/exe")).ok()
}

/// Opens this process's program even if its file has been replaced. To another process it means that one's.
pub fn own_executable() -> &'static Path {
    Path::new("/proc/self/exe")
}

#[derive(Clone, Copy)]
pub enum End {
    /// It may tidy up, or refuse.
    Terminate,
    /// As by Ctrl-\.
    Quit,
    Kill,
}

pub fn end(pid: u32, how: End) {
    let signal = [Signal::TERM, Signal::QUIT, Signal::KILL][how as usize];
    let _ = Pid::from_raw(pid as i32).map(|pid| kill_process(pid, signal));
}

/// Lets others go first, but not so far that a busy machine would starve it.
pub fn lower_priority(pid: u32) {
    let (pid, own) = (Pid::from_raw(pid as i32), getpriority_process(None).unwrap_or_default());
    let _ = setpriority_process(pid, own + 5);
}

/// The signal that ended a process, if one did.
pub fn signal_of(status: &ExitStatus) -> Option<i32> {
    status.signal()
}

/// Whether a process could not be started for want of room, through no fault of its program's.
pub fn lacked_resources(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE | libc::EAGAIN | libc::ENOMEM))
}

/// Collects the main thread's children that have ended, and gives the status of `root` if it is among them. The others
/// are orphans, which a container's first process inherits. Our helpers are the children of other threads.
pub fn reap(root: u32) -> io::Result<Option<ExitStatus>> {
    let (mut status, mut roots) = (0, None);
    loop {
        // SAFETY: the pointer is to a local.
        match unsafe { libc::waitpid(-1, &mut status, libc::WNOHANG | libc::__WNOTHREAD) } {
            -1 if roots.is_none() => return Err(io::Error::last_os_error()),
            -1 | 0 => return Ok(roots),
            pid if pid as u32 == root => roots = Some(ExitStatus::from_raw(status)),
            _ => {}
        }
    }
}

/// Has the process killed when the thread that starts it ends, even if that is before it has begun.
pub fn tie_to_this_thread(command: &mut Command) {
    let parent = getpid();
    // SAFETY: it makes only system calls.
    unsafe {
        command.pre_exec(move || {
            let _ = set_parent_process_death_signal(Some(Signal::KILL));
            if getppid() != Some(parent) {
                exit_now(1);
            }
            Ok(())
        });
    }
}

/// Runs no exit handlers.
pub fn exit_now(status: i32) -> ! {
    // SAFETY: it takes no pointer.
    unsafe { libc::_exit(status) }
}

/// Exit handlers run last to first.
pub fn at_exit(handler: extern "C" fn()) {
    // SAFETY: the C library runs it before it unloads the library that it is in.
    unsafe { libc::atexit(handler) };
}

/// Also runs `handler` before `_exit` and `exec`, which run no exit handlers, if the preloaded library is there.
pub fn at_any_exit(handler: extern "C" fn()) {
    type Register = extern "C" fn(extern "C" fn());
    // SAFETY: the function has this signature.
    unsafe { super::library::Library::GLOBAL.function::<Register>(c"culprit_before_leaving") }
        .inspect(|it| it(handler));
}

/// # Safety
/// The handler makes only async-signal-safe calls.
pub unsafe fn in_forked_child(handler: unsafe extern "C" fn()) {
    // SAFETY: the caller's promise, and the C library forgets the handler if its library is unloaded.
    unsafe { libc::pthread_atfork(None, None, Some(handler)) };
}

/// For work in the middle of the program's own, which must not see its `errno` change.
pub fn keeping_errno<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: each thread has an `errno`.
    let (errno, result): (c_int, T) = (unsafe { libc::__errno_location().read() }, work());
    // SAFETY: as above.
    unsafe { libc::__errno_location().write(errno) };
    result
}
