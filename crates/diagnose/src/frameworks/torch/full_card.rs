//! Reads a faulting launch's tensors from the copies that the interposer makes on a card that is too full for a rescue.

use crate::Diagnoser;
use crate::fault::{Suspect, Wanted};
use crate::process_state::{Origin, push_bounded};
use culprit_cuda_abi::types::Address;
use culprit_journal::event::{Allocation, Memory, Position};
use std::collections::VecDeque;

/// More than a stream holds.
const LAUNCHES_KEPT: usize = 4096;

/// An address, its bytes, and the address of their copy.
type Copy = (Address, u64, Address);

#[derive(Default)]
pub struct CopiesAhead(VecDeque<(u32, Position, Vec<Copy>)>);

impl CopiesAhead {
    pub fn add(&mut self, origin: &Origin, copies: Vec<Copy>) {
        push_bounded(&mut self.0, LAUNCHES_KEPT, (origin.thread, origin.position, copies));
    }
}

impl Diagnoser<'_> {
    pub(crate) fn read_from_copies(&self, suspects: &[Suspect], wanted: &mut [Wanted]) {
        let [Suspect { first: Some(work), .. }] = suspects else { return };
        let Origin { thread, position, .. } = work.origin;
        let mut earlier = self.state.annotations.copies_ahead.0.iter();
        let Some((_, time, copies)) = earlier.rfind(|(own, time, _)| *own == thread && *time < position) else {
            return;
        };
        if self.state.work.between(*time..position).any(|other| other.origin.thread == thread) {
            return;
        }
        for wanted in wanted {
            let span = wanted.span();
            let holds = |(start, bytes, _): &&Copy| *start <= span.start && span.end <= start.saturating_add(*bytes);
            if let (Some(&(address, bytes, copy)), Some(layout)) = (copies.iter().find(holds), &mut wanted.layout) {
                layout.lanes.iter_mut().for_each(|lane| lane.address = copy.wrapping_add(lane.address - address));
                wanted.parts =
                    vec![Allocation { address: copy, bytes, memory: Memory::Pinned, ..wanted.parts[0].clone() }];
            }
        }
    }
}
