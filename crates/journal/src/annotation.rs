//! What the program and its interpreter say of themselves, beyond their driver calls.

use crate::event::StackId;
use culprit_cuda_abi::types::Address;
use serde::{Deserialize, Serialize};

/// Holds the interposer's path, through which `culprit.h` and `gpu_culprit` find its interface.
pub const LIBRARY_VARIABLE: &str = "CULPRIT_LIBRARY";

/// Taichi allocates at most this much on each call, for its arguments and its result.
pub const LARGEST_SCRATCH: u64 = 1024;

/// Both sides forget the Python frames that they know when there are this many.
pub const PYTHON_FRAMES_KEPT: usize = 1 << 17;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Annotation {
    /// The Python half of the stack that was just announced: its frames' keys, innermost first, and the frames that
    /// have not been sent before. `afresh` says that all earlier ones are forgotten.
    PythonStack {
        id: StackId,
        keys: Vec<u64>,
        new: Vec<(u64, PythonFrame)>,
        afresh: bool,
    },
    Array {
        name: String,
        address: Address,
        dtype: String,
        shape: Vec<i64>,
        /// In bytes.
        strides: Option<Vec<i64>>,
    },
    BlockAllocated {
        address: Address,
        bytes: u64,
    },
    BlockFreed {
        address: Address,
    },
    /// What this thread's launches are from now on.
    Launches(Option<Label>),
    /// The kernels in a module that was loaded under a label with loops.
    Tasks(Vec<String>),
    NotChecked {
        what: String,
        why: String,
    },
    Finding {
        kind: String,
        is_error: bool,
        message: String,
        help: String,
    },
    /// Whether this thread is now waiting for work that other threads do on its behalf.
    Delegating(bool),
    /// Holds for this thread's calls, until any thread has another.
    Scope(crate::torch::Scope),
    Local(crate::torch::Local),
    /// Memory that is copied to the host ahead of this thread's next launch: each address, its bytes, and the copy's.
    CopiedAhead(Vec<(Address, u64, Address)>),
    /// The process is waiting for its arrays to be saved, after a finding of its own.
    Save,
    /// An adapter's message. The interposer passes it on unread.
    Json(String),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PythonFrame {
    pub file: String,
    pub function: String,
    /// Zero when unknown.
    pub line: u32,
}

/// The user's name for a generated kernel, and where they wrote it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Label {
    pub kernel: String,
    /// Empty when unknown.
    pub file: String,
    pub line: u32,
    /// For a compiler that makes a launch of each loop: a line of `LINE FILE` for each, in order. A `?` before it
    /// says that the loop is probably serial.
    pub loops: Option<String>,
}
