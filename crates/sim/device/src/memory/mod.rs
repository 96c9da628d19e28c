//! The unified address space: what lies at each address, and who may use it.

pub mod allocate;
mod arena;
pub mod array;
pub mod copy;
mod exclusive;
pub mod fill;
mod gaps;
pub mod graph;
pub mod hints;
pub mod ipc;
pub mod mapped;
pub mod pointer;
pub mod pool;
mod reach;
pub mod shared_event;
mod space;
pub mod texture;

use crate::boundary::In;
use crate::limit::{USE_A_GPU, unsupported};
use crate::state::{State, new_handle};
use crate::{Result, Table, require};
use arena::{Arena, Sharing};
use culprit_cuda_abi::Code;
use culprit_cuda_abi::types::{ACCESS_READ_WRITE, Address, Handle, LOCATION_DEVICE, Location, Ordinal};
pub use reach::Mapping;
pub use space::Span;
use space::{Backing, Space};
use std::collections::BTreeMap;
use std::sync::Arc;

/// The size of the device's pages.
const GRANULARITY: usize = 2 << 20;
const ALIGNMENT: usize = 512;
const HOST_PAGE: usize = 4096;
const ACCESS_READ: u32 = 1;
const HOST_LOCATIONS: std::ops::RangeInclusive<u32> = 2..=4;
/// The addresses that each of the first arenas spends on keeping its blocks apart.
const SPREAD: usize = 512 << 30;

#[derive(Default)]
pub struct Memory {
    pub regions: BTreeMap<Address, Region>,
    arenas: Table<ArenaId, Arena>,
    pools: Table<Handle, pool::Pool>,
    physicals: Table<Handle, mapped::Physical>,
    reservations: BTreeMap<Address, Arc<Space>>,
    /// These two are by the start of a region.
    leases: Table<Address, graph::Lease>,
    hints: Table<Address, Vec<hints::Hint>>,
    arrays: array::Arrays,
    textures: texture::Textures,
    pub exclusive: exclusive::Exclusive,
}

/// Names an arena.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum ArenaId {
    /// A context's device memory.
    Device(Handle),
    /// A context's pinned and managed memory.
    Host(Handle),
    Pool(Handle),
    /// Another process's device memory, by the id of its backing.
    Foreign(u64),
}

/// One allocation or mapping.
pub struct Region {
    pub bytes: usize,
    kind: Kind,
    device: Ordinal,
    /// The context that it dies with. Pooled and mapped memory have none.
    context: Handle,
    /// `None` for the program's own memory.
    space: Option<Arc<Space>>,
    id: u64,
    /// The `CU_MEMHOSTALLOC` flags of host memory.
    flags: u32,
    /// `CU_POINTER_ATTRIBUTE_SYNC_MEMOPS`, which matters only to other hardware that reads the memory.
    synchronous: bool,
}

#[derive(Clone, PartialEq)]
pub enum Kind {
    Plain,
    /// A module's variable.
    Variable {
        alignment: usize,
    },
    Pinned,
    Managed,
    Registered,
    Pooled {
        pool: Handle,
        freed: bool,
    },
    Mapped {
        physical: Handle,
        access: Permissions,
    },
    /// Opened by IPC handle, this many times.
    Opened(u32),
}

/// The `CUmemAccess_flags` of each device.
pub type Permissions = Table<Ordinal, u32>;

/// `CUmemAccessDesc`.
#[repr(C)]
#[derive(Clone, Copy)]
struct Grant {
    location: Location,
    flags: u32,
}

impl Kind {
    fn is_host(&self) -> bool {
        matches!(self, Kind::Pinned | Kind::Registered)
    }

    fn host_can_use(&self) -> bool {
        self.is_host() || *self == Kind::Managed
    }

    fn sharing(&self) -> Sharing {
        match *self {
            Kind::Variable { alignment } if alignment > ALIGNMENT => Sharing::Alone,
            Kind::Variable { .. } => Sharing::Variables,
            _ => Sharing::Buffers,
        }
    }

    /// The arena that such memory comes from, and how much of it `bytes` take.
    fn placement(&self, context: Handle, bytes: usize) -> Option<(ArenaId, usize)> {
        let (id, alignment) = match self {
            Kind::Plain | Kind::Variable { .. } => (ArenaId::Device(context), ALIGNMENT),
            Kind::Pinned | Kind::Managed => (ArenaId::Host(context), HOST_PAGE),
            Kind::Pooled { pool, .. } => (ArenaId::Pool(*pool), ALIGNMENT),
            Kind::Registered | Kind::Mapped { .. } | Kind::Opened(_) => return None,
        };
        Some((id, bytes.checked_next_multiple_of(alignment)?))
    }
}

impl Region {
    fn new(bytes: usize, kind: Kind, device: Ordinal, context: Handle, space: Option<Arc<Space>>) -> Self {
        Self { bytes, kind, device, context, space, id: new_handle(), flags: 0, synchronous: false }
    }
}

impl Memory {
    /// The region that holds `address`, with its start.
    fn find(&self, address: Address) -> Option<(Address, &Region)> {
        let (&start, region) = self.regions.range(..=address).next_back()?;
        (address - start < region.bytes as u64).then_some((start, region))
    }

    fn overlaps(&self, address: Address, bytes: usize) -> bool {
        let last = self.regions.range(..address.saturating_add(bytes as u64)).next_back();
        last.is_some_and(|(start, region)| start + region.bytes as u64 > address)
    }

    /// The permissions of memory that has explicit ones.
    fn permissions<'a>(&'a self, region: &'a Region) -> Option<&'a Permissions> {
        match &region.kind {
            Kind::Pooled { pool, .. } => Some(&self.pools[pool].access),
            Kind::Mapped { access, .. } => Some(access),
            _ => None,
        }
    }

