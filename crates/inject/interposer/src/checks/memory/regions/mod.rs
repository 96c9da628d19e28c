//! The program's buffers as the checks know them: for the bounds of a launch's arguments, and in each context's table.

pub mod blocks;
pub mod captured;
mod textures;

use blocks::Blocks;
use culprit_check_abi::{Bounds, Gap, Mailbox, Owner, Table, ZONE, tag};
use culprit_cuda_abi::types::{Address, Handle, Ordinal};
use culprit_journal::event::{Allocation, Launch, Memory};
use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::ops::Range;

/// How many buffers are remembered after the driver has them back.
const GONE_KEPT: usize = 16_384;
const ARRIVALS_KEPT: usize = 16_384;

#[derive(Clone, Copy)]
pub struct Region {
    pub end: Address,
    pub memory: Memory,
    pub context: Handle,
    pub device: Ordinal,
    /// The GPU memory that its padding takes, if it has any.
    pub padding: Option<u64>,
    /// `--for init` knows which of its bytes have been written.
    pub is_tracked: bool,
    /// They all have.
    pub is_filled: bool,
    /// A graph has been given an address in it.
    pub is_captured: bool,
    /// An allocator hands it out in blocks, each of which starts as unwritten.
    has_blocks: bool,
    /// How many launches have been given it while they had not.
    uses: u32,
    born: u32,
    /// The epoch of its free, while it is in quarantine.
    pub died: u32,
}

#[derive(Default)]
pub struct Regions {
    all: BTreeMap<Address, Region>,
    pub blocks: Blocks,
    /// Those of graphs' own pools. They say what a tensor is only while a graph is being captured.
    pub private_blocks: Blocks,
    pub captured: captured::Captured,
    textures: textures::Textures,
    /// Each one's end, and whether it was a pool's.
    gone: BTreeMap<Address, (Address, bool)>,
    gone_order: VecDeque<Address>,
    /// The padding of allocations that the hooks have yet to record.
    pub padded: HashMap<Address, u64>,
    pub padding_bytes: u64,
    /// The allocations yet to be recorded that have been marked as unwritten, and on which device.
    pub marked: HashMap<Address, Ordinal>,
    /// Counts the changes. A launch is judged by the buffers as they were at its own epoch.
    pub epoch: u32,
    /// Counts the regions that were freed or removed.
    pub departures: u64,
    /// The starts of the latest regions to become reachable, and how many have in all.
    arrivals: (VecDeque<Address>, u64),
    /// The devices that can reach another's memory.
    peers: HashSet<Ordinal>,
    tables: HashMap<Handle, (Ordinal, Table)>,
}

impl Region {
    fn zone(&self) -> u64 {
        if self.padding.is_some() { ZONE } else { 0 }
    }

    fn is_mapping(&self) -> bool {
        matches!(self.memory, Memory::Virtual { .. })
    }
}

impl Regions {
    fn advance(&mut self) -> u32 {
        self.epoch = self.epoch.checked_add(1).unwrap_or(1);
        self.epoch
    }

    fn arrive(&mut self, start: Address) {
        let (latest, count) = &mut self.arrivals;
        latest.drain(..latest.len().saturating_sub(ARRIVALS_KEPT));
        latest.push_back(start);
        *count += 1;
    }

    pub fn add(&mut self, allocation: &Allocation, mailbox: &Mailbox) {
        let &Allocation { address: start, bytes, memory, context, device, .. } = allocation;
        let (end, padding) = (start.saturating_add(bytes), self.padded.remove(&start));
        let is_known = |old: &Region| (old.end, old.memory, old.died) == (end, Memory::Variable, 0);
        // Managed variables and registered memory may lie inside what is known already.
        let is_part =
            |(_, old): (Address, &Region)| matches!(memory, Memory::Variable) && old.died == 0 && end <= old.end;
        if bytes == 0 || self.all.get(&start).is_some_and(is_known) || self.around(start).is_some_and(is_part) {
            return;
        }
        self.remove(start..end, mailbox);
        while let Some((&old, _)) = self.gone.range(..end + ZONE).next_back().filter(|(_, it)| it.0 + ZONE > start) {
            self.gone.remove(&old);
        }
        self.padding_bytes += padding.unwrap_or_default();
        // A peer writes without the owner's shadow.
        let is_tracked = self.marked.remove(&start) == Some(device) && self.peers.is_empty();
        let born = self.advance();
        let region = Region {
            end,
            memory,
            context,
            device,
            padding,
            is_tracked,
            is_filled: false,
            is_captured: false,
            has_blocks: false,
            uses: 0,
            born,
            died: 0,
        };
        self.arrive(start);
        self.all.insert(start, region);
        self.publish_around(start..end, mailbox);
    }

