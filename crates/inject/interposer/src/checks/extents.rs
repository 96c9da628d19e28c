//! Holds memory that a call only describes, such as a matrix or a tensor map, to its buffer.

use super::{CheckedCall, Checker};
use crate::driver;
use crate::process::Process;
use crate::record::libraries;
use culprit_check_abi::Owner;
use culprit_cuda_abi::Code;
use culprit_journal::event::Event;
use culprit_journal::host_checks::{Description, HostEvent};
use culprit_stream_order::Extent;

/// By `CUtensorMapDataType`. Those of less than a byte come after these.
const ELEMENT_BYTES: [u64; 13] = [1, 2, 4, 4, 8, 8, 2, 4, 8, 2, 4, 4, 4];
/// Such a size is a known way to turn the hardware's own test of a coordinate off.
const ENDLESS: u64 = 1 << 30;

impl Checker {
    pub fn hold_to_buffer(&self, process: &Process, extent: Extent, describe: impl FnOnce() -> Description) {
        let bounds = driver::current_device().and_then(|device| self.regions.lock().bounds(extent.start, device, true));
        let Some((owner, holder)) = bounds.and_then(|it| Some((it.owner(), it.range()?))) else { return };
        let is_freed = owner == Owner::FreedBuffer;
        let is_bad = is_freed || (owner == Owner::Buffer && extent.end() > holder.end);
        // NVIDIA's libraries describe memory to each other, and know what their kernels leave alone.
        if is_bad && libraries::loader_of(process, 0).is_none() {
            // That gives the arrays their names.
            crate::api::culprit_save();
            let event =
                HostEvent::Overreach { range: extent.start..extent.end(), description: describe(), holder, is_freed };
            process.recorder.record(None, Event::HostEvent(event));
        }
    }
}

impl CheckedCall<'_> {
    /// `cuTensorMapEncodeTiled`.
    pub(super) fn encode_tensor_map(self) -> Code {
        let (code, [_, ty, rank, address, sizes, strides, _, _, interleaving, ..]) = (self.forward(), self.words);
        let element = ELEMENT_BYTES.get(ty as u32 as usize).filter(|_| code.is_ok() && interleaving as u32 == 0);
        let Some(element) = element else { return code };
        // SAFETY: the driver has just accepted them. The first dimension has no stride, so with only that there may be no list.
        let (sizes, stride) = unsafe {
            (std::slice::from_raw_parts(sizes as *const u64, rank as u32 as usize), |index| {
                (strides as *const u64).add(index).read()
            })
        };
        let outer = sizes[1..].iter().enumerate().map(|(index, size)| (size - 1).saturating_mul(stride(index)));
        let bytes = outer.fold(sizes[0] * element, u64::saturating_add);
        if sizes.iter().all(|size| *size < ENDLESS) {
            let shape = Vec::from_iter(sizes.iter().rev().map(u64::to_string)).join(" × ") + " elements";
            let (call, what) = (self.invocation.call.name().into(), "the tensor map".into());
            self.checker.hold_to_buffer(self.process, Extent::linear(address, bytes), || Description {
                call,
                what,
                shape,
            });
        }
        code
    }
}
