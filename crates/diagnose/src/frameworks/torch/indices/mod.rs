//! A failed assert in one of PyTorch's indexing kernels, told as the `IndexError` that the CPU would have raised.
//!
//! The assert says only that some index was bad. The launch's arguments say where the indices are and what they must
//! stay below, and the rescue finds the one that does not. Without that value, the finding is left as it was.

mod kernels;

use crate::annotations::{View, cut_view};
use crate::fault::{Saved, Suspect, Wanted};
use crate::frameworks::inductor;
use crate::process_state::Node;
use crate::{Diagnoser, Lane, Layout};
use culprit_images::dump::{Exception, Fault};
use culprit_journal::event::Position;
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
    largest: i64,
    /// The values count up by one, row by row, as positions in a sequence do.
    counts_up: bool,
}

impl Invalid {
    /// The value, if it was only to be read.
    pub(super) fn read(self) -> Option<i64> {
        (self.against == Valid::NOTHING).then_some(self.value)
    }
}

/// A failed check of an index in a kernel of `torch.compile`.
pub(crate) struct CompiledCheck {
    pub size: Option<i64>,
    /// The one that the index was loaded from.
    parameter: Option<usize>,
}

impl Valid {
    pub(super) const NOTHING: Self = Self { size: 0, wraps: false, ignored: Some(i64::MIN) };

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
        let bad = (0..).zip(values.clone()).filter(|(_, value)| !is_valid(*value));
        let ((at, value), first) = (bad.clone().next()?, values.clone().next()?);
        let (count, largest) = bad.fold((0, value), |(count, largest), (_, value)| (count + 1, value.max(largest)));
        let mut steps = values.clone().zip(values.skip(1));
        // Some models start a little above zero.
        let counts_up = (0..=2).contains(&first) && at > 3 && steps.all(|(a, b)| b == a.wrapping_add(1) || b == first);
        Some(Invalid { against: self, at, value, count, largest, counts_up })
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

    fn name(&self) -> &'static str {
        if self.role == Role::Target { "targets" } else { "indices" }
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
    pub(crate) fn compiled_check(&self, node: &Node, fault: &Fault) -> Option<CompiledCheck> {
        let assertion = fault.assertion.as_ref()?;
        let test = assertion.text.as_ref()?.strip_prefix("index out of bounds: ")?;
        let (index, limit) = test.trim_start_matches("0 <= ").rsplit_once(" < ")?;
        let source = assertion.file.as_ref().and_then(|file| self.environment.source(file)).unwrap_or_default();
        let kernel = inductor::Kernel(&source);
        let size = limit.parse().ok().or_else(|| kernels::integer(node, kernel.parameter(limit)?));
        Some(CompiledCheck { size, parameter: crate::source::words(index).find_map(|word| kernel.source_of(word)) })
    }

    /// The tensors that `suspect` may have failed its assertion on, and whether that much is certain.
    fn checked_by(&self, suspect: &Suspect, fault: Option<&Fault>) -> (Vec<Indices>, bool) {
        let Some(fault) = fault.filter(|fault| fault.exception == Exception::Assertion) else { return (vec![], false) };
        let node = &suspect.node;
        let Some(CompiledCheck { size: Some(size), parameter }) = self.compiled_check(node, fault) else {
            return (kernels::indices(node, fault.assertion.as_ref().and_then(|it| it.text.as_deref())), true);
        };
        let indices =
            |lane, element_bytes| Indices { lane, element_bytes, valid: Valid::wrapping(size), role: Role::Index };
        let address = parameter.and_then(|parameter| node.pointer(parameter));
        let pointers = suspect.pointers.iter().filter(|pointer| address.is_none_or(|it| it == pointer.address));
        let named = Vec::from_iter(pointers.filter_map(|pointer| {
            let is_it = |view: &&std::rc::Rc<View>| {
                view.span.start == pointer.address
                    && matches!(view.layout.stored, Stored::Plain(Dtype::I32 | Dtype::I64))
            };
            let Layout { stored, lanes } = &pointer.target.buffer()?.views.iter().find(is_it)?.layout;
            Some(indices(lanes.first()?.clone(), stored.bytes()))
        }));
        // A temporary, or the copy that a CUDA graph takes of its input.
        let unnamed = || {
            let (wrapper, line) = self.wrapper_of(&node.origin)?;
            let source = self.environment.source(fault.assertion.as_ref()?.file.as_ref()?)?;
            let bytes = inductor::Kernel(&source).integer_bytes(parameter?)?;
            let axes = inductor::Launch::at(&wrapper, line)?.axes(parameter?)?;
            let axes = axes.into_iter().map(|(extent, stride)| (extent, stride.saturating_mul(bytes as i64))).collect();
            Some(indices(Lane { address: address?, axes }, bytes))
        };
        (if named.is_empty() { Vec::from_iter(unnamed()) } else { named }, address.is_some())
    }

