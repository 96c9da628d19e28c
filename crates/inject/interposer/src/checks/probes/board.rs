//! The kernel in `probe.cu`, and the host memory in which it reports.

use crate::driver::cuda;
use culprit_check_abi::Float;
use culprit_cuda_abi::types::*;
use culprit_cuda_abi::{Code, answer};
use culprit_journal::host_checks::{HostEvent, LaunchMark};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

const PTX: &str = concat!(include_str!("probe.ptx"), "\0");
const RANGES: usize = 16;
const SLOTS: usize = 1024;
const THREADS: u32 = 256;
/// Enough to fill a large card.
const MOST_BLOCKS: u64 = 1024;
const BYTES_PER_BLOCK: u64 = 16 << 10;

#[repr(C)]
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Range {
    start: Address,
    bytes: u64,
    /// Zero for a canary, or else one more than the place in [`Float::ALL`].
    holds: u64,
}

#[repr(C)]
struct Slot {
    full: AtomicU32,
    holds: AtomicU32,
    thread: AtomicU32,
    is_after: AtomicU32,
    position: AtomicU64,
    address: AtomicU64,
    bits: AtomicU64,
}

/// Aligned so that no page of it is registered for anything else.
#[repr(C, align(65536))]
struct Board {
    bell: AtomicU32,
    slots: [Slot; SLOTS],
}

#[repr(C)]
struct Job {
    board: Address,
    position: u64,
    launch_id: u32,
    thread: u32,
    is_after: u32,
    count: u32,
    given: u64,
    ranges: [Range; RANGES],
}

/// The launch that a probe comes before or after.
#[derive(Clone, Copy)]
pub struct Occasion {
    pub stream: Handle,
    pub launch: LaunchMark,
    pub launch_id: u32,
    /// Whether a NaN, and whether an Inf, is among its arguments.
    pub given: [bool; 2],
}

/// One context's probe.
pub struct Prober {
    function: Handle,
    /// Never freed, so that it can be read whatever has become of the context.
    board: &'static Board,
    board_on_device: Address,
}

impl Range {
    pub fn new(std::ops::Range { start, end }: std::ops::Range<Address>, float: Option<Float>) -> Self {
        Self { start, bytes: end - start, holds: float.map_or(0, |float| float as u64 + 1) }
    }
}

impl Prober {
    pub fn load() -> Result<Self, Code> {
        // SAFETY: the text ends in a null, the pointers are to locals, and zeroes are a valid board.
        unsafe {
            let module = answer(|out| cuda().cuModuleLoadData(out, PTX.as_ptr().cast()))?;
            let function = answer(|out| cuda().cuModuleGetFunction(out, module, c"culprit_probe".as_ptr()))?;
            let board: &'static Board = Box::leak(Box::<Board>::new_zeroed().assume_init());
            let start = std::ptr::from_ref(board).cast_mut().cast();
            cuda().cuMemHostRegister_v2(
                start,
                size_of::<Board>(),
                HOST_REGISTER_PORTABLE | HOST_REGISTER_DEVICE_MAP,
            )?;
            Ok(Self {
                function,
                board,
                board_on_device: answer(|out| cuda().cuMemHostGetDevicePointer_v2(out, start, 0))?,
            })
        }
    }

    /// # Safety
    /// The context's kernels can read each range, and write each canary.
    pub unsafe fn queue(&self, occasion: Occasion, ranges: &[Range], is_after: bool) -> Result<(), Code> {
        let Occasion { stream, launch, launch_id, given } = occasion;
        ranges.chunks(RANGES).try_for_each(|ranges| {
            let job = Job {
                board: self.board_on_device,
                position: launch.before,
                launch_id,
                thread: launch.thread,
                is_after: is_after.into(),
                count: ranges.len() as u32,
                given: u64::from(given[0]) | u64::from(given[1]) << 1,
                ranges: std::array::from_fn(|index| ranges.get(index).copied().unwrap_or_default()),
            };
            let largest = ranges.iter().map(|range| range.bytes).max().unwrap_or_default();
            let blocks = largest.div_ceil(BYTES_PER_BLOCK).clamp(1, MOST_BLOCKS) as u32;
            let arguments = [(&raw const job).cast()];
            // SAFETY: the kernel takes a job, and the caller vouches for its ranges.
            unsafe {
                cuda().cuLaunchKernel(
                    self.function,
                    blocks,
                    1,
                    1,
                    THREADS,
                    1,
                    1,
                    0,
                    stream,
                    arguments.as_ptr(),
                    std::ptr::null(),
                )
            }
        })
    }

    /// What has been reported since the last time, in the order of the launches.
    pub fn collect(&self) -> Vec<HostEvent> {
        if self.board.bell.load(Relaxed) == 0 || self.board.bell.swap(0, AcqRel) == 0 {
            return Vec::new();
        }
        let read = |slot: &Slot| {
            let launch = LaunchMark { thread: slot.thread.load(Relaxed), before: slot.position.load(Relaxed) };
            let (address, is_after) = (slot.address.load(Relaxed), slot.is_after.load(Relaxed) != 0);
            let host_event = match Float::ALL.get((slot.holds.load(Relaxed) as usize).wrapping_sub(1)) {
                Some(&float) => HostEvent::NonFinite { address, float, bits: slot.bits.load(Relaxed), launch },
                None => HostEvent::CanaryChanged { address, launch: Some(launch), is_after },
            };
            slot.full.store(0, Release);
            ((launch.before, is_after, address), host_event)
        };
        let mut all: Vec<_> = self.board.slots.iter().filter(|slot| slot.full.load(Acquire) != 0).map(read).collect();
        all.sort_by_key(|(order, _)| *order);
        all.into_iter().map(|(_, host_event)| host_event).collect()
    }
}
