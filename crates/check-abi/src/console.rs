//! The lines that one device's kernels print as they run.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicU32};

pub const LINES: usize = 32;
pub const LINE_BYTES: usize = 1020;

#[repr(C)]
pub struct Console {
    /// The device counts the lines that it has begun, and the host those that it has printed.
    begun: AtomicU32,
    printed: AtomicU32,
    /// A line was begun and will never be written.
    broken: AtomicU32,
    reserved: AtomicU32,
    lines: [Line; LINES],
}

#[repr(C)]
struct Line {
    /// Its number plus one, once it is whole.
    written: AtomicU32,
    /// The format, and then each argument: a string's text, or eight bytes.
    bytes: [AtomicU8; LINE_BYTES],
}

impl Console {
    /// The next line, if it is whole. There must be one taker at a time.
    pub fn take(&self) -> Option<[u8; LINE_BYTES]> {
        let number = self.printed.load(Relaxed);
        let line = &self.lines[number as usize % LINES];
        (line.written.load(Acquire) == number.wrapping_add(1)).then(|| {
            let bytes = std::array::from_fn(|index| line.bytes[index].load(Relaxed));
            self.printed.store(number.wrapping_add(1), Release);
            bytes
        })
    }
}
