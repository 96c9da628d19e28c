//! The C boundary: how calls are exported, and the pointers that they take.
//!
//! The pointer types have no constructor. They arise only as arguments of an exported call, whose caller promises what
//! the CUDA documentation asks, and that promise is what makes their methods safe.

use crate::{Result, require};
use std::ffi::{CStr, c_char, c_void};

pub type Symbol = (&'static str, *const c_void);

/// Exports each body under every name in its brackets, and lists them in `SYMBOLS`. The first parameter names the
/// locked simulator. Calls need `cuInit` unless the list starts with `before_init:`.
macro_rules! exports {
    (before_init: $($calls:tt)+) => { exports!(@list false $($calls)+); };
    (@list $needs_init:literal $(fn [$first:ident $($alias:ident)*] $parameters:tt $body:block)+) => {
        /// Compiled once each, however many names they have.
        struct Bodies;

        #[allow(non_snake_case, clippy::too_many_arguments)]
        impl Bodies {
            $(exports!(@body $first $parameters $body);)+
        }

        $(
            exports!(@name $needs_init $first $first $parameters);
            $(exports!(@name $needs_init $alias $first $parameters);)*
        )+

        pub const SYMBOLS: &[$crate::boundary::Symbol] =
            &[$((stringify!($first), $first as *const _) $(, (stringify!($alias), $alias as *const _))*),+];
    };
    (@body $name:ident ($sim:ident $(, $argument:ident: $type:ty)* $(,)?) $body:block) => {
        #[inline(never)]
        fn $name($sim: &mut $crate::state::Sim $(, $argument: $type)*) -> $crate::Result $body
    };
    (@name $needs_init:literal $name:ident $body:ident ($sim:ident $(, $argument:ident: $type:ty)* $(,)?)) => {
        // Passing the name also keeps the optimiser from giving two calls one address, by which callers know them.
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) -> culprit_cuda_abi::Code {
            $crate::state::enter(stringify!($name), $needs_init, &|sim| Bodies::$body(sim $(, $argument)*))
        }
    };
    (fn $($calls:tt)+) => { exports!(@list true fn $($calls)+); };
}

/// An argument that the simulator has no use for.
pub type Ignored = *const c_void;

/// Where a call puts a result, or an array of them.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Out<T>(*mut T);

impl<T: Copy> Out<T> {
    pub fn is_null(&self) -> bool {
        self.0.is_null()
    }

    /// Stores what `make` gives. It does not run if there is nowhere to store it, so nothing is created and lost.
    pub fn fill(&self, make: impl FnOnce() -> Result<T>) -> Result {
        require(!self.is_null())?;
        self.set(make()?)
    }

    pub fn set(&self, value: T) -> Result {
        self.set_all(&[value])
    }

    /// For a result that the caller may decline with a null pointer.
    pub fn offer(&self, value: T) {
        let _ = self.set(value);
    }

    pub fn set_all(&self, values: &[T]) -> Result {
        require(!self.is_null())?;
        // SAFETY: the caller passed room for the results. Copying bytes asks for no alignment.
        unsafe { self.0.cast::<u8>().copy_from(values.as_ptr().cast(), size_of_val(values)) };
        Ok(())
    }

    /// For a parameter that is both read and written.
    pub fn get(&self) -> Result<T> {
        In(self.0).get()
    }

    /// For a `void*` whose type depends on another argument.
    pub fn cast<U>(&self) -> Out<U> {
        Out(self.0.cast())
    }

    /// What follows this in memory, for a struct that is read in parts.
    pub fn after(&self) -> Self {
        Self(self.0.wrapping_add(1))
    }

    /// Answers the driver's "count, then list" protocol, in which `count` comes in as the array's capacity.
    pub fn list(&self, count: &Out<usize>, values: &[T]) -> Result {
        if self.is_null() {
            return count.set(values.len());
        }
        let values = &values[..values.len().min(count.get()?)];
        self.set_all(values)?;
        count.set(values.len())
    }
}

impl Out<u8> {
    /// Stores as much of `text` as fits with its terminator.
    pub fn set_text(&self, capacity: usize, text: &str) -> Result {
        require(capacity > 0)?;
        self.set_all(&[&text.as_bytes()[..text.len().min(capacity - 1)], &[0]].concat())
    }
}

/// A value, or an array of them, that a call reads.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct In<T>(*const T);

impl<T: Copy> In<T> {
    pub const NULL: Self = Self(std::ptr::null());

    pub fn is_null(self) -> bool {
        self.0.is_null()
    }

    pub fn get(self) -> Result<T> {
        self.at(0)
    }

    pub fn at(self, index: usize) -> Result<T> {
        require(!self.is_null())?;
        // SAFETY: the caller passed as many values as the call's contract says.
        Ok(unsafe { self.0.add(index).read_unaligned() })
    }

    pub fn all(self, count: usize) -> Result<Vec<T>> {
        (0..count).map(|index| self.at(index)).collect()
    }

    pub fn cast<U>(self) -> In<U> {
        In(self.0.cast())
    }
}

impl In<u8> {
    pub fn bytes(&self, count: usize) -> Result<&[u8]> {
        require(!self.is_null())?;
        // SAFETY: the caller passed that many bytes, which outlive the call.
        Ok(unsafe { std::slice::from_raw_parts(self.0, count) })
    }

    pub fn text(&self) -> Result<&CStr> {
        require(!self.is_null())?;
        // SAFETY: the caller passed a terminated string, which outlives the call.
        Ok(unsafe { CStr::from_ptr(self.0.cast::<c_char>()) })
    }
}
