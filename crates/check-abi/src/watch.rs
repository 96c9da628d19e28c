//! `--watch`: a kernel that finds the least and the greatest value of each float array, and the memory that it shares
//! with the interposer and the supervisor.

use crate::Float;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicU32, AtomicU64};

/// How many segments one launch of the kernel takes.
pub const WATCH_SEGMENTS: usize = 64;
pub const WATCH_SAMPLES: usize = 1024;
pub const WATCH_THREADS: u32 = 128;
/// How many elements each block takes.
pub const WATCH_CHUNK: u32 = 8192;

/// Floats at even distances, in rows at even distances.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct WatchSegment {
    /// Of the first one's upper four bytes, which hold the sign and the exponent.
    pub address: u64,
    pub count: u32,
    pub row: u32,
    pub stride: u32,
    pub row_stride: u32,
    /// Where its blocks start in the grid.
    pub first_block: u32,
    /// Not zero for floats of two bytes.
    pub is_half: u32,
}

/// The kernel's one argument.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct WatchJob {
    pub results: *mut WatchSample,
    /// Counts the samples, from 1.
    pub number: u64,
    pub segments: [WatchSegment; WATCH_SEGMENTS],
}

/// In host memory.
#[repr(C)]
pub struct WatchSample {
    /// The kernel writes this last.
    pub number: AtomicU64,
    /// The host writes these before: how far the journal had got, and which of the supervisor's groups it is of.
    pub position: AtomicU64,
    pub group: AtomicU32,
    reserved: AtomicU32,
    /// For each segment, the keys of its least and its greatest value. Zero if it was not looked at.
    keys: [[AtomicU64; 2]; WATCH_SEGMENTS],
}

impl WatchSegment {
    pub fn blocks(&self) -> u32 {
        self.count.div_ceil(WATCH_CHUNK)
    }

    /// An address inside its element of this number.
    pub fn locate(&self, index: u32) -> u64 {
        let (row, within) = (index / self.row.max(1), index % self.row.max(1));
        let steps = |count: u32, stride: u32| u64::from(count) * u64::from(stride);
        self.address.wrapping_add(steps(row, self.row_stride)).wrapping_add(steps(within, self.stride))
    }
}

impl WatchSample {
    pub fn is_ready(&self, number: u64) -> bool {
        self.number.load(Acquire) == number
    }

    /// The upper bits of the least and the greatest value of a segment, each with its element's number. A NaN is beyond an Inf of its sign.
    ///
    /// A key has a float's upper bits, changed so that they sort as integers, above the complement of that number. For
    /// the least value those bits are complemented too.
    pub fn extremes(&self, segment: usize, float: Float) -> Option<[(u32, u32); 2]> {
        let [least, greatest] = self.keys.get(segment)?.each_ref().map(|key| key.load(Relaxed));
        let bits = |sorted: u32| if sorted >> 31 != 0 { sorted ^ 1 << 31 } else { !sorted };
        let shift = if float.bytes() == 2 { 16 } else { 0 };
        let ends = [(!(least >> 32) as u32, least), ((greatest >> 32) as u32, greatest)];
        (greatest != 0).then(|| ends.map(|(sorted, key)| (bits(sorted) >> shift, !key as u32)))
    }
}
