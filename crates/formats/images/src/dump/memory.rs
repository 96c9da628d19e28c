//! The device memory in a dump.

use super::sections::{Kind, Sections};
use super::{Dump, Region};
use std::borrow::Cow;

pub(super) fn regions<'a>(sections: &Sections<'a>) -> Vec<Region<'a>> {
    let of_kind = |(kind, managed)| {
        sections.of_kind(kind).map(move |section| Region { address: section.address, bytes: section.data, managed })
    };
    let mut regions: Vec<_> =
        [(Kind::GlobalMemory, false), (Kind::ManagedMemory, true)].into_iter().flat_map(of_kind).collect();
    regions.retain(|region| !region.bytes.is_empty());
    regions.sort_by_key(|region| region.address);
    regions
}

impl<'a> Dump<'a> {
    /// Global and managed memory, in address order. Empty if the dump was written without it.
    pub fn memory(&self) -> Vec<Region<'a>> {
        self.regions.clone()
    }

    /// The `len` bytes at a device address, if the dump holds them all. They are copied only if they span regions.
    pub fn read(&self, address: u64, len: usize) -> Option<Cow<'a, [u8]>> {
        let first = self.regions.partition_point(|region| region.address <= address).checked_sub(1)?;
        let start = self.regions[first].bytes.get(usize::try_from(address - self.regions[first].address).ok()?..)?;
        if let Some(whole) = start.get(..len) {
            return Some(Cow::Borrowed(whole));
        }
        let mut joined = start.to_vec();
        for region in &self.regions[first + 1..] {
            if joined.len() == len || address.checked_add(joined.len() as u64) != Some(region.address) {
                break;
            }
            joined.extend_from_slice(&region.bytes[..region.bytes.len().min(len - joined.len())]);
        }
        (joined.len() == len).then_some(Cow::Owned(joined))
    }
}
