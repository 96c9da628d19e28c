//! Prints a checked kernel's `printf` while it runs. `crates/instrument/device/print.h` packs the lines.

use crate::fault;
use crate::process::Process;
use culprit_check_abi::Check;
use std::ffi::{CStr, CString};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

const POLL: Duration = Duration::from_millis(5);
/// While a kernel is printing, it waits for room.
const BUSY_POLL: Duration = Duration::from_micros(50);
const LONGEST_FIELD: usize = 4096;

unsafe extern "C" {
    static stdout: *mut libc::FILE;
}

#[derive(Default)]
pub struct Printer(Mutex<()>);

pub fn start(process: &'static Process) {
    extern "C" fn at_exit() {
        let _ = std::panic::catch_unwind(|| Process::existing().map(drain));
    }
    if process.selected.has(Check::LivePrintf) {
        // SAFETY: the library is never unloaded.
        unsafe { libc::atexit(at_exit) };
        let _ = fault::spawn_without_signals(move || {
            let mut printed = Instant::now();
            loop {
                printed = if drain(process) { Instant::now() } else { printed };
                std::thread::sleep(if printed.elapsed() < POLL { BUSY_POLL } else { POLL });
            }
        });
    }
}

/// Prints what is waiting, and says whether anything was. After a call that waited for a kernel, that is all of its lines.
#[inline]
pub fn drain(process: &Process) -> bool {
    process.selected.has(Check::LivePrintf) && print(process)
}

fn print(process: &Process) -> bool {
    // A kernel that prints without end must not keep the program's own thread here.
    const MOST_LINES: usize = 256;
    let _turn = process.printer.0.lock().unwrap_or_else(PoisonError::into_inner);
    let consoles = process.recorder.journal.mailbox().consoles.iter();
    let lines = consoles.flat_map(|console| std::iter::from_fn(|| console.take()).take(MOST_LINES));
    let text: Vec<u8> = lines.flat_map(|line| expand(&line).unwrap_or_default()).collect();
    if !text.is_empty() {
        // SAFETY: through C's own stream, as the driver prints, so that it keeps its place among the program's output.
        unsafe {
            libc::fwrite(text.as_ptr().cast(), 1, text.len(), stdout);
            libc::fflush(stdout);
        }
    }
    !text.is_empty()
}

fn text<'a>(rest: &mut &'a [u8]) -> Option<&'a CStr> {
    let text = CStr::from_bytes_until_nul(rest).ok()?;
    *rest = &rest[text.count_bytes() + 1..];
    Some(text)
}

fn word(rest: &mut &[u8]) -> Option<u64> {
    let (word, after) = rest.split_first_chunk()?;
    *rest = after;
    Some(u64::from_le_bytes(*word))
}

/// The host's C library formats each value, as it does for the driver.
fn expand(mut rest: &[u8]) -> Option<Vec<u8>> {
    let (mut format, mut out) = (text(&mut rest)?.to_bytes().iter().copied(), Vec::new());
    while let Some(byte) = format.next() {
        if byte != b'%' {
            out.push(byte);
            continue;
        }
        let (mut field, mut length) = (vec![b'%'], Vec::new());
        let letter = loop {
            match format.next() {
                Some(b'*') => field.extend((word(&mut rest)? as i32).to_string().bytes()),
                Some(b'l' | b'z' | b'j' | b't') => length = b"ll".to_vec(),
                Some(b'h') if length.len() < 2 => length.push(b'h'),
                Some(flag @ (b'0'..=b'9' | b'.' | b'-' | b'+' | b' ' | b'#')) => field.push(flag),
                Some(other) if other == b'%' || (other.is_ascii_alphabetic() && !b"hL".contains(&other)) => {
                    break other;
                }
                Some(_) => {}
                None => return Some(out),
            }
        };
        let is_integer = b"diouxX".contains(&letter);
        field.extend(length.into_iter().filter(|_| is_integer).chain([letter]));
        let (field, mut formatted) = (CString::new(field).ok()?, [0u8; LONGEST_FIELD]);
        let (to, how) = (formatted.as_mut_ptr().cast(), field.as_ptr());
        // SAFETY: the field has one conversion, which is given a value of its type, and `to` has that much room.
        let written = unsafe {
            match letter {
                b'%' => libc::snprintf(to, LONGEST_FIELD, c"%%".as_ptr()),
                b's' => libc::snprintf(to, LONGEST_FIELD, how, text(&mut rest)?.as_ptr()),
                _ if b"aAeEfFgG".contains(&letter) => {
                    libc::snprintf(to, LONGEST_FIELD, how, f64::from_bits(word(&mut rest)?))
                }
                _ if is_integer || b"cp".contains(&letter) => libc::snprintf(to, LONGEST_FIELD, how, word(&mut rest)?),
                _ => word(&mut rest).map(|_| libc::snprintf(to, LONGEST_FIELD, c"%s".as_ptr(), how))?,
            }
        };
        out.extend(&formatted[..(written.max(0) as usize).min(LONGEST_FIELD - 1)]);
    }
    Some(out)
}
