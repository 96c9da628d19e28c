//! Follows PyTorch's caching allocator block by block, as one of its trace trackers.
//!
//! A tracker is called with the allocator locked, on any thread, so it cannot be Python. The adapter compares
//! [`TraceEntry`] with the header that PyTorch ships before it calls this.

use crate::api::{culprit_block_allocated, culprit_block_freed, with_process};
use std::ffi::{c_int, c_void};
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;

static POOLS_IN_USE: AtomicI32 = AtomicI32::new(0);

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
    stream: u64,
    /// As asked for, before rounding.
    bytes: usize,
    /// Older versions have something else here.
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
    tell(entry, entry.pool != [0, 0]);
}

/// For a version whose entries do not say which pool a block is of.
extern "C" fn track_without_pools(_: *const c_void, entry: &TraceEntry) {
    with_process(|process| {
        let is_private = match entry.action {
            ALLOC => POOLS_IN_USE.load(Relaxed) > 0 || (entry.stream != 0 && process.captures.includes(entry.stream)),
            _ => process.checker.as_ref().is_some_and(|checker| checker.has_private_block(entry.address)),
        };
        tell(entry, is_private);
    });
}

fn tell(entry: &TraceEntry, is_private: bool) {
    match entry.action {
        ALLOC | FREE_COMPLETED if is_private => with_process(|process| {
            let bytes = (entry.action == ALLOC).then_some(entry.bytes as u64);
            process.checker.iter().for_each(|checker| checker.note_private_block(entry.address, bytes));
        }),
        ALLOC => culprit_block_allocated(entry.address, entry.bytes),
        FREE_COMPLETED => culprit_block_freed(entry.address),
        _ => {}
    }
}

/// For such a version: the program has begun, or with -1 ended, to allocate from a private pool outside a capture.
#[unsafe(no_mangle)]
extern "C" fn culprit_use_torch_pool(change: c_int) {
    POOLS_IN_USE.fetch_add(change, Relaxed);
}

/// # Safety
/// `attach` is the method `attachAllocatorTraceTracker` of `allocator`, which has been initialised.
#[unsafe(no_mangle)]
unsafe extern "C" fn culprit_follow_torch(
    attach: unsafe extern "C" fn(*mut c_void, *mut Function),
    allocator: *mut c_void,
    has_pools: c_int,
) {
    let invoke = if has_pools != 0 { track } else { track_without_pools };
    // SAFETY: the caller's promise. C++ passes such an object by address, and the caller destroys it.
    unsafe { attach(allocator, &mut Function { state: [0; 2], manage, invoke }) }
}
