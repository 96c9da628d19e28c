//! The real driver.

use crate::api::array_scan;
use crate::invocation::Function;
use crate::record::hooks::spares;
use culprit_cuda_abi::types::*;
use culprit_cuda_abi::{Call, Code, Driver, answer};
use culprit_os::library::Library;
use culprit_os::names::DRIVER_ALIAS;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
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
        let mut driver = Driver::new(find);
        // Any of our own calls may have to wait for a kernel, which in turn waits for an array scan.
        driver.around = (|name| array_scan::begin_wait(name.starts_with("cuModuleLoad")), array_scan::end_wait);
        Real { library, driver, functions }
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

/// Has the simulator, if that is the driver, run this PTX in place of machine code that is about to be loaded.
///
/// # Safety
/// One is an image and the other a C string.
pub unsafe fn attach_ptx(image: *const u8, ptx: *const c_char) {
    type Attach = unsafe extern "C" fn(*const u8, *const c_char) -> c_int;
    // SAFETY: the function has this signature, and the rest is the caller's promise.
    unsafe {
        library().and_then(|it| it.function::<Attach>(c"culprit_sim_attach_ptx")).map(|attach| attach(image, ptx))
    };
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

pub fn device_attribute(device: Ordinal, which: i32) -> Result<i32, Code> {
    // SAFETY: the pointer is to a local.
    answer(|out| unsafe { cuda().cuDeviceGetAttribute(out, which, device) })
}

pub fn pointer_attribute(address: Address, which: i32) -> Result<u64, Code> {
    // SAFETY: the pointer is to a local, which is large enough for each attribute that we ask for.
    answer::<u64>(|out| unsafe { cuda().cuPointerGetAttribute(out.cast(), which, address) })
}

/// The address and size of a module's variable.
pub fn variable(module: Handle, name: &str) -> Result<(Address, u64), Code> {
    let (name, mut bytes) = (CString::new(name).map_err(|_| Code::NOT_FOUND)?, 0);
    // SAFETY: the module is live, and the pointers are to locals.
    let address = answer(|out| unsafe { cuda().cuModuleGetGlobal_v2(out, &mut bytes, module, name.as_ptr()) })?;
    Ok((address, bytes as u64))
}

/// Where the current context's kernels find this part of the journal.
pub fn map_journal<T: ?Sized>(part: &T) -> Result<Address, Code> {
    let start = std::ptr::from_ref(part).cast_mut().cast();
    let flags = HOST_REGISTER_PORTABLE | HOST_REGISTER_DEVICE_MAP;
    // SAFETY: the journal is never unmapped. Registering fails if another context has done it already.
    let _ = unsafe { cuda().cuMemHostRegister_v2(start, size_of_val(part), flags) };
    mapped(part)
}

/// The device's address for host memory that is registered.
pub fn mapped<T: ?Sized>(part: &T) -> Result<Address, Code> {
    // SAFETY: the driver only looks the address up, and the other pointer is to a local.
    answer(|out| unsafe { cuda().cuMemHostGetDevicePointer_v2(out, std::ptr::from_ref(part).cast_mut().cast(), 0) })
}

/// The driver's protocol of asking first for a list's length.
pub fn list(get: impl Fn(*mut Handle, *mut usize) -> Result<(), Code>) -> Result<Vec<Handle>, Code> {
    let mut count = answer(|count| get(std::ptr::null_mut(), count))?;
    let mut handles = vec![0; count];
    if count != 0 {
        get(handles.as_mut_ptr(), &mut count)?;
    }
    handles.truncate(count);
    Ok(handles)
}

/// Runs `work` with `context` current.
pub fn in_context<T>(context: Handle, work: impl FnOnce() -> T) -> Result<T, Code> {
    // SAFETY: the context is live, and the pop undoes the push.
    unsafe {
        cuda().cuCtxPushCurrent_v2(context)?;
        let result = work();
        let _ = cuda().cuCtxPopCurrent_v2(&mut 0);
        Ok(result)
    }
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
