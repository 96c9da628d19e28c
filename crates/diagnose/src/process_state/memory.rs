//! The buffers that are live, and the ones freed most recently.

use super::blocks::{Blocks, holder};
use super::{Kernel, Node, Origin, push_bounded};
use crate::annotations::View;
use culprit_cuda_abi::launch::Stream;
use culprit_cuda_abi::types::{Address, Handle};
use culprit_images::signature::{Class, Element};
use culprit_journal::event::{Allocation, Memory, Position};
use std::collections::{BTreeMap, VecDeque};
use std::ops::RangeInclusive;
use std::rc::Rc;

const FREED_KEPT: usize = 16_384;

#[derive(Clone, Debug)]
pub struct Buffer {
    /// Counts the process's allocations, from 1.
    pub number: u64,
    pub allocation: Allocation,
    pub allocated: Origin,
    pub freed: Option<Origin>,
    /// The stream of that free, if it was stream-ordered.
    pub freed_in: Option<Stream>,
    /// What the kernels that took it say it holds. `Unknown` when they disagree.
    pub element: Option<Element>,
    /// The first kernel that took it, and as which parameter.
    pub taken_by: Option<(Rc<Kernel>, usize)>,
    /// The arrays that the program says are in it.
    pub views: Rc<Vec<Rc<View>>>,
    /// Its name, if it is a framework's own and only those arrays are worth saving.
    pub internal: Option<Rc<str>>,
    /// It is a piece of another buffer, from the program's own allocator.
    pub is_block: bool,
    /// Such pieces have been cut from it.
    pub is_cut_up: bool,
}

impl Buffer {
    pub(crate) fn new(number: u64, mut allocation: Allocation, allocated: Origin) -> Self {
        // The program can scribble on its journal. With this, the sizes of buffers that lie apart can be added up.
        allocation.bytes = allocation.bytes.min(u64::MAX - allocation.address);
        Self {
            number,
            allocation,
            allocated,
            freed: None,
            freed_in: None,
            element: None,
            taken_by: None,
            views: Rc::default(),
            internal: None,
            is_block: false,
            is_cut_up: false,
        }
    }

    pub fn start(&self) -> Address {
        self.allocation.address
    }

    pub fn end(&self) -> Address {
        self.start().saturating_add(self.allocation.bytes)
    }

    pub fn contains(&self, address: Address) -> bool {
        (self.start()..self.end()).contains(&address)
    }

    /// Negative for an address before its start.
    pub fn offset_of(&self, address: Address) -> i64 {
        address.wrapping_sub(self.start()) as i64
    }

    /// `element 7 of 5`, or in bytes if the size of an `element` is unknown.
    pub fn describe_offset(&self, offset: i64, element: Option<Element>) -> String {
        let bytes = self.allocation.bytes;
        match element.and_then(Element::bytes) {
            Some(size) => format!("element {} of {}", offset.div_euclid(size as i64), bytes / size as u64),
            None => format!("byte {offset} of {}", culprit_report::words::grouped(bytes)),
        }
    }

    /// A framework's own buffer, with none of the user's arrays in it.
    pub fn is_opaque(&self) -> bool {
        self.internal.is_some() && self.views.is_empty()
    }

    /// Whether it was live at any time from `first` to `last`.
    pub fn was_live(&self, first: Position, last: Position) -> bool {
        self.allocated.position < last && self.freed.as_ref().is_none_or(|freed| freed.position > first)
    }

    pub fn is_virtual(&self) -> bool {
        matches!(self.allocation.memory, Memory::Virtual { .. }) && !self.is_block
    }
}

#[derive(Default)]
pub struct Buffers {
    pub(super) live: BTreeMap<Address, Buffer>,
    freed: VecDeque<Buffer>,
    pub(super) blocks: Blocks,
    pub(super) count: u64,
}

impl Buffers {
    pub fn allocate(&mut self, allocation: Allocation, origin: Origin) {
        let (start, end) = (allocation.address, allocation.address.saturating_add(allocation.bytes));
        let is_same_variable = |old: &Buffer| old.allocation.memory == Memory::Variable && old.allocation == allocation;
        if self.live.get(&start).is_some_and(is_same_variable) {
            return;
        }
        // Whatever was here has gone, by a free that is yet to be recorded or by a module's unloading.
        while let Some(old) = self.live.range(..end).next_back().map(|(_, old)| old).filter(|old| old.end() > start) {
            self.live.remove(&old.start());
        }
        self.count += 1;
        self.blocks.retire(start, end, &origin);
        self.live.insert(start, Buffer::new(self.count, allocation, origin));
    }

