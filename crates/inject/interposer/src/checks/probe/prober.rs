//! The kernel in `probe.cu`, and the host memory in which it reports.

use crate::driver::cuda;
use culprit_check_abi::{PROBE_RANGES, ProbeJob, ProbeRange, ProbeResults, ProbeSlot};
use culprit_cuda_abi::types::*;
use culprit_cuda_abi::{Code, answer};
use culprit_journal::host_checks::{HostEvent, LaunchMark};
use std::ptr::null;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

const PTX: &str = concat!(include_str!("probe.ptx"), "\0");

const THREADS: u32 = 256;
/// Enough to fill a large card.
const MOST_BLOCKS: u64 = 1024;
const BYTES_PER_BLOCK: u64 = 16 << 10;

/// Aligned so that no page of it is registered for anything else.
#[repr(align(65536))]
struct Aligned(ProbeResults);

/// The launch, or the product, that a probe comes before or after.
#[derive(Clone, Copy)]
pub struct ProbedLaunch {
    pub stream: Handle,
    pub launch: LaunchMark,
    pub launch_id: u32,
    /// Whether a NaN, and whether an Inf, is among its arguments.
    pub given: [bool; 2],
    /// The table of `--for init`'s shadow, or zero.
    pub shadow: Address,
    /// As the device sees it, or zero.
    pub mailbox: Address,
}

/// One context's probe.
pub struct Prober {
    function: Handle,
    /// Never freed, so that it can be read whatever has become of the context.
    results: &'static ProbeResults,
    results_on_device: Address,
    longest_wait: u64,
}

impl Prober {
    pub fn load() -> Result<Self, Code> {
        // SAFETY: the text ends in a null, the pointers are to locals, and zeroes are a valid results.
        unsafe {
            let module = answer(|out| cuda().cuModuleLoadData(out, PTX.as_ptr().cast()))?;
            let function = answer(|out| cuda().cuModuleGetFunction(out, module, c"culprit_probe".as_ptr()))?;
            let results = &Box::leak(Box::<Aligned>::new_zeroed().assume_init()).0;
            let start = std::ptr::from_ref(results).cast_mut().cast();
            let flags = HOST_REGISTER_PORTABLE | HOST_REGISTER_DEVICE_MAP;
            cuda().cuMemHostRegister_v2(start, size_of::<Aligned>(), flags)?;
            let results_on_device = answer(|out| cuda().cuMemHostGetDevicePointer_v2(out, start, 0))?;
            let longest_wait = crate::checks::state::longest_wait(crate::driver::current_device().unwrap_or_default());
            Ok(Self { function, results, results_on_device, longest_wait })
        }
    }

    /// # Safety
    /// The context's kernels can read each range, and write each canary.
    pub unsafe fn queue(&self, probed: ProbedLaunch, ranges: &[ProbeRange], is_after: bool) -> Result<(), Code> {
        let ProbedLaunch { stream, launch, launch_id, given, shadow, mailbox } = probed;
        ranges.chunks(PROBE_RANGES).try_for_each(|ranges| {
            let job = ProbeJob {
                results: self.results_on_device as _,
                mailbox: mailbox as _,
                shadow: shadow as _,
                longest_wait: self.longest_wait,
                position: launch.before,
                launch_id,
                thread: launch.thread,
                is_after: is_after.into(),
                count: ranges.len() as u32,
                given: u32::from(given[0]) | u32::from(given[1]) << 1,
                ranges: std::array::from_fn(|index| ranges.get(index).copied().unwrap_or_default()),
            };
            let largest = ranges.iter().map(|range| range.width * range.rows * range.layers).max().unwrap_or_default();
            let blocks = largest.div_ceil(BYTES_PER_BLOCK).clamp(1, MOST_BLOCKS) as u32;
            let (arguments, kernel) = ([(&raw const job).cast()], self.function);
            // SAFETY: the kernel takes a job, and the caller answers for its ranges.
            unsafe { cuda().cuLaunchKernel(kernel, blocks, 1, 1, THREADS, 1, 1, 0, stream, arguments.as_ptr(), null()) }
        })
    }

    /// What has been reported since the last time, in the order of the launches.
    pub fn collect(&self) -> Vec<HostEvent> {
        if self.results.has_news.load(Relaxed) == 0 || self.results.has_news.swap(0, AcqRel) == 0 {
            return Vec::new();
        }
        let read = |slot: &ProbeSlot| {
            let order = (slot.position.load(Relaxed), slot.is_after.load(Relaxed), slot.address.load(Relaxed));
            let event = HostEvent::probed(slot);
            slot.full.store(0, Release);
            (order, event)
        };
        let mut all: Vec<_> = self.results.slots.iter().filter(|slot| slot.full.load(Acquire) != 0).map(read).collect();
        all.sort_by_key(|(order, _)| *order);
        all.into_iter().map(|(_, event)| event).collect()
    }
}
