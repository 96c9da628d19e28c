//! Holds back another process's `open` of a file.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::time::Duration;

/// `F_SETSIG`, which libc lacks.
const SET_SIGNAL: i32 = 10;
/// The kernel lets the other process go on after 45 s, unless it has been set otherwise.
pub const LONGEST_HOLD: Duration = Duration::from_secs(40);

/// From now on, whoever opens the file waits until it is released or closed. It fails if another has the file open.
pub fn hold(file: &File) -> bool {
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
