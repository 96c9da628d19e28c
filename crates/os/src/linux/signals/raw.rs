//! Signals' numbers, sets and actions.

use libc::{SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, c_int, c_void, sigaction, siginfo_t, sigset_t};

pub const CRASHES: [(c_int, &str); 5] =
    [(SIGSEGV, "SIGSEGV"), (SIGBUS, "SIGBUS"), (SIGILL, "SIGILL"), (SIGFPE, "SIGFPE"), (SIGABRT, "SIGABRT")];

pub type Handler = extern "C" fn(c_int, *mut siginfo_t, *mut c_void);

/// Absent for a signal that another process sent to end this one.
pub fn crash_name(signal: c_int) -> Option<&'static str> {
    CRASHES.iter().find(|(number, _)| *number == signal).map(|(_, name)| *name)
}

pub fn is_abort(signal: c_int) -> bool {
    signal == SIGABRT
}

pub fn is_memory_fault(signal: c_int) -> bool {
    matches!(signal, SIGSEGV | SIGBUS)
}

/// A handler runs with its signal blocked.
pub fn may_be_in_handler() -> bool {
    has_ordinary_signal(&change_mask(libc::SIG_BLOCK, &set_of([])))
}

pub fn has_ordinary_signal(set: &sigset_t) -> bool {
    (1..32).any(|signal| has(set, signal))
}

pub fn every_signal() -> impl Iterator<Item = c_int> {
    1..=libc::SIGRTMAX()
}

pub fn set_of(signals: impl IntoIterator<Item = c_int>) -> sigset_t {
    // SAFETY: the set is initialised before it is added to.
    unsafe {
        let mut set = std::mem::zeroed();
        libc::sigemptyset(&mut set);
        signals.into_iter().for_each(|signal| _ = libc::sigaddset(&mut set, signal));
        set
    }
}

pub fn has(set: &sigset_t, signal: c_int) -> bool {
    // SAFETY: the set is initialised.
    unsafe { libc::sigismember(set, signal) == 1 }
}

/// Gives this thread's mask from before.
pub fn change_mask(how: c_int, set: &sigset_t) -> sigset_t {
    let mut before = set_of([]);
    // SAFETY: both sets are initialised.
    unsafe { libc::pthread_sigmask(how, set, &mut before) };
    before
}

pub fn action(signal: c_int) -> sigaction {
    // SAFETY: zeroes are a valid action, and the call only reads the current one.
    unsafe {
        let mut current = std::mem::zeroed();
        sigaction(signal, std::ptr::null(), &mut current);
        current
    }
}

/// `SIG_DFL`, `SIG_IGN`, or a function's address.
pub fn handler_of(signal: c_int) -> usize {
    action(signal).sa_sigaction
}

/// `action` is ours, or one that the program had installed.
pub fn set_action(signal: c_int, action: &sigaction) {
    // SAFETY: our handlers make only async-signal-safe calls, and the library is never unloaded.
    unsafe { sigaction(signal, action, std::ptr::null_mut()) };
}

pub fn set_handler(signal: c_int, handler: usize, flags: c_int) {
    // SAFETY: zeroes are a valid action.
    set_action(signal, &sigaction { sa_sigaction: handler, sa_flags: flags, ..unsafe { std::mem::zeroed() } });
}

pub fn install(signal: c_int, handler: Handler) {
    set_handler(signal, handler as usize, libc::SA_SIGINFO | libc::SA_ONSTACK | libc::SA_RESTART);
}

pub fn set_default(signal: c_int) {
    set_handler(signal, libc::SIG_DFL, 0);
}

pub fn raise(signal: c_int) {
    // SAFETY: no preconditions.
    unsafe { libc::raise(signal) };
}
