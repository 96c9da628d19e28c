//! The table in which kernels look pointers up, as the host keeps a copy of it. `crates/instrument/device/regions.h`
//! reads it.
//!
//! The regions form a list in the order of their addresses. A tree over the address's bits leads to the first that can
//! hold it. Kernels read the table while it changes, so it changes in place: new nodes are uploaded before the links to
//! them, and a removed region keeps its own link for a long time.

use crate::{TABLE_AT, ZONE, tag};
use culprit_cuda_abi::types::Address;
use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

/// A link is an offset from the start of the context's state. This bit marks one to a leaf.
pub const LEAF: u32 = 1;
pub const ADDRESS_BITS: u32 = 48;
pub const DIRECTORY_SHIFT: u32 = 34;
pub const PAGE_SHIFT: u32 = 21;
pub const GRANULE_SHIFT: u32 = 12;
/// The lowest bit that each level of the tree looks at, after the highest of the first.
const SHIFTS: [u32; 4] = [ADDRESS_BITS, DIRECTORY_SHIFT, PAGE_SHIFT, GRANULE_SHIFT];
/// A page with fewer regions than this needs no leaf.
const CROWD: usize = 4;
const ENTRY_WORDS: usize = size_of::<Region>() / 4;
const NEXT: usize = std::mem::offset_of!(Region, next) / 4;
/// How many entries are removed before the first is used again.
const RESTING: usize = 4096;

#[repr(C, align(16))]
#[derive(Clone, Copy, Debug, PartialEq, bytemuck::Pod, bytemuck::Zeroable)]
pub struct Region {
    pub start: u64,
    pub end: u64,
    /// The table sets this link.
    pub next: u32,
    pub tag: u32,
    /// The first epoch whose launches know it.
    pub born: u32,
    /// The first epoch whose launches must not use it, or zero.
    pub died: u32,
}

pub struct Table {
    words: Vec<u32>,
    capacity: usize,
    /// By its start, each region's first word and where its zone ends.
    regions: BTreeMap<Address, (usize, Address)>,
    resting: VecDeque<usize>,
    /// The words that the device has yet to get: nodes, and then links.
    changed: [Vec<Range<usize>>; 2],
}

/// The table has no room.
pub struct Full;

fn link(word: usize) -> u32 {
    (TABLE_AT + word * 4) as u32
}

fn word(link: u32) -> usize {
    ((link & !LEAF) as usize - TABLE_AT) / 4
}

fn index(address: Address, level: usize) -> usize {
    (address >> SHIFTS[level + 1]) as usize % width(level)
}

const fn width(level: usize) -> usize {
    1 << (SHIFTS[level] - SHIFTS[level + 1])
}

impl Table {
    /// For device memory of this size that starts as zeros.
    pub fn new(bytes: usize) -> Self {
        let (regions, resting, changed) = Default::default();
        Self { words: vec![0; width(0)], capacity: bytes / 4, regions, resting, changed }
    }

    /// Adds a region, which overlaps no other, or changes the one with this start and end.
    pub fn put(&mut self, region @ Region { start, end, tag, .. }: Region) -> Result<(), Full> {
        let reach = end.saturating_add(if tag & tag::PADDED != 0 { ZONE } else { 0 });
        let known = self.regions.get(&start).map(|(at, _)| *at);
        let at = match known {
            _ if reach >> SHIFTS[0] != 0 => return Err(Full),
            Some(at) => at,
            None if self.resting.len() > RESTING => self.resting.pop_front().ok_or(Full)?,
            None => self.grow(ENTRY_WORDS)?,
        };
        let words: [u32; ENTRY_WORDS] = bytemuck::cast(Region { next: self.after(start), ..region });
        if self.words[at..at + ENTRY_WORDS] != words {
            self.words[at..at + ENTRY_WORDS].copy_from_slice(&words);
            self.touch(0, at..at + ENTRY_WORDS);
        }
        self.regions.insert(start, (at, reach));
        if known.is_some() { Ok(()) } else { self.relink(start..reach) }
    }

    pub fn remove(&mut self, start: Address) -> Result<(), Full> {
        let Some((at, reach)) = self.regions.remove(&start) else { return Ok(()) };
        self.resting.push_back(at);
        self.relink(start..reach)
    }

    /// What to upload, in order: each offset from the state's start, with its words.
    pub fn take_changes(&mut self) -> Vec<(usize, Vec<u32>)> {
        let mut changed = std::mem::take(&mut self.changed);
        // A link may be among a node's words, so the newest nodes go first.
        changed[0].sort_by_key(|range| std::cmp::Reverse(range.start));
        changed.into_iter().flatten().map(|range| (link(range.start) as usize, self.words[range].to_vec())).collect()
    }

    fn after(&self, start: Address) -> u32 {
        self.regions.range(start + 1..).next().map_or(0, |(_, (at, _))| link(*at))
    }

    fn grow(&mut self, words: usize) -> Result<usize, Full> {
        let at = self.words.len();
        (at + words <= self.capacity).then(|| self.words.resize(at + words, 0)).map(|()| at).ok_or(Full)
    }