    pub fn free(&mut self, address: Address, bytes: u64, since: Position, origin: &Origin, stream: Option<Stream>) {
        let range = address..=address.saturating_add(bytes.saturating_sub(1));
        self.retire(range, |buffer| buffer.allocated.position < since, origin, stream);
    }

    pub fn end_context(&mut self, context: Handle, since: Position, origin: &Origin) {
        let owned = |buffer: &Buffer| buffer.allocation.context == context && buffer.allocated.position < since;
        self.retire(0..=Address::MAX, owned, origin, None);
    }

    /// Frees the buffers that start in `starts` and that `ends` picks.
    fn retire(
        &mut self,
        starts: RangeInclusive<Address>,
        ends: impl Fn(&Buffer) -> bool,
        origin: &Origin,
        freed_in: Option<Stream>,
    ) {
        for (_, buffer) in self.live.extract_if(starts, |_, buffer| ends(buffer)) {
            self.blocks.retire(buffer.start(), buffer.end(), origin);
            push_bounded(&mut self.freed, FREED_KEPT, Buffer { freed: Some(origin.clone()), freed_in, ..buffer });
        }
    }

    pub fn learn_types(&mut self, node: &Node) {
        for (index, parameter) in node.kernel.signature.iter().enumerate() {
            if let Class::Pointer { to, .. } = parameter.class
                && to != Element::Void
                && let Some(address) = node.pointer(index)
                && let Some(buffer) = self.holder(address)
            {
                buffer.taken_by.get_or_insert_with(|| (node.kernel.clone(), index));
                buffer.element =
                    Some(if buffer.element.is_none_or(|known| known == to) { to } else { Element::Unknown });
            }
        }
    }

    /// The block or buffer that held `address` at `time`, or else the last that did before then.
    pub fn find(&self, address: Address, time: Position) -> Option<&Buffer> {
        let segment = self.find_segment(address, time)?;
        Some(self.blocks.find(segment, address, time).unwrap_or(segment))
    }

    /// As [`Self::find`], but only among the buffers that came from CUDA.
    pub fn find_segment(&self, address: Address, time: Position) -> Option<&Buffer> {
        let live = self.live.range(..=address).next_back().map(|(_, buffer)| buffer);
        live.into_iter()
            .chain(self.freed.iter().rev())
            .find(|buffer| buffer.contains(address) && buffer.allocated.position < time)
    }

    /// The mappings that lie end to end with this one, in order. A program maps them piece by piece and uses them as
    /// one buffer. Any other kind of buffer stands alone.
    pub fn run_of<'a>(&'a self, buffer: &'a Buffer) -> Vec<&'a Buffer> {
        if !buffer.is_virtual() || buffer.freed.is_some() {
            return vec![buffer];
        }
        let joined = |a: &Buffer, b: &Buffer| {
            let touch = a.start() < b.start() && a.end() == b.start();
            a.is_virtual() && b.is_virtual() && touch && a.allocation.device == b.allocation.device
        };
        let mut first = buffer;
        while let Some((_, before)) =
            self.live.range(..first.start()).next_back().filter(|(_, before)| joined(before, first))
        {
            first = before;
        }
        std::iter::successors(Some(first), |last| self.live.get(&last.end()).filter(|next| joined(last, next)))
            .collect()
    }

    pub fn live_at(&self, address: Address) -> Option<&Buffer> {
        self.live.range(..=address).next_back().map(|(_, buffer)| buffer).filter(|buffer| buffer.contains(address))
    }

    /// Gives a type to a buffer that has none, and that a kernel reaches through a table of pointers.
    pub fn learn_element(&mut self, address: Address, element: Element) {
        if let Some(buffer) = holder(&mut self.live, address).filter(|_| element != Element::Void) {
            buffer.element.get_or_insert(element);
        }
    }

    pub fn live(&self) -> impl Iterator<Item = &Buffer> {
        self.live.values()
    }

    pub fn freed(&self) -> impl Iterator<Item = &Buffer> {
        self.freed.iter()
    }
}
