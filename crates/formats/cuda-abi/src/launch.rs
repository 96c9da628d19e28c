//! How a kernel is launched, and where.

use crate::types::Handle;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Shape {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared_bytes: u32,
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
