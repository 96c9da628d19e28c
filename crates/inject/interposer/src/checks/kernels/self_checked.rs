//! Modules that need no instrumented kernels, because an adapter has had their own compiler put the memory checks in.

use crate::record::images::Source;
use culprit_os::sync::Mutex;
use std::ffi::{CStr, c_char};

static MARKS: Mutex<Vec<String>> = Mutex::new(Vec::new());

/// From now on, PTX that holds `mark` checks its own accesses, and the caller reports what it finds.
///
/// # Safety
/// `mark` is a C string.
#[unsafe(no_mangle)]
unsafe extern "C" fn culprit_mark_self_checked(mark: *const c_char) {
    // SAFETY: the caller's promise.
    let mark = unsafe { CStr::from_ptr(mark) }.to_string_lossy().into_owned();
    let mut marks = MARKS.lock();
    if !marks.contains(&mark) {
        marks.push(mark);
    }
}

pub fn covers(source: &Source) -> bool {
    let (marks, [only]) = (MARKS.lock(), &source[..]) else { return false };
    let text = || only.bytes().utf8_chunks().next().map_or("", |chunk| chunk.valid());
    marks.iter().any(|mark| text().contains(mark))
}
