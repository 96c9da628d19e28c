//! Virtual memory management: physical memory that the program maps where it likes.

use super::space::{Backing, Space};
use super::{GRANULARITY, Grant, Kind, Permissions, Region};
use crate::boundary::{In, Out};
use crate::state::{State, new_handle};
use crate::{Result, require};
use culprit_cuda_abi::Code;
use culprit_cuda_abi::types::*;
use std::sync::Arc;

const HANDLE_TYPE_FABRIC: u32 = 8;
const PURPOSE: &str = "physical";

pub struct Physical {
    backing: Backing,
    properties: PhysicalProperties,
    imported: bool,
    /// The program's handles to it. It lives until these and its mappings are gone.
    handles: u32,
    mappings: u32,
}

fn is_whole_pages(bytes: usize) -> bool {
    bytes > 0 && bytes.is_multiple_of(GRANULARITY)
}

impl State {
    fn physical(&mut self, handle: Handle) -> Result<&mut Physical> {
        self.memory.physicals.get_mut(&handle).filter(|physical| physical.handles > 0).ok_or(Code::INVALID_VALUE)
    }

    fn add_physical(&mut self, backing: Backing, properties: PhysicalProperties, imported: bool) -> Handle {
        let handle = new_handle();
        self.memory.physicals.insert(handle, Physical { backing, properties, imported, handles: 1, mappings: 0 });
        handle
    }

    fn release_physical(&mut self, handle: Handle, release: impl FnOnce(&mut Physical)) {
        let Some(physical) = self.memory.physicals.get_mut(&handle) else { return };
        release(physical);
        if physical.handles == 0 && physical.mappings == 0 {
            if !physical.imported {
                self.devices[physical.backing.device as usize].used_bytes -= physical.backing.bytes;
            }
            self.memory.physicals.remove(&handle);
        }
    }

    /// The starts of the mappings that make up exactly this range.
    fn mappings(&self, address: Address, bytes: usize) -> Result<Vec<Address>> {
        let (mut starts, mut covered) = (Vec::new(), 0);
        while covered < bytes {
            let start = address + covered as u64;
            let mapping = self.memory.regions.get(&start).filter(|region| matches!(region.kind, Kind::Mapped { .. }));
            covered += mapping.ok_or(Code::INVALID_VALUE)?.bytes;
            starts.push(start);
        }
        require(covered == bytes && bytes > 0).map(|()| starts)
    }

    fn mapping_at(&self, address: Address) -> Result<(Handle, &Permissions)> {
        match self.memory.find(address) {
            Some((_, Region { kind: Kind::Mapped { physical, access }, .. })) => Ok((*physical, access)),
            _ => Err(Code::INVALID_VALUE),
        }
    }
}

