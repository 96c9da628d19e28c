//! How the supervisor has a running process sample the ranges of its arrays, for `--watch`.
//!
//! The process says when its arrays may have changed, and waits. The supervisor answers with those to look at.

use culprit_check_abi::{WATCH_SAMPLES, WatchSample, WatchSegment};
use culprit_cuda_abi::types::{Address, Handle, Ordinal};
use serde::{Deserialize, Serialize};
use std::sync::atomic::{AtomicU32, AtomicU64};

/// Set under `--watch`.
pub const VARIABLE: &str = "CULPRIT_WATCH";

#[repr(C)]
pub struct Samples {
    /// Sample `n` is at `n % WATCH_SAMPLES`.
    pub ring: [WatchSample; WATCH_SAMPLES],
    /// The number of the last sample that the supervisor has read.
    pub read: AtomicU64,
    /// One of the occasions below while the process waits, until the supervisor makes it zero.
    pub asked: AtomicU32,
}

/// There is a new kernel or new memory.
pub const FOR_NEWS: u32 = 1;
/// The program is young, and may have given its arrays better names by now.
pub const FOR_NAMES: u32 = 2;
/// The GPU is idle, and this may be the interpreter's last moment.
pub const FOR_THE_END: u32 = 3;

/// What one launch of the kernel looks at.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Group {
    pub number: u32,
    pub device: Ordinal,
    /// Zero for memory that belongs to no context.
    pub context: Handle,
    /// Each with the start of its allocation.
    pub segments: Vec<(WatchSegment, Address)>,
}
