//! The C boundary: how calls are exported, what each thread remembers of them, and the pointers that they take.
//!
//! The pointer types arise only as arguments of an exported call, whose caller promises what the CUDA documentation
//! asks, and that promise is what makes their methods safe.

use crate::{Result, require};
use culprit_cuda_abi::Code;
use std::cell::Cell;
use std::ffi::CStr;

/// Exports each body under every name in its brackets.
macro_rules! exports {
    ($($(#[doc = $_doc:literal])* fn [$($name:ident)+] $parameters:tt $body:block)+) => {
        $($(exports!(@one $name $parameters $body);)+)+
    };
    (@one $name:ident ($($argument:ident: $type:ty),* $(,)?) $body:block) => {
        // A report names the call after this frame. Storing the name keeps the optimiser from folding two calls into
        // one, and the work that follows the body keeps it from leaving by a tail call.
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) -> culprit_cuda_abi::Code {
            $crate::boundary::run(stringify!($name), || $body)
        }
    };
}

/// Exports calls that bind a context and then pass their arguments, all integers or pointers, to one driver call.
/// Calls that need no context name what else must come first.
macro_rules! forward {
    (after $prepare:path: $([$($name:ident)+] = $target:ident $arguments:tt;)+) => {
        $($(forward!(@one $prepare, $name $target $arguments);)+)+
    };
    (@one $prepare:path, $name:ident $target:ident ($($argument:ident),*)) => {
        exports!(@one $name ($($argument: $crate::boundary::Word),*) {
            $prepare()?;
            cu!($target($($argument),*))
        });
    };
    ($($calls:tt)+) => { forward!(after $crate::context::bind: $($calls)+); };
}

/// An integer or pointer argument that only the driver reads.
pub type Word = u64;

// Nothing here has a destructor, because `exit` runs those before the handlers that still make calls.
thread_local! {
    static CALL: Cell<&'static str> = const { Cell::new("") };
    pub static LAST_ERROR: Cell<Code> = const { Cell::new(Code::SUCCESS) };
}

#[inline(always)]
pub fn run(name: &'static str, body: impl FnOnce() -> Result) -> Code {
    let _hidden = culprit_os::sanitizer::hide();
    CALL.set(name);
    finish(body())
}

#[inline(never)]
fn finish(result: Result) -> Code {
    let Err(code) = result else { return Code::SUCCESS };
    if code != Code::NOT_READY {
        LAST_ERROR.set(code);
    }
    code
}

/// The call that this thread is in, as a program spells it.
pub fn current_call() -> &'static str {
    CALL.get().trim_start_matches('_').split('_').next().unwrap_or_default()
}

/// Whether the current call takes stream 0 for the thread's own.
pub fn is_per_thread() -> bool {
    let name = CALL.get();
    name.ends_with("_ptsz") || name.ends_with("_ptds")
}

/// Where a call puts a result.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Out<T>(*mut T);

impl<T: Copy> Out<T> {
    pub fn address(self) -> Word {
        self.0 as Word
    }

    /// For refusing a null pointer before anything is created.
    pub fn check(self) -> Result {
        require(!self.0.is_null())
    }

    pub fn member<U>(self, offset: usize) -> Out<U> {
        Out(self.0.wrapping_byte_add(offset).cast())
    }

    pub fn set(self, value: T) -> Result {
        self.set_all(&[value])
    }

    pub fn set_all(self, values: &[T]) -> Result {
        self.check()?;
        // SAFETY: the caller passed room for the results. Copying bytes asks for no alignment.
        unsafe { self.0.cast::<u8>().copy_from(values.as_ptr().cast(), size_of_val(values)) };
        Ok(())
    }
}

/// A value, or an array of them, that a call reads.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct In<T>(*const T);

impl<T: Copy> In<T> {
    pub fn address(self) -> Word {
        self.0 as Word
    }

    pub fn get(self) -> Result<T> {
        self.at(0)
    }

    pub fn at(self, index: usize) -> Result<T> {
        require(!self.0.is_null())?;
        // SAFETY: the caller passed as many values as the call's contract says.
        Ok(unsafe { self.0.add(index).read_unaligned() })
    }

    /// For a member in which the call answers.
    pub fn writable(self) -> Out<T> {
        Out(self.0.cast_mut())
    }

    /// The member that lies `offset` bytes into the value, for unions and headers.
    pub fn member<U>(self, offset: usize) -> In<U> {
        In(self.0.wrapping_byte_add(offset).cast())
    }
}

impl In<u8> {
    pub fn text(&self) -> Result<&CStr> {
        require(!self.0.is_null())?;
        // SAFETY: the caller passed a terminated string, which outlives the call.
        Ok(unsafe { CStr::from_ptr(self.0.cast()) })
    }
}