    /// Has the rescue search the suspects' indices, and the tensors that those with no name may be copies of.
    pub(crate) fn want_indices(&self, suspects: &[Suspect], fault: Option<&Fault>, wanted: &mut Vec<Wanted>) {
        let all = suspects
            .iter()
            .flat_map(|suspect| self.checked_by(suspect, fault).0.into_iter().map(move |indices| (indices, suspect)));
        for (indices, suspect) in all.take(MOST_TENSORS) {
            let (count, dtype) = (wanted.len(), indices.dtype());
            self.want_searched(indices.name(), dtype, &indices.lane, indices.valid, suspect.times().1, wanted);
            if let (others, [copy]) = wanted.split_at_mut(count)
                && suspect.is_in_graph()
            {
                let is_alike =
                    |it: &&mut Wanted| (it.dtype, &it.array.shape, it.valid) == (dtype, &copy.array.shape, None);
                others.iter_mut().filter(is_alike).take(MOST_TENSORS).for_each(|it| it.valid = Some(indices.valid));
            }
        }
    }

    /// In the user's own tensor, or else in an array that is made for it.
    pub(super) fn want_searched(
        &self,
        name: &str,
        dtype: Dtype,
        lane: &Lane,
        valid: Valid,
        time: Position,
        wanted: &mut Vec<Wanted>,
    ) {
        let shape = lane.axes.iter().map(|(extent, _)| *extent).collect();
        // The arguments may not have been what they were taken for.
        let view = View::new(name.into(), dtype.name(), shape, vec![lane.clone()], true).ok();
        let Some(view) = view.filter(|view| view.elements > 0 && valid.size >= 0) else { return };
        let is_same = |it: &&mut Wanted| {
            (it.span(), it.dtype, it.array.bytes) == (view.span.clone(), dtype, view.stored_bytes())
                && it.valid.is_none_or(|own| own == valid)
        };
        if let Some(same) = wanted.iter_mut().find(is_same) {
            (same.valid, same.own) = (Some(valid), true);
        } else if let Some(segment) = self.state.buffers.find_segment(view.span.start, time) {
            let parts = self.state.buffers.run_of(segment).iter().map(|part| part.allocation.clone()).collect();
            let whole = self.whole(segment);
            if view.span.end <= whole.end() {
                let mut cut = cut_view(&view, &self.want(&whole, parts, true));
                // The line is that of the memory around it.
                (cut.valid, cut.array.allocated) = (Some(valid), None);
                wanted.push(cut);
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
                let (address, all) = (words::address(indices.lane.address), saved);
                saved.iter().filter(|saved| saved.array.address == address).find_map(|saved| {
                    let invalid = saved.invalid.filter(|invalid| invalid.against == indices.valid)?;
                    let is_original = |other: &&Saved| {
                        saved.array.name == indices.name()
                            && other.array.address != address
                            && (other.invalid, &other.array.summary) == (saved.invalid, &saved.array.summary)
                    };
                    let array = &all.iter().find(is_original).unwrap_or(saved).array;
                    Some(BadIndex { array, invalid, role: indices.role, is_certain })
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
        let (Array { name, shape, .. }, Invalid { against, at, value, count, largest, counts_up }) =
            (self.array, self.invalid);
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
        let Array { bytes, address, allocated, .. } = self.array.clone();
        details.buffer = Some(culprit_report::Buffer { name: name.clone(), bytes, address, allocated, freed: None });
        finding.evidence = if self.is_certain && !may_have_changed { Evidence::Observed } else { Evidence::Inferred };
        let operator = details.operator.clone().unwrap_or_default();
        let is_of_transformers =
            operator.library_line.and_then(|site| site.file).is_some_and(|file| file.contains("/transformers/"));
        let (needed, is_table) = (largest as u64 + 1, operator.name.as_deref() == Some("embedding"));
        let is_of_positions = operator
            .module
            .is_some_and(|path| path.rsplit('.').next().is_some_and(|name| name.contains("pos") || name == "wpe"));
        finding.help.set([match (self.role, value) {
            (Role::Target, ..0) => format!("if {value} marks padding, give the loss ignore_index={value}"),
            (Role::Target, _) => "labels count from 0, and the model needs an output for each of them".into(),
            (Role::Index, ..0) => "replace padding and other negative markers before they are used as indices".into(),
            (Role::Index, _) if counts_up || is_of_positions => format!(
                "the sequence is longer than the table of positions: truncate it, or give the table at least {needed} entries"
            ),
            (Role::Index, _) if is_table && is_of_transformers && !name.contains("type") => format!(
                "the table needs {needed} entries: after adding tokens, call model.resize_token_embeddings(len(tokenizer))"
            ),
            (Role::Index, _) => format!("the table needs {needed} entries for these indices: check its size against the data"),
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
