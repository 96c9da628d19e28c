//! Modules that need no instrumented kernels, because an adapter has had their own compiler put the memory checks in.

use crate::checks::state;
use crate::driver::{self, cuda};
use crate::process::Process;
use crate::record::images::Source;
use culprit_check_abi::{ASSERTION_BYTES, MAILBOX_VARIABLE};
use culprit_cuda_abi::Code;
use culprit_cuda_abi::types::Handle;
use culprit_os::sync::Mutex;
use std::ffi::{CStr, c_char};
use std::sync::atomic::Ordering::Relaxed;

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

/// Copies the record of the first failed check that is not in `seen`, which has a bit for each, and sets that bit. Gives
/// zero if there is none. `who` gets the block and the thread if that is still waiting, and is otherwise left alone.
#[unsafe(no_mangle)]
extern "C" fn culprit_next_failure(seen: &mut u64, record: &mut [u8; ASSERTION_BYTES], who: &mut [u32; 2]) -> i32 {
    let mut posted = Process::existing().into_iter().flat_map(|process| process.mailbox().assertions.posted());
    let Some((number, failed)) = posted.find(|(number, _)| *seen >> number & 1 == 0) else { return 0 };
    (*seen, *record) = (*seen | 1 << number, failed.record());
    if failed.is_waiting() {
        *who = [failed.block.load(Relaxed), failed.thread.load(Relaxed)];
    }
    1
}

/// Tells a module that has just been loaded where to post its failed checks.
pub fn connect(process: &Process, module: Handle) -> Result<(), Code> {
    let (variable, bytes) = driver::variable(module, MAILBOX_VARIABLE)?;
    let mailbox = driver::map_journal(process.mailbox())?;
    let device = driver::current_device().unwrap_or_default();
    process.mailbox().assertions.longest_wait.store(state::longest_wait(device), Relaxed);
    // SAFETY: the variable is an address.
    unsafe { cuda().cuMemcpyHtoD_v2(variable, (&raw const mailbox).cast(), bytes as usize) }
}

pub fn covers(source: &Source) -> bool {
    let (marks, [only]) = (MARKS.lock(), &source[..]) else { return false };
    let text = || only.bytes().utf8_chunks().next().map_or("", |chunk| chunk.valid());
    marks.iter().any(|mark| text().contains(mark))
}
