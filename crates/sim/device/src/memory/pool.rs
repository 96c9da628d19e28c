//! Memory pools and stream-ordered allocation.

use super::arena::Arena;
use super::ipc::Token;
use super::space::Backing;
use super::{ArenaId, Grant, Kind, Memory, Permissions, Region};
use crate::boundary::{In, Out};
use crate::limit::{USE_A_GPU, unsupported};
use crate::state::{Sim, State, new_handle};
use crate::work::Work;
use crate::{Result, require};
use culprit_cuda_abi::Code;
use culprit_cuda_abi::types::*;

pub const PURPOSE: &str = "pool";

/// Values of `CUmemPool_attribute`. The three before the threshold are switches.
const RELEASE_THRESHOLD: u32 = 4;
const RESERVED_NOW: u32 = 5;
const RESERVED_PEAK: u32 = 6;
const USED_NOW: u32 = 7;
const USED_PEAK: u32 = 8;

const ALLOCATION_TYPE_MANAGED: u32 = 2;

/// A pool grows in steps of this size.
const CHUNK: usize = 32 << 20;

#[derive(Default)]
pub struct Pool {
    device: Ordinal,
    pub access: Permissions,
    exportable: bool,
    imported: bool,
    /// It stays until its last allocation is freed.
    destroyed: bool,
    /// Zero for no limit.
    max_bytes: usize,
    settings: [u64; 4],
    used: usize,
    used_peak: usize,
    reserved_peak: usize,
}

impl Pool {
    fn new(device: Ordinal) -> Self {
        let access = Permissions::from_iter([(device, ACCESS_READ_WRITE)]);
        Self { device, access, settings: [1, 1, 1, 0], ..Self::default() }
    }

    fn reserved(&self) -> usize {
        self.used.next_multiple_of(CHUNK)
    }
}

impl Memory {
    /// Counts an allocation as freed, and says whether the memory was this process's to give back.
    pub(super) fn return_to_pool(&mut self, handle: Handle, bytes: usize) -> bool {
        let Some(pool) = self.pools.get_mut(&handle) else { return false };
        pool.used -= bytes;
        !pool.imported
    }

    pub(super) fn collect_pool(&mut self, handle: Handle) {
        if self.pools.get(&handle).is_some_and(|pool| pool.destroyed && pool.used == 0) {
            self.pools.remove(&handle);
            self.arenas.remove(&ArenaId::Pool(handle));
        }
    }
}

impl State {
    fn pool(&mut self, handle: Handle) -> Result<&mut Pool> {
        if let Some(device) = self.devices.iter().position(|device| device.default_pool == handle) {
            return Ok(self.memory.pools.entry(handle).or_insert_with(|| Pool::new(device as Ordinal)));
        }
        self.memory.pools.get_mut(&handle).filter(|pool| !pool.destroyed).ok_or(Code::INVALID_VALUE)
    }
}

impl Sim {
    fn allocate_async(&mut self, out: Out<Address>, bytes: usize, pool: Option<Handle>, given: Handle) -> Result {
        let (stream, context) = self.stream(given)?;
        let device = self.context(context)?.device;
        let handle = pool.unwrap_or(self.device(device)?.current_pool);
        let capturing = self.capturing(stream)?.is_some();
        let pool = self.pool(handle)?;
        require(!pool.imported && !out.is_null())?;
        if capturing && pool.exportable {
            return Err(Code::NOT_SUPPORTED);
        }
        if bytes == 0 {
            return out.set(0);
        }
        if pool.max_bytes != 0 && bytes > pool.max_bytes - pool.used {
            return Err(Code::OUT_OF_MEMORY);
        }
        let device = pool.device;
        if capturing {
            let allocation = self.allocate_for_graph(context, device, bytes)?;
            out.set(allocation.address)?;
            return self.submit(stream, Work::Allocate(allocation));
        }
        out.set(self.allocate(Kind::Pooled { pool: handle, freed: false }, 0, device, bytes)?)?;
        let pool = self.pool(handle)?;
        pool.used += bytes;
        pool.used_peak = pool.used_peak.max(pool.used);
        pool.reserved_peak = pool.reserved_peak.max(pool.reserved());
        Ok(())
    }

