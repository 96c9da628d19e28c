//! The blocks that a custom allocator has cut from the program's buffers.
//!
//! They change too often to be put in the device's table, so only a launch's own arguments get their bounds. A pointer
//! that a kernel loads has those of the whole buffer.

use culprit_check_abi::{Bounds, Owner, ZONE, tag};
use culprit_cuda_abi::types::Address;
use std::collections::BTreeMap;
use std::ops::Range;

#[derive(Clone, Copy)]
struct Block {
    end: Address,
    is_live: bool,
}

/// A freed block is kept until another takes its place.
#[derive(Default)]
pub struct Blocks(BTreeMap<Address, Block>);

impl Blocks {
    pub fn hand_out(&mut self, start: Address, bytes: u64) {
        if let Some(end) = start.checked_add(bytes).filter(|_| bytes > 0) {
            self.forget(start..end);
            self.0.insert(start, Block { end, is_live: true });
        }
    }

    pub fn take_back(&mut self, start: Address) {
        self.0.entry(start).and_modify(|block| block.is_live = false);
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