exports! {
    fn [cuMemGetAllocationGranularity](_sim, out: Out<usize>, properties: In<PhysicalProperties>, _option: u32) {
        require(properties.get()?.location.kind != 0)?;
        out.set(GRANULARITY)
    }

    fn [cuMemAddressReserve](sim, out: Out<Address>, bytes: usize, alignment: usize, wanted: Address, flags: u64) {
        require(is_whole_pages(bytes) && (alignment == 0 || alignment.is_power_of_two()) && flags == 0)?;
        let space = Space::reserve(wanted, bytes, alignment.max(GRANULARITY))?;
        out.set(space.base)?;
        sim.memory.reservations.insert(space.base, Arc::new(space));
        Ok(())
    }

    fn [cuMemAddressFree](sim, address: Address, bytes: usize) {
        require(sim.memory.reservations.get(&address).is_some_and(|space| space.bytes == bytes))?;
        require(!sim.memory.overlaps(address, bytes))?;
        sim.memory.reservations.remove(&address);
        Ok(())
    }

    fn [cuMemCreate](sim, out: Out<Handle>, bytes: usize, properties: In<PhysicalProperties>, flags: u64) {
        sim.check_sticky()?;
        let properties = properties.get()?;
        require(is_whole_pages(bytes) && flags == 0 && properties.kind == ALLOCATION_TYPE_PINNED)?;
        // As on a machine that is in no NVLink domain. PyTorch tries this first.
        if properties.handle_types & HANDLE_TYPE_FABRIC != 0 {
            return Err(Code::NOT_PERMITTED);
        }
        require(properties.handle_types <= HANDLE_TYPE_FILE_DESCRIPTOR)?;
        let device = sim.device_at(properties.location)?;
        out.fill(|| {
            let backing = Backing::create(PURPOSE, device, bytes)?;
            sim.device(device)?.charge(bytes)?;
            Ok(sim.add_physical(backing, properties, false))
        })
    }

    fn [cuMemRelease](sim, handle: Handle) {
        sim.physical(handle)?;
        sim.release_physical(handle, |physical| physical.handles -= 1);
        Ok(())
    }

    fn [cuMemMap](sim, address: Address, bytes: usize, offset: usize, handle: Handle, flags: u64) {
        sim.check_sticky()?;
        require(is_whole_pages(bytes) && address.is_multiple_of(GRANULARITY as u64) && flags == 0)?;
        let space = sim.memory.reservations.range(..=address).next_back().ok_or(Code::INVALID_VALUE)?.1.clone();
        require(address.saturating_add(bytes as u64) <= space.base + space.bytes as u64)?;
        require(!sim.memory.overlaps(address, bytes))?;
        let physical = sim.physical(handle)?;
        require(bytes <= physical.backing.bytes)?;
        if offset != 0 || bytes != physical.backing.bytes {
            return Err(Code::NOT_SUPPORTED);
        }
        space.show(address, bytes, Some(&physical.backing))?;
        physical.mappings += 1;
        let kind = Kind::Mapped { physical: handle, access: Permissions::default() };
        let region = Region::new(bytes, kind, physical.backing.device, 0, Some(space));
        sim.memory.regions.insert(address, region);
        Ok(())
    }

    fn [cuMemUnmap](sim, address: Address, bytes: usize) {
        sim.wait_before_unmapping()?;
        for start in sim.mappings(address, bytes)? {
            if let Some(Region { kind: Kind::Mapped { physical, .. }, space: Some(space), bytes, .. }) =
                sim.memory.regions.remove(&start)
            {
                sim.release_physical(physical, |physical| physical.mappings -= 1);
                space.show(start, bytes, None)?;
            }
        }
        Ok(())
    }

    fn [cuMemSetAccess](sim, address: Address, bytes: usize, grants: In<Grant>, count: usize) {
        sim.check_sticky()?;
        let grants = sim.read_grants(grants, count)?;
        for start in sim.mappings(address, bytes)? {
            if let Some(Region { kind: Kind::Mapped { access, .. }, .. }) = sim.memory.regions.get_mut(&start) {
                access.extend(&grants);
            }
        }
        Ok(())
    }

    fn [cuMemGetAccess](sim, out: Out<u64>, location: In<Location>, address: Address) {
        let device = sim.device_at(location.get()?)?;
        out.set(sim.mapping_at(address)?.1.get(&device).map_or(0, |&flags| flags.into()))
    }

    fn [cuMemRetainAllocationHandle](sim, out: Out<Handle>, address: Address) {
        let (handle, _) = sim.mapping_at(address)?;
        out.set(handle)?;
        sim.memory.physicals.entry(handle).and_modify(|physical| physical.handles += 1);
        Ok(())
    }

    fn [cuMemGetAllocationPropertiesFromHandle](sim, out: Out<PhysicalProperties>, handle: Handle) {
        out.set(sim.physical(handle)?.properties)
    }

    fn [cuMemExportToShareableHandle](sim, out: Out<i32>, handle: Handle, kind: u32, flags: u64) {
        let physical = sim.physical(handle)?;
        require(kind == HANDLE_TYPE_FILE_DESCRIPTOR && physical.properties.handle_types == kind && flags == 0)?;
        out.fill(|| physical.backing.export())
    }

    fn [cuMemImportFromShareableHandle](sim, out: Out<Handle>, descriptor: u64, handle_types: u32) {
        require(handle_types == HANDLE_TYPE_FILE_DESCRIPTOR)?;
        let backing = Backing::open(PURPOSE, std::process::id(), descriptor)?;
        let location = Location::device(backing.device);
        let properties = PhysicalProperties { kind: ALLOCATION_TYPE_PINNED, handle_types, location, rest: [0; 2] };
        out.fill(|| Ok(sim.add_physical(backing, properties, true)))
    }
}
