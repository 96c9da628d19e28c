//! A failed assert in one of PyTorch's indexing kernels, told as the `IndexError` that the CPU would have raised.
//!
//! The assert says only that some index was bad. The launch's arguments say where the indices are and what they must
//! stay below, and the rescue finds the one that does not. Without that value, the finding is left as it was.

mod kernels;

use crate::annotations::{View, cut_view};
use crate::fault::{Saved, Suspect, Wanted};
use crate::{Diagnoser, Layout};
use culprit_images::dump::{Exception, Fault};
use culprit_report::{Array, Dtype, Evidence, Finding, Stored, words};
use kernels::{Indices, Role};

/// Each is an array to save and to search.
const MOST_TENSORS: usize = 64;

/// The values that an index may have.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Valid {
    size: i64,
    /// Whether a negative one counts from the end.
    wraps: bool,
    ignored: Option<i64>,
}

/// What the rescue found wrong in an array of indices.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Invalid {
    against: Valid,
    /// The first: its place, row by row, and its value.
    at: u64,
    value: i64,
    count: u64,
}

impl Valid {
    fn below(size: i64) -> Self {
        Self { size, wraps: false, ignored: None }
    }

    fn wrapping(size: i64) -> Self {
        Self { wraps: true, ..Self::below(size) }
    }

    fn lowest(self) -> i64 {
        if self.wraps { self.size.saturating_neg() } else { 0 }
    }

    /// Searches the elements of an array of `dtype`.
    pub fn search(self, dtype: Dtype, bytes: &[u8]) -> Option<Invalid> {
        let values = bytes.chunks_exact(dtype.bytes() as usize).map(|element| match *element {
            [byte] => byte.into(),
            [a, b, c, d] => i32::from_le_bytes([a, b, c, d]).into(),
            _ => element.try_into().map_or(0, i64::from_le_bytes),
        });
        let is_valid = |value: i64| (self.lowest()..self.size).contains(&value) || Some(value) == self.ignored;
        let mut bad = (0..).zip(values).filter(|(_, value)| !is_valid(*value));
        let (at, value) = bad.next()?;
        Some(Invalid { against: self, at, value, count: 1 + bad.count() as u64 })
    }
}

impl Indices {
    fn dtype(&self) -> Dtype {
        match self.element_bytes {
            1 => Dtype::U8,
            4 => Dtype::I32,
            _ => Dtype::I64,
        }
    }

    /// Absent when the arguments were not what they were taken for.
    fn view(&self) -> Option<View> {
        let shape = self.lane.axes.iter().map(|(extent, _)| *extent).collect();
        let name = if self.role == Role::Target { "targets" } else { "indices" };
        let view = View::new(name.into(), self.dtype().name(), shape, vec![self.lane.clone()], true).ok()?;
        (view.elements > 0 && self.valid.size >= 0).then_some(view)
    }
}

/// A bad index that the rescue has found.
pub(crate) struct BadIndex<'a> {
    array: &'a Array,
    invalid: Invalid,
    role: Role,
    /// Whether the kernel is known to have used that array as indices.
    is_certain: bool,
}

impl Diagnoser<'_> {
    /// The tensors that `suspect` may have failed its assertion on, and whether that much is certain.
    fn checked_by(&self, suspect: &Suspect, fault: Option<&Fault>) -> (Vec<Indices>, bool) {
        let Some(fault) = fault.filter(|fault| fault.exception == Exception::Assertion) else { return (vec![], false) };
        let text = fault.assertion.as_ref().and_then(|assertion| assertion.text.as_deref());
        // `torch.compile` writes the limit into the text, and does not say which argument the index came from.
        let limit = text.and_then(|text| text.strip_prefix("index out of bounds: 0 <= ")?.rsplit_once(" < "));
        let Some(size) = limit.and_then(|(_, size)| size.parse().ok()) else {
            return (kernels::indices(&suspect.node, text), true);
        };
        let integers = suspect.pointers.iter().filter_map(|pointer| {
            let is_it = |view: &&std::rc::Rc<View>| {
                view.span.start == pointer.address
                    && matches!(view.layout.stored, Stored::Plain(Dtype::I32 | Dtype::I64))
            };
            let Layout { stored, lanes } = &pointer.target.buffer()?.views.iter().find(is_it)?.layout;
            let (lane, valid) = (lanes.first()?.clone(), Valid::wrapping(size));
            Some(Indices { lane, element_bytes: stored.bytes(), valid, role: Role::Index })
        });
        (integers.collect(), false)
    }

    /// Has the rescue search the suspects' indices: in the user's own tensor, or else in an array made for them.
    pub(crate) fn want_indices(&self, suspects: &[Suspect], fault: Option<&Fault>, wanted: &mut Vec<Wanted>) {
        let all = suspects.iter().flat_map(|suspect| {
            self.checked_by(suspect, fault).0.into_iter().map(|indices| (indices, suspect.times().1))
        });
        for (indices, time) in all.take(MOST_TENSORS) {
            let Some(view) = indices.view() else { continue };
            let is_same = |it: &&mut Wanted| {
                (it.span(), it.dtype, it.array.bytes) == (view.span.clone(), indices.dtype(), view.stored_bytes())
                    && it.valid.is_none_or(|valid| valid == indices.valid)
            };
            if let Some(same) = wanted.iter_mut().find(is_same) {
                (same.valid, same.own) = (Some(indices.valid), true);
            } else if let Some(segment) = self.state.buffers.find_segment(view.span.start, time) {
                let parts = self.state.buffers.run_of(segment).iter().map(|part| part.allocation.clone()).collect();
                let whole = self.whole(segment);
                if view.span.end <= whole.end() {
                    let mut cut = cut_view(&view, &self.want(&whole, parts, true));
                    // The line is that of the memory around it.
                    (cut.valid, cut.array.allocated) = (Some(indices.valid), None);
                    wanted.push(cut);
                }
            }
        }
    }

    /// The first of the suspects that was given a bad index cannot have got past it, so the others are dropped.
    pub(crate) fn find_bad_index<'s>(
        &self,
        suspects: &mut Vec<Suspect>,
        fault: Option<&Fault>,
        saved: &'s [Saved],
    ) -> Option<BadIndex<'s>> {
        let (at, bad) = suspects.iter().enumerate().find_map(|(at, suspect)| {
            let (tensors, is_certain) = self.checked_by(suspect, fault);
            let mut found = tensors.iter().filter_map(|indices| {
                let address = words::address(indices.lane.address);
                saved.iter().filter(|saved| saved.array.address == address).find_map(|saved| {
                    let invalid = saved.invalid.filter(|invalid| invalid.against == indices.valid)?;
                    Some(BadIndex { array: &saved.array, invalid, role: indices.role, is_certain })
                })
            });
            Some((at, found.next().filter(|_| is_certain || found.next().is_none())?))
        })?;
        if bad.is_certain {
            *suspects = vec![suspects.swap_remove(at)];
        }
        Some(bad)
    }
}

