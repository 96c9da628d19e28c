//! Works out each page's protection from what the checks want, and changes only what differs.

use culprit_cuda_abi::types::Address;
use culprit_os::pages::{self, page_bytes};
use std::ops::Range;

/// What the host may do with some pages. Where two overlap, the later one here wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Limit {
    ReadOnly,
    Closed,
    KeptOpen,
}

/// Ranges of whole pages.
pub type Limits = Vec<(Range<Address>, Limit)>;

/// The pages that hold any of these bytes.
pub fn pages_around(bytes: &Range<Address>) -> Range<Address> {
    let page = page_bytes();
    bytes.start / page * page..bytes.end.saturating_add(page - 1) / page * page
}

/// The pages that hold nothing else.
pub fn pages_within(bytes: &Range<Address>) -> Range<Address> {
    let page = page_bytes();
    bytes.start.next_multiple_of(page)..bytes.end / page * page
}

pub fn overlap(one: &Range<Address>, other: &Range<Address>) -> bool {
    one.start.max(other.start) < one.end.min(other.end)
}

/// The same in order, apart from each other, and without what is kept open.
pub fn flatten(all: impl IntoIterator<Item = (Range<Address>, Limit)>) -> Limits {
    let ends = |(range, limit): (Range<Address>, Limit)| [(range.start, limit, 1), (range.end, limit, -1)];
    let mut edges: Vec<_> = all.into_iter().filter(|(range, _)| !range.is_empty()).flat_map(ends).collect();
    edges.sort_unstable();
    let (mut flat, mut depths, mut from) = (Limits::new(), [0; 3], 0);
    for (at, limit, change) in edges {
        let winner = [Limit::KeptOpen, Limit::Closed, Limit::ReadOnly].into_iter().find(|it| depths[*it as usize] > 0);
        match (winner.filter(|winner| *winner != Limit::KeptOpen && from < at), flat.last_mut()) {
            (Some(winner), Some((last, own))) if (last.end, *own) == (from, winner) => last.end = at,
            (Some(winner), _) => flat.push((from..at, winner)),
            (None, _) => {}
        }
        depths[limit as usize] += change;
        from = at;
    }
    flat
}

/// `flat` has been flattened.
pub fn limit_at(flat: &Limits, address: Address) -> Option<Limit> {
    let (range, limit) = flat.get(flat.partition_point(|(range, _)| range.end <= address))?;
    range.contains(&address).then_some(*limit)
}

/// The pages whose limit differs, with the new one.
fn changes(old: &Limits, new: &Limits) -> Vec<(Range<Address>, Option<Limit>)> {
    let mut edges: Vec<Address> = old.iter().chain(new).flat_map(|(range, _)| [range.start, range.end]).collect();
    edges.sort_unstable();
    edges.dedup();
    let pieces = edges.windows(2).map(|pair| (pair[0]..pair[1], limit_at(new, pair[0])));
    pieces.filter(|(range, limit)| limit_at(old, range.start) != *limit).collect()
}

/// Takes the pages from the `old` limits to the `new`. `before_closing` runs first, if any get stricter.
pub(super) fn change(old: &Limits, new: &Limits, before_closing: impl FnOnce()) {
    let changes = changes(old, new);
    if changes.iter().any(|(_, limit)| limit.is_some()) {
        before_closing();
    }
    for (Range { start, end }, limit) in changes {
        let bytes = (end - start) as usize;
        // SAFETY: the pages hold only the program's pinned or managed memory, and our handler lets in whoever touches
        // them. If this fails, the program has unmapped them or merely gets away with something.
        let _ = unsafe {
            match limit {
                Some(Limit::ReadOnly) => pages::allow_only_reads(start, bytes),
                _ => pages::protect(start, bytes, limit.is_none()),
            }
        };
    }
}

#[cfg(test)]
mod tests {
    use super::Limit::*;
    use super::*;

    #[test]
    fn the_strictest_limit_wins_unless_a_page_is_kept_open() {
        let all = [(0..6, ReadOnly), (2..3, Closed), (3..4, Closed), (5..9, KeptOpen), (8..10, Closed), (7..7, Closed)];
        assert_eq!(flatten(all), [(0..2, ReadOnly), (2..4, Closed), (4..5, ReadOnly), (9..10, Closed)]);
    }

    #[test]
    fn only_what_differs_is_changed() {
        let (old, new) = (vec![(0..4, Closed), (6..8, ReadOnly)], vec![(2..4, Closed), (4..7, ReadOnly)]);
        assert_eq!(changes(&old, &new), [(0..2, None), (4..6, Some(ReadOnly)), (7..8, None)]);
    }
}
