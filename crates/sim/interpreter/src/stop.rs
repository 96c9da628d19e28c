//! The ways in which a launch ends early.

use crate::Child;
use std::fmt;

/// Why a launch did not finish.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Stop {
    /// The program's own bug.
    Fault(Box<Fault>),
    /// The engine's limit, and no fault of the program.
    Unsupported(Unsupported),
    /// [`Host::cancelled`](crate::Host::cancelled) said so.
    Cancelled,
}

/// Something that execution reached and the engine cannot do.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unsupported {
    /// A noun phrase, such as "the tensor-core instruction `mma.sync.aligned.m8n8k4`".
    pub what: String,
    /// The kernel's mangled name.
    pub kernel: String,
}

/// The first fault of the lowest block that had one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    pub kind: FaultKind,
    /// Present for the faults that a memory access causes.
    pub access: Option<Access>,
    pub block: [u32; 3],
    pub thread: [u32; 3],
    /// Innermost first, with a frame for each inlined function. The last is the kernel.
    pub stack: Vec<Frame>,
    /// The text of the PTX instruction.
    pub instruction: String,
    /// The launch that it happened in, if a kernel made that one.
    pub child: Option<Child>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum FaultKind {
    /// No span holds the address, or the access writes to one that is read-only.
    IllegalAddress,
    Misaligned,
    /// The access left the block's shared memory, the thread's local memory or the kernel's parameters.
    OutOfRange,
    /// An atomic operation on local memory.
    InvalidAddressSpace,
    StackOverflow,
    Assert(Assertion),
    /// `trap` or `brkpt`.
    Trap,
    /// An indirect call to something that is no function, or an indirect branch past the end of its table.
    InvalidFunctionPointer {
        address: u64,
    },
    /// Every thread left in the block waits at a barrier that cannot complete. A GPU would hang.
    Deadlock,
}

/// The arguments of `__assertfail`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Assertion {
    pub text: String,
    pub file: String,
    pub line: u32,
    pub function: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Access {
    pub kind: AccessKind,
    /// Where the address pointed. A generic address is resolved to its space.
    pub space: Space,
    pub bytes: u32,
    /// A device address, or an offset within shared, local or parameter space.
    pub address: u64,
    /// The offset, in the argument bytes, of the one pointer that the address was computed from, when that is plain.
    pub parameter: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AccessKind {
    Read,
    Write,
    Atomic,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Space {
    Global,
    Constant,
    Shared,
    Local,
    Parameter,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Frame {
    /// The mangled name.
    pub function: String,
    /// Known when the PTX has `.loc` directives (`-lineinfo` or `-G`).
    pub source: Option<SourceLine>,
    /// Whether this function was inlined into the next frame's.
    pub inlined: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SourceLine {
    pub file: String,
    pub line: u32,
    pub column: u32,
}

impl fmt::Display for Unsupported {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "kernel `{}` uses {}, which the simulator does not support", self.kernel, self.what)
    }
}
