//! Catches accesses to pages that culprit has closed, ahead of the program's own handler.

use super::context::Interrupted;
use super::crashes;
use super::raw::{Handler, action, change_mask, every_signal, handler_of, install, set_action, set_of};
use crate::linux::hooks::{Arguments, Hooks, hooks};
use crate::pages::Reservation;
use crate::process::keeping_errno;
use crate::{objects, threads};
use libc::{SIGSEGV, c_int, c_void, sigaction, siginfo_t, sigset_t};
use std::ops::Range;
use std::ptr::null_mut;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicPtr, Ordering};

/// `SEGV_ACCERR`: the page is mapped, and does not allow the access.
const ACCESS_ERROR: c_int = 2;

/// What our handlers may need of a stack.
const ROOM: usize = 256 << 10;

static ADMIT: OnceLock<fn(u64, &mut Interrupted) -> bool> = OnceLock::new();
static BEFORE_DISPLACED: OnceLock<fn()> = OnceLock::new();
pub(super) static C_LIBRARY: OnceLock<Range<u64>> = OnceLock::new();
/// The handler that ours displaced last. Those before it are leaked, since another thread may be reading one.
static DISPLACED: AtomicPtr<sigaction> = AtomicPtr::new(null_mut());

/// Puts our handler first. The program may install its own at any time, so call this before every closing. `admit` is
/// given the address, and says whether the access should be tried again.
pub fn catch(admit: fn(u64, &mut Interrupted) -> bool) {
    ADMIT.get_or_init(|| admit);
    let current = action(SIGSEGV);
    if current.sa_sigaction != on_fault as Handler as usize {
        DISPLACED.store(Box::into_raw(Box::new(current)), Ordering::Release);
        install(SIGSEGV, on_fault);
    }
}

/// A thread that blocks the signal would be killed by it.
pub fn unblock() {
    change_mask(libc::SIG_UNBLOCK, &set_of([SIGSEGV]));
}

/// Keeps the program's threads from blocking the signal from now on, and has `before_displaced` called when the program
/// is about to install a handler for it. Call this again whenever more libraries may have been loaded.
pub fn keep_catchable(before_displaced: fn()) {
    fn spare(mut arguments: Arguments, real: fn(Arguments) -> i64) -> i64 {
        let [how, set, ..] = arguments;
        // SAFETY: the C library is about to read the same set.
        let set = unsafe { (set as *const sigset_t).as_ref() }.filter(|_| how as c_int != libc::SIG_UNBLOCK);
        let Some(mut set) = set.copied() else { return real(arguments) };
        // SAFETY: the set is initialised.
        unsafe { libc::sigdelset(&mut set, SIGSEGV) };
        arguments[1] = &raw const set as u64;
        real(arguments)
    }
    static HOOKS: Hooks = Hooks::new(|| {
        hooks! {
            c"pthread_sigmask" c"sigprocmask" => spare;
            c"sigaction" c"signal" => |arguments @ [signal, action, ..], real| {
                BEFORE_DISPLACED.get().filter(|_| signal as c_int == SIGSEGV && action != 0).inspect(|call| call());
                real(arguments)
            };
        }
    });
    BEFORE_DISPLACED.get_or_init(|| before_displaced);
    let is_c_library = |object: &objects::Object| object.holds(libc::gnu_get_libc_version as *const () as u64);
    C_LIBRARY.get_or_init(|| objects::find_map(|it| it.code_range().filter(|_| is_c_library(&it))).unwrap_or(0..0));
    HOOKS.install();
}

/// Whether a thread has the signal blocked.
pub fn is_blocked_somewhere() -> bool {
    // While it starts a thread, the C library blocks everything, with a signal of its own that a program cannot block.
    const LIBRARYS_OWN: c_int = 32;
    let blocks = |mask: u64, signal: c_int| mask >> (signal - 1) & 1 != 0;
    threads::all().any(|thread| blocks(thread.blocked, SIGSEGV) && !blocks(thread.blocked, LIBRARYS_OWN))
}

/// Runs a handler's work. The stack that a program gives to handlers is often too small for it.
pub(super) fn with_room(interrupted: &mut Interrupted, work: &mut dyn FnMut(&mut Interrupted)) {
    let is_cramped = interrupted.handler_stack_bytes().is_some_and(|bytes| bytes < ROOM);
    // SAFETY: nothing uses the new pages yet.
    let open = |stack: &Reservation| unsafe { stack.show(0, ROOM, None, true) }.is_ok();
    let Some(stack) = is_cramped.then(|| Reservation::new(0, ROOM).ok()).flatten().filter(open) else {
        return work(interrupted);
    };
    // The kernel would take the handlers' stack for unused, and put another handler over this one.
    let before = change_mask(libc::SIG_BLOCK, &set_of(every_signal()));
    // SAFETY: the stack is ours, and our handlers catch their panics.
    unsafe { crate::arch::on_stack(stack.start + ROOM, &mut || work(interrupted)) };
    change_mask(libc::SIG_SETMASK, &before);
}

extern "C" fn on_fault(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes both, though a handler that chains to us may pass null. Such a fault has an address.
    let fault = unsafe {
        let address = info.as_ref().filter(|info| info.si_code == ACCESS_ERROR).map(|info| info.si_addr() as u64);
        address.zip(context.cast::<Interrupted>().as_mut())
    };
    let mut is_admitted = false;
    if let Some((admit, (address, interrupted))) = ADMIT.get().zip(fault) {
        keeping_errno(|| with_room(interrupted, &mut |interrupted| is_admitted = admit(address, interrupted)));
    }
    if !is_admitted {
        pass_on(signal, info, context);
    }
}

/// Gives a fault that is not ours to the handler that we displaced. That one may take us for the handler before it,
/// and call us or put us back, and must not then get the fault again. So it is first for as long as it runs.
fn pass_on(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    let (first, ours) = (|| handler_of(SIGSEGV), on_fault as Handler as usize);
    let is_due = |action: &&sigaction| action.sa_sigaction > libc::SIG_IGN && action.sa_sigaction != first();
    // SAFETY: a displaced action is never freed.
    let Some(action) = unsafe { DISPLACED.load(Ordering::Acquire).as_ref() }.filter(is_due) else {
        return crashes::on_crash(signal, info, context);
    };
    let were_first = first() == ours;
    if were_first {
        let once = sigaction { sa_sigaction: libc::SIG_DFL, ..*action };
        set_action(signal, if action.sa_flags & libc::SA_RESETHAND != 0 { &once } else { action });
    }
    // SAFETY: a handler of one argument ignores the other two.
    let handler = unsafe { std::mem::transmute::<usize, Handler>(action.sa_sigaction) };
    handler(signal, info, context);
    if were_first && first() == ours {
        DISPLACED.store(null_mut(), Ordering::Release);
    } else if were_first && first() == action.sa_sigaction {
        install(SIGSEGV, on_fault);
    }
}
