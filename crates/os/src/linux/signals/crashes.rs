//! Sees a crash before it ends the process, and puts off whatever would end it.

use super::context::Interrupted;
use super::raw::{CRASHES, Handler, action, crash_name, handler_of, install, raise, set_action, set_default};
use libc::{
    SIGABRT, SIGBUS, SIGFPE, SIGHUP, SIGILL, SIGINT, SIGQUIT, SIGSEGV, SIGTERM, c_int, c_void, sigaction, siginfo_t,
};
use std::sync::OnceLock;

const FATAL: [c_int; 9] = [SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT, SIGTERM, SIGINT, SIGHUP, SIGQUIT];

static ON_CRASH: OnceLock<fn(Option<Crash>)> = OnceLock::new();
/// What to call before a deferred signal, and what the program had for each of [`FATAL`]. A process is rescued once.
static DEFERRED: OnceLock<(fn(), [sigaction; FATAL.len()])> = OnceLock::new();

pub struct Crash<'a> {
    pub signal: c_int,
    /// Present if an instruction raised the signal.
    pub address: Option<u64>,
    pub interrupted: &'a Interrupted,
}

/// Watches the crashes that the program does not handle. Runtimes that use their signals for other things keep them.
/// `report` runs in the handler. It is given nothing if a handler that chains to ours has left the details out.
pub fn catch(report: fn(Option<Crash>)) {
    ON_CRASH.get_or_init(|| report);
    for (signal, _) in CRASHES.into_iter().filter(|(signal, _)| handler_of(*signal) == libc::SIG_DFL) {
        install(signal, on_crash);
    }
}

/// While this lives, a fatal signal first waits, and is then delivered as the program arranged.
pub struct Deferred(());

impl Deferred {
    /// `wait` runs in the handler.
    pub fn until(wait: fn()) -> Self {
        let (_, own) = DEFERRED.get_or_init(|| (wait, FATAL.map(action)));
        for (signal, _) in FATAL.into_iter().zip(own).filter(|(_, own)| own.sa_sigaction != libc::SIG_IGN) {
            install(signal, on_deferred);
        }
        Self(())
    }
}

impl Drop for Deferred {
    fn drop(&mut self) {
        FATAL.into_iter().filter(|signal| handler_of(*signal) == on_deferred as Handler as usize).for_each(restore);
    }
}

pub(super) extern "C" fn on_crash(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes the context, or else a handler that chains to us passes null.
    let interrupted = unsafe { context.cast::<Interrupted>().as_ref() }.filter(|_| !info.is_null());
    let crash = interrupted.map(|interrupted| Crash { signal, address: faulting_address(signal, info), interrupted });
    ON_CRASH.get().inspect(|report| report(crash));
    set_default(signal);
    deliver_again(signal, info);
}

extern "C" fn on_deferred(signal: c_int, info: *mut siginfo_t, _: *mut c_void) {
    DEFERRED.get().inspect(|(wait, _)| wait());
    restore(signal);
    deliver_again(signal, info);
}

fn faulting_address(signal: c_int, info: *mut siginfo_t) -> Option<u64> {
    let can_be_raised = signal != SIGABRT && crash_name(signal).is_some();
    // SAFETY: `info` is the kernel's or null, and a signal that an instruction raised has an address.
    unsafe { info.as_ref().filter(|info| can_be_raised && info.si_code > 0).map(|info| info.si_addr() as u64) }
}

/// A faulting instruction raises its signal again by itself when the handler returns. Other signals are sent again.
fn deliver_again(signal: c_int, info: *mut siginfo_t) {
    if faulting_address(signal, info).is_none() {
        raise(signal);
    }
}

fn restore(signal: c_int) {
    if let (Some((_, own)), Some(index)) = (DEFERRED.get(), FATAL.iter().position(|fatal| *fatal == signal)) {
        set_action(signal, &own[index]);
    }
}
