//! Catches accesses to pages that culprit has closed, ahead of the program's own handler.

use super::context::Interrupted;
use super::crashes;
use super::raw::{Handler, action, change_mask, handler_of, install, set_action, set_of};
use crate::process::keeping_errno;
use libc::{SIGSEGV, c_int, c_void, sigaction, siginfo_t};
use std::ptr::null_mut;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicPtr, Ordering};

/// `SEGV_ACCERR`: the page is mapped, and does not allow the access.
const ACCESS_ERROR: c_int = 2;

static ADMIT: OnceLock<fn(u64, &Interrupted) -> bool> = OnceLock::new();
/// The handler that ours displaced last. Those before it are leaked, since another thread may be reading one.
static DISPLACED: AtomicPtr<sigaction> = AtomicPtr::new(null_mut());

/// Puts our handler first. The program may install its own at any time, so call this before every closing. `admit` is
/// given the address, and says whether the access should be tried again.
pub fn catch(admit: fn(u64, &Interrupted) -> bool) {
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

extern "C" fn on_fault(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes both, though a handler that chains to us may pass null. Such a fault has an address.
    let fault = unsafe {
        let address = info.as_ref().filter(|info| info.si_code == ACCESS_ERROR).map(|info| info.si_addr() as u64);
        address.zip(context.cast::<Interrupted>().as_ref())
    };
    if !ADMIT.get().zip(fault).is_some_and(|(admit, (address, context))| keeping_errno(|| admit(address, context))) {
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
