//! Notices that NVRTC has been loaded, and has `crates/inject/nvrtc` wrap it.
//!
//! Every object that is linked with the C start files calls the profiler's hook `__gmon_start__` before its
//! constructors. So `dlopen` need not be wrapped, which would change whose `RUNPATH` it searches.

use crate::Next;
use core::ffi::{CStr, c_int, c_void};
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

/// As in `crates/os/src/linux/names.rs`, which needs the standard library.
const NVRTC: &[u8] = b"libnvrtc";
const NVRTC_WRAPPER: &CStr = c"libculprit_nvrtc.so";

/// The simulator's runtime has this hook too.
static HOOK: Next = Next::new(c"__gmon_start__");

unsafe extern "C" fn is_nvrtc(object: *mut libc::dl_phdr_info, _: usize, _: *mut c_void) -> c_int {
    // SAFETY: the loader passes a valid description, whose name ends in a null.
    let path = unsafe { CStr::from_ptr((*object).dlpi_name) }.to_bytes();
    path.rsplit(|byte| *byte == b'/').next().is_some_and(|file| file.starts_with(NVRTC)).into()
}

/// # Safety
/// The loader is running constructors.
unsafe fn wrap_nvrtc() {
    // SAFETY: the names end in nulls, and the wrapper's function takes nothing and asks what this one does.
    unsafe {
        let wrapper = libc::dlopen(NVRTC_WRAPPER.as_ptr(), libc::RTLD_LAZY);
        let wrap = if wrapper.is_null() { wrapper } else { libc::dlsym(wrapper, c"culprit_wrap_nvrtc".as_ptr()) };
        if let Some(wrap) = core::mem::transmute::<*mut c_void, Option<unsafe extern "C" fn()>>(wrap) {
            wrap();
        }
    }
}

/// # Safety
/// Only an object's start code calls this, so the loader lets one thread in at a time.
#[unsafe(no_mangle)]
unsafe extern "C" fn __gmon_start__() {
    /// Loading the wrapper leads here again.
    static IS_WRAPPING: AtomicBool = AtomicBool::new(false);
    // SAFETY: the next hook takes nothing, the callback needs no data, and `errno` is this thread's.
    unsafe {
        let errno = libc::__errno_location().read();
        HOOK.call([0; 6]);
        if libc::dl_iterate_phdr(Some(is_nvrtc), core::ptr::null_mut()) != 0 && !IS_WRAPPING.swap(true, Relaxed) {
            wrap_nvrtc();
            IS_WRAPPING.store(false, Relaxed);
        }
        // No failure of ours may show in the program's `dlerror`.
        libc::dlerror();
        libc::__errno_location().write(errno);
    }
}
