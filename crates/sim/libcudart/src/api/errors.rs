//! The thread's last error, and the words for each. A sticky error is the driver's to repeat, at every later call.

use crate::boundary::LAST_ERROR;
use culprit_cuda_abi::Code;
use culprit_os::sync::Mutex;
use std::collections::BTreeMap;
use std::ffi::{CString, c_char};

#[unsafe(no_mangle)]
extern "C" fn cudaGetLastError() -> Code {
    LAST_ERROR.replace(Code::SUCCESS)
}

#[unsafe(no_mangle)]
extern "C" fn cudaPeekAtLastError() -> Code {
    LAST_ERROR.get()
}

#[unsafe(no_mangle)]
extern "C" fn cudaGetErrorName(code: Code) -> *const c_char {
    intern(if code.is_ok() { Some("cudaSuccess") } else { code.runtime_name() })
}

#[unsafe(no_mangle)]
extern "C" fn cudaGetErrorString(code: Code) -> *const c_char {
    intern(if code.is_ok() { Some("no error") } else { code.runtime_name().and(code.text()) })
}

/// A string that C may keep for ever.
fn intern(text: Option<&'static str>) -> *const c_char {
    static TEXTS: Mutex<BTreeMap<&str, CString>> = Mutex::new(BTreeMap::new());
    let text = text.unwrap_or("unrecognized error code");
    TEXTS.lock().entry(text).or_insert_with(|| CString::new(text).unwrap_or_default()).as_ptr()
}
