//! The real driver.

use crate::invocation::Function;
use crate::record::hooks::spares;
use culprit_cuda_abi::types::{CAPTURE_MODE_RELAXED, Handle, Ordinal};
use culprit_cuda_abi::{Call, Driver, answer};
use culprit_os::library::Library;
use culprit_os::names::DRIVER_ALIAS;
use std::ffi::{CStr, CString, c_void};
use std::sync::LazyLock;

struct Real {
    library: Option<Library>,
    driver: Driver,
    functions: Vec<Option<Function>>,
}

static REAL: LazyLock<Real> = LazyLock::new(|| {
    let library = Library::loaded(DRIVER_ALIAS);
    let find = |name: &CStr| library.map_or(std::ptr::null_mut(), |library| library.symbol(name));
    // SAFETY: the alias is already loaded, as our dependency, and stays so. Its symbols are the driver's functions.
    unsafe {
        let functions = Call::all()
            .map(|call| find(&CString::new(call.symbol()).unwrap_or_default()))
            .map(|address| std::mem::transmute::<*mut c_void, Option<Function>>(address))
            .collect();
        spares::bind_named(|name| find(name) as usize);
        Real { library, driver: Driver::new(find), functions }
    }
});

// Resolves the driver while the loader's lock is ours. Later, a thread waiting for that lock inside `REAL` could
// deadlock with another library's constructor that calls CUDA.
culprit_os::at_load!(LazyLock::force(&REAL));

pub fn library() -> Option<Library> {
    REAL.library
}

pub fn cuda() -> &'static Driver {
    &REAL.driver
}

pub fn function(call: Call) -> Option<Function> {
    *REAL.functions.get(call.index())?
}

/// This thread's context, or zero.
pub fn current_context() -> Handle {
    // SAFETY: the pointer is to a local.
    answer(|context| unsafe { cuda().cuCtxGetCurrent(context) }).unwrap_or_default()
}

pub fn current_device() -> Option<Ordinal> {
    // SAFETY: the pointer is to a local.
    answer(|device| unsafe { cuda().cuCtxGetDevice(device) }).ok()
}

/// Runs calls of our own that touch no stream. Without this, the driver would take some of them for the program's
/// mistakes and cancel a capture in progress.
pub fn relaxed<T>(work: impl FnOnce() -> T) -> T {
    let mut mode = CAPTURE_MODE_RELAXED;
    // SAFETY: the pointer is to a local.
    let mut exchange = || unsafe { cuda().cuThreadExchangeStreamCaptureMode(&mut mode) };
    let exchanged = exchange().is_ok();
    let result = work();
    if exchanged {
        let _ = exchange();
    }
    result
}
