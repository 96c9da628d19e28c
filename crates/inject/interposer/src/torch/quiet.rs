//! The launches whose NaNs and Infs are by design, so that `--for nan` is to pass them over.
//!
//! That must be known before the launch: all operators share a few kernels, and each line of a kernel is reported only once.

use culprit_check_abi::{QUIET_LAUNCH, SCALED_LAUNCH};
use std::cell::Cell;
use std::ffi::c_int;
use std::sync::OnceLock;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;

/// The start and the end of each function that masks the NaNs of its own steps, in order.
static MASKING: OnceLock<Vec<[u64; 2]>> = OnceLock::new();
static COMPILERS: AtomicI32 = AtomicI32::new(0);

thread_local! {
    /// Whether the call that this thread recorded last was inside such a function.
    static IS_MASKED: Cell<bool> = const { Cell::new(false) };
}

/// # Safety
/// There are `count` ranges.
#[unsafe(no_mangle)]
unsafe extern "C" fn culprit_masking_functions(ranges: *const [u64; 2], count: usize) {
    // SAFETY: the caller's promise.
    let mut ranges = unsafe { std::slice::from_raw_parts(ranges, count) }.to_vec();
    ranges.sort_unstable();
    let _ = MASKING.set(ranges);
}

/// A compiler has begun, or with -1 ended. It may time its kernels on made-up data, on any thread.
#[unsafe(no_mangle)]
extern "C" fn culprit_compiling(change: c_int) {
    COMPILERS.fetch_add(change, Relaxed);
}

pub fn note_stack(frames: &[u64]) {
    if let Some(ranges) = MASKING.get() {
        let is_inside = |frame: &u64| {
            ranges[..ranges.partition_point(|[start, _]| start < frame)].last().is_some_and(|[_, end]| frame <= end)
        };
        IS_MASKED.set(frames.iter().any(is_inside));
    }
}

pub fn is_masked() -> bool {
    IS_MASKED.get()
}

/// What to add to the id of the launch that this thread has just recorded.
pub fn launch_flags() -> u32 {
    let quiet = if is_masked() || COMPILERS.load(Relaxed) > 0 { QUIET_LAUNCH } else { 0 };
    quiet | if super::scope::is_scaled() { SCALED_LAUNCH } else { 0 }
}
