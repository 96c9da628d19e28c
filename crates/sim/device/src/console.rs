//! What kernels print. As on a GPU, it appears when the host next waits, through the program's own C streams.

use culprit_os::sync::Mutex;
use std::collections::VecDeque;

static PENDING: Mutex<Pending> = Mutex::new(Pending { printed: VecDeque::new(), bytes: 0, errors: Vec::new() });

#[derive(Default)]
struct Pending {
    printed: VecDeque<Box<[u8]>>,
    bytes: usize,
    errors: Vec<u8>,
}

/// Takes one `printf`. The buffer is circular, so beyond `capacity` bytes the oldest are lost.
pub fn print(text: &[u8], capacity: usize) {
    let mut pending = PENDING.lock();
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
    PENDING.lock().errors.extend(line.as_bytes());
}

pub(crate) fn pending_bytes() -> usize {
    PENDING.lock().bytes
}

/// Writing can block, so the caller must not hold the simulator's lock.
pub(crate) fn flush() {
    // A wait must not return while another thread is still writing the output that it covers.
    static WRITING: Mutex<()> = Mutex::new(());
    let _writing = WRITING.lock();
    let Pending { mut printed, errors, .. } = std::mem::take(&mut *PENDING.lock());
    culprit_os::stdio::print(&printed.make_contiguous().concat());
    culprit_os::stdio::print_error(&errors);
}
