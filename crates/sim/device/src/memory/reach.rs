//! Which memory a context's kernels can reach.

use super::arena::Sharing;
use super::{ACCESS_READ, ArenaId, Kind, Permissions, Region, Span};
use crate::context::Context;
use crate::state::State;
use culprit_cuda_abi::types::{ACCESS_READ_WRITE, Address, Handle, Ordinal};

/// A stretch of addresses on none of which a kernel faults.
pub struct Mapping {
    pub start: Address,
    pub span: Span,
    pub writable: bool,
}

impl Context {
    fn access_to_device(&self, device: Ordinal) -> u32 {
        if device == self.device || self.peers.contains(&device) { ACCESS_READ_WRITE } else { 0 }
    }

    fn access_by(&self, permissions: &Permissions) -> u32 {
        permissions.get(&self.device).copied().unwrap_or(0)
    }
}

impl State {
    /// The `CUmemAccess_flags` that the context has for a region.
    pub(super) fn access(&self, context: &Context, region: &Region) -> u32 {
        match self.memory.permissions(region) {
            Some(permissions) => context.access_by(permissions),
            None if region.kind.host_can_use() || matches!(region.kind, Kind::Opened(_)) => ACCESS_READ_WRITE,
            None => context.access_to_device(region.device),
        }
    }

    /// A range that lies within one allocation.
    pub fn kernel_span(&self, context: Handle, address: Address, bytes: usize, write: bool) -> Option<Span> {
        let context = self.contexts.get(&context)?;
        let needed = if write { ACCESS_READ_WRITE } else { ACCESS_READ };
        self.memory.span(address, bytes, |region| self.access(context, region) & needed == needed)
    }

    /// The whole block around `address`, or the whole region for memory that does not come in blocks.
    pub fn mapping(&self, context: Handle, address: Address) -> Option<Mapping> {
        let context = self.contexts.get(&context)?;
        let in_block = self.memory.arenas.iter().find_map(|(id, arena)| {
            let block = arena.block_at(address)?;
            let access = match id {
                ArenaId::Device(_) => context.access_to_device(arena.backing.device),
                ArenaId::Pool(pool) => context.access_by(&self.memory.pools[pool].access),
                ArenaId::Host(_) | ArenaId::Foreign(_) => ACCESS_READ_WRITE,
            };
            Some((block, access))
        });
        let ((start, span), access) = in_block.or_else(|| {
            let (start, region) = self.memory.find(address)?;
            Some(((start, self.memory.span(start, region.bytes, |_| true)?), self.access(context, region)))
        })?;
        (access != 0).then_some(Mapping { start, span, writable: access == ACCESS_READ_WRITE })
    }

    /// Sets aside as much of `wanted` as the device has. It is no region, because the host's calls do not know it.
    pub fn reserve_heap(&mut self, context: Handle, wanted: usize) -> Option<(Address, usize)> {
        let ordinal = self.contexts.get(&context)?.device;
        let device = self.device(ordinal).ok()?;
        let bytes = Some(wanted.min(device.total_bytes - device.used_bytes)).filter(|&bytes| bytes > 0)?;
        let start = self.arena(ArenaId::Device(context), ordinal).ok()?.take(bytes, Sharing::Alone).ok()?;
        self.devices[ordinal as usize].used_bytes += bytes;
        self.contexts.get_mut(&context)?.heap_bytes = bytes;
        Some((start, bytes))
    }
}
