//! Whether two footprints meet in a buffer.

use crate::process_state::Buffer;
use culprit_cuda_abi::types::Address;
use culprit_stream_order::{Footprint, Span, Usage};
use std::ops::Range;

/// How well a conflict is known, from worst to best.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Grade {
    /// Where one of them touches the buffer depends on data, or cannot be seen.
    Somewhere,
    /// They touch the same bytes, if the data lets them.
    Conditional,
    SameValue,
    Sure,
}

#[derive(Clone)]
pub struct Conflict {
    pub grade: Grade,
    pub sides: [Span; 2],
    pub shared: Option<Range<Address>>,
}

fn within<'a>(spans: &'a [Span], buffer: &'a Buffer) -> impl Iterator<Item = &'a Span> + Clone {
    // The use of a block that has since been freed may begin before the one that is now in its place.
    let reaches_in = |span: &Span| buffer.is_block && (span.extent.start..span.extent.end()).contains(&buffer.start());
    spans.iter().filter(move |span| buffer.contains(span.extent.start) || reaches_in(span))
}

/// From the first byte that it is known to touch to the last.
pub fn hull(footprint: &Footprint, buffer: &Buffer) -> Option<Range<Address>> {
    let extents = within(&footprint.spans, buffer).map(|span| span.extent);
    Some(extents.clone().map(|extent| extent.start).min()?..extents.map(|extent| extent.end()).max()?)
}

/// An access of a kernel's that was not followed everywhere, and that may conflict with one at `address`.
pub fn may_reach<'a>(footprint: &'a Footprint, buffer: &'a Buffer, address: Address, usage: Usage) -> Option<&'a Span> {
    let rivals = |spans| within(spans, buffer).filter(move |span| span.usage.conflicts_with(usage));
    let is_below = |span: &&Span| span.extent.start <= address;
    let is_spanned = footprint.is_sample && rivals(&footprint.spans).any(|span| span.extent.start > address);
    rivals(&footprint.loose).find(is_below).or_else(|| rivals(&footprint.spans).find(is_below).filter(|_| is_spanned))
}

/// The best known conflict. `are_alike` says that both would write the same, given the same to read.
pub fn find(buffer: &Buffer, footprints: [&Footprint; 2], are_alike: bool) -> Option<Conflict> {
    exact(buffer, footprints, are_alike).or_else(|| loose(buffer, footprints))
}

fn exact(buffer: &Buffer, footprints: [&Footprint; 2], are_alike: bool) -> Option<Conflict> {
    let tagged = |side: usize| within(&footprints[side].spans, buffer).map(move |span| (side, span));
    let mut all: Vec<(usize, &Span)> = tagged(0).chain(tagged(1)).collect();
    all.sort_by_key(|(_, span)| span.extent.start);
    let (mut open, mut best) = ([Vec::<&Span>::new(), Vec::new()], None::<Conflict>);
    for (side, span) in all {
        open[1 - side].retain(|other| other.extent.end() > span.extent.start);
        for other in open[1 - side].iter().filter(|other| other.usage.conflicts_with(span.usage)) {
            let both_write = [span.usage, other.usage] == [Usage::Write; 2];
            let grade = match span.is_sure && other.is_sure {
                false => Grade::Conditional,
                true if both_write && (are_alike || span.value.is_some_and(|it| Some(it) == other.value)) => {
                    Grade::SameValue
                }
                true => Grade::Sure,
            };
            if best.as_ref().is_none_or(|best| best.grade < grade)
                && let Some((start, end)) = span.extent.first_shared(&other.extent)
            {
                let mut sides = [span.clone(), (*other).clone()];
                sides.rotate_left(side);
                best = Some(Conflict { grade, sides, shared: Some(start..end) });
            }
        }
        if best.as_ref().is_some_and(|best| best.grade == Grade::Sure) {
            break;
        }
        open[side].push(span);
    }
    best
}

/// Work often shares a buffer by parts. So an access that could be anywhere counts only against one that covers the
/// whole buffer, or one that starts from the very same address.
fn loose(buffer: &Buffer, footprints: [&Footprint; 2]) -> Option<Conflict> {
    (0..2).find_map(|side| {
        let other = footprints[1 - side];
        let covers = |usage| {
            let alike = within(&other.spans, buffer).filter(move |span| span.usage == usage);
            let is_dense = alike.clone().all(|span| span.extent.rows.count == 1);
            let reaches = |address| alike.clone().any(|it| (it.extent.start..it.extent.end()).contains(&address));
            alike.clone().next().filter(|_| is_dense && reaches(buffer.start()) && reaches(buffer.end() - 1))
        };
        let whole = [Usage::Write, Usage::Atomic, Usage::Read].map(covers);
        within(&footprints[side].loose, buffer).find_map(|own| {
            let same_start = within(&other.loose, buffer).filter(|it| it.extent.start == own.extent.start);
            let met = whole.into_iter().flatten().chain(same_start).find(|it| it.usage.conflicts_with(own.usage))?;
            let mut sides = [own.clone(), met.clone()];
            sides.rotate_left(side);
            Some(Conflict { grade: Grade::Somewhere, sides, shared: None })
        })
    })
}
