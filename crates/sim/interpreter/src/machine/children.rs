//! The launches that a kernel makes.
//!
//! CUDA lets no thread wait for one, so they run after their parent, one at a time. The order in which they were made
//! respects every stream and event, but for the tail stream, whose launches go last.

use super::Region;
use super::grid::Aligned;
use crate::Child;
use crate::address::{CHILD_ARGUMENT_STEP, CHILD_ARGUMENTS};
use std::collections::HashMap;

/// `cudaStreamTailLaunch`.
const TAIL_STREAM: u64 = 3;

#[derive(Default)]
pub struct Children {
    /// Each has no arguments yet. The kernel writes them into the buffer beside it, which never moves.
    prepared: Vec<(Child, Vec<Aligned>)>,
    /// Which of those were launched, and whether into the tail stream.
    launched: Vec<(usize, bool)>,
    /// Each thread's last error, by block and thread.
    pub errors: HashMap<[[u32; 3]; 2], u32>,
}

fn index_of(address: u64) -> usize {
    (address.wrapping_sub(CHILD_ARGUMENTS) / CHILD_ARGUMENT_STEP) as usize
}

impl Children {
    /// Gives the address at which the launch takes its arguments.
    pub fn prepare(&mut self, child: Child, argument_bytes: usize) -> u64 {
        self.prepared.push((child, vec![Aligned::default(); argument_bytes.div_ceil(size_of::<Aligned>())]));
        CHILD_ARGUMENTS + (self.prepared.len() as u64 - 1) * CHILD_ARGUMENT_STEP
    }

    pub(super) fn arguments_at(&mut self, address: u64) -> Region {
        let Some((_, buffer)) = self.prepared.get_mut(index_of(address)) else { return Region::EMPTY };
        let (start, bytes) = (address - address % CHILD_ARGUMENT_STEP, size_of_val(&buffer[..]) as u64);
        Region { start, bytes, host: buffer.as_mut_ptr().cast(), writable: true }
    }

    /// The launch whose arguments are at `address`.
    pub fn prepared(&self, address: u64) -> Option<&Child> {
        self.prepared.get(index_of(address)).map(|(child, _)| child)
    }

    /// The address is one that [`Self::prepared`] knows.
    pub fn launch(&mut self, address: u64, stream: u64) {
        self.launched.push((index_of(address), stream == TAIL_STREAM));
    }

    pub(super) fn in_order(mut self) -> Vec<Child> {
        self.launched.sort_by_key(|&(_, is_tail)| is_tail);
        let complete = |&(index, _): &(usize, bool)| {
            let (child, buffer) = &self.prepared[index];
            Child { arguments: buffer.iter().flat_map(|piece| piece.0).collect(), ..child.clone() }
        };
        self.launched.iter().map(complete).collect()
    }
}
