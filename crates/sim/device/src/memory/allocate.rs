//! Plain, pitched, managed, pinned and registered memory.

use super::{ALIGNMENT, Kind, Region};
use crate::boundary::Out;
use crate::state::Sim;
use crate::{Result, require};
use culprit_cuda_abi::Code;
use culprit_cuda_abi::types::{Address, HOST_REGISTER_DEVICE_MAP};

impl Sim {
    fn allocate_here(&mut self, out: Out<Address>, kind: Kind, bytes: usize) -> Result {
        let (context, device) = self.working()?;
        self.check_unsafe_call()?;
        out.fill(|| self.allocate(kind, context, device, bytes))
    }

    /// Frees memory of an `accepted` kind once the device is idle. Anything else gives `refusal`, except null.
    fn wait_and_free(&mut self, address: Address, accepted: fn(&Kind) -> bool, refusal: Code) -> Result {
        let (context, _) = self.working()?;
        self.check_unsafe_call()?;
        if address == 0 {
            return Ok(());
        }
        self.drain_context(context)?;
        let owner = self.memory.regions.get(&address).map(|region| region.context);
        if let Some(owner) = owner.filter(|owner| *owner != context && self.contexts.contains_key(owner)) {
            self.drain_context(owner)?;
        }
        self.memory.regions.get(&address).filter(|region| accepted(&region.kind)).ok_or(refusal)?;
        if self.end_lease(address)?.is_none() {
            self.free(address);
        }
        Ok(())
    }

    /// Lets the current context's kernels finish, if the thread has one.
    pub(super) fn wait_before_unmapping(&mut self) -> Result {
        let context = self.current();
        if self.contexts.contains_key(&context) { self.wait_for_context(context) } else { Ok(()) }
    }
}

exports! {
    fn [cuMemAlloc_v2](sim, out: Out<Address>, bytes: usize) {
        sim.allocate_here(out, Kind::Plain, bytes)
    }

    fn [cuMemAllocPitch_v2](sim, out: Out<Address>, pitch: Out<usize>, width: usize, height: usize, element: u32) {
        require(matches!(element, 4 | 8 | 16))?;
        let row = width.checked_next_multiple_of(ALIGNMENT).ok_or(Code::OUT_OF_MEMORY)?;
        pitch.set(row)?;
        sim.allocate_here(out, Kind::Plain, row.saturating_mul(height))
    }

    fn [cuMemAllocManaged](sim, out: Out<Address>, bytes: usize, flags: u32) {
        require(matches!(flags, 1 | 2))?;
        sim.allocate_here(out, Kind::Managed, bytes)?;
        sim.attach_managed(out.get()?, flags, None);
        Ok(())
    }

    fn [cuMemAllocHost_v2](sim, out: Out<Address>, bytes: usize) {
        sim.allocate_here(out, Kind::Pinned, bytes)
    }

    fn [cuMemHostAlloc](sim, out: Out<Address>, bytes: usize, flags: u32) {
        require(flags < 8)?;
        sim.allocate_here(out, Kind::Pinned, bytes)?;
        sim.memory.regions.entry(out.get()?).and_modify(|region| region.flags = flags);
        Ok(())
    }

    fn [cuMemFree_v2](sim, address: Address) {
        let accepted = |kind: &Kind| matches!(kind, Kind::Plain | Kind::Managed | Kind::Pooled { freed: false, .. });
        sim.wait_and_free(address, accepted, Code::INVALID_VALUE)
    }

    fn [cuMemFreeHost](sim, address: Address) {
        sim.wait_and_free(address, |kind| *kind == Kind::Pinned, Code::INVALID_VALUE)
    }

    fn [cuMemHostRegister cuMemHostRegister_v2](sim, address: Address, bytes: usize, flags: u32) {
        let (context, device) = sim.working()?;
        sim.check_unsafe_call()?;
        require(address != 0 && bytes > 0 && flags < 16 && address.checked_add(bytes as u64).is_some())?;
        if sim.memory.overlaps(address, bytes) {
            require(sim.memory.find(address).is_none_or(|(_, region)| region.kind == Kind::Registered))?;
            return Err(Code::HOST_MEMORY_ALREADY_REGISTERED);
        }
        sim.memory.regions.insert(address, Region::new(bytes, Kind::Registered, device, context, None));
        Ok(())
    }

    fn [cuMemHostUnregister](sim, address: Address) {
        require(address != 0)?;
        sim.wait_and_free(address, |kind| *kind == Kind::Registered, Code::HOST_MEMORY_NOT_REGISTERED)
    }

    fn [cuMemHostGetDevicePointer_v2](sim, out: Out<Address>, address: Address, flags: u32) {
        sim.working()?;
        require(flags == 0 && sim.memory.find(address).is_some_and(|(_, region)| region.kind.is_host()))?;
        out.set(address)
    }

    fn [cuMemGetInfo_v2](sim, free: Out<usize>, total: Out<usize>) {
        let (_, device) = sim.working()?;
        let device = sim.device(device)?;
        free.offer(device.total_bytes - device.used_bytes);
        total.offer(device.total_bytes);
        Ok(())
    }

    fn [cuMemHostGetFlags](sim, out: Out<u32>, address: Address) {
        let (_, region) = sim.memory.find(address).ok_or(Code::INVALID_VALUE)?;
        require(region.kind.is_host())?;
        // With unified addressing, all of it is mapped.
        out.set(region.flags | HOST_REGISTER_DEVICE_MAP)
    }
}
