//! Shows the lines that a library prints on stderr, by pointing its imports of C's printing functions here. Everything
//! is still printed as it was, but for the lines that the listener calls repeats. Of those that come in pieces, one is.

use super::library::Library;
use crate::arch::VariadicList;
use crate::sync::Mutex;
use libc::{FILE, c_char, c_int, c_void};
use std::ffi::CStr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

const LONGEST_LINE: usize = 8192;

/// A line can be printed in pieces.
static LINE: Mutex<Vec<u8>> = Mutex::new(Vec::new());
/// Says whether the line is a repeat.
static LISTENER: OnceLock<fn(&str) -> bool> = OnceLock::new();
/// The last line was a repeat, so the next is held back until it is whole.
static IS_HOLDING: AtomicBool = AtomicBool::new(false);

unsafe extern "C" {
    static stderr: *mut FILE;
    fn vfprintf(stream: *mut FILE, format: *const c_char, arguments: *mut VariadicList) -> c_int;
    fn vsnprintf(text: *mut c_char, room: usize, format: *const c_char, arguments: *mut VariadicList) -> c_int;
}

/// The caller cleans up its arguments, so passing on more than it gave reproduces a variadic call.
#[rustfmt::skip]
unsafe extern "C" fn our_fprintf(
    stream: *mut FILE, format: *const c_char,
    a: u64, b: u64, c: u64, d: u64, e: u64, f: u64, g: u64, h: u64, i: u64, j: u64, k: u64, l: u64, m: u64, n: u64,
    s: f64, t: f64, u: f64, v: f64, w: f64, x: f64, y: f64, z: f64,
) -> c_int {
    // SAFETY: these are the library's own arguments.
    unsafe {
        forward_formatted(stream, |text, room| {
            libc::snprintf(text, room, format, a, b, c, d, e, f, g, h, i, j, k, l, m, n, s, t, u, v, w, x, y, z)
        })
        .unwrap_or_else(|| libc::fprintf(stream, format, a, b, c, d, e, f, g, h, i, j, k, l, m, n, s, t, u, v, w, x, y, z))
    }
}

unsafe extern "C" fn our_vfprintf(stream: *mut FILE, format: *const c_char, arguments: *mut VariadicList) -> c_int {
    // SAFETY: these are the library's own arguments, and the first use of the list is of a copy.
    unsafe {
        forward_formatted(stream, |text, room| vsnprintf(text, room, format, &mut arguments.read()))
            .unwrap_or_else(|| vfprintf(stream, format, arguments))
    }
}

unsafe extern "C" fn our_fputs(text: *const c_char, stream: *mut FILE) -> c_int {
    // SAFETY: these are the library's own arguments.
    unsafe { if forward_text(stream, CStr::from_ptr(text).to_bytes()) { 0 } else { libc::fputs(text, stream) } }
}

unsafe extern "C" fn our_fwrite(start: *const u8, size: usize, count: usize, stream: *mut FILE) -> usize {
    // SAFETY: these are the library's own arguments.
    unsafe {
        let is_taken = size * count != 0 && forward_text(stream, std::slice::from_raw_parts(start, size * count));
        if is_taken { count } else { libc::fwrite(start.cast(), size, count, stream) }
    }
}

unsafe extern "C" fn our_fputc(byte: c_int, stream: *mut FILE) -> c_int {
    // SAFETY: these are the library's own arguments.
    if forward_text(stream, &[byte as u8]) { byte } else { unsafe { libc::fputc(byte, stream) } }
}

pub fn listen(library: Library, listener: fn(&str) -> bool) {
    LISTENER.get_or_init(|| listener);
    let ours = [
        (c"fprintf", our_fprintf as *const c_void),
        (c"vfprintf", our_vfprintf as *const c_void),
        (c"fputs", our_fputs as *const c_void),
        (c"fwrite", our_fwrite as *const c_void),
        (c"fputc", our_fputc as *const c_void),
        (c"putc", our_fputc as *const c_void),
    ];
    super::imports::redirect(library, &ours);
}

fn is_stderr(stream: *mut FILE) -> bool {
    // SAFETY: only the pointer is read.
    stream == unsafe { stderr }
}

/// `format` writes text that ends in a null into the room that it is given. Gives its length if it has been taken.
fn forward_formatted(stream: *mut FILE, format: impl Fn(*mut c_char, usize) -> c_int) -> Option<c_int> {
    let mut text = is_stderr(stream).then(|| vec![0u8; LONGEST_LINE])?;
    let length = format(text.as_mut_ptr().cast(), text.len());
    if let Ok(longer @ LONGEST_LINE..) = usize::try_from(length) {
        text.resize(longer + 1, 0);
        format(text.as_mut_ptr().cast(), text.len());
    }
    forward_text(stream, CStr::from_bytes_until_nul(&text).unwrap_or_default().to_bytes()).then_some(length)
}

/// Says whether the text has been taken, so that the caller is not to print it.
fn forward_text(stream: *mut FILE, text: &[u8]) -> bool {
    let Some(listener) = LISTENER.get().filter(|_| is_stderr(stream)) else { return false };
    // Not waited for: a forked child may have inherited it locked.
    let Some(mut line) = LINE.try_lock() else { return false };
    let mut is_holding = IS_HOLDING.load(Ordering::Relaxed);
    let has_whole_lines = line.is_empty() && text.ends_with(b"\n");
    let is_taken = is_holding || has_whole_lines;
    for byte in text {
        line.push(*byte);
        if *byte == b'\n' || line.len() > LONGEST_LINE {
            let whole = std::mem::take(&mut *line);
            is_holding = listener(String::from_utf8_lossy(&whole).trim_end_matches('\n'));
            if is_taken && !is_holding {
                // SAFETY: the stream is the library's own argument.
                unsafe { libc::fwrite(whole.as_ptr().cast(), 1, whole.len(), stream) };
            }
        }
    }
    // A line that has been begun ends as it began.
    IS_HOLDING.store(if line.is_empty() { is_holding } else { is_taken }, Ordering::Relaxed);
    is_taken
}
