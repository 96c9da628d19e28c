//! What a process asks of the supervisor, which rewrites its kernels.

use crate::coverage::Refusal;
use crate::event::Launch;
use crate::host_checks::NamedVariable;
use culprit_check_abi::{Declared, InstrumentedKernel, VariableUse, Variant};
use serde::{Deserialize, Serialize};

/// What the interposer asks of the supervisor. The request and the answer each travel in a file.
#[derive(Debug, Serialize, Deserialize)]
pub struct InstrumentRequest {
    /// The fatbins, cubins or PTX texts that were linked into the module.
    pub images: Vec<serde_bytes::ByteBuf>,
    /// Of the device: 90 is `sm_90`.
    pub architecture: u32,
    pub kind: RequestKind,
    /// The program's own frames of the call: each one's file, and its address there.
    pub callers: Vec<(String, u64)>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum RequestKind {
    /// CUDA has started, so the program's kernels can be compiled ahead. The request needs no images.
    Started,
    /// PTX to load in place of these images, if instrumented kernels will need to know where its functions are.
    Replacement,
    /// With the handle by which the program launches the original.
    InstrumentedKernel(Variant, Urgency, culprit_cuda_abi::types::Handle),
    /// PTX that holds the kernel [`MARK`](culprit_check_abi::MARK). The request needs no images.
    Marker,
    /// What the kernel of this mangled name declares of its parameters. The request needs no images.
    Signature(String),
    /// Whether the kernels in the program's own file have atomics of the system's scope. The request needs no images.
    SystemAtomics,
    /// How each of the module's kernels uses its variables.
    Variables,
    /// The stack that each function of a recursive kernel takes. If the images have no machine code that tells, the
    /// answer is the PTX to make some from.
    Frames(Variant),
    /// What a launch of the kernel of this mangled name touches of a buffer. The request needs no images.
    Outline(String, Launch, Vec<NamedVariable>, std::ops::Range<u64>),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Urgency {
    /// A launch is waiting for any form.
    Now,
    /// It will be asked for in a moment.
    Soon,
    /// The tuned form is wanted in place of a provisional one, once it is ready.
    Tuned,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Answer {
    /// Ask again.
    Pending,
    InstrumentedKernel(Box<InstrumentedKernel>),
    Replacement {
        ptx: String,
        /// The images would load even if the driver refused their PTX.
        has_machine_code: bool,
    },
    Ptx(String),
    SystemAtomics(bool),
    Signature(Vec<Declared>),
    /// By the kernel's symbol. One that uses no variable is left out.
    Variables(Vec<(String, Vec<VariableUse>)>),
    Frames(Vec<(String, u32)>),
    Outline(culprit_stream_order::Outline),
    /// Leave things as they are, for this reason.
    Refused(Refusal),
}
