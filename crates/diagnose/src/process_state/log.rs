//! The latest calls other than launches, for a case's list of calls.

use super::{Origin, push_bounded};
use culprit_cuda_abi::types::Address;
use culprit_cuda_abi::{Code, Role};
use culprit_journal::event::{Detail, Event, Position, Scope, Transfer};
use std::collections::VecDeque;

const CALLS_KEPT: usize = 16_384;

pub enum Effect {
    Allocated {
        address: Address,
        bytes: u64,
    },
    Freed(Address),
    Copied(Transfer),
    Waited(Scope),
    Loaded,
    Other,
    Failed(Option<Code>, Box<Detail>),
    /// It met a sticky error.
    Faulted(Code),
}

#[derive(Default)]
pub struct Log {
    pub calls: VecDeque<(Origin, Effect)>,
    /// The calls up to here have been forgotten.
    pub forgotten: Position,
    pub count: u64,
}

impl Log {
    pub fn note(&mut self, origin: &Origin, event: &Event) {
        let is_programs = origin.call.is_some_and(|call| call.role() != Role::GetVariable);
        let effect = match event {
            Event::Failed(failure) => Effect::Failed(failure.code, Box::new(failure.detail.clone())),
            _ if !is_programs => return,
            Event::Allocated(allocation) => Effect::Allocated { address: allocation.address, bytes: allocation.bytes },
            Event::Freed { address, .. } => Effect::Freed(*address),
            Event::Copied(transfer) => Effect::Copied(transfer.clone()),
            Event::Waited { scope, .. } => Effect::Waited(*scope),
            Event::Faulted { code, .. } => Effect::Faulted(*code),
            Event::ModuleLoaded { .. } => Effect::Loaded,
            Event::ContextEnded { .. } | Event::EventRecorded { .. } => Effect::Other,
            _ => return,
        };
        if let Some((oldest, _)) = push_bounded(&mut self.calls, CALLS_KEPT, (origin.clone(), effect)) {
            self.forgotten = oldest.position;
        }
        self.count += 1;
    }
}
