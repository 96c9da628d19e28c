//! For `culprit replay`, which maps whole pages and puts the old buffers in them.

use super::with_process;
use crate::record::hooks::memory;
use culprit_cuda_abi::types::Ordinal;
use culprit_journal::event::{Allocation, Event, Memory};

/// Makes a range of mapped memory count as an allocation of its own, in place of the mapping. Unlike an allocator's
/// block, it then also bounds the pointers that a kernel loads. One that `is_absent` is given to no device, so that any
/// access to it is reported.
#[unsafe(no_mangle)]
extern "C" fn culprit_place_buffer(address: u64, bytes: u64, is_absent: u64) {
    with_process(|process| {
        let here = memory::here(address, bytes, Memory::Device { token: None });
        let device = if is_absent == 0 { here.device } else { Ordinal::MAX };
        process.recorder.record(None, Event::Allocated(Allocation { device, ..here }));
    });
}
