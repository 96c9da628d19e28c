//! This process's threads.

use super::signals::{CRASHES, change_mask, every_signal, set_of};
use std::cell::Cell;
use std::ffi::c_void;
use std::ops::Range;
use std::thread::JoinHandle;

thread_local! {
    // No destructors, so that these work in the program's static destructors.
    static ID: Cell<u32> = const { Cell::new(0) };
    static STACK: Cell<(u64, u64)> = const { Cell::new((0, 0)) };
}

#[inline]
pub fn id() -> u32 {
    if ID.get() == 0 {
        // SAFETY: no preconditions. The system call, because glibc's wrapper is recent.
        ID.set(unsafe { libc::syscall(libc::SYS_gettid) } as u32);
    }
    ID.get()
}

/// For the thread that survives a `fork`.
pub fn forget_id() {
    ID.set(0);
}

/// This thread's stack, or nothing if [`stack`] has not been called on it. May be called from a signal handler.
#[inline]
pub fn known_stack() -> Range<u64> {
    STACK.get().0..STACK.get().1
}

#[inline]
pub fn stack() -> Range<u64> {
    if STACK.get().1 == 0 {
        let (mut start, mut bytes) = (std::ptr::null_mut(), 1);
        // SAFETY: the attributes are initialised before they are read, and destroyed once.
        unsafe {
            let mut attributes = std::mem::zeroed();
            if libc::pthread_getattr_np(libc::pthread_self(), &mut attributes) == 0 {
                libc::pthread_attr_getstack(&attributes, &mut start, &mut bytes);
                libc::pthread_attr_destroy(&mut attributes);
            }
        }
        STACK.set((start as u64, start as u64 + bytes as u64));
    }
    known_stack()
}

/// Starts a thread to which none of the program's signals can be delivered.
pub fn spawn_without_signals<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> std::io::Result<JoinHandle<T>> {
    let before = change_mask(libc::SIG_SETMASK, &set_of(every_signal()));
    let thread = std::thread::Builder::new().name("culprit".into()).spawn(|| {
        let _hidden = crate::sanitizer::hide();
        work()
    });
    change_mask(libc::SIG_SETMASK, &before);
    thread
}

/// From now on this thread gets only the signals that its own instructions raise.
pub fn leave_signals_to_the_program() {
    let is_own = |signal: &i32| *signal == libc::SIGTRAP || CRASHES.iter().any(|(crash, _)| crash == signal);
    change_mask(libc::SIG_BLOCK, &set_of(every_signal().filter(|signal| !is_own(signal))));
}

/// Starts a thread that foreign code may end by unwinding, which one of Rust's would not survive.
pub fn spawn_foreign(routine: extern "C" fn(*mut c_void) -> *mut c_void, argument: usize) {
    // SAFETY: the routine is safe to call with any argument.
    unsafe {
        let mut thread = std::mem::zeroed();
        if libc::pthread_create(&mut thread, std::ptr::null(), routine, argument as _) == 0 {
            libc::pthread_detach(thread);
        }
    }
}

/// Names the calling thread's processor time, for any thread to read. Never zero.
pub fn own_clock() -> Option<i32> {
    let mut clock = 0;
    // SAFETY: the thread is this one, and the pointer is to a local.
    (unsafe { libc::pthread_getcpuclockid(libc::pthread_self(), &mut clock) } == 0).then_some(clock)
}

/// Absent once the clock's thread has ended.
pub fn read_clock(clock: i32) -> Option<(i64, i64)> {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is to a local.
    (clock != 0 && unsafe { libc::clock_gettime(clock, &mut time) } == 0).then_some((time.tv_sec, time.tv_nsec))
}

pub(super) struct Thread {
    pub id: u32,
    pub name: String,
    pub is_asleep: bool,
    /// A bit for each signal, from 1.
    pub blocked: u64,
}

pub(super) fn all() -> impl Iterator<Item = Thread> {
    super::process::ids_in("/proc/self/task").map(|id| {
        let status = std::fs::read_to_string(format!("/proc/self/task/{id}/status")).unwrap_or_default();
        let field = |name| status.lines().find_map(|line| line.strip_prefix(name)).unwrap_or_default().trim();
        let blocked = u64::from_str_radix(field("SigBlk:"), 16).unwrap_or(0);
        Thread { id, name: field("Name:").into(), is_asleep: field("State:").starts_with('S'), blocked }
    })
}
