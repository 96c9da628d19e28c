//! The blocks that a custom allocator has cut from the program's buffers.
//!
//! They change too often to be put in the device's table, so only a launch's own arguments get their bounds. A pointer
//! that a kernel loads has those of the whole buffer.

use culprit_check_abi::{Bounds, Owner, ZONE, tag};
use culprit_cuda_abi::types::{Address, Handle};
use std::collections::BTreeMap;
use std::ops::Range;

#[derive(Clone, Copy)]
struct Block {
    end: Address,
    is_live: bool,
    /// No call has named it since it was handed out.
    is_fresh: bool,
    /// The stream in which it was marked as unwritten.
    marked_in: Option<Handle>,
}

pub enum Use {
    First(Range<Address>),
    InAnotherStream,
}

/// A freed block is kept until another takes its place.
#[derive(Default)]
pub struct Blocks(BTreeMap<Address, Block>);

impl Blocks {
    pub fn hand_out(&mut self, start: Address, bytes: u64) {
        if let Some(end) = start.checked_add(bytes).filter(|_| bytes > 0) {
            self.forget(start..end);
            self.0.insert(start, Block { end, is_live: true, is_fresh: true, marked_in: None });
        }
    }

    pub fn take_back(&mut self, start: Address) {
        self.0.entry(start).and_modify(|block| block.is_live = false);
    }

    /// The live block that holds an address.
    pub fn around(&self, address: Address) -> Option<Range<Address>> {
        let (&start, block) = self.0.range(..=address).next_back()?;
        (block.is_live && address < block.end).then_some(start..block.end)
    }

    /// For a call in `stream` that is given this address.
    pub fn note_use(&mut self, address: Address, stream: Handle) -> Option<Use> {
        let range = self.around(address)?;
        let block = self.0.get_mut(&range.start)?;
        if std::mem::take(&mut block.is_fresh) {
            block.marked_in = Some(stream);
            return Some(Use::First(range));
        }
        block.marked_in.take_if(|own| *own != stream).map(|_| Use::InAnotherStream)
    }

    /// A kernel that is not given the block may write it, so it is not to be marked later.
    pub fn expose(&mut self, address: Address) {
        if let Some(range) = self.around(address) {
            self.0.entry(range.start).and_modify(|block| block.is_fresh = false);
        }
    }

    pub fn forget(&mut self, range: Range<Address>) {
        while let Some((&start, _)) = self.0.range(..range.end).next_back().filter(|(_, block)| block.end > range.start)
        {
            self.0.remove(&start);
        }
    }

    /// Blocks have no padding, so a pointer at or just before a border may be meant for the block on its other side.
    pub fn bounds(&self, pointer: Address) -> Option<Bounds> {
        let (&start, block) = self.0.range(..=pointer).next_back().filter(|(_, block)| pointer < block.end)?;
        let below = self.0.range(..start).next_back().filter(|(_, below)| below.is_live && below.end == pointer);
        let ahead = || self.0.range(block.end..=block.end.max(pointer + ZONE));
        let is_just_before_next = pointer != start && ahead().any(|(next, it)| it.is_live && next - pointer <= ZONE);
        let flags = match (below, is_just_before_next) {
            (Some(_), _) => tag::SURE_ABOVE,
            (_, true) => tag::SURE_BELOW,
            _ => tag::SURE,
        };
        // Of a freed block, either doubt covers every access.
        let flags = if block.is_live || flags == tag::SURE { flags } else { 0 };
        Some(Bounds::new(if block.is_live { Owner::Buffer } else { Owner::FreedBuffer }, start..block.end, flags))
    }
}
