//! The driver's own log. It says why a call failed, and shows failures that the runtime catches by itself.

use crate::driver::cuda;
use crate::process::Process;
use std::cell::{Cell, RefCell};
use std::ffi::c_void;

const LEVEL_ERROR: i32 = 0;
const MAX_MESSAGES: usize = 8;

#[derive(Clone, Copy)]
enum Sink {
    /// The thread is in the program, or in a driver call that we do not wrap.
    Outside,
    /// The thread is making calls of our own.
    Discard,
    Collect(*const RefCell<Vec<String>>),
}

thread_local! {
    // No destructor, so that it works in the program's static destructors.
    static SINK: Cell<Sink> = const { Cell::new(Sink::Outside) };
}

pub fn listen() {
    // SAFETY: the callback lives as long as the process. Drivers before CUDA 12.9 have no log, which is fine.
    let _ = unsafe { cuda().cuLogsRegisterCallback(on_message, std::ptr::null_mut(), &mut 0) };
}

/// Drops what this thread logs during `work`.
pub fn discard<T>(work: impl FnOnce() -> T) -> T {
    with_sink(Sink::Discard, work)
}

/// Adds what this thread logs during `work` to `messages`.
pub fn collect<T>(messages: &RefCell<Vec<String>>, work: impl FnOnce() -> T) -> T {
    with_sink(Sink::Collect(messages), work)
}

#[inline(always)]
fn with_sink<T>(sink: Sink, work: impl FnOnce() -> T) -> T {
    struct Restore(Sink);
    impl Drop for Restore {
        fn drop(&mut self) {
            SINK.set(self.0);
        }
    }
    let _restore = Restore(SINK.replace(sink));
    work()
}

extern "C" fn on_message(_: *mut c_void, level: i32, text: *const u8, length: usize) {
    if level != LEVEL_ERROR || text.is_null() {
        return;
    }
    // SAFETY: the driver passes a message of that length.
    let bytes = unsafe { std::slice::from_raw_parts(text, length) };
    let message = || String::from_utf8_lossy(bytes).trim_end_matches(['\0', '\n']).to_owned();
    let _ = std::panic::catch_unwind(|| match SINK.get() {
        Sink::Discard => {}
        Sink::Collect(messages) => {
            // SAFETY: `collect` is further up this thread's stack, and holds the reference.
            let mut messages = unsafe { &*messages }.borrow_mut();
            if messages.len() < MAX_MESSAGES {
                messages.push(message());
            }
        }
        Sink::Outside => {
            if let Some(process) = Process::existing() {
                super::failure::record_logged(process, message());
            }
        }
    });
}
