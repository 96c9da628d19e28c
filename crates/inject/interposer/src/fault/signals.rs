//! Signals: a crash is recorded, and nothing ends the process while its arrays are being saved.

use crate::process::Process;
use crate::stacks::{self, Stack};

use libc::{SIGABRT, SIGBUS, SIGFPE, SIGHUP, SIGILL, SIGINT, SIGQUIT, SIGSEGV, SIGTERM};
use libc::{c_int, c_void, sigaction, siginfo_t};
use std::sync::OnceLock;
use std::sync::atomic::Ordering;
use std::thread::JoinHandle;

const CRASHES: [c_int; 5] = [SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT];
const FATAL: [c_int; 9] = [SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT, SIGTERM, SIGINT, SIGHUP, SIGQUIT];

pub type Handler = extern "C" fn(c_int, *mut siginfo_t, *mut c_void);

/// What the program had for each of [`FATAL`] when the rescue began. A process is rescued once.
static PROGRAMS_OWN: OnceLock<[sigaction; FATAL.len()]> = OnceLock::new();

/// Watches the crash signals that the program does not handle. Runtimes that use them for other things keep them.
pub fn catch_crashes() {
    for signal in CRASHES.into_iter().filter(|signal| action(*signal).sa_sigaction == libc::SIG_DFL) {
        install(signal, on_crash);
    }
}

/// While this lives, a fatal signal waits for the rescue and is then delivered as the program arranged.
pub struct DeferredSignals(());

impl DeferredSignals {
    pub fn new() -> Self {
        let own = PROGRAMS_OWN.get_or_init(|| FATAL.map(action));
        for (signal, own) in FATAL.into_iter().zip(own) {
            if own.sa_sigaction != libc::SIG_IGN {
                install(signal, on_deferred);
            }
        }
        Self(())
    }
}

impl Drop for DeferredSignals {
    fn drop(&mut self) {
        let ours = |signal: &c_int| action(*signal).sa_sigaction == on_deferred as Handler as usize;
        FATAL.into_iter().filter(ours).for_each(restore);
    }
}

/// Starts a thread to which none of the program's signals can be delivered.
pub fn spawn_without_signals<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> std::io::Result<JoinHandle<T>> {
    // SAFETY: both sets are initialised before they are read.
    unsafe {
        let (mut all, mut before) = (std::mem::zeroed(), std::mem::zeroed());
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
        let thread = std::thread::Builder::new().name("culprit".into()).spawn(|| {
            let _hidden = culprit_sanitizer::hide();
            work()
        });
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, std::ptr::null_mut());
        thread
    }
}

pub extern "C" fn on_crash(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    if let Some(process) = Process::existing() {
        // SAFETY: the kernel passes both. A handler that chains to us may pass null.
        if let (Some(info), Some(context)) = unsafe { (info.as_ref(), context.cast::<libc::ucontext_t>().as_ref()) } {
            record_crash(process, signal, info, context);
        }
        super::hold(process);
    }
    // SAFETY: the default action needs no handler.
    unsafe { libc::signal(signal, libc::SIG_DFL) };
    deliver_again(signal, info);
}

extern "C" fn on_deferred(signal: c_int, info: *mut siginfo_t, _: *mut c_void) {
    if let Some(process) = Process::existing() {
        super::hold(process);
    }
    restore(signal);
    deliver_again(signal, info);
}

fn record_crash(process: &Process, signal: c_int, info: &siginfo_t, context: &libc::ucontext_t) {
    let crash = &process.recorder.journal.header().crash;
    if crash.thread.compare_exchange(0, stacks::thread_id(), Ordering::AcqRel, Ordering::Acquire).is_err() {
        return;
    }
    let mut stack = Stack::default();
    process.recorder.unwinder.capture_interrupted(stacks::interrupted_registers(context), &mut stack);
    for (slot, frame) in crash.frames.iter().zip(stack.frames()) {
        slot.store(*frame, Ordering::Relaxed);
    }
    // SAFETY: a signal that an instruction raised has an address.
    let address = if is_from_instruction(signal, info) { unsafe { info.si_addr() as u64 } } else { u64::MAX };
    crate::managed::explain(process, signal, address, context);
    crash.address.store(address, Ordering::Relaxed);
    crash.signal.store(signal as u32, Ordering::Release);
}

fn is_from_instruction(signal: c_int, info: &siginfo_t) -> bool {
    signal != SIGABRT && CRASHES.contains(&signal) && info.si_code > 0
}

/// A faulting instruction raises its signal again by itself when the handler returns. Other signals are sent again.
fn deliver_again(signal: c_int, info: *mut siginfo_t) {
    // SAFETY: `info` is the kernel's or null, and `raise` may be called from a handler.
    unsafe {
        if !info.as_ref().is_some_and(|info| is_from_instruction(signal, info)) {
            libc::raise(signal);
        }
    }
}

pub fn action(signal: c_int) -> sigaction {
    // SAFETY: zeroes are a valid action, and the call only reads the current one.
    unsafe {
        let mut current = std::mem::zeroed();
        sigaction(signal, std::ptr::null(), &mut current);
        current
    }
}

pub fn install(signal: c_int, handler: Handler) {
    // SAFETY: our handlers make only async-signal-safe calls, and the library is never unloaded.
    unsafe {
        let mut ours: sigaction = std::mem::zeroed();
        ours.sa_sigaction = handler as usize;
        ours.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK | libc::SA_RESTART;
        sigaction(signal, &ours, std::ptr::null_mut());
    }
}

fn restore(signal: c_int) {
    if let (Some(own), Some(index)) = (PROGRAMS_OWN.get(), FATAL.iter().position(|fatal| *fatal == signal)) {
        // SAFETY: this is the action that the program had installed.
        unsafe { sigaction(signal, &own[index], std::ptr::null_mut()) };
    }
}
