//! Lets a process exit cleanly after a core dump.
//!
//! The driver loads its debugger library to write the dump, and its event threads go on using that library for a
//! moment after the program has its error. At exit the library's destructors run first, and those threads then crash
//! or corrupt the heap. So the exit waits for them to go quiet. One that crashes all the same is ended alone.

use super::raw::{action, install, set_action};
use crate::names::DRIVER_EVENT_THREAD;
use crate::{process, stdio, threads};
use libc::{SIGSEGV, c_int, c_void, siginfo_t};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

const QUIET: Duration = Duration::from_millis(250);
const LONGEST_WAIT: Duration = Duration::from_secs(3);
/// How long the exit may take after such a crash. The thread may have held a lock that the exit needs.
const LONGEST_EXIT: Duration = Duration::from_secs(5);

static PROGRAMS_OWN: OnceLock<libc::sigaction> = OnceLock::new();
static CRASHED: AtomicBool = AtomicBool::new(false);

unsafe extern "C" {
    fn on_exit(handler: extern "C" fn(status: c_int, argument: *mut c_void), argument: *mut c_void) -> c_int;
}

/// Exit handlers run last to first, so call this after the debugger library may have registered any.
pub fn guard_exit() {
    // SAFETY: the library is never unloaded.
    unsafe { on_exit(arm, std::ptr::null_mut()) };
}

extern "C" fn arm(status: c_int, _: *mut c_void) {
    if PROGRAMS_OWN.set(action(SIGSEGV)).is_err() {
        return;
    }
    install(SIGSEGV, on_crash);
    let _ = threads::spawn_without_signals(move || {
        while !CRASHED.load(Ordering::Acquire) {
            std::thread::sleep(Duration::from_millis(20));
        }
        std::thread::sleep(LONGEST_EXIT);
        stdio::flush_all();
        process::exit_now(status);
    });
    let _ = std::panic::catch_unwind(wait_for_quiet);
}

fn wait_for_quiet() {
    let (start, mut busy_at) = (Instant::now(), Instant::now());
    while busy_at.elapsed() < QUIET && start.elapsed() < LONGEST_WAIT {
        let threads = Vec::from_iter(threads::all().filter(|thread| thread.name == DRIVER_EVENT_THREAD));
        if threads.is_empty() {
            return;
        } else if threads.iter().any(|thread| !thread.is_asleep) {
            busy_at = Instant::now();
        }
        std::thread::sleep(Duration::from_millis(2));
    }
}

extern "C" fn on_crash(signal: c_int, _: *mut siginfo_t, _: *mut c_void) {
    let mut name = [0u8; 16];
    // SAFETY: a thread's name fits in sixteen bytes, and all of these calls are async-signal-safe.
    unsafe {
        libc::prctl(libc::PR_GET_NAME, name.as_mut_ptr());
        if name.starts_with(DRIVER_EVENT_THREAD.as_bytes()) {
            CRASHED.store(true, Ordering::Release);
            libc::syscall(libc::SYS_exit, 0);
        } else if let Some(own) = PROGRAMS_OWN.get() {
            // The instruction faults again when we return.
            set_action(signal, own);
        }
    }
}
