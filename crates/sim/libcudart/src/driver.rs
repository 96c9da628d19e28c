//! Calls into the driver.

use crate::boundary::{self, In, Out, Word};
use crate::{Result, release};
use culprit_cuda_abi::Code;
use culprit_cuda_abi::types::ShareToken;
use culprit_os::library::Library;
use culprit_os::names;
use std::ffi::{CString, c_char, c_void};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicPtr, Ordering};

const INSUFFICIENT_DRIVER: Code = Code(35);
const CANNOT_SIMULATE: i32 = 125;

/// Calls the driver function of exactly this name, or its per-thread variant within a `_ptsz` or `_ptds` call.
/// The arguments must follow `cuda.h` in number and order.
macro_rules! cu {
    ($name:ident($($argument:expr),* $(,)?)) => {{
        static ENTRY: $crate::driver::Entry = $crate::driver::Entry::new(stringify!($name));
        $crate::driver::Arguments::pass(($($crate::driver::Argument::raw($argument),)*), &ENTRY)
    }};
}

/// A driver function, found on first use.
pub struct Entry {
    name: &'static str,
    /// With the legacy default stream, and with the thread's own.
    addresses: [AtomicPtr<c_void>; 2],
}

impl Entry {
    pub const fn new(name: &'static str) -> Self {
        Self { name, addresses: [const { AtomicPtr::new(std::ptr::null_mut()) }; 2] }
    }

    fn address(&self) -> Result<*mut c_void> {
        let per_thread = boundary::is_per_thread();
        let cache = &self.addresses[usize::from(per_thread)];
        if cache.load(Ordering::Acquire).is_null() {
            let library = library()?;
            let suffixes: &[&str] = if per_thread { &["_ptsz", "_ptds", ""] } else { &[""] };
            let found = suffixes.iter().flat_map(|suffix| CString::new(format!("{}{suffix}", self.name)));
            let found = found.map(|name| library.symbol(&name)).find(|address| !address.is_null());
            cache.store(found.unwrap_or_else(|| unsupported(boundary::current_call())), Ordering::Release);
        }
        Ok(cache.load(Ordering::Acquire))
    }
}

/// Not kept in a `OnceLock`: a thread that waited for the loader inside one would deadlock with a constructor that calls CUDA.
fn library() -> Result<Library> {
    Library::open(names::DRIVER).or(Err(INSUFFICIENT_DRIVER))
}

/// Starts the driver. A failure is final, as with NVIDIA's runtime.
pub fn start() -> Result {
    static STARTED: OnceLock<Result> = OnceLock::new();
    if let Some(result) = STARTED.get() {
        return *result;
    }
    // The interposer learns the runtime's release from the version that it asks for.
    let result = cu!(cuGetProcAddress_v2(c"cuInit".as_ptr(), &mut 0_usize, release::newest().version(), 0, 0))
        .and_then(|()| cu!(cuInit(0)));
    *STARTED.get_or_init(|| result)
}

/// Ends the process, naming `what` as a limit of the simulator.
pub fn unsupported(what: &str) -> ! {
    // SAFETY: the simulator exports the function with this signature.
    let find =
        |library: Library| unsafe { library.function::<extern "C" fn(*const c_char)>(c"culprit_sim_unsupported") };
    library().ok().and_then(find).inspect(|report| report(CString::new(what).unwrap_or_default().as_ptr()));
    eprintln!("culprit: the simulated GPU does not support {what}");
    std::process::exit(CANNOT_SIMULATE)
}

/// A value as a driver call takes it. Integers widen to a whole register or stack slot, so their width need not match.
pub trait Argument {
    type Raw;
    fn raw(self) -> Self::Raw;
}

macro_rules! words {
    ($($(for<$generic:ident>)? [$type:ty] $value:ident => $word:expr;)+) => {
        $(impl$(<$generic: Copy>)? Argument for $type {
            type Raw = Word;
            fn raw(self) -> Word {
                let $value = self;
                $word
            }
        })+
    };
}

words! {
    [u64] value => value;
    [u32] value => value.into();
    [i32] value => value as Word;
    [usize] value => value as Word;
    for<T> [&T] value => std::ptr::from_ref(value) as Word;
    for<T> [&mut T] value => std::ptr::from_mut(value) as Word;
    for<T> [*const T] value => value as Word;
    for<T> [*mut T] value => value as Word;
    for<T> [In<T>] value => value.address();
    for<T> [Out<T>] value => value.address();
}

impl Argument for ShareToken {
    type Raw = Self;
    fn raw(self) -> Self {
        self
    }
}

/// The arguments of one call, as a tuple.
pub trait Arguments {
    fn pass(self, entry: &Entry) -> Result;
}

macro_rules! tuples {
    ($($first:ident $($rest:ident)*)?) => {
        impl<$($first, $($rest),*)?> Arguments for ($($first, $($rest,)*)?) {
            fn pass(self, entry: &Entry) -> Result {
                let (($($first, $($rest,)*)?), address) = (self, entry.address()?);
                // SAFETY: each `cu!` follows the C signature. Its pointers are to locals, or are those that the program
                // passed under the same contract.
                unsafe {
                    let function: unsafe extern "C" fn($($first, $($rest),*)?) -> Code = std::mem::transmute(address);
                    function($($first, $($rest),*)?).ok()
                }
            }
        }
        $(tuples!($($rest)*);)?
    };
}
tuples!(A B C D E F G H I J K);
