//! A block that a custom allocator hands out is unwritten, whatever its last owner left there.
//!
//! It is marked when a call first names it, in that call's stream, which puts the mark after its last owner's work.

use super::{Change, mark};
use crate::checks::memory::regions::blocks::Use;
use crate::checks::{CheckedCall, Checker};
use crate::driver;
use crate::process::Process;
use culprit_cuda_abi::types::{Address, Handle, KernelNode};
use std::ops::Range;

impl CheckedCall<'_> {
    /// Before a checked launch.
    pub(in crate::checks) fn mark_new_arguments(&self, node: &KernelNode, stream: Handle) {
        self.argument_words(node)
            .into_iter()
            .flatten()
            .for_each(|word| self.checker.mark_if_new(self.process, word, stream));
    }
}

impl Checker {
    pub(super) fn mark_if_new(&self, process: &Process, address: Address, stream: Handle) {
        let found = self.regions.lock().blocks.note_use(address, stream);
        let is_followed = match found {
            Some(Use::First(block)) => self.mark_block(process, block, Change::Unwritten, stream),
            // Nothing need order this call after the mark.
            Some(Use::InAnotherStream) => false,
            None => true,
        };
        if !is_followed {
            self.trust(process, address);
        }
    }

    /// For work in `stream` that culprit cannot see into. It spares the rest of a block's buffer.
    pub(super) fn trust_in(&self, process: &Process, address: Address, stream: Option<Handle>) {
        let mut regions = self.regions.lock();
        regions.blocks.expose(address);
        let block = regions.blocks.around(address);
        drop(regions);
        if !block.zip(stream).is_some_and(|(block, stream)| self.mark_block(process, block, Change::Written, stream)) {
            self.trust(process, address);
        }
    }

    fn mark_block(&self, process: &Process, block: Range<Address>, change: Change, stream: Handle) -> bool {
        let state = self.states.find(driver::current_context());
        state.filter(|_| !process.captures.includes(stream)).is_some_and(|state| {
            let is_tracked = self.regions.lock().reopen(block.start, state.context.device);
            is_tracked && mark(process, &state, block, change, stream).is_ok()
        })
    }
}
