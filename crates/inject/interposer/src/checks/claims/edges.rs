//! The bytes of a copy's source that are on no page that can be closed. A write to them shows only by its result.

use culprit_cuda_abi::types::Address;
use culprit_journal::host_checks::HostAccess;
use culprit_os::pages;
use std::ops::Range;

/// Each with what it held when the copy was queued.
#[derive(Default)]
pub struct Edges(Vec<(Address, Vec<u8>)>);

fn read(range: Range<Address>) -> Option<Vec<u8>> {
    let mut bytes = vec![0; range.end.checked_sub(range.start)? as usize];
    (!bytes.is_empty() && pages::read(range.start, &mut bytes)).then_some(bytes)
}

impl Edges {
    pub fn of(source: Range<Address>, closable: &Range<Address>) -> Self {
        let head = source.start..source.end.min(closable.start);
        let tail = source.start.max(closable.end).max(head.end)..source.end;
        Self([head, tail].into_iter().filter_map(|part| Some((part.start, read(part)?))).collect())
    }

    /// The first byte that has changed.
    pub fn rewritten(&self) -> Option<HostAccess> {
        self.0.iter().find_map(|(start, before)| {
            let now = read(*start..start + before.len() as u64)?;
            let offset = before.iter().zip(now).position(|(before, now)| *before != now)?;
            Some(HostAccess { address: start + offset as u64, bytes: 1, wrote: true, in_callback: false })
        })
    }
}
