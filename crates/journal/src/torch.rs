//! Where a thread is in a PyTorch model when it makes a call.

use culprit_cuda_abi::types::Address;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Scope {
    /// Python's `id` of the outermost module that is being called, and of the innermost. Zero outside any.
    pub model: u64,
    pub module: u64,
    /// Differs from one call of the model to the next. Zero if this Python cannot tell them apart.
    pub call_tag: u64,
    /// The node of the autograd graph that the thread made last. An operator makes its own before it launches anything.
    pub newest_node: Option<AutogradNode>,
    /// The node whose gradient the thread is computing.
    pub running_node: Option<AutogradNode>,
}

/// PyTorch numbers its threads, and each thread its nodes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct AutogradNode {
    pub thread: u64,
    pub number: u64,
}

/// A tensor in a function's local variable.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Local {
    pub name: String,
    pub address: Address,
    /// An index into [`DTYPES`].
    pub dtype: u16,
    /// Each extent, with its stride in elements.
    pub axes: Vec<(u64, i64)>,
}

/// The plain ones, by their numbers in `ScalarType`, with their bytes.
pub const DTYPES: [(u16, &str, u64); 10] = [
    (0, "uint8", 1),
    (1, "int8", 1),
    (2, "int16", 2),
    (3, "int32", 4),
    (4, "int64", 8),
    (5, "float16", 2),
    (6, "float32", 4),
    (7, "float64", 8),
    (11, "bool", 1),
    (15, "bfloat16", 2),
];
