//! Our file descriptors, in a table that is the program's. It may close them all, give their numbers to files of its
//! own, or use up the rest.

use super::channel::Channel;
use super::shared_memory;
use crate::sync::Mutex;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use std::fs::File;
use std::io;
use std::mem::ManuallyDrop;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, IntoRawFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

/// Ours end near this number. Going higher would only make the kernel's table larger.
const CEILING: u64 = 1024;
const ROOM: u64 = 32;

/// How many files this process may have open.
pub fn limit() -> u64 {
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
}

/// Fails if the limit cannot be raised to `count`.
pub fn require(count: u64) -> io::Result<()> {
    let is_short = getrlimit(Resource::Nofile).maximum.is_some_and(|most| most < count);
    if is_short { Err(rustix::io::Errno::MFILE.into()) } else { Ok(()) }
}

/// Raises the limit as far as it goes, and gives it.
pub fn raise_limit() -> u64 {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    limit()
}

pub fn are_used_up(error: &io::Error) -> bool {
    error.raw_os_error() == Some(libc::EMFILE)
}

/// The number by which the driver and C know a file. A new one has the lowest that is free.
pub fn number(file: &File) -> usize {
    file.as_raw_fd() as usize
}

pub fn into_number(file: File) -> i32 {
    file.into_raw_fd()
}

/// # Safety
/// The number is that of an open file, which nothing else will close.
pub unsafe fn from_number(number: i32) -> File {
    // SAFETY: the caller's promise.
    unsafe { File::from_raw_fd(number) }
}

/// Moves a descriptor away from the low numbers, which a program expects to get back once it has closed them.
pub fn out_of_the_way(file: File) -> File {
    let lowest = limit().min(CEILING).saturating_sub(ROOM).max(3) as i32;
    if file.as_raw_fd() >= lowest {
        return file;
    }
    rustix::io::fcntl_dupfd_cloexec(&file, lowest).map_or(file, File::from)
}

/// A pipe that holds as little as it can, and that is never closed, since its path must not come to mean another file.
pub struct NarrowPipe {
    pub reader: ManuallyDrop<File>,
    /// For a writer in this process.
    pub path: String,
    pub capacity: u64,
}

impl NarrowPipe {
    pub fn new() -> io::Result<Self> {
        let reader = ManuallyDrop::new(out_of_the_way(OwnedFd::from(io::pipe()?.0).into()));
        // The kernel rounds this up to one page.
        rustix::pipe::fcntl_setpipe_size(&*reader, 1)?;
        let capacity = rustix::pipe::fcntl_getpipe_size(&*reader)? as u64;
        Ok(Self { path: format!("/proc/self/fd/{}", reader.as_raw_fd()), reader, capacity })
    }
}

/// A file that is used only while its number still means that file.
pub struct Kept<T: AsFd> {
    file: ManuallyDrop<T>,
    identity: (u64, u64),
    is_closed: AtomicBool,
}

/// The same for a file in every process, and for no other file.
pub fn identity(file: impl AsFd) -> io::Result<(u64, u64)> {
    Ok(rustix::fs::fstat(file).map(|status| (status.st_dev, status.st_ino))?)
}

impl<T: AsFd + From<File>> Kept<T> {
    pub fn new(file: File) -> io::Result<Self> {
        let file = out_of_the_way(file);
        Ok(Self { identity: identity(&file)?, file: ManuallyDrop::new(file.into()), is_closed: false.into() })
    }
}

/// These may be called from a signal handler, and in a forked child.
impl<T: AsFd> Kept<T> {
    pub fn get(&self) -> Option<&T> {
        (!self.is_closed.load(Ordering::Acquire) && identity(&*self.file).ok() == Some(self.identity))
            .then_some(&*self.file)
    }

    pub fn close(&self) {
        if let Some(file) = self.get()
            && !self.is_closed.swap(true, Ordering::AcqRel)
        {
            // SAFETY: it is ours, and is never handed out again.
            unsafe { libc::close(file.as_fd().as_raw_fd()) };
        }
    }
}

impl<T: AsFd> Drop for Kept<T> {
    fn drop(&mut self) {
        self.close();
    }
}

/// Once the program has closed our end, the other is as good as gone.
impl Kept<Channel> {
    pub fn ring(&self) {
        self.get().into_iter().for_each(Channel::ring);
    }

    pub fn closes_within(&self, timeout: Duration) -> bool {
        self.get().is_none_or(|channel| channel.closes_within(timeout))
    }
}

/// Descriptors that are held so that some can be had when the program has used up the rest.
pub struct Spare(Mutex<Vec<Kept<File>>>);

impl Spare {
    /// The driver opens files of its own to export memory, and keeps some.
    const COUNT: usize = 4;

    pub fn take() -> Self {
        Self(Mutex::new(Self::take_some()))
    }

    fn take_some() -> Vec<Kept<File>> {
        (0..Self::COUNT).map_while(|_| shared_memory::new("culprit-spare").and_then(Kept::new).ok()).collect()
    }

    pub fn lend<T>(&self, work: impl FnOnce() -> T) -> T {
        self.0.lock().clear();
        let result = work();
        *self.0.lock() = Self::take_some();
        result
    }
}