    /// The work that frees an allocation when its turn comes.
    pub fn free_in_order(&mut self, address: Address) -> Result<Work> {
        if let Some(allocation) = self.end_lease(address)? {
            return Ok(Work::Keep { _resource: allocation });
        }
        match self.memory.regions.get_mut(&address).map(|region| &mut region.kind) {
            Some(Kind::Pooled { freed: freed @ false, .. }) => *freed = true,
            Some(Kind::Plain) => {}
            _ => return Err(Code::INVALID_VALUE),
        }
        Ok(Work::Free(address))
    }

    /// The device whose pools hold memory of this kind and place.
    fn pool_device(&mut self, location: Location, kind: u32) -> Result<Ordinal> {
        if kind == ALLOCATION_TYPE_MANAGED {
            unsupported("pools of managed memory", USE_A_GPU);
        }
        require(kind == ALLOCATION_TYPE_PINNED)?;
        self.device_at(location)
    }

    fn set_pool(&mut self, device: Ordinal, handle: Handle) -> Result {
        let pool = self.pool(handle)?;
        require(pool.device == device && !pool.imported)?;
        self.device(device)?.current_pool = handle;
        Ok(())
    }
}

exports! {
    fn [cuDeviceGetDefaultMemPool](sim, out: Out<Handle>, device: Ordinal) {
        out.set(sim.device(device)?.default_pool)
    }

    fn [cuDeviceGetMemPool](sim, out: Out<Handle>, device: Ordinal) {
        out.set(sim.device(device)?.current_pool)
    }

    fn [cuDeviceSetMemPool](sim, device: Ordinal, handle: Handle) {
        sim.set_pool(device, handle)
    }

    fn [cuMemGetDefaultMemPool](sim, out: Out<Handle>, location: In<Location>, kind: u32) {
        let device = sim.pool_device(location.get()?, kind)?;
        out.set(sim.device(device)?.default_pool)
    }

    fn [cuMemGetMemPool](sim, out: Out<Handle>, location: In<Location>, kind: u32) {
        let device = sim.pool_device(location.get()?, kind)?;
        out.set(sim.device(device)?.current_pool)
    }

    fn [cuMemSetMemPool](sim, location: In<Location>, kind: u32, handle: Handle) {
        let device = sim.pool_device(location.get()?, kind)?;
        sim.set_pool(device, handle)
    }

    fn [cuMemPoolCreate](sim, out: Out<Handle>, properties: In<PoolProperties>) {
        sim.check_sticky()?;
        sim.check_unsafe_call()?;
        let PoolProperties { kind, handle_types, location, max_bytes, .. } = properties.get()?;
        require(handle_types <= HANDLE_TYPE_FILE_DESCRIPTOR)?;
        let (handle, device) = (new_handle(), sim.pool_device(location, kind)?);
        out.set(handle)?;
        let pool = Pool { exportable: handle_types != 0, max_bytes: max_bytes as usize, ..Pool::new(device) };
        sim.memory.pools.insert(handle, pool);
        Ok(())
    }

    fn [cuMemPoolDestroy](sim, handle: Handle) {
        require(sim.devices.iter().all(|device| device.default_pool != handle))?;
        sim.pool(handle)?.destroyed = true;
        sim.memory.collect_pool(handle);
        for device in sim.devices.iter_mut().filter(|device| device.current_pool == handle) {
            device.current_pool = device.default_pool;
        }
        Ok(())
    }

    fn [cuMemPoolTrimTo](sim, handle: Handle, _keep: usize) {
        // Freed memory goes back to the device at once, so there is never any to trim.
        sim.pool(handle).map(drop)
    }

    fn [cuMemPoolGetAttribute](sim, handle: Handle, attribute: u32, out: Out<u64>) {
        let pool = sim.pool(handle)?;
        match attribute {
            1..RELEASE_THRESHOLD => out.cast().set(pool.settings[attribute as usize - 1] as u32),
            RELEASE_THRESHOLD => out.set(pool.settings[3]),
            RESERVED_NOW => out.cast().set(pool.reserved()),
            RESERVED_PEAK => out.cast().set(pool.reserved_peak),
            USED_NOW => out.cast().set(pool.used),
            USED_PEAK => out.cast().set(pool.used_peak),
            _ => Err(Code::INVALID_VALUE),
        }
    }

    fn [cuMemPoolSetAttribute](sim, handle: Handle, attribute: u32, value: In<u64>) {
        let pool = sim.pool(handle)?;
        match attribute {
            1..RELEASE_THRESHOLD => pool.settings[attribute as usize - 1] = value.cast::<u32>().get()?.into(),
            RELEASE_THRESHOLD => pool.settings[3] = value.get()?,
            RESERVED_PEAK if value.get()? == 0 => pool.reserved_peak = pool.reserved(),
            USED_PEAK if value.get()? == 0 => pool.used_peak = pool.used,
            _ => return Err(Code::INVALID_VALUE),
        }
        Ok(())
    }

    fn [cuMemPoolSetAccess](sim, handle: Handle, grants: In<Grant>, count: usize) {
        let grants = sim.read_grants(grants, count)?;
        sim.pool(handle)?.access.extend(grants);
        Ok(())
    }

    fn [cuMemPoolGetAccess](sim, out: Out<u32>, handle: Handle, location: In<Location>) {
        let device = sim.device_at(location.get()?)?;
        out.set(sim.pool(handle)?.access.get(&device).copied().unwrap_or(0))
    }

    fn [cuMemAllocAsync cuMemAllocAsync_ptsz](sim, out: Out<Address>, bytes: usize, given: Handle) {
        sim.allocate_async(out, bytes, None, given)
    }

    fn [cuMemAllocFromPoolAsync cuMemAllocFromPoolAsync_ptsz](
        sim, out: Out<Address>, bytes: usize, pool: Handle, given: Handle,
    ) {
        sim.allocate_async(out, bytes, Some(pool), given)
    }

    fn [cuMemFreeAsync cuMemFreeAsync_ptsz](sim, address: Address, given: Handle) {
        let (stream, _) = sim.stream(given)?;
        if address == 0 {
            return Ok(());
        }
        let work = match sim.capturing(stream)? {
            Some(_) => sim.graph_memory_is_live(address).map(|_| Work::Release(address)).ok_or(Code::INVALID_VALUE)?,
            None => sim.free_in_order(address)?,
        };
        sim.submit(stream, work)
    }

    fn [cuMemPoolExportToShareableHandle](sim, out: Out<i32>, handle: Handle, kind: u32, flags: u64) {
        let pool = sim.pool(handle)?;
        require(pool.exportable && kind == HANDLE_TYPE_FILE_DESCRIPTOR && flags == 0)?;
        let device = pool.device;
        out.fill(|| sim.arena(ArenaId::Pool(handle), device)?.backing.export())
    }

    fn [cuMemPoolImportFromShareableHandle](sim, out: Out<Handle>, descriptor: u64, kind: u32, flags: u64) {
        require(kind == HANDLE_TYPE_FILE_DESCRIPTOR && flags == 0)?;
        let arena = Arena::view(Backing::open(PURPOSE, std::process::id(), descriptor)?)?;
        let handle = new_handle();
        out.set(handle)?;
        // The exporter's permissions do not come with it.
        let pool = Pool { imported: true, access: Permissions::default(), ..Pool::new(arena.backing.device) };
        sim.memory.pools.insert(handle, pool);
        sim.memory.arenas.insert(ArenaId::Pool(handle), arena);
        Ok(())
    }

    fn [cuMemPoolExportPointer](sim, out: Out<Token>, address: Address) {
        let Some(&Region { kind: Kind::Pooled { pool, freed: false }, bytes, .. }) = sim.memory.regions.get(&address)
        else {
            return Err(Code::INVALID_VALUE);
        };
        require(sim.memory.pools[&pool].exportable)?;
        out.set(Token::new(&sim.memory.arenas[&ArenaId::Pool(pool)], address, bytes))
    }

    fn [cuMemPoolImportPointer](sim, out: Out<Address>, handle: Handle, token: In<Token>) {
        require(sim.pool(handle)?.imported)?;
        let (token, arena) = (token.get()?, &sim.memory.arenas[&ArenaId::Pool(handle)]);
        let address = token.address_in(arena)?;
        out.set(address)?;
        let kind = Kind::Pooled { pool: handle, freed: false };
        let region = Region::new(token.bytes, kind, arena.backing.device, 0, Some(arena.space.clone()));
        let replaced = sim.memory.regions.insert(address, region).map_or(0, |old| old.bytes);
        let pool = sim.pool(handle)?;
        pool.used = pool.used + token.bytes - replaced;
        Ok(())
    }
}
