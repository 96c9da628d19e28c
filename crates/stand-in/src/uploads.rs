//! A kernel's arguments, where a framework passes them in memory.
//!
//! Taichi allocates a few bytes on a stream, copies the arguments there, launches, and frees them at once. They are gone
//! before a fault is noticed, so the copy is recorded.

use crate::invocation::Invocation;
use crate::process::Process;
use culprit_cuda_abi::Role;
use culprit_cuda_abi::types::Address;
use culprit_journal::event::Event;
use std::cell::Cell;

const LARGEST_BYTES: u64 = 4096;

thread_local! {
    /// This thread's last stream-ordered allocation, if that was small.
    static FRESH: Cell<Address> = const { Cell::new(0) };
}

/// Call this after any call that has succeeded.
#[inline]
pub fn observe(process: &Process, invocation: &Invocation) {
    let [first, second, third, ..] = invocation.words;
    match invocation.call.role() {
        Role::AllocAsync => FRESH.set(if second <= LARGEST_BYTES { invocation.output() } else { 0 }),
        Role::CopyToDeviceAsync if FRESH.take() == first && third <= LARGEST_BYTES => {
            if let Some(bytes) = read(second, third as usize) {
                process.recorder.note(None, Event::Uploaded { address: first, bytes });
            }
        }
        _ => {}
    }
}

/// Lets the kernel do the reading, since a driver may take a source that the host cannot read.
fn read(address: Address, length: usize) -> Option<Vec<u8>> {
    let mut bytes = vec![0u8; length];
    let ours = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: length };
    let theirs = libc::iovec { iov_base: address as _, iov_len: length };
    // SAFETY: `bytes` has that much room, and the call checks the other range itself.
    let copied = unsafe { libc::process_vm_readv(libc::getpid(), &ours, 1, &theirs, 1, 0) };
    (copied == length as isize).then_some(bytes)
}
