//! Sharing plain allocations with other processes.

use super::arena::Arena;
use super::space::Backing;
use super::{ArenaId, Kind, Region};
use crate::boundary::Out;
use crate::state::State;
use crate::{Result, require};
use culprit_cuda_abi::Code;
use culprit_cuda_abi::types::{Address, IPC_LAZY_PEER_ACCESS};
use std::collections::hash_map::Entry;

pub const PURPOSE: &str = "heap";

/// What the simulator puts in a `CUipcMemHandle`, a `CUipcEventHandle` or a `CUmemPoolPtrExportData`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Token {
    process: u64,
    descriptor: u64,
    backing: u64,
    offset: u64,
    pub bytes: usize,
    unused: [u64; 3],
}

impl Token {
    pub(super) fn new(arena: &Arena, address: Address, bytes: usize) -> Self {
        Self { offset: address - arena.space.base, bytes, ..Self::of_whole(&arena.backing) }
    }

    pub(super) fn of_whole(backing: &Backing) -> Self {
        let (process, descriptor) = (std::process::id().into(), backing.descriptor());
        Self { process, descriptor, backing: backing.id, offset: 0, bytes: backing.bytes, unused: [0; 3] }
    }

    /// The file that another process has shared.
    pub(super) fn open(&self, purpose: &str) -> Result<Backing> {
        if self.process == std::process::id().into() {
            return Err(Code::INVALID_CONTEXT);
        }
        let backing = Backing::open(purpose, self.process as u32, self.descriptor)?;
        require(backing.id == self.backing).map(|()| backing)
    }

    /// Where the allocation lies in this process's view of its arena.
    pub(super) fn address_in(&self, arena: &Arena) -> Result<Address> {
        let fits = (self.offset as usize).checked_add(self.bytes).is_some_and(|end| end <= arena.backing.bytes);
        require(self.backing == arena.backing.id && fits)?;
        Ok(arena.space.base + self.offset)
    }
}

impl State {
    fn open(&mut self, token: Token) -> Result<Address> {
        let (context, device) = self.working()?;
        // Even if the arena is known already: a handle is good only while its maker is alive.
        let backing = token.open(PURPOSE)?;
        let id = ArenaId::Foreign(backing.id);
        if let Entry::Vacant(entry) = self.memory.arenas.entry(id) {
            entry.insert(Arena::view(backing)?);
        }
        let arena = &self.memory.arenas[&id];
        let address = token.address_in(arena)?;
        let fresh = Region::new(token.bytes, Kind::Opened(0), device, context, Some(arena.space.clone()));
        if let Kind::Opened(times) = &mut self.memory.regions.entry(address).or_insert(fresh).kind {
            *times += 1;
        }
        Ok(address)
    }
}

exports! {
    fn [cuIpcGetMemHandle](sim, out: Out<Token>, address: Address) {
        sim.working()?;
        let found = sim.memory.find(address).filter(|(_, region)| region.kind == Kind::Plain);
        let (start, region) = found.ok_or(Code::INVALID_VALUE)?;
        out.set(Token::new(&sim.memory.arenas[&ArenaId::Device(region.context)], start, region.bytes))
    }

    fn [cuIpcOpenMemHandle cuIpcOpenMemHandle_v2](sim, out: Out<Address>, token: Token, flags: u32) {
        require(flags <= IPC_LAZY_PEER_ACCESS)?;
        out.fill(|| sim.open(token))
    }

    fn [cuIpcCloseMemHandle](sim, address: Address) {
        sim.working()?;
        sim.wait_before_unmapping()?;
        match sim.memory.regions.get_mut(&address).map(|region| &mut region.kind) {
            Some(Kind::Opened(1)) => sim.free(address),
            Some(Kind::Opened(times)) => *times -= 1,
            _ => return Err(Code::INVALID_VALUE),
        }
        // An arena in which nothing is open would keep a dead process's memory.
        let in_use = |arena: &Arena| std::sync::Arc::strong_count(&arena.space) > 1;
        sim.memory.arenas.retain(|id, arena| !matches!(id, ArenaId::Foreign(_)) || in_use(arena));
        Ok(())
    }
}
