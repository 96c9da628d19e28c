//! The number by which a checked kernel names its launch in a report.

use crate::event::{Launch, Position};
use culprit_check_abi::LAUNCH_FLAGS;

/// Set in the launch ids of graphs' nodes.
const IN_GRAPH: u32 = 1 << 31;

/// How an instrumented kernel names the launch that was recorded at this position.
pub fn launch_id_at(position: Position) -> u32 {
    position as u32 & !(IN_GRAPH | LAUNCH_FLAGS)
}

impl Launch {
    /// How an instrumented kernel names this node of a graph.
    pub fn launch_id(&self) -> u32 {
        let shape = self.shape.grid.into_iter().chain(self.shape.block);
        let words = shape.chain(self.arguments.iter().map(|byte| u32::from(*byte)));
        words.fold(0x811c_9dc5, |hash: u32, word| (hash ^ word).wrapping_mul(0x0100_0193)) & !LAUNCH_FLAGS | IN_GRAPH
    }
}
