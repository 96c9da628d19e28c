//! The CPython in this process, if there is one. Nothing here needs the GIL unless it says so.

use culprit_os::library::Library;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::OnceLock;

type Slot = *mut c_void;

pub struct Interpreter {
    /// `3.12.1`.
    pub version: String,
    pub minor: u32,
    /// Whether its objects have the usual header. A free-threaded or reference-tracing build's do not.
    pub is_plain_build: bool,
    pub code_type: usize,
    pub string_type: usize,
    pub line_at: unsafe extern "C" fn(usize, c_int) -> c_int,
    is_initialised: unsafe extern "C" fn() -> c_int,
    own_state: unsafe extern "C" fn() -> usize,
    running_state: unsafe extern "C" fn() -> usize,
    fetch_error: unsafe extern "C" fn(*mut Slot, *mut Slot, *mut Slot),
    restore_error: unsafe extern "C" fn(Slot, Slot, Slot),
}

static FOUND: OnceLock<Interpreter> = OnceLock::new();

// Looks while the loader's lock is ours, for the reason that the driver is resolved then.
culprit_os::at_load!(look());

/// Also for when an interpreter makes itself known, since it may have been loaded after us.
pub fn look() {
    if let Some(interpreter) = Interpreter::find() {
        let _ = FOUND.set(interpreter);
    }
}

pub fn get() -> Option<&'static Interpreter> {
    FOUND.get()
}

fn address(name: &CStr) -> Option<usize> {
    Some(Library::GLOBAL.symbol(name) as usize).filter(|address| *address != 0)
}

impl Interpreter {
    fn find() -> Option<Self> {
        // SAFETY: the types are those of CPython's headers, and the version is a static string.
        unsafe {
            let about = Library::GLOBAL.function::<unsafe extern "C" fn() -> *const c_char>(c"Py_GetVersion")?();
            let about = CStr::from_ptr(about).to_string_lossy();
            let version = about.split(' ').next()?;
            let minor = version.strip_prefix("3.")?.split('.').next()?.parse().ok()?;
            // 3.13 moved the tracing build's links out of the header.
            let traces = minor < 13 && address(c"_Py_ForgetReference").is_some();
            Some(Self {
                version: version.to_owned(),
                minor,
                is_plain_build: !traces && address(c"_Py_MergeZeroLocalRefcount").is_none(),
                code_type: address(c"PyCode_Type")?,
                string_type: address(c"PyUnicode_Type")?,
                line_at: Library::GLOBAL.function(c"PyCode_Addr2Line")?,
                is_initialised: Library::GLOBAL.function(c"Py_IsInitialized")?,
                own_state: Library::GLOBAL.function(c"PyGILState_GetThisThreadState")?,
                running_state: Library::GLOBAL
                    .function(c"PyThreadState_GetUnchecked")
                    .or_else(|| Library::GLOBAL.function(c"_PyThreadState_UncheckedGet"))?,
                fetch_error: Library::GLOBAL.function(c"PyErr_Fetch")?,
                restore_error: Library::GLOBAL.function(c"PyErr_Restore")?,
            })
        }
    }

    /// False once it has begun to shut down, when it frees its threads' states and frames.
    pub fn is_running(&self) -> bool {
        // SAFETY: it reads a flag.
        unsafe { (self.is_initialised)() != 0 }
    }

    /// The calling thread's state, if it is a Python thread.
    pub fn thread_state(&self) -> Option<usize> {
        // SAFETY: it reads thread-local storage.
        self.is_running().then(|| unsafe { (self.own_state)() }).filter(|state| *state != 0)
    }

    /// May be called from a signal handler.
    pub fn is_gil_ours(&self) -> bool {
        // SAFETY: it reads a variable.
        self.thread_state() == Some(unsafe { (self.running_state)() })
    }

    /// Runs Python code without disturbing an exception that is on its way up.
    ///
    /// # Safety
    /// This thread holds the GIL.
    pub unsafe fn aside(&self, work: impl FnOnce()) {
        let [mut kind, mut value, mut traceback] = [std::ptr::null_mut(); 3];
        // SAFETY: the caller's promise, and the pointers are to locals.
        unsafe {
            (self.fetch_error)(&mut kind, &mut value, &mut traceback);
            work();
            (self.restore_error)(kind, value, traceback);
        }
    }
}
