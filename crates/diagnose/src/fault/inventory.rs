//! The buffers that were live at the faulting launch, in the order in which they should be saved.

use super::{Incident, Invalid, Suspect, Valid};
use crate::annotations::{View, cut_view};
use crate::pointers::Target;
use crate::process_state::Buffer;
use crate::{Diagnoser, Lane, Layout, source};
use culprit_images::signature::{Class, Element, Number};
use culprit_journal::event::{Allocation, Position};
use culprit_report::{Array, Dtype, Stored, words};
use std::collections::{HashMap, HashSet};

const LARGEST_SMALL_MODEL: u64 = 64 << 20;
/// A block with no name that is smaller than this is not worth leaving out.
const SMALLEST_SPARE: u64 = 1 << 20;
const LARGEST_TELLING_TABLE: u64 = 16 << 20;

/// A buffer to save.
#[derive(Clone)]
pub struct Wanted {
    pub buffer: u64,
    /// Its report entry, less its file and its summary.
    pub array: Array,
    pub dtype: Dtype,
    /// The allocations that make it up, in order.
    pub parts: Vec<Allocation>,
    /// Where its elements are in those, unless it is all of them.
    pub layout: Option<Layout>,
    /// Whether the faulting launch was given it.
    pub own: bool,
    pub holds_pointers: bool,
    /// If it is a `T**`: NumPy's type for a `T`, and how many of them make one.
    pub rows: Option<(Dtype, u64)>,
    /// It is saved as plain bytes for want of a type.
    pub is_untyped: bool,
    /// If it holds indices that a failed assert was about: the values that they may have.
    pub valid: Option<Valid>,
    /// Who freed it, if that happened between the launch and the error.
    pub freed: Option<String>,
    /// When its memory was allocated.
    pub since: Position,
    /// Why it is not worth saving unasked, if it is not.
    pub spare: Option<Spare>,
}

/// What is large, and seldom tells anything of a fault.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Spare {
    Weights,
    Workspace(&'static str),
    Intermediate,
}

impl Spare {
    pub fn description(self) -> String {
        match self {
            Self::Weights => "part of a large model's weights, gradients or optimizer state".into(),
            Self::Workspace(library) => format!("a workspace of {library}'s"),
            Self::Intermediate => "a workspace or an intermediate that no variable holds".into(),
        }
    }
}

impl Wanted {
    /// A buffer's type and shape: by `layout` if its rows hold whole elements, and else as bytes.
    pub fn shape(layout: Option<(Dtype, u64)>, bytes: u64, pitch: Option<u64>) -> (Dtype, Vec<u64>) {
        let row = pitch.filter(|pitch| *pitch > 0);
        let fits = |(dtype, lanes): &(Dtype, u64)| row.unwrap_or(bytes).is_multiple_of(dtype.bytes() * lanes);
        let (dtype, lanes) = layout.filter(fits).unwrap_or((Dtype::U8, 1));
        let elements = row.unwrap_or(bytes) / (dtype.bytes() * lanes);
        let extents = [row.map(|row| bytes / row), Some(elements), (lanes > 1).then_some(lanes)];
        (dtype, extents.into_iter().flatten().collect())
    }

    /// The addresses that hold it.
    pub fn span(&self) -> std::ops::Range<u64> {
        let whole = self.parts[0].address..self.parts[0].address.saturating_add(self.array.bytes);
        self.layout.as_ref().and_then(Layout::span).unwrap_or(whole)
    }
}

/// A buffer that was saved.
pub struct Saved {
    pub buffer: u64,
    pub array: Array,
    /// The first of its values, if they are pointers.
    pub pointers: Vec<u64>,
    pub invalid: Option<Invalid>,
    /// Otherwise it was read only for the diagnosis, and its file is in memory.
    pub is_in_case: bool,
}

