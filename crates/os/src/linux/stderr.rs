//! Shows the lines that a library prints on stderr, by pointing its imports of C's printing functions here. Everything
//! is still printed as it was.

use super::library::Library;
use crate::arch::VariadicList;
use crate::sync::Mutex;
use libc::{FILE, c_char, c_int, c_void};
use std::ffi::CStr;
use std::sync::OnceLock;

const LONGEST_LINE: usize = 8192;

/// A line can be printed in pieces.
static LINE: Mutex<Vec<u8>> = Mutex::new(Vec::new());
static LISTENER: OnceLock<fn(&str)> = OnceLock::new();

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
        });
        libc::fprintf(stream, format, a, b, c, d, e, f, g, h, i, j, k, l, m, n, s, t, u, v, w, x, y, z)
    }
}

unsafe extern "C" fn our_vfprintf(stream: *mut FILE, format: *const c_char, arguments: *mut VariadicList) -> c_int {
    // SAFETY: these are the library's own arguments, and the first use of the list is of a copy.
    unsafe {
        forward_formatted(stream, |text, room| vsnprintf(text, room, format, &mut arguments.read()));
        vfprintf(stream, format, arguments)
    }
}

unsafe extern "C" fn our_fputs(text: *const c_char, stream: *mut FILE) -> c_int {
    // SAFETY: these are the library's own arguments.
    unsafe {
        forward_text(stream, CStr::from_ptr(text).to_bytes());
        libc::fputs(text, stream)
    }
}

unsafe extern "C" fn our_fwrite(start: *const u8, size: usize, count: usize, stream: *mut FILE) -> usize {
    // SAFETY: these are the library's own arguments.
    unsafe {
        if size * count != 0 {
            forward_text(stream, std::slice::from_raw_parts(start, size * count));
        }
        libc::fwrite(start.cast(), size, count, stream)
    }
}

unsafe extern "C" fn our_fputc(byte: c_int, stream: *mut FILE) -> c_int {
    forward_text(stream, &[byte as u8]);
    // SAFETY: these are the library's own arguments.
    unsafe { libc::fputc(byte, stream) }
}

pub fn listen(library: Library, listener: fn(&str)) {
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

/// `format` writes text that ends in a null into the room that it is given.
fn forward_formatted(stream: *mut FILE, format: impl FnOnce(*mut c_char, usize) -> c_int) {
    if is_stderr(stream) {
        let mut text = vec![0u8; LONGEST_LINE];
        format(text.as_mut_ptr().cast(), text.len());
        forward_text(stream, CStr::from_bytes_until_nul(&text).unwrap_or_default().to_bytes());
    }
}

fn forward_text(stream: *mut FILE, text: &[u8]) {
    let Some(listener) = LISTENER.get().filter(|_| is_stderr(stream)) else { return };
    // Not waited for: a forked child may have inherited it locked.
    let Some(mut line) = LINE.try_lock() else { return };
    for byte in text {
        if *byte != b'\n' && line.len() < LONGEST_LINE {
            line.push(*byte);
            continue;
        }
        listener(&String::from_utf8_lossy(&std::mem::take(&mut *line)));
    }
}
