//! What a process says of the work that its checks did not cover.

use culprit_check_abi::HeapUsage;
use serde::{Deserialize, Serialize};

/// What the interposer records of its checks.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Note {
    /// Once for each kernel and reason.
    Unchecked { kernel: String, why: String, obstacle: Obstacle },
    /// Something that a check should have covered, and had no room for.
    Lost { what: String, why: String },
    /// Something that a check could not cover.
    LeftOut { what: String, why: String },
    /// The thread is about to have the driver compile the instrumented kernel of this kernel, or with none has done so.
    Compiling(Option<String>),
    /// The heap of a context that is ending.
    HeapLeft { holdings: Vec<HeapUsage>, heap_bytes: u64 },
}

/// Why a kernel ran unchecked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Obstacle {
    NoPtx,
    NvidiasLibrary,
    Other,
}
