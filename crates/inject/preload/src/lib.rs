//! Preloaded into every process of a run, so that none gets round culprit unnoticed.
//!
//! - A program that is started with a new environment, as by `env -i`, tox or a script that sets `LD_LIBRARY_PATH`,
//!   gets culprit's variables back.
//! - A process that cannot be followed, because it becomes another user's or opens the driver by its path, is reported.
//! - `_exit` and `exec` wait for the process's kernels, as `exit` does.
//! - NVRTC and cuBLAS are wrapped as soon as they are loaded, by whatever path.
//!
//! It has no standard library, which would load the system's `libgcc_s` ahead of the one that a program ships. Its
//! hooks run after `vfork` and in signal handlers, so they neither allocate nor lock.

// The CLI's build script compiles it so. A build of the whole workspace unwinds, which takes the standard library.
#![cfg_attr(panic = "abort", no_std)]

mod environment;
mod exec;
mod loads;
mod notices;
mod text;
mod users;

use core::ffi::{CStr, c_char, c_int, c_void};
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::Relaxed;

#[cfg(panic = "abort")]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // SAFETY: it has no preconditions.
    unsafe { libc::abort() }
}

// `core` is compiled to unwind, and names this. Nothing here does unwind.
#[cfg(panic = "abort")]
core::arch::global_asm!(".globl rust_eh_personality", ".hidden rust_eh_personality", "rust_eh_personality: ud2");

#[link(name = "c")]
unsafe extern "C" {}

#[used]
#[unsafe(link_section = ".init_array")]
static AT_LOAD: extern "C" fn() = {
    extern "C" fn at_load() {
        environment::remember();
        for function in exec::HOOKED.iter().chain(&users::HOOKED).chain(&[&EXIT, &QUICK_EXIT]) {
            function.address();
        }
        // SAFETY: it has no preconditions. A name that this libc lacks must not show in the program's `dlerror`.
        unsafe { libc::dlerror() };
    }
    at_load
};

/// The function that one of ours hides.
struct Next(&'static CStr, AtomicPtr<c_void>);

impl Next {
    const fn new(name: &'static CStr) -> Self {
        Self(name, AtomicPtr::new(core::ptr::null_mut()))
    }

    fn address(&self) -> *mut c_void {
        if self.1.load(Relaxed).is_null() {
            // SAFETY: the name is terminated.
            self.1.store(unsafe { libc::dlsym(libc::RTLD_NEXT, self.0.as_ptr()) }, Relaxed);
        }
        self.1.load(Relaxed)
    }

    /// # Safety
    /// The function takes these integers and pointers. In C's calling convention, arguments past its own do no harm.
    unsafe fn call(&self, [a, b, c, d, e, f]: [usize; 6]) -> usize {
        type Function = unsafe extern "C" fn(usize, usize, usize, usize, usize, usize) -> usize;
        // SAFETY: the caller's promise, and null becomes `None`.
        unsafe {
            let Some(function) = core::mem::transmute::<*mut c_void, Option<Function>>(self.address()) else {
                libc::__errno_location().write(libc::ENOSYS);
                return usize::MAX;
            };
            function(a, b, c, d, e, f)
        }
    }
}

static EXIT: Next = Next::new(c"_exit");
static QUICK_EXIT: Next = Next::new(c"quick_exit");
static BEFORE_LEAVING: AtomicPtr<c_void> = AtomicPtr::new(core::ptr::null_mut());

/// For the interposer, which is loaded later and out of this library's sight.
#[unsafe(no_mangle)]
extern "C" fn culprit_before_leaving(wait: extern "C" fn()) {
    BEFORE_LEAVING.store(wait as *mut c_void, Relaxed);
}

fn before_leaving() {
    // SAFETY: it is null or the interposer's function, which is never unloaded.
    let wait = unsafe { core::mem::transmute::<*mut c_void, Option<extern "C" fn()>>(BEFORE_LEAVING.load(Relaxed)) };
    if let Some(wait) = wait {
        wait();
    }
}

fn leave(function: &Next, status: c_int) -> ! {
    before_leaving();
    // SAFETY: neither takes a pointer.
    unsafe {
        function.call([status as usize, 0, 0, 0, 0, 0]);
        libc::abort()
    }
}

#[unsafe(no_mangle)]
extern "C" fn _exit(status: c_int) -> ! {
    leave(&EXIT, status)
}

#[unsafe(no_mangle)]
extern "C" fn quick_exit(status: c_int) -> ! {
    leave(&QUICK_EXIT, status)
}

#[unsafe(no_mangle)]
extern "C" fn _Exit(status: c_int) -> ! {
    _exit(status)
}

/// AddressSanitizer refuses to start behind a preloaded library, in case that replaces `malloc`. culprit's do not.
#[unsafe(no_mangle)]
extern "C" fn __asan_default_options() -> *const c_char {
    c"verify_asan_link_order=0".as_ptr()
}
