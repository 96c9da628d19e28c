//! A device without `concurrentManagedAccess`: the host cannot touch managed memory that a kernel may be using.
//!
//! A kernel keeps the memory until the program waits for anything once that kernel has finished. That lets through a
//! little more than such a card does, which wants the wait to be one that guarantees it.

use super::{HOST_PAGE, Kind};
use crate::Table;
use crate::state::State;
use crate::work::queue::Ticket;
use culprit_cuda_abi::types::{ATTACH_HOST, ATTACH_SINGLE, Address, Handle};

#[derive(Default)]
pub struct Exclusive {
    /// Whether the devices have this rule.
    pub applies: bool,
    /// Each stream's last kernel, until the program has waited.
    kernels: Table<Handle, Ticket>,
    /// How many host callbacks are running. They may use the memory.
    callbacks: u32,
    /// By the start of a region: the flags that it was allocated with, and its attachment with its stream.
    attachments: Table<Address, (u32, u32, Handle)>,
}

impl State {
    pub fn attach_managed(&mut self, address: Address, flags: u32, stream: Option<Handle>) {
        if let Some((start, _)) = self.memory.find(address).filter(|_| self.memory.exclusive.applies) {
            let attachments = &mut self.memory.exclusive.attachments;
            let first = if stream.is_some() { attachments.get(&start).map_or(0, |old| old.0) } else { flags };
            attachments.insert(start, (first, flags, stream.unwrap_or_default()));
            self.change_owner(|_| {});
        }
    }

    pub fn kernel_queued(&mut self, stream: Handle, ticket: Ticket) {
        self.change_owner(|state| _ = state.memory.exclusive.kernels.insert(stream, ticket));
    }

    pub fn program_waited(&mut self) {
        self.change_owner(|state| {
            let mut kernels = std::mem::take(&mut state.memory.exclusive.kernels);
            kernels.retain(|_, ticket| !state.is_done(ticket));
            state.memory.exclusive.kernels = kernels;
        });
    }

    pub fn callback_runs(&mut self, begins: bool) {
        if begins {
            self.program_waited();
        }
        self.change_owner(|state| {
            let callbacks = &mut state.memory.exclusive.callbacks;
            *callbacks = callbacks.saturating_add_signed(if begins { 1 } else { -1 });
        });
    }

    /// Leaves a region that is about to be freed open, for whatever gets its pages next.
    pub(super) fn forget_managed(&mut self, start: Address) {
        if self.memory.exclusive.applies {
            self.memory.exclusive.attachments.remove(&start);
            self.set_host_access(start, true);
        }
    }

    fn change_owner(&mut self, change: impl FnOnce(&mut Self)) {
        if !self.memory.exclusive.applies {
            return;
        }
        change(self);
        let Exclusive { kernels, callbacks, attachments, .. } = &self.memory.exclusive;
        for &start in self.memory.regions.keys() {
            let owned = match attachments.get(&start) {
                Some(&(_, ATTACH_SINGLE, stream)) if kernels.contains_key(&stream) => true,
                Some(&(_, ATTACH_SINGLE, stream)) if self.streams.contains_key(&stream) => false,
                Some((ATTACH_HOST, ATTACH_SINGLE, _) | (_, ATTACH_HOST, _)) => false,
                _ => !kernels.is_empty(),
            };
            self.set_host_access(start, !owned || *callbacks != 0);
        }
    }

    fn set_host_access(&self, start: Address, allowed: bool) {
        if let Some(region) = self.memory.regions.get(&start).filter(|region| region.kind == Kind::Managed) {
            // If this fails, the host merely gets away with it.
            let bytes = region.bytes.next_multiple_of(HOST_PAGE);
            let _ = region.space.as_ref().map(|space| space.set_host_access(start, bytes, allowed));
        }
    }
}
