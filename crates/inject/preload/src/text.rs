//! Strings in a buffer of a fixed size.

use core::ffi::{CStr, c_char};

pub struct Text<const BYTES: usize> {
    bytes: [u8; BYTES],
    length: usize,
}

impl<const BYTES: usize> Text<BYTES> {
    pub const fn new() -> Self {
        Self { bytes: [0; BYTES], length: 0 }
    }

    pub fn as_bytes(&self) -> &[u8] {
        self.bytes.get(..self.length).unwrap_or_default()
    }

    /// Nothing if there is no room.
    pub fn push(&mut self, more: &[u8]) -> Option<()> {
        self.bytes.get_mut(self.length..self.length + more.len())?.copy_from_slice(more);
        self.length += more.len();
        Some(())
    }

    /// Adds a C string made of these parts, and gives it.
    pub fn string<'a>(&mut self, parts: impl IntoIterator<Item = &'a [u8]>) -> Option<*const c_char> {
        let start = self.length;
        parts.into_iter().chain([&b"\0"[..]]).try_for_each(|part| self.push(part))?;
        Some(self.bytes.get(start..)?.as_ptr().cast())
    }
}

impl<const BYTES: usize> core::fmt::Write for Text<BYTES> {
    fn write_str(&mut self, text: &str) -> core::fmt::Result {
        self.push(text.as_bytes()).ok_or(core::fmt::Error)
    }
}

/// # Safety
/// `text` is a C string that outlives the result.
pub unsafe fn bytes<'a>(text: *const c_char) -> &'a [u8] {
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(text) }.to_bytes()
}
