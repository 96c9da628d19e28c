//! What the program may call to speak of itself. `include/culprit.h` documents the public functions; the rest are for
//! `gpu_culprit`, which comes in the same binary.

pub mod array_scan;
mod cublas;
mod observed_calls;
mod placed;
mod postpone;

use crate::process::Process;
use crate::record::images::Image;
use crate::{driver, fault};
use culprit_journal::annotation::{Annotation, Label};
use culprit_journal::event::Event;
use culprit_os::library::Library;
use culprit_os::names;
pub use observed_calls::{is_scratch, observe};
pub use postpone::postpone_free;
use std::ffi::{CStr, c_char, c_int};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering;

/// NumPy's own limit.
const MOST_DIMENSIONS: c_int = 64;
const LONGEST_TEXT: usize = 16 << 10;

/// Runs `work` if there is a supervisor, and keeps a panic from the program.
pub fn with_process(work: impl FnOnce(&'static Process)) {
    let _ = catch_unwind(AssertUnwindSafe(|| Process::get().map(work)));
}

/// # Safety
/// `start` is null or a C string.
unsafe fn text(start: *const c_char) -> String {
    // SAFETY: the caller's promise.
    let bytes = if start.is_null() { &[] } else { unsafe { CStr::from_ptr(start) }.to_bytes() };
    String::from_utf8_lossy(&bytes[..bytes.len().min(LONGEST_TEXT)]).into_owned()
}

/// # Safety
/// As `culprit.h` says, here and below.
#[unsafe(no_mangle)]
unsafe extern "C" fn culprit_name_array(
    name: *const c_char,
    address: u64,
    dtype: *const c_char,
    dimensions: c_int,
    shape: *const i64,
    strides: *const i64,
) {
    // SAFETY: the strings are null or C strings, and each list is null or has that many entries.
    with_process(|process| unsafe {
        let list = |start: *const i64| match dimensions {
            0 => Some(Vec::new()),
            1..=MOST_DIMENSIONS if !start.is_null() => {
                Some(std::slice::from_raw_parts(start, dimensions as usize).to_vec())
            }
            _ => None,
        };
        let name = text(name);
        let annotation = match list(shape) {
            Some(shape) => Annotation::Array { name, address, dtype: text(dtype), shape, strides: list(strides) },
            None => Annotation::NotChecked {
                what: format!("the array `{name}`"),
                why: format!("it needs a shape of 0 to {MOST_DIMENSIONS} dimensions"),
            },
        };
        process.recorder.note(None, Event::Annotation(annotation));
    });
}

#[unsafe(no_mangle)]
pub extern "C" fn culprit_block_allocated(address: u64, bytes: usize) {
    with_process(|process| {
        process.recorder.record(None, Event::Annotation(Annotation::BlockAllocated { address, bytes: bytes as u64 }));
    });
}

#[unsafe(no_mangle)]
pub extern "C" fn culprit_block_freed(address: u64) {
    with_process(|process| process.recorder.record(None, Event::Annotation(Annotation::BlockFreed { address })));
}

#[unsafe(no_mangle)]
unsafe extern "C" fn culprit_name_launches(kernel: *const c_char, file: *const c_char, line: c_int) {
    // SAFETY: the same promise.
    unsafe { culprit_name_loops(kernel, file, line, std::ptr::null()) }
}

/// As `culprit_name_launches`, with [`Label::loops`].
#[unsafe(no_mangle)]
unsafe extern "C" fn culprit_name_loops(kernel: *const c_char, file: *const c_char, line: c_int, loops: *const c_char) {
    // SAFETY: the strings are null or C strings.
    with_process(|process| unsafe {
        let label = (!kernel.is_null()).then(|| Label {
            kernel: text(kernel),
            file: text(file),
            line: line.max(0) as u32,
            loops: (!loops.is_null()).then(|| text(loops)),
        });
        observed_calls::list_tasks(label.as_ref().is_some_and(|label| label.loops.is_some()));
        process.recorder.note(None, Event::Annotation(Annotation::Launches(label)));
    });
}

#[unsafe(no_mangle)]
unsafe extern "C" fn culprit_not_checked(what: *const c_char, why: *const c_char) {
    // SAFETY: the strings are null or C strings.
    with_process(|process| unsafe {
        process.recorder.note(None, Event::Annotation(Annotation::NotChecked { what: text(what), why: text(why) }));
    });
}

#[unsafe(no_mangle)]
unsafe extern "C" fn culprit_finding(
    kind: *const c_char,
    is_error: c_int,
    message: *const c_char,
    help: *const c_char,
) {
    // SAFETY: the strings are null or C strings.
    with_process(|process| unsafe {
        let annotation =
            Annotation::Finding { kind: text(kind), is_error: is_error != 0, message: text(message), help: text(help) };
        process.recorder.record(None, Event::Annotation(annotation));
    });
}

/// Passes on one of the messages that the supervisor reads as JSON. With `wait`, returns once it has been read.
#[unsafe(no_mangle)]
unsafe extern "C" fn culprit_tell(json: *const c_char, wait: c_int) {
    with_process(|process| {
        // SAFETY: it is a C string.
        let event = Event::Annotation(Annotation::Json(unsafe { CStr::from_ptr(json) }.to_string_lossy().into_owned()));
        if wait == 0 {
            return process.recorder.note(None, event);
        }
        process.recorder.record(None, event);
        process.recorder.flush();
    });
}

/// While this is on, the calls of threads that have no Python frames get the ones that this thread has now.
#[unsafe(no_mangle)]
extern "C" fn culprit_delegate(on: c_int) {
    with_process(|process| process.recorder.record(None, Event::Annotation(Annotation::Delegating(on != 0))));
}

/// After an error finding: has the arrays saved, if it is the first. The GPU should be idle.
#[unsafe(no_mangle)]
pub extern "C" fn culprit_save() {
    with_process(|process| {
        let header = process.recorder.journal.header();
        let before = header.saved.load(Ordering::Acquire);
        let is_over = || header.saved.load(Ordering::Acquire) != before || header.has_fault();
        if !is_over() {
            process.recorder.note(None, Event::Annotation(Annotation::Save));
            fault::wait_until(process, is_over);
        }
    });
}

/// Waits for the kernels in flight, and for the rescue if they fault. Says whether the GPU has faulted. It is for the
/// last moment at which a fault can be given its names, and the end of a notebook's cell.
#[unsafe(no_mangle)]
extern "C" fn culprit_settle() -> c_int {
    let settle = |process: &'static Process| {
        fault::settle(process);
        process.watcher.iter().for_each(|watcher| watcher.conclude(process));
        process.recorder.flush();
        if process.checker.is_some() {
            // What the host's checks have found is yet to get its names.
            culprit_save();
        }
        process.recorder.journal.header().has_fault()
    };
    catch_unwind(|| Process::existing().is_some_and(settle)).unwrap_or(false).into()
}

/// For a process that loaded us by path: makes the loader give us for the unversioned name too, as it already does for our
/// soname. It finds that name beside us, sees a file that it has loaded, and remembers. Says whether that worked.
#[unsafe(no_mangle)]
extern "C" fn culprit_take_names() -> c_int {
    let is_ours = |name| Library::open(name).is_ok_and(|library| !library.symbol(c"culprit_take_names").is_null());
    (is_ours(names::DRIVER) && is_ours(names::DRIVER_UNVERSIONED)).into()
}

/// Says that the machine code at `image`, which is yet to be loaded, was compiled from `ptx`.
#[unsafe(no_mangle)]
unsafe extern "C" fn culprit_attach_ptx(image: *const u8, bytes: usize, ptx: *const c_char) {
    if !image.is_null() && bytes >= culprit_cuda_abi::image::ELF_HEADER_BYTES && !ptx.is_null() {
        // SAFETY: one is an image and the other a C string.
        with_process(|process| unsafe {
            process.images.attach(image, vec![Image::Copied(CStr::from_ptr(ptx).to_bytes().into())]);
            driver::attach_ptx(image, ptx);
        });
    }
}
