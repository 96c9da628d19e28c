//! What the saved arrays add to a finding.

use super::{Saved, Suspect};
use crate::Diagnoser;
use crate::arguments::{Pointer, Sort};
use crate::pointers::Target;
use crate::process_state::Buffer;
use culprit_images::signature::Element;
use culprit_report::{Finding, Kind, Topic, words};
use culprit_stream_order::Span;

const MOST_MENTIONS: usize = 4;
/// Each pointer that is in no buffer costs a question to the process.
const MOST_STRAY_POINTERS: usize = 256;

impl Diagnoser<'_> {
    /// The pointers in the launch's `T**` arguments, as the rescue found them.
    pub(crate) fn loaded_pointers(&self, suspect: &Suspect, saved: &[Saved]) -> Vec<Pointer> {
        let (mut loaded, mut strays) = (Vec::new(), 0);
        for table in suspect.pointers.iter().filter(|pointer| pointer.sort == Sort::Declared(Element::Pointer)) {
            let Some((buffer, saved)) = saved_of(table, saved) else { continue };
            let rows = saved.pointers.iter().skip(((table.address - buffer.start()) / 8) as usize);
            let read = self.rows_read(suspect, table.address..buffer.end());
            for (row, &address) in rows.enumerate().filter(|(row, _)| read(table.address + 8 * *row as u64)) {
                let target = self.target(address, suspect.times().1);
                strays += usize::from(!matches!(target, Target::Live(_) | Target::Null));
                let label = format!("row {row} of {}", table.label);
                loaded.push(Pointer { table: Some(table.label.clone()), ..Pointer::new(label, address, target) });
                if strays > MOST_STRAY_POINTERS {
                    return loaded;
                }
            }
        }
        loaded
    }

    /// Tells the places in a table that the launch may have read. Its arithmetic often rules out all but a few.
    fn rows_read(&self, suspect: &Suspect, table: std::ops::Range<u64>) -> impl Fn(u64) -> bool + use<> {
        let node = &suspect.node;
        let footprint = self.environment.footprint(&node.kernel.name, &node.launch, &[], None);
        let known =
            footprint.filter(|it| !it.is_sample && it.loose.iter().all(|loose| !table.contains(&loose.extent.start)));
        let within = |it: &Span| it.extent.first_within(table.start, table.end).is_some();
        let read = known.map(|it| Vec::from_iter(it.spans.into_iter().filter(within))).filter(|read| !read.is_empty());
        move |place| {
            read.as_ref().is_none_or(|read| read.iter().any(|it| it.extent.first_within(place, place + 8).is_some()))
        }
    }

    /// Mentions the values in the launch's own arrays that could have made a bad index.
    pub(crate) fn mention_contents(&self, finding: &mut Finding, suspects: &[Suspect], saved: &[Saved]) {
        let mut own: Vec<(&Buffer, &Saved)> = Vec::new();
        let pointers = suspects.iter().flat_map(|suspect| &suspect.pointers);
        for found in pointers.filter_map(|pointer| saved_of(pointer, saved)) {
            if !own.iter().any(|(buffer, _)| buffer.number == found.0.number) {
                own.push(found);
            }
        }
        Saved::mention_non_finite(own.iter().map(|(_, saved)| *saved), finding);
        let is_index = may_be_an_index(&finding.kind);
        let length = |saved: &Saved| saved.array.shape.first().copied().unwrap_or_default();
        let blamed = finding.details.buffer.as_ref();
        let overrun = blamed.and_then(|buffer| own.iter().find(|(_, saved)| saved.array.name == buffer.name));
        let longest = own.iter().max_by_key(|(_, saved)| length(saved));
        let offset = finding.details.access.as_ref().and_then(|access| access.offset);
        let mut mentions = Vec::new();
        for (buffer, Saved { array, .. }) in &own {
            let is_integer = matches!(buffer.element, Some(Element::Number(_)))
                && ["int32", "uint32", "int64", "uint64"].contains(&array.dtype.as_str());
            let (Some(summary), Some((_, indexed))) = (&array.summary, overrun.or(longest)) else { continue };
            // An index is no larger than the offset that it gave, unless a 32-bit product wrapped round.
            let could_give =
                |value: i128| offset.is_none_or(|it| value.abs() <= i128::from(it).abs() || value.abs() >> 28 > 0);
            let outside = |value: i128| !(0..i128::from(length(indexed))).contains(&value) && could_give(value);
            let extremes = [&summary.max, &summary.min].into_iter().flatten().filter(|_| is_index && is_integer);
            let bad = extremes.filter(|extreme| extreme.value.as_i128().is_some_and(outside));
            let Some(worst) = bad.max_by_key(|extreme| extreme.value.as_i128().map(i128::abs)) else { continue };
            let (at, of) = (words::index(worst.index, &array.shape), words::counted(length(indexed), "element"));
            let limit = match overrun {
                Some(_) => format!("`{}` has {of}", indexed.array.name),
                None => format!("no array of this launch has more than {of}"),
            };
            let (name, value) = (&array.name, &worst.value);
            mentions.push(format!("`{name}` holds {value} at {at}, and {limit}: if that is an index, it is a bad one"));
        }
        finding.details.notes.extend(mentions.into_iter().take(MOST_MENTIONS).map(|it| Topic::PossibleIndex.says(it)));
    }
}

pub(super) fn may_be_an_index(kind: &Kind) -> bool {
    matches!(kind, Kind::IllegalAccess | Kind::OutOfBounds | Kind::DeviceAssert)
}

impl Saved {
    /// Gives the notes that it has added.
    pub fn mention_non_finite<'a>(all: impl IntoIterator<Item = &'a Self>, finding: &mut Finding) -> Vec<String> {
        const HELP: &str = "to find where that value starts, use `culprit check --for nan`";
        let is_index = may_be_an_index(&finding.kind);
        let effect = if is_index { ": an index computed from such a value is garbage" } else { "" };
        let note = |saved: &Self| Some(format!("`{}` holds {}{effect}", saved.array.name, saved.array.non_finite()?));
        let notes: Vec<String> = all.into_iter().filter_map(note).take(MOST_MENTIONS).collect();
        if is_index && !notes.is_empty() {
            finding.help.push_once(Topic::PossibleNan.says(HELP));
        }
        finding.details.notes.extend(notes.iter().map(|note| Topic::PossibleNan.says(note)));
        notes
    }
}

fn saved_of<'p, 's>(pointer: &'p Pointer, saved: &'s [Saved]) -> Option<(&'p Buffer, &'s Saved)> {
    let Target::Live(buffer) = &pointer.target else { return None };
    Some((buffer, saved.iter().find(|saved| saved.buffer == buffer.number)?))
}
