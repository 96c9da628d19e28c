//! Follows PyTorch's caching allocator block by block, as one of its trace trackers.
//!
//! A tracker is called with the allocator locked, on any thread, so it cannot be Python. The adapter compares
//! [`TraceEntry`] with the header that PyTorch ships before it calls this.

use super::{culprit_block_allocated, culprit_block_freed, with_process};
use std::ffi::{c_int, c_void};

const ALLOC: c_int = 0;
/// Between the request and this, other streams may still use the block.
const FREE_COMPLETED: c_int = 2;

/// The start of PyTorch's structure of this name.
#[repr(C)]
struct TraceEntry {
    action: c_int,
    device: i8,
    address: u64,
    context: [usize; 2],
    stream: usize,
    /// As asked for, before rounding.
    bytes: usize,
    pool: [u64; 2],
}

/// libstdc++'s `std::function`.
#[repr(C)]
struct Function {
    state: [usize; 2],
    manage: extern "C" fn(*mut c_void, *const c_void, c_int) -> bool,
    invoke: extern "C" fn(*const c_void, &TraceEntry),
}

/// There is no state to copy or destroy.
extern "C" fn manage(_: *mut c_void, _: *const c_void, _: c_int) -> bool {
    false
}

extern "C" fn track(_: *const c_void, entry: &TraceEntry) {
    match entry.action {
        ALLOC | FREE_COMPLETED if entry.pool != [0, 0] => with_process(|process| {
            let bytes = (entry.action == ALLOC).then_some(entry.bytes as u64);
            process.checker.iter().for_each(|checker| checker.note_private_block(entry.address, bytes));
        }),
        ALLOC => culprit_block_allocated(entry.address, entry.bytes),
        FREE_COMPLETED => culprit_block_freed(entry.address),
        _ => {}
    }
}

/// # Safety
/// `attach` is the method `attachAllocatorTraceTracker` of `allocator`, which has been initialised.
#[unsafe(no_mangle)]
unsafe extern "C" fn culprit_follow_torch(
    attach: unsafe extern "C" fn(*mut c_void, *mut Function),
    allocator: *mut c_void,
) {
    // SAFETY: the caller's promise. C++ passes such an object by address, and the caller destroys it.
    unsafe { attach(allocator, &mut Function { state: [0; 2], manage, invoke: track }) }
}