impl BadIndex<'_> {
    /// `may_have_changed` says that later launches may have written to the indices before they were saved.
    pub(crate) fn describe(&self, finding: &mut Finding, may_have_changed: bool) {
        let (Array { name, shape, .. }, Invalid { against, at, value, count }) = (self.array, self.invalid);
        let size = against.size;
        let (noun, message) = match self.role {
            Role::Index => ("indices", format!("index {value} is out of bounds for a dimension with size {size}")),
            Role::Target => ("targets", format!("target {value} is out of bounds for {size} classes")),
        };
        let element = if shape.is_empty() { name.clone() } else { format!("{name}{}", words::index(at, shape)) };
        let range = match (size, against.ignored) {
            (0, _) => "nothing is valid".into(),
            (_, None) => format!("valid {noun} are {} to {}", against.lowest(), size - 1),
            (_, Some(ignored)) => format!("valid {noun} are 0 to {}, or the ignore_index, {ignored}", size - 1),
        };
        let assertion = std::mem::replace(&mut finding.message, format!("IndexError: {message}"));
        let details = &mut finding.details;
        details.label = format!("`{element}` is {value}");
        let mut notes = vec![format!("`{element}` is {value}, and {range}")];
        if count > 1 {
            let total: u64 = shape.iter().product();
            notes.push(format!("{} of its {} values are out of bounds", words::grouped(count), words::grouped(total)));
        }
        if !self.is_certain {
            notes
                .push("the kernel does not say which tensor its index came from, and no other has such a value".into());
        }
        notes.push(assertion);
        details.notes.set(notes);
        let Array { name, bytes, address, allocated, .. } = self.array.clone();
        details.buffer = Some(culprit_report::Buffer { name, bytes, address, allocated, freed: None });
        finding.evidence = if self.is_certain && !may_have_changed { Evidence::Observed } else { Evidence::Inferred };
        finding.help.set([match (self.role, value) {
            (Role::Target, ..0) => format!("if {value} marks padding, give the loss ignore_index={value}"),
            (Role::Target, _) => "labels count from 0, and the model needs an output for each of them".into(),
            (Role::Index, ..0) => "replace padding and other negative markers before they are used as indices".into(),
            (Role::Index, _) => {
                format!("the table needs {} entries for this index: check its size against the data", value as u64 + 1)
            }
        }]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn first_bad(valid: Valid, values: &[i64]) -> Option<(u64, i64, u64)> {
        let bytes: Vec<u8> = values.iter().flat_map(|value| value.to_le_bytes()).collect();
        valid.search(Dtype::I64, &bytes).map(|invalid| (invalid.at, invalid.value, invalid.count))
    }

    #[test]
    fn only_what_the_kernel_refuses_is_bad() {
        let loss = Valid { ignored: Some(-100), ..Valid::below(10) };
        assert_eq!(first_bad(loss, &[0, -100, 9]), None);
        assert_eq!(first_bad(loss, &[-100, -1, 10]), Some((1, -1, 2)));
        assert_eq!(first_bad(Valid::wrapping(10), &[-10, 9, -11]), Some((2, -11, 1)));
        assert_eq!(Valid::below(5).search(Dtype::I32, &(-1i32).to_le_bytes()).map(|bad| bad.value), Some(-1));
    }
}