    /// The program has freed it, and the driver has not been told.
    pub fn mark_freed(&mut self, start: Address, mailbox: &Mailbox) {
        self.departures += 1;
        let died = self.advance();
        let Some(region) = self.all.get_mut(&start) else { return };
        region.died = died;
        let range = start..region.end;
        self.blocks.forget(range.clone());
        self.private_blocks.forget(range.clone());
        self.textures.kill_within(range.clone(), died);
        self.publish_around(range, mailbox);
    }

    /// Forgets the regions that overlap `range`, and gives them.
    pub fn remove(&mut self, range: Range<Address>, mailbox: &Mailbox) -> Vec<(Address, Region)> {
        let mut removed = Vec::new();
        while let Some((&start, &region)) =
            self.all.range(..range.end).next_back().filter(|(_, it)| it.end > range.start)
        {
            self.departures += 1;
            self.all.remove(&start);
            self.blocks.forget(start..region.end);
            self.private_blocks.forget(start..region.end);
            self.padding_bytes -= region.padding.unwrap_or_default();
            self.advance();
            if self.tables.values_mut().filter_map(|(_, table)| table.remove(start).err()).count() > 0 {
                mailbox.note_gap(Gap::TableIncomplete);
            }
            self.publish_around(start..region.end, mailbox);
            removed.push((start, region));
        }
        removed
    }

    /// Forgets memory that is about to go back to the driver, but for an argument that still points to it.
    pub fn give_back(&mut self, range: Range<Address>, mailbox: &Mailbox) -> Vec<(Address, Region)> {
        let removed = self.remove(range, mailbox);
        // Host memory that was only registered is still the program's.
        for (start, region) in removed.iter().filter(|(_, it)| it.memory != Memory::Pinned || it.padding.is_some()) {
            self.textures.kill_within(*start..region.end, self.epoch);
            self.gone.insert(*start, (region.end, matches!(region.memory, Memory::Pool { .. })));
            self.gone_order.push_back(*start);
            if self.gone_order.len() > GONE_KEPT {
                self.gone_order.pop_front().and_then(|oldest| self.gone.remove(&oldest));
            }
        }
        removed
    }

    /// The driver refused to take these back.
    pub fn restore(&mut self, removed: Vec<(Address, Region)>, mailbox: &Mailbox) {
        for (start, region) in removed {
            self.gone.remove(&start);
            self.padding_bytes += region.padding.unwrap_or_default();
            self.arrive(start);
            self.all.insert(start, region);
            self.advance();
            self.publish_around(start..region.end, mailbox);
        }
    }

    /// How much of what these pools have handed out is padding, or in quarantine.
    pub fn overhead_in(&self, pools: &[Handle]) -> u64 {
        let all = self.all.iter().filter(|(_, it)| matches!(it.memory, Memory::Pool { pool } if pools.contains(&pool)));
        all.map(|(start, it)| it.padding.unwrap_or_default() + if it.died == 0 { 0 } else { it.end - start }).sum()
    }

    /// For when the driver may have put memory of its own where freed buffers were.
    pub fn forget_gone(&mut self) {
        (self.gone, self.gone_order) = Default::default();
    }

    pub fn remove_where(&mut self, is_over: impl Fn(&Region) -> bool, mailbox: &Mailbox) {
        let over: Vec<_> =
            self.all.iter().filter(|(_, region)| is_over(region)).map(|(start, it)| *start..it.end).collect();
        over.into_iter().for_each(|range| _ = self.remove(range, mailbox));
    }

    pub fn end_context(&mut self, context: Handle, mailbox: &Mailbox) {
        self.tables.remove(&context);
        self.textures.end_context(context);
        let own = self.all.iter().filter(|(_, region)| region.context == context);
        let over: Vec<_> = own.map(|(start, region)| (*start..region.end, region.memory)).collect();
        for (range, memory) in over {
            // A module's variables come back with it, perhaps in the same place.
            _ = if memory == Memory::Variable { self.remove(range, mailbox) } else { self.give_back(range, mailbox) };
        }
    }

