//! What the program says is inside its buffers: its allocator's blocks, and its arrays.

use super::{Buffer, Buffers, Origin, push_bounded};
use crate::annotations::{Lane, View};
use culprit_cuda_abi::types::Address;
use culprit_journal::event::{Allocation, Position};
use culprit_journal::torch::{DTYPES, Local};
use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;

/// Apart from the freed buffers, which an allocator that takes back thousands of blocks a second would push out.
const FREED_KEPT: usize = 16_384;
const MOST_VIEWS: usize = 4096;
const MOST_LOCALS: usize = 8;

#[derive(Default)]
pub struct Blocks {
    live: BTreeMap<Address, Buffer>,
    freed: VecDeque<Buffer>,
    /// The addresses and numbers of those that the last array scan found. Nothing will say when they are taken back.
    found: Vec<(Address, u64)>,
}

impl Blocks {
    /// Ends the blocks that overlap `start..end`.
    pub fn retire(&mut self, start: Address, end: Address, origin: &Origin) {
        while let Some((&address, _)) = self.live.range(..end).next_back().filter(|(_, block)| block.end() > start)
            && let Some(block) = self.live.remove(&address)
        {
            push_bounded(&mut self.freed, FREED_KEPT, Buffer { freed: Some(origin.clone()), ..block });
        }
    }

    /// The block of `segment` that held `address` at `time`, or else the last that did before then.
    pub fn find(&self, segment: &Buffer, address: Address, time: Position) -> Option<&Buffer> {
        let live = self.live.range(..=address).next_back().map(|(_, block)| block);
        let is_it = |block: &&Buffer| {
            block.contains(address) && (segment.allocated.position..time).contains(&block.allocated.position)
        };
        segment.is_cut_up.then(|| live.into_iter().chain(self.freed.iter().rev()).find(is_it))?
    }
}

pub(super) fn holder(buffers: &mut BTreeMap<Address, Buffer>, address: Address) -> Option<&mut Buffer> {
    buffers.range_mut(..=address).next_back().map(|(_, buffer)| buffer).filter(|buffer| buffer.contains(address))
}

impl Buffers {
    /// The live block at `address`, or else the live buffer.
    pub(super) fn holder(&mut self, address: Address) -> Option<&mut Buffer> {
        holder(&mut self.blocks.live, address).or_else(|| holder(&mut self.live, address))
    }

    /// The end of the live memory that runs on from `address`.
    fn end_of_run(&self, address: Address) -> Option<Address> {
        self.run_of(self.live_at(address)?).last().map(|last| last.end())
    }

    /// Says whether the block lies in a live buffer.
    pub fn hand_out(&mut self, address: Address, bytes: u64, origin: Origin) -> bool {
        let end = address.saturating_add(bytes);
        let fits_one = holder(&mut self.live, address).is_some_and(|segment| end <= segment.end());
        if bytes == 0 || !(fits_one || self.end_of_run(address).is_some_and(|limit| end <= limit)) {
            return bytes == 0;
        }
        self.blocks.retire(address, end, &origin);
        let spanned = self.live.range_mut(..end).rev().map(|(_, part)| part).take_while(|part| part.end() > address);
        spanned.for_each(|part| part.is_cut_up = true);
        let Some(segment) = holder(&mut self.live, address) else { return false };
        let allocation = Allocation { address, bytes, pitch: None, name: None, ..segment.allocation.clone() };
        self.count += 1;
        self.blocks.live.insert(address, Buffer { is_block: true, ..Buffer::new(self.count, allocation, origin) });
        true
    }

    /// A block whose handing out was not seen. It is taken to be as old as the memory that it is in.
    pub fn find_block(&mut self, address: Address, bytes: u64, mut origin: Origin) {
        if self.blocks.live.get(&address).is_some_and(|known| known.allocation.bytes == bytes) {
            return;
        }
        let end = address.saturating_add(bytes);
        let parts = self.live.range(..end).rev().map(|(_, part)| part).take_while(|part| part.end() > address);
        if let Some(newest) = parts.map(|part| part.allocated.position).max() {
            self.blocks.retire(address, end, &origin);
            origin.position = newest + 1;
            if bytes > 0 && self.hand_out(address, bytes, origin) {
                self.blocks.found.push((address, self.count));
                self.adopt_views(address, end);
            }
        }
    }

    /// Gives a new block the arrays in it that this array scan has already given to the memory around it.
    fn adopt_views(&mut self, start: Address, end: Address) {
        let is_inside = |view: &mut Rc<View>| view.found && start <= view.span.start && view.span.end <= end;
        let parts = self.live.range_mut(..end).rev().map(|(_, part)| part).take_while(|part| part.end() > start);
        let mut views = Vec::new();
        for part in parts.filter(|part| !part.views.is_empty()) {
            views.extend(Rc::make_mut(&mut part.views).extract_if(.., is_inside));
        }
        self.blocks.live.entry(start).and_modify(|block| block.views = views.into());
    }

    /// Whether some blocks are known only as they were at the last array scan.
    pub fn has_found_blocks(&self) -> bool {
        !self.blocks.found.is_empty()
    }

    pub fn is_found(&self, block: &Buffer) -> bool {
        block.is_block && self.blocks.found.contains(&(block.start(), block.number))
    }

