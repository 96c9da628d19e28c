//! Notices that NVRTC or cuBLAS has been loaded, and has `crates/inject/nvrtc` or the interposer wrap it.
//!
//! Every object that is linked with the C start files calls the profiler's hook `__gmon_start__` before its
//! constructors. So `dlopen` need not be wrapped, which would change whose `RUNPATH` it searches.

use crate::Next;
use core::ffi::{CStr, c_int, c_void};
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

/// How a library's file name starts, which of ours wraps it, and by which function. The names are as in
/// `crates/os/src/linux/names.rs`, which needs the standard library.
const WRAPPED: [(&CStr, &CStr, &CStr); 2] = [
    (c"libnvrtc", c"libculprit_nvrtc.so", c"culprit_wrap_nvrtc"),
    (c"libcublas", c"libcuda.so.1", c"culprit_wrap_cublas"),
];

/// The simulator's runtime has this hook too.
static HOOK: Next = Next::new(c"__gmon_start__");

unsafe extern "C" fn starts_with(object: *mut libc::dl_phdr_info, _: usize, start: *mut c_void) -> c_int {
    // SAFETY: the loader passes a valid description, and both names end in nulls.
    let [path, start] = unsafe { [(*object).dlpi_name, start.cast()].map(|name| CStr::from_ptr(name).to_bytes()) };
    path.rsplit(|byte| *byte == b'/').next().is_some_and(|file| file.starts_with(start)).into()
}

/// # Safety
/// The loader is running constructors.
unsafe fn wrap(library: &CStr, function: &CStr) {
    // SAFETY: the names end in nulls, and the wrapper's function takes nothing and asks what this one does.
    unsafe {
        let wrapper = libc::dlopen(library.as_ptr(), libc::RTLD_LAZY);
        let wrap = if wrapper.is_null() { wrapper } else { libc::dlsym(wrapper, function.as_ptr()) };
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
    // SAFETY: the next hook takes nothing, the callback takes such a name, and `errno` is this thread's.
    unsafe {
        let errno = libc::__errno_location().read();
        HOOK.call([0; 6]);
        for (start, library, function) in WRAPPED {
            if libc::dl_iterate_phdr(Some(starts_with), start.as_ptr().cast_mut().cast()) != 0
                && !IS_WRAPPING.swap(true, Relaxed)
            {
                wrap(library, function);
                IS_WRAPPING.store(false, Relaxed);
            }
        }
        // No failure of ours may show in the program's `dlerror`.
        libc::dlerror();
        libc::__errno_location().write(errno);
    }
}
