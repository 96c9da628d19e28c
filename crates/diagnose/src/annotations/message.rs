//! What `gpu_culprit` says in JSON. Its `messages.py` is the other end.

use super::Lane;
use culprit_cuda_abi::types::Address;
use culprit_journal::annotation::PythonFrame;
use culprit_report::{Finding, Unchecked, Unsaved};
use serde::Deserialize;

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Message {
    /// An array scan begins. What the last one found may be gone.
    ArrayScan {},
    /// The next would find arrays that have no allocation of their own.
    NewArrays {},
    Array {
        name: String,
        dtype: String,
        shape: Vec<u64>,
        lanes: Vec<Lane>,
        found: bool,
        #[serde(default)]
        is_weights: bool,
    },
    /// A block that is in use now, and was handed out at some earlier time.
    Block {
        address: Address,
        bytes: u64,
        frames: Vec<PythonFrame>,
    },
    /// Names the buffer at this address, which is a framework's own. Only the arrays in it are worth saving.
    Internal {
        address: Address,
        name: String,
    },
    /// The buffer at this address is a caching allocator's, whether or not it has blocks in it now.
    Segment(Address),
    /// What a replay calls the block that starts at this address, when it has no one type.
    BlockName {
        address: Address,
        name: String,
    },
    /// Only the framework's own code touches these bytes, and its threads race on them by design.
    Racy {
        address: Address,
        bytes: u64,
    },
    Unsaved(Unsaved),
    /// The text of a file that is not on the disk, such as a notebook's cell, and what to call it.
    Source {
        path: String,
        text: String,
        title: Option<String>,
    },
    /// The names of a generated kernel's parameters, one for each that the driver sees.
    Parameters {
        kernel: String,
        names: Vec<String>,
    },
    /// The allocator in the file of this name recovers from some refusals, and will report the others.
    ReportsOutOfMemory {
        library: String,
    },
    /// PyTorch's modules, as an array scan finds them.
    Modules(Vec<crate::frameworks::torch::scopes::Module>),
    /// A tensor that an array scan has found to have elements and no memory.
    WithoutStorage(String),
    /// Some of what a compiler was given.
    Operations {
        key: String,
        operations: Vec<crate::frameworks::compiled::Operation>,
    },
    Unchecked(Unchecked),
    Finding(Box<Finding>),
    /// An index check or an assert of a framework's own has failed. It has a thread if that is still waiting.
    Failure(Box<Finding>),
    /// What a failed assert means, if its text holds `assertion`.
    Meaning {
        assertion: String,
        finding: Box<Finding>,
    },
}