    fn touch(&mut self, round: usize, range: Range<usize>) {
        /// One copy of this many words costs less than two copies.
        const NEAR: usize = 1024;
        const MOST_COPIES: usize = 64;
        let changed = &mut self.changed[round];
        let is_crowded = changed.len() >= MOST_COPIES;
        let gap = |old: &Range<usize>| old.start.saturating_sub(range.end).max(range.start.saturating_sub(old.end));
        match changed.iter_mut().min_by_key(|old| gap(old)) {
            Some(old) if is_crowded || gap(old) <= NEAR => *old = old.start.min(range.start)..old.end.max(range.end),
            _ => changed.push(range),
        }
    }

    fn set(&mut self, at: usize, value: u32) {
        if std::mem::replace(&mut self.words[at], value) != value {
            self.touch(1, at..at + 1);
        }
    }

    /// The entries of the regions whose zones reach into `range`.
    fn within(&self, range: Range<Address>) -> impl Iterator<Item = usize> {
        let before = self.regions.range(..range.start).next_back().filter(|(_, (_, reach))| *reach > range.start);
        before.into_iter().chain(self.regions.range(range)).map(|(_, (at, _))| *at)
    }

    /// Mends what leads to the addresses in `range`.
    fn relink(&mut self, range: Range<Address>) -> Result<(), Full> {
        if let Some((&start, &(at, _))) = self.regions.range(..range.start).next_back() {
            self.set(at + NEXT, self.after(start));
        }
        let cells = |range: Range<Address>, level: usize| {
            let bytes = 1 << SHIFTS[level + 1];
            (range.start / bytes..range.end.div_ceil(bytes)).map(move |cell| cell * bytes..(cell + 1) * bytes)
        };
        for page in cells(range.clone(), 1) {
            let top = index(page.start, 0);
            if self.words[top] == 0 {
                let pages = self.grow(width(1))?;
                self.set(top, link(pages));
            }
            let at = word(self.words[top]) + index(page.start, 1);
            let (leaf, due) = match self.words[at] {
                leaf if leaf & LEAF != 0 => (word(leaf), range.start.max(page.start)..range.end.min(page.end)),
                _ if self.within(page.clone()).take(CROWD).count() == CROWD => (self.grow(width(2))?, page),
                _ => {
                    let first = self.within(page).next();
                    self.set(at, first.map_or(0, link));
                    continue;
                }
            };
            let is_new = self.words[at] & LEAF == 0;
            for granule in cells(due, 2) {
                let (place, first) = (leaf + index(granule.start, 2), self.within(granule).next().map_or(0, link));
                if is_new { self.words[place] = first } else { self.set(place, first) }
            }
            if is_new {
                self.touch(0, leaf..leaf + width(2));
                self.set(at, link(leaf) | LEAF);
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// As a kernel does it, in memory that has had only the uploads.
    fn look_up(device: &[u32], address: Address) -> Option<Address> {
        let wide = |at: usize| u64::from(device[at]) | u64::from(device[at + 1]) << 32;
        let mut next = device[index(address, 0)];
        next = if next == 0 { 0 } else { device[word(next) + index(address, 1)] };
        next = if next & LEAF == 0 { next } else { device[word(next) + index(address, 2)] };
        while next != 0 && address >= wide(word(next) + 2) {
            next = device[word(next) + NEXT];
        }
        (next != 0).then(|| wide(word(next))).filter(|start| *start <= address)
    }

    #[test]
    fn the_device_finds_what_a_map_finds() {
        let (mut table, mut device) = (Table::new(4 << 20), vec![0; 1 << 20]);
        let (mut model, mut seed) = (BTreeMap::<Address, Address>::new(), 1u64);
        let mut random = |below: u64| {
            seed = seed.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
            (seed >> 33) % below
        };
        // Across the border of two of the directory's entries.
        let base = (0x7f00 << 32) - (16 << 20);
        for round in 0..20_000 {
            let start = base + random(32 << 20);
            let end = start + 1 + random([64, 4096, 5 << 20][round % 7 / 3]);
            match model.range(..end).next_back().filter(|(_, other)| **other > start).map(|(other, _)| *other) {
                Some(other) => assert!(model.remove(&other).is_some() && table.remove(other).is_ok()),
                None => {
                    model.insert(start, end);
                    assert!(table.put(Region { start, end, next: 0, tag: 2, born: 0, died: 0 }).is_ok());
                }
            }
            if random(10) == 0 {
                for (offset, words) in table.take_changes() {
                    device[word(offset as u32)..][..words.len()].copy_from_slice(&words);
                }
                for address in [start - 1, start, end - 1, end, base + random(32 << 20)] {
                    let holder = model.range(..=address).next_back().filter(|(_, end)| address < **end);
                    assert_eq!(look_up(&device, address), holder.map(|(start, _)| *start));
                }
            }
        }
        assert!(model.len() > 10);
    }
}
