//! The copies and fills that wrote to each buffer.

use super::{Buffer, Buffers, Origin, push_bounded};
use culprit_cuda_abi::types::Address;
use culprit_journal::event::{Position, Region};
use std::collections::{BTreeMap, VecDeque};

/// The program runs ahead of the GPU, so a buffer's last copy may have come after the launch that faulted.
const RECENT_KEPT: usize = 16_384;
/// One for each launch that can be in flight.
const UPLOADS_KEPT: usize = 4096;
const OLDER_KEPT: usize = 65_536;

#[derive(Default)]
pub struct Copies {
    recent: VecDeque<(Region, Origin)>,
    /// The last copy to each address, of those that are no longer recent. A table is often filled once, at the start.
    older: BTreeMap<Address, Origin>,
    uploads: VecDeque<(Position, Address, Vec<u8>)>,
}

impl Copies {
    pub fn add(&mut self, destination: Region, origin: Origin, buffers: &Buffers) {
        if buffers.live_at(destination.address).is_none() {
            return;
        }
        let oldest = push_bounded(&mut self.recent, RECENT_KEPT, (destination, origin));
        self.older.extend(oldest.map(|(region, origin)| (region.address, origin)));
        if self.older.len() > OLDER_KEPT {
            // Keeps the last copy into each live buffer.
            let mut last: BTreeMap<Address, (Address, Origin)> = BTreeMap::new();
            for (address, origin) in std::mem::take(&mut self.older) {
                let Some(buffer) = buffers.live_at(address) else { continue };
                if last.get(&buffer.start()).is_none_or(|(_, known)| known.position < origin.position) {
                    last.insert(buffer.start(), (address, origin));
                }
            }
            self.older = last.into_values().take(OLDER_KEPT / 2).collect();
        }
    }

    pub fn add_upload(&mut self, position: Position, address: Address, bytes: Vec<u8>) {
        push_bounded(&mut self.uploads, UPLOADS_KEPT, (position, address, bytes));
    }

    /// The bytes that were copied to the buffer's start before `time`, if they were recorded.
    pub fn uploaded(&self, buffer: &Buffer, time: Position) -> Option<&[u8]> {
        let life = buffer.allocated.position..buffer.freed.as_ref().map_or(time, |freed| freed.position.min(time));
        let is_it = |(position, address, _): &&(_, _, _)| *address == buffer.start() && life.contains(position);
        self.uploads.iter().rfind(is_it).map(|(.., bytes)| &bytes[..])
    }

    pub fn last_into(&self, buffer: &Buffer, time: Position) -> Option<&Origin> {
        let in_time = |origin: &&Origin| (buffer.allocated.position..time).contains(&origin.position);
        let overlaps = |to: &Region| to.address < buffer.end() && to.address.saturating_add(to.span) > buffer.start();
        let mut recent = self.recent.iter().rev().filter(|(to, _)| overlaps(to)).map(|(_, origin)| origin);
        let older = || self.older.range(buffer.start()..buffer.end()).map(|(_, origin)| origin).filter(in_time);
        recent.find(in_time).or_else(|| older().max_by_key(|origin| origin.position))
    }
}
