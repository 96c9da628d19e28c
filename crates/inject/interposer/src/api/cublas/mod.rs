//! Checks cuBLAS's matrix products as they are called, since its kernels are never rewritten.
//!
//! `crates/inject/preload` calls in here as soon as cuBLAS is loaded, and its exports are then pointed at ours.

mod functions;
mod operands;
mod products;

use crate::checks::products::{UnderWay, are_followed};
use crate::process::Process;
use culprit_cuda_abi::types::{Handle, STREAM_LEGACY};
use culprit_journal::event::Event;
use culprit_journal::host_checks::HostEvent;
use culprit_os::library::Library;
use culprit_os::{imports, objects};
use functions::{FUNCTIONS, PARAMETERS, WORDS};
use products::Call;
use std::cell::Cell;
use std::ffi::{CStr, CString, c_int, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

const INVALID_VALUE: c_int = 7;
/// Those of [`FUNCTIONS`], and then their wide forms.
const WRAPPED: usize = 2 * FUNCTIONS.len() - 1;
const GETTERS: [&CStr; 3] =
    [c"cublasLtMatrixLayoutGetAttribute", c"cublasLtMatmulDescGetAttribute", c"cublasGetStream_v2"];

/// By its place in [`GETTERS`].
#[derive(Clone, Copy)]
enum Getter {
    Layout,
    Product,
    Stream,
}

/// cuBLAS's own function for each that is wrapped, and then for each getter. Only the first cuBLAS in a process is wrapped.
static ORIGINALS: [AtomicUsize; WRAPPED + GETTERS.len()] = [const { AtomicUsize::new(0) }; _];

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

fn wrappers() -> [*const c_void; WRAPPED] {
    wrappers!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31 32 33 34)
}

impl Getter {
    fn address(self) -> Option<usize> {
        Some(ORIGINALS[WRAPPED + self as usize].load(Relaxed)).filter(|address| *address != 0)
    }
}

/// Of one of cuBLASLt's descriptions, which the program is about to pass to it.
fn attribute(getter: Getter, description: u64, which: c_int, bytes: usize) -> Option<i64> {
    type Get = unsafe extern "C" fn(u64, c_int, *mut i64, usize, *mut usize) -> c_int;
    let (mut value, get) = (0, getter.address().filter(|_| description != 0)?);
    // SAFETY: the function has this signature, and the value has the room.
    (unsafe { std::mem::transmute::<usize, Get>(get)(description, which, &mut value, bytes, &mut 0) } == 0)
        .then_some(value)
}

fn stream_of(call: &Call) -> Option<Handle> {
    type Get = unsafe extern "C" fn(u64, *mut Handle) -> c_int;
    let of_handle = || {
        let (mut stream, get) = (0, Getter::Stream.address()?);
        // SAFETY: the function has this signature, and the program is about to pass cuBLAS this handle.
        (unsafe { std::mem::transmute::<usize, Get>(get)(call.word("handle")?, &mut stream) } == 0).then_some(stream)
    };
    call.word("stream").or_else(of_handle).map(|stream| if stream == 0 { STREAM_LEGACY } else { stream })
}

fn before(call: &Call) -> Option<UnderWay> {
    let process = Process::existing()?;
    let (checker, name, matrices) = (process.checker.as_ref()?, call.name(), call.matrices());
    call.does_work(&matrices).then_some(())?;
    for matrix in matrices.iter().flatten() {
        checker.hold_to_buffer(process, matrix.extent()?, || matrix.described(&name));
    }
    let [Some(a), Some(b), Some(result)] = &matrices else { return None };
    crate::checks::products::set_matrices(Some([a, b, result].map(|matrix| matrix.address)));
    let (operands, given) = are_followed(process).then(|| call.operands(checker, [a, b, result]))??;
    checker.begin_product(process, &name, stream_of(call)?, &operands, given)
}

fn after(call: &Call, under_way: Option<UnderWay>, status: c_int) -> Option<()> {
    crate::checks::products::set_matrices(None);
    let process = Process::existing()?;
    if status == INVALID_VALUE {
        let event = HostEvent::Refused { call: call.name(), fault: call.fault(&call.matrices()) };
        process.recorder.record(None, Event::HostEvent(event));
    }
    process.checker.as_ref()?.end_product(process, under_way?, status == 0);
    Some(())
}

fn around(index: usize, words: [u64; WORDS], forward: &dyn Fn() -> c_int) -> c_int {
    if IS_INSIDE.replace(true) {
        return forward();
    }
    let (function, parameters) = (&FUNCTIONS[index % FUNCTIONS.len()], &PARAMETERS[index % FUNCTIONS.len()]);
    let call = Call { function, parameters, is_wide: index >= FUNCTIONS.len(), words };
    let under_way = catch_unwind(|| before(&call)).ok().flatten();
    let status = forward();
    IS_INSIDE.set(false);
    let _ = catch_unwind(AssertUnwindSafe(|| after(&call, under_way, status)));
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
    let symbols = ["", "_64"].into_iter().flat_map(|end| FUNCTIONS.iter().map(move |it| [it.symbol, end].concat()));
    let names = symbols.take(WRAPPED).flat_map(CString::new).chain(GETTERS.map(CString::from));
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
