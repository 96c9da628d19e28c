//! What kernels print. As on a GPU, it appears when the host next waits, through the program's own C streams.

use std::collections::VecDeque;
use std::sync::{Mutex, MutexGuard, PoisonError};

unsafe extern "C" {
    static stdout: *mut libc::FILE;
    static stderr: *mut libc::FILE;
}

static PENDING: Mutex<Pending> = Mutex::new(Pending { printed: VecDeque::new(), bytes: 0, errors: Vec::new() });

#[derive(Default)]
struct Pending {
    printed: VecDeque<Box<[u8]>>,
    bytes: usize,
    errors: Vec<u8>,
}

fn pending() -> MutexGuard<'static, Pending> {
    PENDING.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Takes one `printf`. The buffer is circular, so beyond `capacity` bytes the oldest are lost.
pub fn print(text: &[u8], capacity: usize) {
    let mut pending = pending();
    while pending.bytes + text.len() > capacity
        && let Some(oldest) = pending.printed.pop_front()
    {
        pending.bytes -= oldest.len();
    }
    pending.bytes += text.len();
    pending.printed.push_back(text.into());
}

/// Takes a line for stderr.
pub fn print_error(line: &str) {
    pending().errors.extend(line.as_bytes());
}

pub(crate) fn pending_bytes() -> usize {
    pending().bytes
}

/// Writing can block, so the caller must not hold the simulator's lock.
pub(crate) fn flush() {
    // A wait must not return while another thread is still writing the output that it covers.
    static WRITING: Mutex<()> = Mutex::new(());
    let _writing = WRITING.lock().unwrap_or_else(PoisonError::into_inner);
    let Pending { mut printed, errors, .. } = std::mem::take(&mut *pending());
    // SAFETY: libc's streams are valid for the whole process.
    let streams = unsafe { [stdout, stderr] };
    for (stream, text) in streams.into_iter().zip([printed.make_contiguous().concat(), errors]) {
        if !text.is_empty() {
            // SAFETY: the pointer and the length are those of `text`.
            unsafe {
                libc::fwrite(text.as_ptr().cast(), 1, text.len(), stream);
                libc::fflush(stream);
            }
        }
    }
}
