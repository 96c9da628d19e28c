//! Holds back another process's `open` of a file.

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::inotify;
use rustix::io::retry_on_intr;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::time::Duration;

/// `F_SETSIG`, which libc lacks.
const SET_SIGNAL: i32 = 10;
/// The kernel lets the other process go on after 45 s, unless it has been set otherwise.
pub const LONGEST_HOLD: Duration = Duration::from_secs(40);

/// Has `start` start a process that opens the file twice, and holds it back at the second time, until the file is released
/// or closed. It also says whether that has worked.
pub fn hold_second_open<T>(file: &File, start: impl FnOnce() -> io::Result<T>) -> io::Result<(T, bool)> {
    let watcher = inotify::init(inotify::CreateFlags::CLOEXEC)?;
    inotify::add_watch(&watcher, super::shared_memory::path_of(file), inotify::WatchFlags::CLOSE_NOWRITE)?;
    let (started, patience) = (start()?, Timespec { tv_sec: 5, tv_nsec: 0 });
    let closed = retry_on_intr(|| poll(&mut [PollFd::new(&watcher, PollFlags::IN)], Some(&patience)));
    // The news comes a moment before the file has been let go of.
    let attempt = |pause| {
        std::thread::sleep(Duration::from_millis(pause));
        hold(file)
    };
    Ok((started, closed == Ok(1) && [0, 1, 10].into_iter().any(attempt)))
}

/// It fails if another has the file open.
fn hold(file: &File) -> bool {
    // SAFETY: these take only numbers. The kernel tells us of each waiter by a signal, so that is one which is ignored.
    unsafe {
        libc::fcntl(file.as_raw_fd(), SET_SIGNAL, libc::SIGURG) == 0
            && libc::fcntl(file.as_raw_fd(), libc::F_SETLEASE, libc::F_WRLCK) == 0
    }
}

pub fn release(file: &File) {
    // SAFETY: it takes only numbers.
    unsafe { libc::fcntl(file.as_raw_fd(), libc::F_SETLEASE, libc::F_UNLCK) };
}
