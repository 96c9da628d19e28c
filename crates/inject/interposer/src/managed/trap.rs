//! Catches the host's access to a closed page, records it, and lets it go ahead.

use crate::fault::signals;
use crate::process::Process;
use crate::stacks::{self, Stack};
use crate::streams;
use culprit_cuda_abi::types::Address;
use culprit_journal::event::Event;
use culprit_journal::host_checks::{HostEvent, Touch};
use libc::{SIGSEGV, c_int, c_void, sigaction, siginfo_t, ucontext_t};
use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, Ordering};

/// `SEGV_ACCERR`: the page is mapped, and does not allow the access.
const ACCESS_ERROR: c_int = 2;

/// The handler that ours displaced last. Those before it are leaked, since another thread may be reading one.
static DISPLACED: AtomicPtr<sigaction> = AtomicPtr::new(null_mut());

thread_local! {
    /// The thread is in a driver call that may use managed memory on the host.
    static IN_COPY: Cell<bool> = const { Cell::new(false) };
    /// Whether that call has had pages opened for it.
    static BORROWED: Cell<bool> = const { Cell::new(false) };
    /// The fault that was last retried, and how many openings there had been by then.
    static RETRIED: Cell<(Address, u64)> = const { Cell::new((0, 0)) };
}

/// Puts our handler first. The program may install its own at any time, so this comes before every closing.
pub fn arm() {
    let current = signals::action(SIGSEGV);
    if current.sa_sigaction != on_fault as signals::Handler as usize {
        DISPLACED.store(Box::into_raw(Box::new(current)), Ordering::Release);
        signals::install(SIGSEGV, on_fault);
    }
}

/// A thread that blocks the signal would be killed by it.
pub fn unblock() {
    // SAFETY: the set is initialised before it is read.
    unsafe {
        let mut set = std::mem::zeroed();
        libc::sigemptyset(&mut set);
        libc::sigaddset(&mut set, SIGSEGV);
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &set, null_mut());
    }
}

/// Runs a copy or a fill, which the driver may make with the processor. Also says whether it opened any pages.
pub fn copying<T>(call: impl FnOnce() -> T) -> (T, bool) {
    IN_COPY.set(true);
    let result = call();
    IN_COPY.set(false);
    (result, BORROWED.take())
}

/// The signal comes from an instruction that touched managed memory. No code that holds one of our locks, or the
/// allocator's, does that, so unlike most handlers this one may take them.
extern "C" fn on_fault(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes both, though a handler that chains to us may pass null. `errno` is this thread's.
    unsafe {
        if let (Some(process), Some(info), Some(context)) =
            (Process::existing(), info.as_ref(), context.cast::<ucontext_t>().as_ref())
            && info.si_code == ACCESS_ERROR
        {
            let errno = *libc::__errno_location();
            let admitted = catch_unwind(AssertUnwindSafe(|| admit(process, info.si_addr() as Address, context)));
            *libc::__errno_location() = errno;
            if admitted.unwrap_or(false) {
                return;
            }
        }
    }
    pass_on(signal, info, context);
}

/// Whether the access should be tried again.
fn admit(process: &Process, address: Address, context: &ucontext_t) -> bool {
    let mut state = process.managed.lock();
    let touch = state.touch(address, stacks::interrupted_by_write(context));
    let was_closed = state.excuse(address);
    // If it is not closed, another thread may have opened the page since the fault.
    let attempt = (address, state.buffers.openings);
    drop(state);
    if was_closed && IN_COPY.get() {
        BORROWED.set(true);
    } else if let Some(touch) = touch.filter(|_| was_closed) {
        record(process, touch, context);
    }
    RETRIED.replace(attempt) != attempt
}

/// Gives a fault that is not ours to the handler that we displaced. That one may take us for the handler before it,
/// and call us or put us back, and must not then get the fault again. So it is first for as long as it runs.
fn pass_on(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    let (first, ours) = (|| signals::action(SIGSEGV).sa_sigaction, on_fault as signals::Handler as usize);
    let is_due = |action: &&sigaction| action.sa_sigaction > libc::SIG_IGN && action.sa_sigaction != first();
    // SAFETY: a displaced action is never freed, and a handler of one argument ignores the other two.
    unsafe {
        let Some(action) = DISPLACED.load(Ordering::Acquire).as_ref().filter(is_due) else {
            return signals::on_crash(signal, info, context);
        };
        let were_first = first() == ours;
        if were_first {
            let once = sigaction { sa_sigaction: libc::SIG_DFL, ..*action };
            sigaction(signal, if action.sa_flags & libc::SA_RESETHAND != 0 { &once } else { action }, null_mut());
        }
        std::mem::transmute::<usize, signals::Handler>(action.sa_sigaction)(signal, info, context);
        if were_first && first() == ours {
            DISPLACED.store(null_mut(), Ordering::Release);
        } else if were_first && first() == action.sa_sigaction {
            signals::install(SIGSEGV, on_fault);
        }
    }
}

/// For a fatal signal on a device that has these rules itself: records the access, if the rules forbid it.
pub fn explain(process: &Process, signal: c_int, address: Address, context: &ucontext_t) {
    if !process.managed.follows_work() || ![SIGSEGV, libc::SIGBUS].contains(&signal) {
        return;
    }
    // This may be any crash, in any code, so the lock may be this thread's.
    let pause = || std::thread::sleep(std::time::Duration::from_millis(1));
    let state = (0..200).find_map(|_| process.managed.state.try_lock().inspect_err(|_| pause()).ok());
    if let Some(touch) = state.and_then(|mut state| state.touch(address, stacks::interrupted_by_write(context))) {
        record(process, Touch { signal: Some(signal), ..touch }, context);
    }
}

impl super::State {
    pub(super) fn touch(&mut self, address: Address, wrote: bool) -> Option<Touch> {
        let association = &self.buffers.find(address)?.1.association;
        let (run, attachment) = self.activity.owner(association)?;
        let (in_callback, is_reattached) = (streams::is_in_callback(), attachment != association.now);
        Some(Touch { address, wrote, attachment, is_reattached, launch: run.launch, in_callback, signal: None })
    }

    /// Opens the page at `address`, and says whether it was closed.
    pub(super) fn excuse(&mut self, address: Address) -> bool {
        let was_closed = self.buffers.closers(address).map(|buffer| buffer.excused = true).count() != 0;
        if was_closed {
            self.protect();
        }
        was_closed
    }
}

fn record(process: &Process, touch: Touch, context: &ucontext_t) {
    let (recorder, mut stack) = (&process.recorder, Stack::default());
    // The program may have loaded or unloaded a library since its last call.
    recorder.unwinder.capture(|_| {});
    recorder.unwinder.capture_interrupted(stacks::interrupted_registers(context), &mut stack);
    recorder.append(None, Some(&stack), Event::HostEvent(HostEvent::Touched(touch)));
}
