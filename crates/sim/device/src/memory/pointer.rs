//! What the driver says about an address. These answer after a fault too.

use super::Kind;
use crate::boundary::{In, Out};
use crate::state::State;
use crate::{Result, require};
use culprit_cuda_abi::Code;
use culprit_cuda_abi::types::pointer_attribute::*;
use culprit_cuda_abi::types::{Address, MEMORY_TYPE_DEVICE, MEMORY_TYPE_HOST};

/// The values of `CUpointer_attribute` that only the simulator needs.
const BUFFER_ID: i32 = 7;
const DEVICE_ORDINAL: i32 = 9;
const MAPPED: i32 = 13;
const HANDLE_TYPES: i32 = 14;
const IS_RDMA_CAPABLE: i32 = 15;
const ACCESS_FLAGS: i32 = 16;

const NO_DEVICE: i32 = -2;

impl State {
    /// `None` if the address has no such attribute.
    fn pointer_attribute(&mut self, attribute: i32, address: Address) -> Option<u64> {
        let current = self.current();
        let (start, region) = self.memory.find(address)?;
        Some(match (attribute, &region.kind) {
            (CONTEXT, _) => region.context,
            (MEMORY_TYPE, kind) => if kind.is_host() { MEMORY_TYPE_HOST } else { MEMORY_TYPE_DEVICE }.into(),
            (DEVICE_POINTER, _) => address,
            (HOST_POINTER, kind) if kind.host_can_use() => address,
            (BUFFER_ID, _) => region.id,
            (IS_MANAGED, kind) => (*kind == Kind::Managed).into(),
            (DEVICE_ORDINAL, _) => region.device as u64,
            (IS_IPC_CAPABLE, kind) => (*kind == Kind::Plain).into(),
            (RANGE_START, Kind::Mapped { .. }) => region.space.as_ref()?.base,
            (RANGE_SIZE, Kind::Mapped { .. }) => region.space.as_ref()?.bytes as u64,
            (RANGE_START, _) => start,
            (RANGE_SIZE, _) => region.bytes as u64,
            (MAPPED, _) => 1,
            (POOL, Kind::Pooled { pool, .. }) => *pool,
            (ACCESS_FLAGS, _) => self.access(self.contexts.get(&current)?, region).into(),
            (SYNC_MEMOPS, _) => region.synchronous.into(),
            (POOL | HANDLE_TYPES | IS_RDMA_CAPABLE, _) => 0,
            _ => return None,
        })
    }
}

fn store(out: &Out<u64>, attribute: i32, value: u64) -> Result {
    match attribute {
        CONTEXT | DEVICE_POINTER | HOST_POINTER | BUFFER_ID | RANGE_START | RANGE_SIZE | POOL | HANDLE_TYPES => {
            out.set(value)
        }
        MEMORY_TYPE | IS_MANAGED | DEVICE_ORDINAL | IS_IPC_CAPABLE | MAPPED => out.cast().set(value as u32),
        SYNC_MEMOPS | IS_RDMA_CAPABLE | ACCESS_FLAGS => out.cast().set(value as u32),
        _ => Err(Code::INVALID_VALUE),
    }
}

exports! {
    fn [cuPointerGetAttribute](sim, out: Out<u64>, attribute: i32, address: Address) {
        store(&out, attribute, sim.pointer_attribute(attribute, address).ok_or(Code::INVALID_VALUE)?)
    }

    fn [cuPointerGetAttributes](sim, count: u32, attributes: In<i32>, outs: In<Out<u64>>, address: Address) {
        require(count > 0)?;
        for (index, attribute) in attributes.all(count as usize)?.into_iter().enumerate() {
            let default = if attribute == DEVICE_ORDINAL { NO_DEVICE as u64 } else { 0 };
            store(&outs.at(index)?, attribute, sim.pointer_attribute(attribute, address).unwrap_or(default))?;
        }
        Ok(())
    }

    fn [cuPointerSetAttribute](sim, value: In<u32>, attribute: i32, address: Address) {
        let (start, _) = sim.memory.find(address).filter(|_| attribute == SYNC_MEMOPS).ok_or(Code::INVALID_VALUE)?;
        let synchronous = value.get()? != 0;
        sim.memory.regions.entry(start).and_modify(|region| region.synchronous = synchronous);
        Ok(())
    }

    fn [cuMemGetAddressRange_v2](sim, base: Out<Address>, bytes: Out<usize>, address: Address) {
        let (start, region) = sim.memory.find(address).ok_or(Code::NOT_FOUND)?;
        base.offer(start);
        bytes.offer(region.bytes);
        Ok(())
    }
}
