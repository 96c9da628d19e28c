//! Wraps NVRTC, for programs that compile their kernels from strings. `crates/inject/preload` loads this beside it.
//!
//! Each kernel gets line tables, the supervisor gets the text that they refer to, and the interposer gets the PTX of
//! any machine code. Every other call goes straight to NVRTC.

/// Calls a function of a library by name, giving `None` if it has none. The arguments must follow its C signature.
macro_rules! call {
    ($library:expr, $name:literal($($argument:expr => $type:ty),*) -> $result:ty) => {
        $library.and_then(|library| library.function::<unsafe extern "C" fn($($type),*) -> $result>($name)).map(|function| function($($argument),*))
    };
}

mod calls;
mod copies;
mod texts;

use culprit_os::library::Library;
use std::ffi::{c_char, c_void};

type Program = *mut c_void;
type Text = *const c_char;

fn interposer() -> Option<Library> {
    Library::open(std::env::var_os("CULPRIT_LIBRARY")?).ok()
}
