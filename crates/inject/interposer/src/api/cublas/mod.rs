//! Checks cuBLAS's matrix products as they are called, since its kernels are never rewritten.
//!
//! `crates/inject/preload` calls in here as soon as cuBLAS is loaded, and its exports are then pointed at ours.

mod products;

use crate::process::Process;
use culprit_journal::event::Event;
use culprit_journal::host_checks::HostEvent;
use culprit_os::library::Library;
use culprit_os::{imports, objects};
use products::{Call, FUNCTIONS, WORDS};
use std::cell::Cell;
use std::ffi::{CStr, CString, c_int, c_void};
use std::panic::catch_unwind;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

const INVALID_VALUE: c_int = 7;
const GET_LAYOUT: &CStr = c"cublasLtMatrixLayoutGetAttribute";

/// cuBLAS's own function for each of [`FUNCTIONS`], and then for [`GET_LAYOUT`]. Only the first cuBLAS in a process is wrapped.
static ORIGINALS: [AtomicUsize; FUNCTIONS.len() + 1] = [const { AtomicUsize::new(0) }; FUNCTIONS.len() + 1];

thread_local! {
    /// cuBLAS does much of its work through cuBLASLt.
    static IS_INSIDE: Cell<bool> = const { Cell::new(false) };
}

/// All their parameters are integers and pointers, and in C's calling convention those past a function's own do no harm.
macro_rules! wrapper {
    ($($word:ident)*) => {
        unsafe extern "C" fn wrapper<const INDEX: usize>($($word: u64),*) -> c_int {
            // SAFETY: it was stored before this function was given out, and the arguments are the program's for it.
            let forward = || unsafe {
                std::mem::transmute::<usize, unsafe extern "C" fn($($word: u64),*) -> c_int>(ORIGINALS[INDEX].load(Relaxed))($($word),*)
            };
            around(INDEX, [$($word),*], &forward)
        }
    };
}
wrapper!(a b c d e f g h i j k l m n o p q r s t u v w);

macro_rules! wrappers {
    ($($index:literal)*) => { [$(wrapper::<$index> as *const c_void),*] };
}

fn wrappers() -> [*const c_void; FUNCTIONS.len()] {
    wrappers!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17)
}

fn around(index: usize, words: [u64; WORDS], forward: &dyn Fn() -> c_int) -> c_int {
    if IS_INSIDE.replace(true) {
        return forward();
    }
    let call = Call { function: &FUNCTIONS[index], words, get_layout: ORIGINALS[FUNCTIONS.len()].load(Relaxed) };
    let _ = catch_unwind(|| {
        let (process, checker) = Process::existing().and_then(|it| Some((it, it.checker.as_ref()?)))?;
        call.extents().into_iter().for_each(|extent| checker.hold_to_buffer(process, extent));
        Some(())
    });
    let status = forward();
    IS_INSIDE.set(false);
    if status == INVALID_VALUE {
        let _ = catch_unwind(|| {
            let event = HostEvent::Refused { call: call.function.name().into(), fault: call.fault() };
            Process::existing().inspect(|process| process.recorder.record(None, Event::HostEvent(event)))
        });
    }
    status
}

/// # Safety
/// The loader is running constructors.
#[unsafe(no_mangle)]
unsafe extern "C" fn culprit_wrap_cublas() {
    let mut found = Vec::new();
    objects::for_each(|object| {
        found.extend(
            (object.file.to_str().and_then(culprit_journal::nvidia::of_file) == Some("cuBLAS")).then_some(object),
        );
    });
    let names = FUNCTIONS.iter().flat_map(|function| CString::new(function.symbol)).chain([GET_LAYOUT.into()]);
    let mut pairs = Vec::new();
    for (index, name) in names.enumerate().filter(|(index, _)| ORIGINALS[*index].load(Relaxed) == 0) {
        let own = |object: &objects::Object| {
            Some(Library::loaded(object.file.to_str()?)?.symbol(&name).cast_const())
                .filter(|it| object.holds(*it as u64))
        };
        if let Some(theirs) = found.iter().find_map(own) {
            ORIGINALS[index].store(theirs as usize, Relaxed);
            pairs.extend(wrappers().get(index).map(|ours| (theirs, *ours)));
        }
    }
    // SAFETY: the caller's promise, and each of our functions calls the one that it replaces.
    (!pairs.is_empty()).then(|| unsafe { imports::replace_exports(&pairs) });
}