    /// A range that lies in one allocation, or in neighbouring mappings of one reservation, all of them `allowed`.
    fn span(&self, address: Address, bytes: usize, allowed: impl Fn(&Region) -> bool) -> Option<Span> {
        let end = address.checked_add(bytes as u64)?;
        let (start, first) = self.find(address).filter(|(_, region)| allowed(region))?;
        let mut covered = start + first.bytes as u64;
        let Some(space) = &first.space else {
            // SAFETY: the program registered this range, and must keep it valid until it has unregistered it.
            return (end <= covered).then(|| unsafe { Span::of_host(address, bytes) });
        };
        while covered < end {
            let continues = |next: &&Region| matches!(next.kind, Kind::Mapped { .. }) && allowed(next);
            covered += self.regions.get(&covered).filter(continues)?.bytes as u64;
        }
        (end <= space.base + space.bytes as u64).then(|| space.span(address, bytes))
    }

    /// A range for a copy or a memset, which reach any device's memory.
    pub fn device_span(&self, address: Address, bytes: usize) -> Result<Span> {
        let granted =
            |region: &Region| self.permissions(region).is_none_or(|all| all.values().any(|&flags| flags != 0));
        self.span(address, bytes, granted).ok_or(Code::INVALID_VALUE)
    }
}

impl State {
    pub fn allocate(&mut self, kind: Kind, context: Handle, device: Ordinal, bytes: usize) -> Result<Address> {
        require(bytes > 0)?;
        let (id, rounded) = kind.placement(context, bytes).ok_or(Code::OUT_OF_MEMORY)?;
        let arena = self.arena(id, device)?;
        let (address, space) = (arena.take(rounded, kind.sharing())?, arena.space.clone());
        if !kind.host_can_use()
            && let Err(code) = self.device(device)?.charge(rounded)
        {
            self.arena(id, device)?.give_back(address, rounded);
            return Err(code);
        }
        self.memory.regions.insert(address, Region::new(bytes, kind, device, context, Some(space)));
        Ok(address)
    }

    /// Removes the region that starts at `address`.
    pub fn free(&mut self, address: Address) {
        self.forget_managed(address);
        let Some(region) = self.memory.regions.remove(&address) else { return };
        self.memory.leases.remove(&address);
        self.memory.hints.remove(&address);
        let Some((id, rounded)) = region.kind.placement(region.context, region.bytes) else { return };
        let is_own = if let ArenaId::Pool(pool) = id { self.memory.return_to_pool(pool, region.bytes) } else { true };
        if is_own && !region.kind.host_can_use() {
            self.devices[region.device as usize].used_bytes -= rounded;
        }
        if is_own && let Some(arena) = self.memory.arenas.get_mut(&id) {
            arena.give_back(address, rounded);
        }
        if let ArenaId::Pool(pool) = id {
            self.memory.collect_pool(pool);
        }
    }

    pub fn free_context_memory(&mut self, context: Handle) {
        self.memory.arrays.forget_context(context);
        self.memory.textures.forget_context(context);
        // The arenas go first, so that the contents are left intact for any other process that has opened them.
        self.memory.arenas.remove(&ArenaId::Device(context));
        self.memory.arenas.remove(&ArenaId::Host(context));
        let owned = self.memory.regions.iter().filter(|(_, region)| region.context == context);
        for address in owned.map(|(&address, _)| address).collect::<Vec<_>>() {
            self.free(address);
        }
    }

    fn arena(&mut self, id: ArenaId, device: Ordinal) -> Result<&mut Arena> {
        if !self.memory.arenas.contains_key(&id) {
            // Twice the device's memory leaves room for fragmentation, and the host's is not bound by the device's.
            let bytes = (2 * self.device(device)?.total_bytes).max(64 << 30).next_multiple_of(GRANULARITY);
            let purpose = if matches!(id, ArenaId::Pool(_)) { pool::PURPOSE } else { ipc::PURPOSE };
            let for_host = matches!(id, ArenaId::Host(_));
            let create =
                |(bytes, spread)| Arena::new(Backing::create(purpose, device, bytes + spread)?, spread, for_host);
            // A process has only so many addresses, so later arenas get fewer. A sandbox may allow fewer still.
            let spread = SPREAD >> (self.memory.arenas.len() / 8).min(16);
            let smaller = (0..4).map(|step| ((bytes >> (2 * step)).next_multiple_of(GRANULARITY), 0));
            let Some(arena) = std::iter::once((bytes, spread)).chain(smaller).find_map(|size| create(size).ok()) else {
                let advice = "raise `ulimit -v`, `-f` and `-n`";
                unsupported("a program for whose device memory it gets no addresses", advice)
            };
            self.memory.arenas.insert(id, arena);
        }
        self.memory.arenas.get_mut(&id).ok_or(Code::OUT_OF_MEMORY)
    }

    pub fn device_at(&mut self, location: Location) -> Result<Ordinal> {
        if HOST_LOCATIONS.contains(&location.kind) {
            unsupported("pools or virtual memory located on the host", USE_A_GPU);
        }
        require(location.kind == LOCATION_DEVICE)?;
        self.device(location.id).map(|_| location.id)
    }

    fn read_grants(&mut self, grants: In<Grant>, count: usize) -> Result<Permissions> {
        let read = |Grant { location, flags }| {
            require(matches!(flags, 0 | ACCESS_READ | ACCESS_READ_WRITE))?;
            Ok((self.device_at(location)?, flags))
        };
        grants.all(count)?.into_iter().map(read).collect()
    }
}
