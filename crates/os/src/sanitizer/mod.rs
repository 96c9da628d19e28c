//! What the libraries in the user's process tell ThreadSanitizer and valgrind, if the program runs with one.
//!
//! ThreadSanitizer sees their calls of `memcpy` and `free`, but not Rust's locks and atomics, so it would take every
//! hand-over between threads for a race. It is told to look away from their work, and sees the program's own as before.

pub mod valgrind;

use crate::library::Library;
use std::cell::Cell;
use std::ffi::{c_char, c_int};
use std::marker::PhantomData;
use std::sync::LazyLock;
use std::sync::atomic::AtomicU8;

/// Takes a source file and a line, which ThreadSanitizer does not use.
type Annotation = unsafe extern "C" fn(*const c_char, c_int);
type Synchronise = unsafe extern "C" fn(*const AtomicU8);

struct Sanitizer {
    ignore: [Annotation; 2],
    release: Synchronise,
    acquire: Synchronise,
}

static SANITIZER: LazyLock<Option<Sanitizer>> = LazyLock::new(|| {
    valgrind::add_suppressions();
    // SAFETY:  these are the functions' signatures.
    unsafe {
        let (annotation, synchronise) = (|name| Library::GLOBAL.function(name), |name| Library::GLOBAL.function(name));
        Some(Sanitizer {
            release: synchronise(c"__tsan_release")?,
            acquire: synchronise(c"__tsan_acquire")?,
            // Either covers reads and writes alike.
            ignore: [annotation(c"AnnotateIgnoreWritesEnd")?, annotation(c"AnnotateIgnoreWritesBegin")?],
        })
    }
});

thread_local! {
    static IS_HIDDEN: Cell<bool> = const { Cell::new(false) };
}

/// While this lives, ThreadSanitizer does or does not see the thread's accesses.
pub struct Scope {
    /// Whether they were hidden before, if that has changed.
    before: Option<bool>,
    of_this_thread: PhantomData<*const ()>,
}

/// For culprit's own work.
#[inline]
pub fn hide() -> Scope {
    Scope { before: set_hidden(true), of_this_thread: PhantomData }
}

/// For a function of the program's that culprit calls.
pub fn show() -> Scope {
    Scope { before: set_hidden(false), of_this_thread: PhantomData }
}

impl Drop for Scope {
    #[inline]
    fn drop(&mut self) {
        self.before.and_then(set_hidden);
    }
}

#[inline]
fn set_hidden(hidden: bool) -> Option<bool> {
    let sanitizer = SANITIZER.as_ref().filter(|_| IS_HIDDEN.replace(hidden) != hidden)?;
    // SAFETY: beginnings and ends alternate.
    unsafe { sanitizer.ignore[usize::from(hidden)](c"".as_ptr(), 0) };
    Some(!hidden)
}

/// An order between threads that the program may rely on: what came before a release is behind a later acquire.
pub struct Order(AtomicU8);

impl Order {
    #[allow(clippy::new_without_default)]
    pub const fn new() -> Self {
        Self(AtomicU8::new(0))
    }

    pub fn release(&'static self) {
        // SAFETY: the address only names the order.
        SANITIZER.iter().for_each(|sanitizer| unsafe { (sanitizer.release)(&self.0) });
    }

    pub fn acquire(&'static self) {
        // SAFETY: as above.
        SANITIZER.iter().for_each(|sanitizer| unsafe { (sanitizer.acquire)(&self.0) });
    }
}