    pub fn enable_peers(&mut self, device: Ordinal, mailbox: &Mailbox) {
        if self.peers.insert(device) {
            self.arrivals = (VecDeque::new(), self.arrivals.1 + 1);
            self.untrack(0..Address::MAX, mailbox);
            self.advance();
            self.publish_around(0..Address::MAX, mailbox);
        }
    }

    /// Gives up knowing what has been written in the regions that overlap `range`.
    pub fn untrack(&mut self, range: Range<Address>, mailbox: &Mailbox) {
        let overlapping = self.all.range_mut(..range.end).rev().take_while(|(_, region)| region.end > range.start);
        let changed: Vec<_> = overlapping
            .filter_map(|(start, it)| std::mem::take(&mut it.is_tracked).then_some(*start..it.end))
            .collect();
        for range in changed {
            self.advance();
            self.publish_around(range, mailbox);
        }
    }

    /// A copy or a fill has been queued that writes this range.
    pub fn fill(&mut self, range: Range<Address>) {
        self.all.entry(range.start).and_modify(|region| region.is_filled |= range.end >= region.end);
    }

    /// Part of the buffer at this address is to be unwritten again. Says whether it is tracked on `device`.
    pub fn reopen(&mut self, address: Address, device: Ordinal) -> bool {
        let Some((_, region)) = self.all.range_mut(..=address).next_back().filter(|(_, it)| address < it.end) else {
            return false;
        };
        // A scan's answer would be out of date by the time that it came.
        (region.is_filled, region.has_blocks) = (false, true);
        region.is_tracked && region.device == device
    }

    /// For a launch's argument. Gives its buffer and that one's birth if it is time to see whether all of it has been written.
    pub fn count_use(&mut self, pointer: Address, device: Ordinal) -> Option<(Range<Address>, u32)> {
        /// A scan costs two launches, which is more than the tests of a smaller buffer do.
        const SMALLEST: u64 = 256 << 10;
        let is_open = |it: &&mut Region| {
            it.is_tracked
                && !it.has_blocks
                && !it.is_filled
                && it.died == 0
                && it.device == device
                && it.end - pointer >= SMALLEST
        };
        let region = self.all.get_mut(&pointer).filter(is_open)?;
        region.uses = region.uses.saturating_add(1);
        (region.uses.is_power_of_two() && region.uses.ilog2() % 2 == 0).then_some((pointer..region.end, region.born))
    }

    pub fn confirm_filled(&mut self, start: Address, born: u32) {
        self.all.entry(start).and_modify(|region| region.is_filled |= region.born == born && !region.has_blocks);
    }

    pub fn open_table(&mut self, context: Handle, device: Ordinal, bytes: usize, mailbox: &Mailbox) {
        self.tables.insert(context, (device, Table::new(bytes)));
        self.publish_around(0..Address::MAX, mailbox);
    }

    pub fn take_changes(&mut self, context: Handle) -> Vec<(usize, Vec<u32>)> {
        let regions = self.tables.get_mut(&context).map(|(_, table)| table.take_changes());
        regions.into_iter().flatten().chain(self.textures.take_changes(context)).collect()
    }

    /// A region's tag depends on its neighbours, so they are published again too.
    fn publish_around(&mut self, range: Range<Address>, mailbox: &Mailbox) {
        let mut tables = std::mem::take(&mut self.tables);
        for (device, table) in tables.values_mut() {
            let before = self.all.range(..range.start).next_back();
            for (&start, region) in before.into_iter().chain(self.all.range(range.start..=range.end)) {
                let padded = if region.padding.is_some() { tag::PADDED } else { 0 };
                let tracked = if region.is_tracked { tag::TRACKED } else { 0 };
                let tag = self.owner(region, *device) as u32 | self.sureness(start, region) | padded | tracked;
                let (end, born, died) = (region.end, region.born, region.died);
                if table.put(culprit_check_abi::Region { start, end, next: 0, tag, born, died }).is_err() {
                    mailbox.note_gap(Gap::TableIncomplete);
                }
            }
        }
        self.tables = tables;
    }

    /// Whether it is live or not.
    fn owner(&self, region: &Region, device: Ordinal) -> Owner {
        match region.memory {
            // A graph's allocations come and go, and share addresses, as it runs.
            Memory::Graph => Owner::Unbounded,
            Memory::Device { .. } if region.device != device && !self.peers.contains(&device) => Owner::ForeignBuffer,
            _ => Owner::Buffer,
        }
    }

