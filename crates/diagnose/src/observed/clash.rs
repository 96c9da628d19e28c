//! Whether two footprints meet in a buffer.

use crate::ledger::Buffer;
use culprit_cuda_abi::types::Address;
use culprit_stream_order::{Footprint, Stretch, Usage};
use std::ops::Range;

/// How well a clash is known, from worst to best.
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
pub struct Clash {
    pub grade: Grade,
    pub sides: [Stretch; 2],
    pub shared: Option<Range<Address>>,
}

fn within<'a>(stretches: &'a [Stretch], buffer: &'a Buffer) -> impl Iterator<Item = &'a Stretch> + Clone {
    stretches.iter().filter(|stretch| buffer.contains(stretch.extent.start))
}

/// From the first byte that it is known to touch to the last.
pub fn hull(footprint: &Footprint, buffer: &Buffer) -> Option<Range<Address>> {
    let extents = within(&footprint.stretches, buffer).map(|stretch| stretch.extent);
    Some(extents.clone().map(|extent| extent.start).min()?..extents.map(|extent| extent.end()).max()?)
}

/// The best known clash. `are_alike` says that both would write the same, given the same to read.
pub fn find(buffer: &Buffer, footprints: [&Footprint; 2], are_alike: bool) -> Option<Clash> {
    exact(buffer, footprints, are_alike).or_else(|| loose(buffer, footprints))
}

fn exact(buffer: &Buffer, footprints: [&Footprint; 2], are_alike: bool) -> Option<Clash> {
    let tagged = |side: usize| within(&footprints[side].stretches, buffer).map(move |stretch| (side, stretch));
    let mut all: Vec<(usize, &Stretch)> = tagged(0).chain(tagged(1)).collect();
    all.sort_by_key(|(_, stretch)| stretch.extent.start);
    let (mut open, mut best) = ([Vec::<&Stretch>::new(), Vec::new()], None::<Clash>);
    for (side, stretch) in all {
        open[1 - side].retain(|other| other.extent.end() > stretch.extent.start);
        for other in open[1 - side].iter().filter(|other| other.usage.conflicts_with(stretch.usage)) {
            let both_write = [stretch.usage, other.usage] == [Usage::Write; 2];
            let grade = match stretch.is_sure && other.is_sure {
                false => Grade::Conditional,
                true if both_write && (are_alike || stretch.value.is_some_and(|it| Some(it) == other.value)) => {
                    Grade::SameValue
                }
                true => Grade::Sure,
            };
            if best.as_ref().is_none_or(|best| best.grade < grade)
                && let Some((start, end)) = stretch.extent.first_shared(&other.extent)
            {
                let mut sides = [stretch.clone(), (*other).clone()];
                sides.rotate_left(side);
                best = Some(Clash { grade, sides, shared: Some(start..end) });
            }
        }
        if best.as_ref().is_some_and(|best| best.grade == Grade::Sure) {
            break;
        }
        open[side].push(stretch);
    }
    best
}

/// Work often shares a buffer by parts. So an access that could be anywhere counts only against one that covers the
/// whole buffer, or one that starts from the very same address.
fn loose(buffer: &Buffer, footprints: [&Footprint; 2]) -> Option<Clash> {
    (0..2).find_map(|side| {
        let other = footprints[1 - side];
        let covers = |usage| {
            let alike = within(&other.stretches, buffer).filter(move |stretch| stretch.usage == usage);
            let is_dense = alike.clone().all(|stretch| stretch.extent.rows.count == 1);
            let reaches = |address| alike.clone().any(|it| (it.extent.start..it.extent.end()).contains(&address));
            alike.clone().next().filter(|_| is_dense && reaches(buffer.start()) && reaches(buffer.end() - 1))
        };
        let whole = [Usage::Write, Usage::Atomic, Usage::Read].map(covers);
        within(&footprints[side].loose, buffer).find_map(|own| {
            let same_start = within(&other.loose, buffer).filter(|it| it.extent.start == own.extent.start);
            let met = whole.into_iter().flatten().chain(same_start).find(|it| it.usage.conflicts_with(own.usage))?;
            let mut sides = [own.clone(), met.clone()];
            sides.rotate_left(side);
            Some(Clash { grade: Grade::Somewhere, sides, shared: None })
        })
    })
}
