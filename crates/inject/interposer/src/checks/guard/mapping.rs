//! Physical memory, mapped between two ranges of addresses that stay unmapped.

use crate::driver::cuda;
use culprit_check_abi::{CANARY_BYTE, Guarded};
use culprit_cuda_abi::types::*;
use culprit_cuda_abi::{Code, answer};
use std::ops::Range;

/// What `cudaMalloc` gives in practice, and what textures need.
pub const ALIGNMENT: u64 = 512;
/// Addresses cost nothing, and an index can be far out.
const GUARD_GAP_PAGES: u64 = 32;

#[derive(Clone, Copy)]
pub struct Mapping {
    pub place: Guarded,
    pub physical: Handle,
    pub context: Handle,
    pub device: Ordinal,
}

fn properties(device: Ordinal) -> PhysicalProperties {
    // Exportable, for a rescue and for IPC.
    let (kind, handle_types) = (ALLOCATION_TYPE_PINNED, HANDLE_TYPE_FILE_DESCRIPTOR);
    PhysicalProperties { kind, handle_types, location: Location::device(device), rest: [0; 2] }
}

/// How `bytes` would lie in a mapping on `device`, but for the address.
pub fn plan(device: Ordinal, bytes: u64) -> Result<Guarded, Code> {
    // SAFETY: the pointers are to locals.
    let page = answer(|out| unsafe { cuda().cuMemGetAllocationGranularity(out, &properties(device), 0) })? as u64;
    let (aligned, mapped_bytes) = (bytes.next_multiple_of(ALIGNMENT), bytes.next_multiple_of(page.max(ALIGNMENT)));
    let (offset, guard_gap_bytes) = (mapped_bytes - aligned, GUARD_GAP_PAGES * page);
    Ok(Guarded { address: 0, bytes, offset, mapped_bytes, guard_gap_bytes, exporter: 0 })
}

impl Mapping {
    pub fn create(plan: Guarded, context: Handle, device: Ordinal) -> Result<Self, Code> {
        // SAFETY: the pointers are to locals.
        let physical =
            answer(|out| unsafe { cuda().cuMemCreate(out, plan.mapped_bytes as usize, &properties(device), 0) })?;
        Self::map(plan, physical, context, device)
    }

    /// Takes over `physical`, even if it fails.
    pub fn map(plan: Guarded, physical: Handle, context: Handle, device: Ordinal) -> Result<Self, Code> {
        let bytes = (plan.mapped_bytes + 2 * plan.guard_gap_bytes) as usize;
        // SAFETY: the pointer is to a local, and the range is ours once reserved.
        unsafe {
            let reserved = answer(|out| cuda().cuMemAddressReserve(out, bytes, 0, 0, 0));
            let start = reserved.inspect_err(|_| _ = cuda().cuMemRelease(physical))? + plan.guard_gap_bytes;
            let mapping = Self { place: Guarded { address: start + plan.offset, ..plan }, physical, context, device };
            let mapped = cuda().cuMemMap(start, plan.mapped_bytes as usize, 0, physical, 0);
            mapped.and_then(|()| mapping.set_access(device, true)).map(|()| mapping).inspect_err(|_| mapping.destroy())
        }
    }

    pub fn set_access(&self, device: Ordinal, is_granted: bool) -> Result<(), Code> {
        let flags = if is_granted { ACCESS_READ_WRITE } else { 0 };
        let access = Access { location: Location::device(device), flags };
        // SAFETY: the mapping is ours.
        unsafe { cuda().cuMemSetAccess(self.place.mapping().start, self.place.mapped_bytes as usize, &access, 1) }
    }

    /// Gives back the memory. The addresses stay ours, so that a stale pointer faults.
    pub fn unmap(&self) {
        // SAFETY: both are ours, and the GPU has finished with them.
        unsafe {
            let _ = cuda().cuMemUnmap(self.place.mapping().start, self.place.mapped_bytes as usize);
            let _ = cuda().cuMemRelease(self.physical);
        }
    }

    pub fn free_addresses(&self) {
        let Range { start, end } = self.place.reservation();
        // SAFETY: the reservation is ours.
        let _ = unsafe { cuda().cuMemAddressFree(start, (end - start) as usize) };
    }

    pub fn destroy(&self) {
        self.unmap();
        self.free_addresses();
    }

    /// What it takes beyond what the driver's own allocation would. That shares a page only between small ones.
    pub fn extra_bytes(place: Guarded) -> u64 {
        if 2 * place.bytes <= place.mapped_bytes { place.offset } else { 0 }
    }

    /// The slack behind the buffer, and as much in front of it.
    pub fn canaries(&self) -> impl Iterator<Item = Range<Address>> + use<> {
        let (place, front) = (self.place, self.place.offset.min(ALIGNMENT));
        [place.end()..place.mapping().end, place.address - front..place.address].into_iter().filter(|it| !it.is_empty())
    }

    /// Copies need no multiprocessor, so these two never wait for the program's kernels.
    pub fn set_canaries(&self, stream: Handle) -> Result<(), Code> {
        let pattern = [CANARY_BYTE; ALIGNMENT as usize];
        // SAFETY: no canary is longer than the pattern, which outlasts the copies.
        unsafe {
            let set = |it: Range<Address>| {
                cuda().cuMemcpyHtoDAsync_v2(it.start, pattern.as_ptr().cast(), (it.end - it.start) as usize, stream)
            };
            self.canaries().try_for_each(set).and(cuda().cuStreamSynchronize(stream))
        }
    }

    /// The first changed byte of each canary.
    pub fn changed_canaries(&self, stream: Handle) -> impl Iterator<Item = Address> {
        self.canaries().filter_map(move |canary| {
            let (mut seen, bytes) = ([CANARY_BYTE; ALIGNMENT as usize], (canary.end - canary.start) as usize);
            // SAFETY: there is room for the copy, which is waited for.
            unsafe {
                let copied = cuda().cuMemcpyDtoHAsync_v2(seen.as_mut_ptr(), canary.start, bytes, stream);
                copied.and(cuda().cuStreamSynchronize(stream)).ok()?;
            }
            Some(canary.start + seen.iter().position(|byte| *byte != CANARY_BYTE)? as u64)
        })
    }
}
