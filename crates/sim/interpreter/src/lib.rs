//! Executes PTX on the CPU. It knows nothing of the driver API.
//!
//! [`Program::link`] reads PTX texts, [`Module::load`] gives their variables addresses on one device, and
//! [`Module::launch`] runs a kernel to its end on all cores. The caller owns device memory and shows it to the engine
//! through [`Memory`].
//!
//! ptxas fuses a plain `mul` and a following `add` or `sub` into one FMA where it sees fit. The engine rounds each as
//! written, which the PTX manual also allows, so such a result can differ from a GPU's in its last bit.
//!
//! The lane loops rely on the optimiser: build this crate with `opt-level = 3` in every profile that runs real work.

mod address;
mod code;
mod decode;
mod explain;
mod heap;
mod host;
mod instructions;
mod machine;
mod module;
mod program;
mod reach;
mod softfloat;
mod stop;
mod texture;
mod vectors;

pub use culprit_os::vectors::Vectors;
pub use heap::Heap;
pub use host::{Host, Memory, Span};
pub use module::{Child, Launch, Module};
pub use program::{Kernel, KernelId, LoadError, Parameter, Program, Resources, Variable};
pub use stop::{Access, AccessKind, Assertion, Fault, FaultKind, Frame, SourceLine, Space, Stop, Unsupported};
pub use texture::{Channel, Edge, Level, Sampler, Texture};