impl Diagnoser<'_> {
    /// The launch's own buffers first, then the rest from the smallest, so that a budget saves the most of them.
    pub fn inventory(&self, incident: &Incident) -> Vec<Wanted> {
        let faults = self.faults(incident);
        let fault = faults.first();
        let stack = self.device_stack(fault);
        let suspects = self.suspects(incident, fault, stack.last());
        // Another kernel in the faulting one's file may have a name for a buffer that has none of its own.
        let located = |suspect: &Suspect| self.memo.kernel_sites.borrow().get(&suspect.node.kernel.name).cloned();
        let site = stack.last().cloned().or_else(|| suspects.iter().find_map(located));
        let source = site.and_then(|site| self.environment.source(site.file.as_ref()?));
        let mut parameters = HashMap::new();
        let mut parameter = |buffer: &Buffer| {
            let (kernel, index) = buffer.taken_by.as_ref()?;
            let find =
                || source::parameter_names(source.as_ref()?, &kernel.short_name(), kernel.parameters.len(), None);
            parameters.entry(kernel.name.clone()).or_insert_with(find).as_ref()?.get(*index).cloned()
        };
        let first = suspects.iter().map(|suspect| suspect.times().0).min().unwrap_or(Position::MAX);
        let last = suspects.iter().map(|suspect| suspect.times().1).max().unwrap_or(Position::MAX);

        let (mut wanted, mut seen) = (Vec::new(), HashSet::new());
        let mut want = |buffer: &Buffer, own: bool| {
            if seen.contains(&buffer.number) {
                return;
            }
            let parts = self.state.buffers.run_of(buffer);
            seen.extend(parts.iter().map(|part| part.number));
            let whole = self.whole(buffer);
            self.name_or(&whole, parameter(buffer).as_deref());
            let raw = self.want(&whole, parts.iter().map(|part| part.allocation.clone()).collect(), own);
            wanted.extend(self.cut(&whole, raw));
        };
        for pointer in suspects.iter().flat_map(|suspect| &suspect.pointers) {
            if let Target::Live(whole) = &pointer.target
                && let Some(buffer) = self.state.buffers.find(whole.start(), whole.allocated.position + 1)
            {
                want(buffer, true);
            }
        }
        let operands = incident.operands.iter().filter_map(|address| self.state.buffers.find(*address, first));
        operands.for_each(|buffer| want(buffer, true));
        let mut rest: Vec<&Buffer> = self.state.buffers.all().filter(|buffer| buffer.was_live(first, last)).collect();
        rest.sort_by_key(|buffer| buffer.number);
        rest.into_iter().for_each(|buffer| want(buffer, false));
        wanted.retain(|wanted| wanted.array.bytes > 0);
        self.want_indices(&suspects, fault, &mut wanted);
        self.want_mask_count(&suspects, &mut wanted);
        if fault.is_some_and(|fault| fault.assertion.is_some()) {
            self.read_from_copies(&suspects, &mut wanted);
        }
        incident.result.inspect(|result| type_like_the_result(&mut wanted, *result));
        self.tell_apart(&mut wanted);
        spare_only_a_large_model(&mut wanted, fault.is_some_and(|fault| fault.assertion.is_some()));
        wanted.sort_by_key(|wanted| (!wanted.own, wanted.array.bytes));
        wanted
    }

    fn spare(&self, buffer: &Buffer) -> Option<Spare> {
        let is_frameworks =
            buffer.is_block && (self.state.buffers.has_found_blocks() || buffer.allocated.scope.is_some());
        match self.nvidia_library(&buffer.allocated) {
            Some(library) => Some(Spare::Workspace(library)),
            None => (is_frameworks && buffer.allocation.bytes >= SMALLEST_SPARE).then_some(Spare::Intermediate),
        }
    }

    pub(crate) fn want(&self, buffer: &Buffer, parts: Vec<Allocation>, own: bool) -> Wanted {
        let Allocation { bytes, pitch, .. } = buffer.allocation;
        let (dtype, shape) = Wanted::shape(buffer.element.and_then(layout), bytes, pitch);
        let array = Array {
            name: self.name(buffer),
            dtype: dtype.name().into(),
            shape,
            bytes,
            address: words::address(buffer.start()),
            allocated: self.site_of(&buffer.allocated),
            ..Array::default()
        };
        let holds_pointers = buffer.element == Some(Element::Pointer) && dtype == Dtype::U64;
        let row = buffer.taken_by.as_ref().and_then(|(kernel, index)| kernel.signature.get(*index)?.pointee());
        let rows = row.and_then(|row| if let Class::Pointer { to, .. } = row.class { layout(to) } else { None });
        Wanted {
            rows,
            is_untyped: buffer.element.is_none() && pitch.is_none(),
            buffer: buffer.number,
            array,
            dtype,
            parts,
            layout: None,
            own,
            holds_pointers,
            valid: None,
            since: buffer.allocated.position,
            spare: self.spare(buffer).filter(|_| !own),
            freed: buffer.freed.as_ref().map(|freed| self.by(freed)),
        }
    }
}

