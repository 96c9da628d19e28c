//! A block that a custom allocator hands out is unwritten, whatever its last owner left there.
//!
//! It is marked when a call first names it, in that call's stream, which puts the mark after its last owner's work.

use super::Change;
use crate::checks::CheckedCall;
use crate::checks::memory::regions::blocks::Use;
use crate::driver;
use culprit_cuda_abi::types::{Address, Handle, KernelNode};
use std::ops::Range;

impl CheckedCall<'_> {
    /// Before a checked launch.
    pub(in crate::checks) fn mark_new_arguments(&self, node: &KernelNode, stream: Handle) {
        self.argument_words(node).into_iter().flatten().for_each(|word| self.mark_if_new(word, stream));
    }

    pub(super) fn mark_if_new(&self, address: Address, stream: Handle) {
        let found = self.checker.regions.lock().blocks.note_use(address, stream);
        let is_followed = match found {
            Some(Use::First(block)) => self.mark_block(block, Change::Unwritten, stream),
            // Nothing need order this call after the mark.
            Some(Use::InAnotherStream) => false,
            None => true,
        };
        if !is_followed {
            self.trust([address]);
        }
    }

    /// For work in `stream` that culprit cannot see into. It spares the rest of a block's buffer.
    pub(super) fn trust_in(&self, address: Address, stream: Option<Handle>) {
        let mut regions = self.checker.regions.lock();
        regions.blocks.expose(address);
        let block = regions.blocks.around(address);
        drop(regions);
        if !block.zip(stream).is_some_and(|(block, stream)| self.mark_block(block, Change::Written, stream)) {
            self.trust([address]);
        }
    }

    fn mark_block(&self, block: Range<Address>, change: Change, stream: Handle) -> bool {
        let state = self.checker.states.find(driver::current_context());
        state.filter(|_| !self.process.captures.includes(stream)).is_some_and(|state| {
            let is_tracked = self.checker.regions.lock().reopen(block.start, state.context.device);
            is_tracked && self.mark(&state, block, change, stream).is_ok()
        })
    }
}
