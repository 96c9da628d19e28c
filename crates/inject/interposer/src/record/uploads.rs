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
            let mut bytes = vec![0; third as usize];
            let is_read = match crate::api::is_scratch(third) && third > 0 {
                // SAFETY: the framework's own arguments are in ordinary memory, which the driver has just read.
                true => unsafe {
                    bytes.as_mut_ptr().copy_from(second as *const u8, bytes.len());
                    true
                },
                false => culprit_os::pages::read(second, &mut bytes),
            };
            if is_read {
                process.recorder.note(None, Event::Uploaded { address: first, bytes });
            }
        }
        _ => {}
    }
}
