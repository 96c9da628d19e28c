//! Our file descriptors, in a table that is the program's. It may close them all, give their numbers to files of its
//! own, or use up the rest.

use culprit_journal::Channel;
use rustix::process::{Resource, getrlimit};
use std::io;
use std::mem::ManuallyDrop;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

/// Ours end near this number. Going higher would only make the kernel's table larger.
const CEILING: u64 = 1024;
const ROOM: u64 = 32;

/// Moves a descriptor away from the low numbers, which a program expects to get back once it has closed them.
pub fn out_of_the_way(descriptor: impl Into<OwnedFd>) -> OwnedFd {
    let (descriptor, ceiling) =
        (descriptor.into(), getrlimit(Resource::Nofile).current.unwrap_or(CEILING).min(CEILING));
    let lowest = ceiling.saturating_sub(ROOM).max(3) as i32;
    if descriptor.as_raw_fd() >= lowest {
        return descriptor;
    }
    rustix::io::fcntl_dupfd_cloexec(&descriptor, lowest).unwrap_or(descriptor)
}

/// A file that is used only while its number still means that file.
pub struct Kept<T: AsFd> {
    file: ManuallyDrop<T>,
    identity: (u64, u64),
    is_closed: AtomicBool,
}

fn identity(file: impl AsFd) -> io::Result<(u64, u64)> {
    Ok(rustix::fs::fstat(file).map(|status| (status.st_dev, status.st_ino))?)
}

impl<T: AsFd + From<OwnedFd>> Kept<T> {
    pub fn new(descriptor: impl Into<OwnedFd>) -> io::Result<Self> {
        let descriptor = out_of_the_way(descriptor);
        Ok(Self {
            identity: identity(&descriptor)?,
            file: ManuallyDrop::new(descriptor.into()),
            is_closed: false.into(),
        })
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
pub struct Spare(Mutex<Vec<Kept<OwnedFd>>>);

impl Spare {
    /// The driver opens files of its own to export memory, and keeps some.
    const COUNT: usize = 4;

    pub fn new() -> Self {
        Self(Mutex::new(Self::take_some()))
    }

    fn take_some() -> Vec<Kept<OwnedFd>> {
        let take = |_| Kept::new(rustix::fs::memfd_create("culprit-spare", rustix::fs::MemfdFlags::CLOEXEC).ok()?).ok();
        (0..Self::COUNT).map_while(take).collect()
    }

    pub fn lend<T>(&self, work: impl FnOnce() -> T) -> T {
        let held = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        held().clear();
        let result = work();
        *held() = Self::take_some();
        result
    }
}
