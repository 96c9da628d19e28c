//! What a process says of the work that its checks did not cover.

use culprit_check_abi::HeapUsage;
use serde::{Deserialize, Serialize};

/// What the interposer records of its checks.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Note {
    /// Once for each kernel and reason.
    Unchecked { kernel: String, refusal: Refusal },
    /// Something that a check should have covered, and had no room for.
    Lost { what: String, why: String },
    /// Something that a check could not cover.
    LeftOut { what: String, why: String },
    /// The thread is about to have the driver compile the instrumented kernel of this kernel, or with none has done so.
    Compiling(Option<String>),
    /// The heap of a context that is ending.
    HeapLeft { holdings: Vec<HeapUsage>, heap_bytes: u64 },
}

/// Why a kernel runs unchecked.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Refusal {
    pub why: String,
    pub obstacle: Obstacle,
    /// The kernel is known to call `malloc` or `free`.
    pub uses_heap: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Obstacle {
    /// Nor can its machine code be lifted.
    NoPtx,
    /// It has only machine code, and there is no `nvdisasm` that can read that.
    NoDecoder,
    /// It has PTX, but none for this virtual architecture, which its machine code was made from.
    NoPtxFor(String),
    NvidiasLibrary,
    /// Its own compiler has put the checks in.
    SelfChecked,
    Other,
}

impl Obstacle {
    pub fn because(self, why: impl Into<String>) -> Refusal {
        Refusal { why: why.into(), obstacle: self, uses_heap: false }
    }
}

impl Refusal {
    pub fn new(why: impl Into<String>, uses_heap: bool) -> Self {
        Self { uses_heap, ..Obstacle::Other.because(why) }
    }
}
