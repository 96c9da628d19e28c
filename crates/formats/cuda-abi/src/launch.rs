//! How a kernel is launched, and where.

use crate::types::Handle;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Shape {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared_bytes: u32,
}

fn product(sizes: [u32; 3]) -> u64 {
    sizes.into_iter().fold(1, |all, size| all.saturating_mul(size.into()))
}

impl Shape {
    pub fn blocks(&self) -> u64 {
        product(self.grid)
    }

    pub fn threads_per_block(&self) -> u64 {
        product(self.block)
    }

    pub fn threads(&self) -> u64 {
        self.blocks().saturating_mul(self.threads_per_block())
    }
}

/// A parameter's place in a launch's argument bytes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Parameter {
    pub offset: u32,
    pub bytes: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Stream {
    pub context: Handle,
    /// Never null: the default streams appear as `STREAM_LEGACY` and `STREAM_PER_THREAD`.
    pub handle: Handle,
    /// The owner of a per-thread stream, else zero.
    pub thread: u32,
}
