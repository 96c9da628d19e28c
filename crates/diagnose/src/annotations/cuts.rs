//! Cuts a buffer into the arrays that the user knows.

use super::{Lane, Layout, View};
use crate::process_state::Buffer;
use crate::{Diagnoser, Spare, Wanted};
use culprit_report::{Array, Stored, words};

/// Allocators round sizes up. A buffer with no more than this outside its arrays has nothing else in it.
const SLACK: u64 = 4096;
/// A launch's temporary may be in no block by the time of an array scan. Up to this size, the memory around it is
/// saved.
const LARGEST_AROUND_TEMPORARY: u64 = 20 << 20;

impl Buffer {
    /// The user's name for the buffer: its own, or that of the array that takes up most of it.
    pub(crate) fn annotated_name(&self) -> Option<&str> {
        let views = || self.views.iter().rev();
        let largest = views().max_by_key(|view| (view.stored_bytes(), !view.found));
        let fills_it = |view: &&std::rc::Rc<View>| {
            (self.views.len() == 1 && !self.is_cut_up) || view.stored_bytes() > self.allocation.bytes / 2
        };
        self.internal.as_deref().or(largest.filter(fills_it).map(|view| view.name.as_str()))
    }

    /// The one array that has an element at `address`, and that element's number.
    pub(crate) fn element_at(&self, address: u64) -> Option<(&View, u64)> {
        let mut holding = self.views.iter().filter_map(|view| Some((&**view, view.element_at(address)?)));
        holding.next().filter(|_| holding.next().is_none())
    }

    /// At least how many of its bytes are in no array.
    fn unnamed_bytes(&self) -> u64 {
        let mut spans: Vec<_> = self.views.iter().map(|view| view.span.clone()).collect();
        spans.sort_by_key(|span| span.start);
        let (spanned, _) = spans.iter().fold((0, 0), |(bytes, end): (u64, u64), span| {
            (bytes + span.end.saturating_sub(span.start.max(end)), span.end.max(end))
        });
        let held = self.views.iter().map(|view| view.stored_bytes()).sum();
        self.allocation.bytes.saturating_sub(spanned.min(held))
    }
}

impl Diagnoser<'_> {
    /// What to save of `buffer`. `raw` would save all its bytes, which is kept only if they hold something more.
    pub(crate) fn cut(&self, buffer: &Buffer, mut raw: Wanted) -> Vec<Wanted> {
        let buffers = &self.state.buffers;
        if buffer.is_block {
            let Some(segment) = buffers.segment_of(buffer) else { return Vec::new() };
            raw.parts = buffers.run_of(segment).iter().map(|part| part.allocation.clone()).collect();
            // Taking a block back changes nothing in it. Only later work does, and the fault has stopped that.
            raw.freed = segment.freed.as_ref().map(|freed| self.by(freed));
            let lane = Lane::new(buffer.start(), &raw.array.shape, None, raw.dtype.bytes());
            raw.layout = Some(Layout { stored: Stored::Plain(raw.dtype), lanes: vec![lane] });
        }
        if !raw.own && buffer.is_block && buffer.views.iter().all(|view| view.is_local) && raw.spare.is_some() {
            return vec![raw];
        }
        let mut cuts: Vec<Wanted> = buffer.views.iter().map(|view| cut_view(view, &raw)).collect();
        let unnamed = buffer.unnamed_bytes();
        let has_temporary = raw.own && buffers.has_found_blocks() && raw.array.bytes <= LARGEST_AROUND_TEMPORARY;
        let is_cache = buffers.has_blocks(buffer) && !has_temporary;
        let is_spent = buffer.internal.is_some() || is_cache || (!cuts.is_empty() && unnamed < SLACK);
        if !is_spent {
            if cuts.iter().any(|cut| cut.array.name == raw.array.name) {
                raw.array.name += "-buffer";
            }
            cuts.push(raw);
        }
        cuts
    }

    /// Numbers the arrays that the program gave the same name.
    pub(crate) fn tell_apart(&self, wanted: &mut [Wanted]) {
        let mut uses = std::collections::HashMap::new();
        for Wanted { array, .. } in wanted {
            let count = uses.entry(array.name.clone()).or_insert(0);
            *count += 1;
            if *count > 1 {
                array.name += &format!("-{count}");
            }
        }
    }
}

pub fn cut_view(view: &View, raw: &Wanted) -> Wanted {
    let (stored, dtype) = (view.layout.stored, view.layout.stored.saved_as());
    let array = Array {
        name: view.name.clone(),
        dtype: dtype.name().into(),
        shape: view.shape.clone(),
        bytes: view.elements * dtype.bytes(),
        address: words::address(view.layout.lanes[0].address),
        widened_from: stored.widened_from().map(str::to_owned),
        layout: (!view.layout.is_verbatim()).then(|| serde_json::to_value(&view.layout).unwrap_or_default()),
        ..raw.array.clone()
    };
    let (layout, spare) = (Some(view.layout.clone()), view.is_weights.then_some(Spare::Weights));
    Wanted { array, dtype, layout, holds_pointers: false, is_untyped: false, spare, ..raw.clone() }
}