    /// When a block or a buffer was freed, if it has been.
    pub fn end_of(&self, buffer: &Buffer) -> Option<Position> {
        let live = if buffer.is_block { &self.blocks.live } else { &self.live };
        live.get(&buffer.start()).is_none_or(|it| it.number != buffer.number).then(|| {
            let mut freed = self.blocks.freed.iter().chain(self.freed());
            freed.find(|it| it.number == buffer.number).and_then(|it| it.freed.as_ref()).map_or(0, |by| by.position)
        })
    }

    pub fn take_back(&mut self, address: Address, origin: &Origin) {
        if self.blocks.live.contains_key(&address) {
            self.blocks.retire(address, address + 1, origin);
        }
    }

    /// Live buffers, freed ones, and then the blocks.
    pub fn all(&self) -> impl Iterator<Item = &Buffer> {
        self.live().chain(self.freed()).chain(self.blocks())
    }

    /// Live blocks, then freed ones.
    pub fn blocks(&self) -> impl Iterator<Item = &Buffer> {
        self.blocks.live.values().chain(&self.blocks.freed)
    }

    /// Whether an allocator hands out pieces of this buffer, or of the mappings that it stands for.
    pub fn has_blocks(&self, buffer: &Buffer) -> bool {
        let mut parts = self.live.range(buffer.start()..buffer.end()).map(|(_, part)| part);
        !buffer.is_block && (buffer.is_cut_up || (buffer.freed.is_none() && parts.any(|part| part.is_cut_up)))
    }

    /// The buffer from CUDA that `block` starts in.
    pub fn segment_of(&self, block: &Buffer) -> Option<&Buffer> {
        self.find_segment(block.start(), block.allocated.position)
    }

    /// Gives the array to the block or buffer that it starts in, with which it will go.
    pub fn name(&mut self, view: View) -> Result<(), &'static str> {
        let (start, end) = (view.span.start, view.span.end);
        if self.end_of_run(start).ok_or("it is not in memory that the program has from CUDA")? < end {
            return Err("it reaches past the end of the memory that it starts in");
        }
        let block = holder(&mut self.blocks.live, start).filter(|block| end <= block.end());
        let Some(buffer) = block.or(holder(&mut self.live, start)) else { return Ok(()) };
        let is_same = |old: &Rc<View>| (&old.layout, &old.shape) == (&view.layout, &view.shape);
        // A name that the user chose is better than a variable's.
        if view.found && buffer.views.iter().any(|old| is_same(old) && !old.is_local) {
            return Ok(());
        }
        let views = Rc::make_mut(&mut buffer.views);
        views.retain(|old| !is_same(old) && old.name != view.name);
        if views.len() == MOST_VIEWS {
            return Err("its buffer has too many names already");
        }
        views.push(Rc::new(view));
        Ok(())
    }

    /// A block keeps the first name that it had for each of its parts, which is mostly that of the line that made it.
    pub fn name_after_local(&mut self, Local { name, address, dtype, axes }: Local) {
        let (Some(block), Some(&(_, dtype, bytes))) =
            (holder(&mut self.blocks.live, address), DTYPES.get(dtype as usize))
        else {
            return;
        };
        let elements = axes.iter().map(|(extent, _)| *extent).fold(1, u64::saturating_mul);
        let is_known = |old: &Rc<View>| old.name == name || (old.span.start, old.elements) == (address, elements);
        if block.views.len() < MOST_LOCALS && !block.views.iter().any(is_known) {
            let shape = axes.iter().map(|(extent, _)| *extent).collect();
            let axes = axes.into_iter().map(|(extent, stride)| (extent, stride.saturating_mul(bytes as i64))).collect();
            let view = View::new(name, dtype, shape, vec![Lane { address, axes }], false).ok();
            let view = view.filter(|view| view.span.end <= block.end());
            Rc::make_mut(&mut block.views).extend(view.map(|view| Rc::new(View { is_local: true, ..view })));
        }
    }

    /// The buffer or block as it is now, with the names that it has got since this copy was made.
    pub fn again<'a>(&'a self, buffer: &'a Buffer) -> &'a Buffer {
        let found = self.find(buffer.start(), buffer.allocated.position + 1);
        found.filter(|found| found.number == buffer.number).unwrap_or(buffer)
    }

    pub fn forget_found(&mut self) {
        for (address, number) in std::mem::take(&mut self.blocks.found) {
            if self.blocks.live.get(&address).is_some_and(|block| block.number == number) {
                self.blocks.live.remove(&address);
            }
        }
        for buffer in self.live.values_mut().chain(self.blocks.live.values_mut()) {
            if !buffer.views.is_empty() {
                Rc::make_mut(&mut buffer.views).retain(|view| !view.found);
            }
        }
    }

    pub fn mark_internal(&mut self, address: Address, name: String) {
        if let Some(buffer) = holder(&mut self.live, address) {
            buffer.internal = Some(name.into());
        }
    }

    pub fn mark_segment(&mut self, address: Address) {
        holder(&mut self.live, address).into_iter().for_each(|segment| segment.is_cut_up = true);
    }

    pub fn name_block(&mut self, address: Address, name: String) {
        self.blocks.live.entry(address).and_modify(|block| block.internal = Some(name.into()));
    }
}
