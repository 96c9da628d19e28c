//! Has another thread of this process run a function, wherever it is. That runs in a signal handler.

use super::context::Interrupted;
use super::raw::{Handler, handler_of, install, raise, set_default, set_handler};
use crate::process::keeping_errno;
use crate::threads;
use libc::{SIG_DFL, SIGQUIT, c_int, c_void, siginfo_t};
use std::cell::Cell;
use std::sync::OnceLock;

/// By default these are ignored, so one that comes late does no harm.
const PROBES: [c_int; 2] = [libc::SIGURG, libc::SIGWINCH];

static ON_QUIT: OnceLock<fn()> = OnceLock::new();
static ON_PROBE: OnceLock<fn(&Interrupted)> = OnceLock::new();
static ON_INTERRUPT: OnceLock<fn(&Interrupted)> = OnceLock::new();

thread_local! {
    /// Where the thread was when SIGQUIT came. A walk of its stack cannot get past a signal's frame.
    static QUIT_CONTEXT: Cell<*mut c_void> = const { Cell::new(std::ptr::null_mut()) };
}

/// A terminal sends SIGQUIT straight to the program. Unless that handles it, it now calls `wait` before it ends.
pub fn catch_quit(wait: fn()) {
    ON_QUIT.get_or_init(|| wait);
    if handler_of(SIGQUIT) == SIG_DFL {
        install(SIGQUIT, on_quit);
    }
}

/// Whether SIGQUIT will end the process.
pub fn quit_is_fatal() -> bool {
    [SIG_DFL, on_quit as Handler as usize].contains(&handler_of(SIGQUIT))
}

extern "C" fn on_quit(signal: c_int, _: *mut siginfo_t, context: *mut c_void) {
    QUIT_CONTEXT.set(context);
    ON_QUIT.get().inspect(|wait| wait());
    QUIT_CONTEXT.set(std::ptr::null_mut());
    set_default(signal);
    raise(signal);
}

/// Gives `visit` each thread's id and name, and a function that has it run `probe` and says whether it may. A thread
/// that blocks signals, as ours and the driver's do, is passed over.
pub fn probe_each(probe: fn(&Interrupted), mut visit: impl FnMut(u32, String, &dyn Fn() -> bool)) -> Option<()> {
    extern "C" fn on_probe(_: c_int, _: *mut siginfo_t, context: *mut c_void) {
        run(&ON_PROBE, if QUIT_CONTEXT.get().is_null() { context } else { QUIT_CONTEXT.get() });
    }
    let signal = PROBES.into_iter().find(|signal| handler_of(*signal) == SIG_DFL)?;
    ON_PROBE.get_or_init(|| probe);
    install(signal, on_probe);
    for thread in threads::all().filter(|thread| thread.blocked >> (signal - 1) & 1 == 0) {
        visit(thread.id, thread.name, &|| send(thread.id, signal));
    }
    set_default(signal);
    Some(())
}

/// Has these threads run `work` on their own stacks, through a real-time signal that nothing in the program handles.
pub fn interrupt(threads: impl Iterator<Item = u32>, work: fn(&Interrupted)) {
    extern "C" fn on_interrupt(_: c_int, _: *mut siginfo_t, context: *mut c_void) {
        run(&ON_INTERRUPT, context);
    }
    let ours = on_interrupt as Handler as usize;
    let is_free = |signal: &c_int| [SIG_DFL, ours].contains(&handler_of(*signal));
    let Some(signal) = (libc::SIGRTMIN()..libc::SIGRTMAX()).rev().find(is_free) else { return };
    ON_INTERRUPT.get_or_init(|| work);
    set_handler(signal, ours, libc::SA_SIGINFO | libc::SA_RESTART);
    threads.for_each(|thread| _ = send(thread, signal));
}

fn run(work: &OnceLock<fn(&Interrupted)>, context: *mut c_void) {
    // SAFETY: the kernel passed the context to a handler that is still running.
    if let (Some(work), Some(context)) = (work.get(), unsafe { context.cast::<Interrupted>().as_ref() }) {
        keeping_errno(|| work(context));
    }
}

fn send(thread: u32, signal: c_int) -> bool {
    // SAFETY: the signal has our handler, and goes to a thread of this process.
    unsafe { libc::syscall(libc::SYS_tgkill, libc::getpid(), thread, signal) == 0 }
}