    /// For a pointer to its start. Where two buffers touch, that pointer may be the other's: its end, or its start less
    /// the length of both.
    fn sureness(&self, start: Address, region: &Region) -> u32 {
        let touches_below = self.all.range(..start).next_back().is_some_and(|(_, below)| below.end == start);
        match (region.is_mapping(), touches_below, self.all.contains_key(&region.end)) {
            (true, ..) | (_, true, true) => 0,
            (_, true, false) => tag::SURE_ABOVE,
            (_, false, true) => tag::SURE_BELOW,
            (_, false, false) => tag::SURE,
        }
    }

    /// The live buffers that a kernel on `device` can use. Some are left out that an earlier call with the same `seen`
    /// has given.
    pub fn reachable(&self, device: Ordinal, seen: &mut Option<u64>) -> Vec<Range<Address>> {
        let range = |(start, region): (&Address, &Region)| {
            (region.died == 0 && self.owner(region, device) != Owner::ForeignBuffer).then_some(*start..region.end)
        };
        let (latest, count) = &self.arrivals;
        match seen.replace(*count).and_then(|seen| latest.len().checked_sub((count - seen) as usize)) {
            Some(first) => {
                latest.range(first..).filter_map(|it| self.all.get_key_value(it)).filter_map(range).collect()
            }
            None => self.all.iter().filter_map(range).collect(),
        }
    }

    pub fn at(&self, start: Address) -> Option<Region> {
        self.all.get(&start).copied()
    }

    /// The region that holds `address`, or has it in the zone behind it.
    pub fn around(&self, address: Address) -> Option<(Address, &Region)> {
        let (start, region) = self.all.range(..=address).next_back()?;
        (address < region.end + region.zone()).then_some((*start, region))
    }

    /// The bounds of an argument, for a kernel on `device`. Its custom allocator's block is tried only `with_blocks`.
    pub fn bounds(&self, pointer: Address, device: Ordinal, with_blocks: bool) -> Option<Bounds> {
        let ahead = || self.all.range(pointer..).next().filter(|(start, region)| *start - pointer <= region.zone());
        let (start, region) = self.around(pointer).or_else(|| ahead().map(|(start, region)| (*start, region)))?;
        let flags = if pointer == start { self.sureness(start, region) } else { 0 };
        let bounds = match self.owner(region, device) {
            Owner::Unbounded => Bounds::UNBOUNDED,
            _ if region.died != 0 => Bounds::new(Owner::FreedBuffer, start..region.end, 0),
            Owner::Buffer if let Some(block) = self.blocks.bounds(pointer).filter(|_| with_blocks) => block,
            Owner::Buffer if region.is_mapping() => Bounds::new(Owner::Buffer, self.run_of(start), 0),
            Owner::Buffer => Bounds::new(Owner::Buffer, start..region.end, flags),
            other => Bounds::new(other, start..region.end, 0),
        };
        // Only a pointer that is sure of its buffer cannot write to another.
        let is_filled = (region.is_filled || !region.is_tracked) && bounds.tag & tag::SURE == tag::SURE;
        Some(Bounds { tag: bounds.tag | if is_filled { tag::FILLED } else { 0 }, ..bounds })
    }

    pub fn capture(&mut self, launch: Launch) {
        let live = |word| {
            let bounds = self.private_blocks.bounds(word).or_else(|| self.blocks.bounds(word));
            Some((word, bounds.filter(|it| it.owner() == Owner::Buffer)?))
        };
        let given = launch.words().filter_map(live).collect();
        self.captured.add(launch.arguments, given);
    }

    pub fn note_captured(&mut self, addresses: impl Iterator<Item = Address>) {
        for address in addresses {
            let holder = self.all.range_mut(..=address).next_back().filter(|(_, region)| address < region.end);
            holder.into_iter().for_each(|(_, region)| region.is_captured = true);
        }
    }

    /// The mappings that lie end to end with this one, which a program uses as one buffer.
    fn run_of(&self, start: Address) -> Range<Address> {
        let mut run = start..start;
        while let Some(next) = self.all.get(&run.end).filter(|next| next.is_mapping()) {
            run.end = next.end;
        }
        for (&start, below) in self.all.range(..start).rev() {
            if below.end != run.start || !below.is_mapping() {
                break;
            }
            run.start = start;
        }
        run
    }

    /// The freed buffer that held `pointer`, and whether it was a pool's.
    pub fn gone(&self, pointer: Address) -> Option<(Range<Address>, bool)> {
        let (&start, &(end, pooled)) = self.gone.range(..=pointer).next_back()?;
        (pointer < end).then_some((start..end, pooled))
    }
}
