//! Many allocations in one file and one mapping, since a process may have only so many of either.
//!
//! As on the card, memory comes in blocks of whole 2 MiB pages. Small allocations share a block, and a kernel faults
//! only outside the blocks. Unlike the card's, the blocks lie far apart, so that a wild index seldom lands in another.

use super::GRANULARITY;
use super::gaps::Gaps;
use super::space::{Backing, Space, Span};
use crate::{Result, Table};
use culprit_cuda_abi::Code;
use culprit_cuda_abi::types::Address;
use std::collections::BTreeMap;
use std::sync::Arc;

/// The largest allocation that shares a block.
const SMALL: usize = 1 << 20;

/// Which small allocations may share a block.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Sharing {
    Buffers,
    Variables,
    Alone,
}

pub struct Arena {
    pub backing: Backing,
    pub space: Arc<Space>,
    /// Whether the host may use the blocks too.
    for_host: bool,
    /// The addresses that may be spent on keeping blocks apart.
    spread: usize,
    gaps: Gaps,
    /// By offset.
    blocks: BTreeMap<usize, Block>,
    /// The room left in shared blocks.
    room: Table<Sharing, Gaps>,
}

struct Block {
    bytes: usize,
    /// The unmapped addresses that follow it.
    guard: usize,
    sharing: Sharing,
    allocations: usize,
}

impl Arena {
    /// A view of another process's arena, in which nothing is allocated.
    pub fn view(backing: Backing) -> Result<Self> {
        let space = Space::over(&backing)?;
        let (gaps, blocks, room) = Default::default();
        Ok(Self { backing, space: Arc::new(space), for_host: false, spread: 0, gaps, blocks, room })
    }

    pub fn new(backing: Backing, spread: usize, for_host: bool) -> Result<Self> {
        let mut arena = Self { for_host, spread, ..Self::view(backing)? };
        // Nothing is put at the start, so that an address before the first allocation is never the host's.
        let start = arena.guard();
        arena.gaps.insert(start, arena.backing.bytes.saturating_sub(start));
        if for_host {
            arena.space.show_to_host(&arena.backing)?;
        }
        Ok(arena)
    }

    /// The distance to keep after the next block. It shrinks as blocks multiply, so that the sum stays within
    /// `spread`, and it is no power of two, which a wild index often is.
    fn guard(&self) -> usize {
        (self.spread / 12 * 64 / (self.blocks.len() + 8).pow(2)).max(1).next_multiple_of(GRANULARITY)
    }

    fn add_block(&mut self, bytes: usize, sharing: Sharing) -> Option<usize> {
        let bytes = bytes.checked_next_multiple_of(GRANULARITY)?;
        let guards = [self.guard(), GRANULARITY];
        let place = |guard| Some((self.gaps.take(bytes.checked_add(guard)?)?, guard));
        let (offset, guard) = guards.into_iter().find_map(place)?;
        if self.for_host && self.space.set_host_access(self.space.base + offset as u64, bytes, true).is_err() {
            self.gaps.give_back(offset, bytes + guard);
            return None;
        }
        self.blocks.insert(offset, Block { bytes, guard, sharing, allocations: 0 });
        Some(offset)
    }

    fn share_block(&mut self, bytes: usize, sharing: Sharing) -> Option<usize> {
        self.room.entry(sharing).or_default().take(bytes).or_else(|| {
            let offset = self.add_block(GRANULARITY, sharing)?;
            self.room.entry(sharing).or_default().insert(offset + bytes, GRANULARITY - bytes);
            Some(offset)
        })
    }

    pub fn take(&mut self, bytes: usize, sharing: Sharing) -> Result<Address> {
        let shares = bytes <= SMALL && sharing != Sharing::Alone;
        let offset = if shares { self.share_block(bytes, sharing) } else { self.add_block(bytes, Sharing::Alone) };
        let offset = offset.ok_or(Code::OUT_OF_MEMORY)?;
        if let Some((_, block)) = self.blocks.range_mut(..=offset).next_back() {
            block.allocations += 1;
        }
        // A buffer inherits what was there, as on the card, but a variable must start as zero.
        if sharing == Sharing::Variables {
            self.backing.discard(offset, bytes);
        }
        Ok(self.space.base + offset as u64)
    }

    pub fn give_back(&mut self, address: Address, bytes: usize) {
        let offset = (address - self.space.base) as usize;
        let Some((&start, block)) = self.blocks.range_mut(..=offset).next_back() else { return };
        block.allocations -= 1;
        if let Some(room) = self.room.get_mut(&block.sharing) {
            room.give_back(offset, bytes);
            if block.allocations == 0 {
                room.remove(start);
            }
        }
        if block.allocations == 0 {
            self.backing.discard(start, block.bytes);
            self.gaps.give_back(start, block.bytes + block.guard);
            if self.for_host {
                // If this fails, the host merely gets away with using freed memory.
                let _ = self.space.set_host_access(self.space.base + start as u64, block.bytes, false);
            }
            self.blocks.remove(&start);
        }
    }

    /// The block that holds `address`, with its start.
    pub fn block_at(&self, address: Address) -> Option<(Address, Span)> {
        let offset = address.checked_sub(self.space.base)? as usize;
        let (&first, block) = self.blocks.range(..=offset).next_back()?;
        let start = self.space.base + first as u64;
        (offset - first < block.bytes).then(|| (start, self.space.span(start, block.bytes)))
    }
}
