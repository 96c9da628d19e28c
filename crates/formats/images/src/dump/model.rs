//! What a dump says, as plain data.

use super::Exception;
use crate::cubin::{Frame, Parameter};
use crate::sass::{AccessKind, Space};

/// An x, y, z index or size.
pub type Dim3 = [u32; 3];

/// A GPU that the process could see.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Device {
    /// The marketing name, such as "NVIDIA H100 80GB HBM3".
    pub name: String,
    /// The 9 of compute capability 9.0.
    pub sm_major: u32,
    /// The 0 of compute capability 9.0.
    pub sm_minor: u32,
    /// The CUDA device number.
    pub ordinal: u32,
    /// The PCI bus number.
    pub pci_bus: u32,
    /// The device number on that bus.
    pub pci_device: u32,
}

/// Every thread that one kernel lost to one exception at one instruction.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Fault {
    /// An index into [`Dump::devices`](super::Dump::devices).
    pub device: usize,
    /// What the GPU objected to.
    pub exception: Exception,
    /// The raw `CUDBGException_t`, or 0 for a trap that was reported without one.
    pub code: u32,
    /// The address of the faulting instruction; for an assertion, of the call that reported it.
    pub pc: Option<u64>,
    /// False when the dump has no error PC, so that `pc` and `frames` show where the warp stopped, at or after the fault.
    pub pc_is_exact: bool,
    /// The mangled name of the kernel that was launched.
    pub kernel: Option<String>,
    /// The layout of that kernel's parameters, in order.
    pub parameters: Vec<Parameter>,
    /// The device call stack, innermost first, without the driver's own frames.
    pub frames: Vec<Frame>,
    /// The driver's routine that was running (`free`, `vprintf`), if the fault is inside one and is no assertion.
    pub inside_driver_call: Option<String>,
    /// The first faulting block.
    pub block: Option<Dim3>,
    /// A thread of `block` that certainly faulted.
    pub thread: Option<Dim3>,
    /// The threads of the first faulting warp that may have faulted. At least one did.
    pub candidate_threads: Vec<Dim3>,
    /// How many faulting warps the dump holds. Zero when they had all exited.
    pub warps: usize,
    /// How many candidate threads those warps hold: exact for an assertion, otherwise an upper bound.
    pub threads: usize,
    /// The launch, if it was still running. When `warps` is zero, this is inferred: the only running launch of `kernel`.
    pub grid: Option<Grid>,
    /// The memory access that the faulting instruction makes.
    pub access: Option<Access>,
    /// The arguments of a failed `assert`.
    pub assertion: Option<Assertion>,
    /// Whether the evidence shows that the thread ran out of stack.
    pub stack_overflow: bool,
    /// Whether the address, the thread and any stack overflow were seen as they happened, not decoded afterwards.
    pub observed: bool,
}

impl Fault {
    /// About how much memory its parts of unbounded size take.
    pub(super) fn weight(&self) -> usize {
        let arguments = self.grid.as_ref().and_then(|grid| grid.parameter_bytes.as_ref()).map_or(0, Vec::len);
        self.frames.iter().map(Frame::weight).sum::<usize>() + size_of_val(&self.parameters[..]) + arguments
    }
}

/// One launch of a kernel.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Grid {
    /// The driver's number for the launch.
    pub id: u64,
    /// Blocks in the grid.
    pub grid_dim: Dim3,
    /// Threads in a block.
    pub block_dim: Dim3,
    /// The parameter block, which [`Parameter::offset`] and [`Access::origin`] index.
    pub parameter_bytes: Option<Vec<u8>>,
}

/// The faulting instruction's memory access.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Access {
    /// Read, write or atomic.
    pub kind: AccessKind,
    /// The address space that the instruction names.
    pub space: Space,
    /// Bytes per thread.
    pub bytes: u32,
    /// The address of each candidate thread, the first faulting warp first, up to [`MAX_ADDRESSES`]. The hardware blames
    /// a whole warp, so some may be valid. Warps whose registers may have changed since the fault are left out.
    pub addresses: Vec<LaneAddress>,
    /// The offset in the parameter block of the 64-bit value that the address is an offset from.
    pub origin: Option<u32>,
}

/// The most addresses kept for one fault.
pub const MAX_ADDRESSES: usize = 4096;

/// The address that one thread used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LaneAddress {
    /// The thread's block.
    pub block: Dim3,
    /// The thread's index in it.
    pub thread: Dim3,
    /// A virtual address, or an offset for shared and local memory.
    pub address: u64,
}

/// What a failed `assert` passed to the driver. Each part is recovered separately.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Assertion {
    /// The condition's source text.
    pub text: Option<String>,
    /// `__FILE__`.
    pub file: Option<String>,
    /// `__LINE__`.
    pub line: Option<u32>,
    /// `__PRETTY_FUNCTION__`.
    pub function: Option<String>,
}

/// A stretch of device memory in a dump.
///
/// A region is one of the driver's backing blocks (a multiple of 2 MiB), not one allocation: small allocations share a
/// region, and the dump does not say where they start or which regions are the driver's own. Look up known allocations
/// with [`Dump::read`](super::Dump::read).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Region<'a> {
    /// The device address of the first byte.
    pub address: u64,
    /// The contents at the time of the fault.
    pub bytes: &'a [u8],
    /// Whether this is managed memory.
    pub managed: bool,
}
