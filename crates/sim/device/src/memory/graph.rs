//! Memory that a graph allocates. It is set aside when its node is made, so its address is good at every launch.

use super::Kind;
use crate::boundary::{In, Out};
use crate::state::State;
use crate::{Result, require};
use culprit_cuda_abi::Code;
use culprit_cuda_abi::types::{Address, Handle, Ordinal};
use std::sync::{Arc, Weak};

/// Values of `CUgraphMem_attribute`.
const USED_NOW: u32 = 0;
const USED_PEAK: u32 = 1;
const RESERVED_NOW: u32 = 2;
const RESERVED_PEAK: u32 = 3;

/// Held by every node and every unfinished launch that may use the memory.
pub struct Allocation {
    pub address: Address,
    pub bytes: usize,
    pub device: Ordinal,
}

pub struct Lease {
    holders: Weak<Allocation>,
    /// Whether a launch has allocated it, and nothing has freed it since.
    live: bool,
}

impl State {
    pub fn allocate_for_graph(&mut self, context: Handle, device: Ordinal, bytes: usize) -> Result<Arc<Allocation>> {
        self.collect_graph_memory();
        let address = self.allocate(Kind::Plain, context, device, bytes)?;
        let allocation = Arc::new(Allocation { address, bytes, device });
        self.memory.leases.insert(address, Lease { holders: Arc::downgrade(&allocation), live: false });
        let used = self.graph_bytes(device);
        let peak = &mut self.device(device)?.graph_peak_bytes;
        *peak = used.max(*peak);
        Ok(allocation)
    }

    /// Whether the address is a graph's allocation, and if so whether that is live.
    pub fn graph_memory_is_live(&self, address: Address) -> Option<bool> {
        self.memory.leases.get(&address).map(|lease| lease.live)
    }

    pub fn set_graph_memory_live(&mut self, address: Address, live: bool) {
        self.memory.leases.entry(address).and_modify(|lease| lease.live = live);
    }

    /// For a free outside any graph. Gives the allocation if a graph may use it again, in which case it must stay.
    pub fn end_lease(&mut self, address: Address) -> Result<Option<Arc<Allocation>>> {
        let Some(lease) = self.memory.leases.get_mut(&address) else { return Ok(None) };
        require(std::mem::take(&mut lease.live))?;
        let allocation = lease.holders.upgrade();
        if allocation.is_none() {
            self.memory.leases.remove(&address);
        }
        Ok(allocation)
    }

    pub fn collect_graph_memory(&mut self) {
        let unused = self.memory.leases.iter().filter(|(_, lease)| !lease.live && lease.holders.strong_count() == 0);
        for address in unused.map(|(&address, _)| address).collect::<Vec<_>>() {
            self.free(address);
        }
    }

    fn graph_bytes(&self, device: Ordinal) -> usize {
        let regions = self.memory.leases.keys().map(|address| &self.memory.regions[address]);
        regions.filter(|region| region.device == device).map(|region| region.bytes).sum()
    }
}

exports! {
    fn [cuDeviceGraphMemTrim](sim, device: Ordinal) {
        sim.device(device)?;
        sim.collect_graph_memory();
        Ok(())
    }

    fn [cuDeviceGetGraphMemAttribute](sim, device: Ordinal, attribute: u32, out: Out<usize>) {
        let peak = sim.device(device)?.graph_peak_bytes;
        match attribute {
            USED_NOW | RESERVED_NOW => out.set(sim.graph_bytes(device)),
            USED_PEAK | RESERVED_PEAK => out.set(peak),
            _ => Err(Code::INVALID_VALUE),
        }
    }

    fn [cuDeviceSetGraphMemAttribute](sim, device: Ordinal, attribute: u32, value: In<usize>) {
        require(matches!(attribute, USED_PEAK | RESERVED_PEAK) && value.get()? == 0)?;
        sim.device(device)?.graph_peak_bytes = sim.graph_bytes(device);
        Ok(())
    }
}
