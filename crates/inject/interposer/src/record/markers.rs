//! Markers: numbers that the GPU writes into the journal after each launch, which show how far each stream has got.

use crate::contexts::Context;
use crate::driver::cuda;
use crate::process::Process;
use culprit_cuda_abi::Code;
use culprit_cuda_abi::types::{Address, Handle};
use culprit_journal::MARKERS;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};

/// An older marker that has not come belongs to a launch that was refused.
const MOST_IN_FLIGHT: u32 = 4096;

const FAR_BEHIND: u32 = 8;

pub struct Markers {
    last: AtomicU32,
    /// All up to this one are known to have been reached.
    reached: AtomicU32,
    /// A launch call returns only when its kernel has finished.
    pub launches_block: bool,
}

impl Default for Markers {
    fn default() -> Self {
        let launches_block = std::env::var_os("CUDA_LAUNCH_BLOCKING").is_some_and(|value| value != "0");
        Self { last: 0.into(), reached: 0.into(), launches_block }
    }
}

pub struct Marker {
    pub number: u32,
    slot: Address,
    /// The GPU is some launches behind the host.
    is_gpu_bound: bool,
}

impl Markers {
    /// How many launches have been queued since the first that has not finished, with that one.
    pub fn unfinished(&self, process: &Process) -> u32 {
        let journal = &process.recorder.journal;
        let queued = journal.header().submitted.load(Relaxed);
        let mut left = queued.wrapping_sub(self.reached.load(Relaxed)).min(MOST_IN_FLIGHT);
        let is_over = |number: u32| (number as usize).is_multiple_of(MARKERS) || journal.reached(number);
        while left > 0 && (self.launches_block || is_over(queued.wrapping_sub(left - 1))) {
            left -= 1;
        }
        self.reached.store(queued.wrapping_sub(left), Relaxed);
        left
    }

    /// The marker for the launch that `context` is about to get.
    pub fn next(&self, process: &Process, context: &Context) -> Option<Marker> {
        // Slot zero is the fence's scratch word.
        let mut numbers = std::iter::repeat_with(|| self.last.fetch_add(1, Relaxed).wrapping_add(1));
        let number = numbers.find(|number| !(*number as usize).is_multiple_of(MARKERS))?;
        let slot = context.markers(process)? + (number as usize % MARKERS * size_of::<u32>()) as u64;
        Some(Marker {
            number,
            slot,
            is_gpu_bound: number > FAR_BEHIND && !process.recorder.journal.reached(number - FAR_BEHIND),
        })
    }
}

impl Marker {
    /// Whether the marker could be queued behind the work in `stream`.
    ///
    /// On an H100, writing a value takes the host 1.0 µs and the GPU 2.0 µs, and a fill takes them 1.3 and 1.4 µs.
    pub fn queue(&self, stream: Handle) -> bool {
        /// Drivers before CUDA 11.7, and some virtual GPUs, cannot write a value.
        static NEEDS_FILLS: AtomicBool = AtomicBool::new(false);
        // SAFETY: the slot is ours, and the driver has just accepted the stream.
        unsafe {
            if !self.is_gpu_bound && !NEEDS_FILLS.load(Relaxed) {
                match cuda().cuStreamWriteValue32_v2(stream, self.slot, self.number, 0) {
                    Err(Code::NOT_SUPPORTED) => NEEDS_FILLS.store(true, Relaxed),
                    written => return written.is_ok(),
                }
            }
            cuda().cuMemsetD32Async(self.slot, self.number, 1, stream).is_ok()
        }
    }
}
