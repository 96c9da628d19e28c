//! The number by which a checked kernel names its launch in a report.

use crate::event::{Launch, Position};

/// Set in the tickets of graphs' nodes.
const IN_GRAPH: u32 = 1 << 31;

/// How a twin names the launch that was recorded at this position.
pub fn ticket_at(position: Position) -> u32 {
    position as u32 & !IN_GRAPH
}

impl Launch {
    /// How a twin names this node of a graph.
    pub fn ticket(&self) -> u32 {
        let shape = self.shape.grid.into_iter().chain(self.shape.block);
        let words = shape.chain(self.arguments.iter().map(|byte| u32::from(*byte)));
        words.fold(0x811c_9dc5, |hash: u32, word| (hash ^ word).wrapping_mul(0x0100_0193)) | IN_GRAPH
    }
}