/// PyTorch gives its kernels untyped pointers. A temporary of the same size as the result has the result's type.
fn type_like_the_result(wanted: &mut [Wanted], (address, dtype): (u64, &str)) {
    let (Some(stored), Some(result)) = (Stored::named(dtype), wanted.iter().find(|it| it.span().contains(&address)))
    else {
        return;
    };
    let bytes = result.span().end - result.span().start;
    for it in wanted.iter_mut().filter(|it| it.own && it.is_untyped && it.layout.is_some() && it.array.bytes == bytes) {
        let shape = vec![bytes / stored.bytes()];
        let lane = Lane::new(it.span().start, &shape, None, stored.bytes());
        if let Ok(view) = View::new(it.array.name.clone(), dtype, shape, vec![lane], true) {
            *it = cut_view(&view, it);
        }
    }
}

/// A small model is saved whole. Of a large one, the launch's own part is, unless that is large too and the launch only
/// failed an assert: the table that an index was checked against says nothing of the index.
fn spare_only_a_large_model(wanted: &mut [Wanted], is_assertion: bool) {
    let is_weights = |it: &Wanted| it.spare == Some(Spare::Weights);
    let is_large = wanted.iter().filter(|it| is_weights(it)).map(|it| it.array.bytes).fold(0, u64::saturating_add)
        > LARGEST_SMALL_MODEL;
    for it in wanted.iter_mut().filter(|it| is_weights(it)) {
        let is_telling = it.own && (!is_assertion || it.valid.is_some() || it.array.bytes <= LARGEST_TELLING_TABLE);
        it.spare = it.spare.filter(|_| is_large && !is_telling);
    }
}

/// NumPy's type for an element, and how many of them make one.
pub(crate) fn layout(element: Element) -> Option<(Dtype, u64)> {
    let dtype = |number| {
        Some(match number {
            Number::Bool => Dtype::Bool,
            Number::I8 => Dtype::I8,
            Number::I16 => Dtype::I16,
            Number::I32 => Dtype::I32,
            Number::I64 => Dtype::I64,
            Number::U8 => Dtype::U8,
            Number::U16 => Dtype::U16,
            Number::U32 => Dtype::U32,
            Number::U64 => Dtype::U64,
            Number::F16 => Dtype::F16,
            Number::F32 => Dtype::F32,
            Number::F64 => Dtype::F64,
            Number::Bf16 => return None,
        })
    };
    match element {
        Element::Number(number) => Some((dtype(number)?, 1)),
        Element::Vector(number, lanes) => Some((dtype(number)?, u64::from(lanes).max(1))),
        Element::Complex(Number::F32) => Some((Dtype::Complex64, 1)),
        Element::Complex(Number::F64) => Some((Dtype::Complex128, 1)),
        Element::Pointer => Some((Dtype::U64, 1)),
        _ => None,
    }
}
