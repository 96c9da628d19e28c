//! The engine's own part of the generic address space.
//!
//! It lies above anything that Linux maps for a process, yet within the 48 bits that pointer-packing code expects.

/// The size of each window, as on a GPU.
pub const WINDOW_BYTES: u64 = 1 << 24;

pub const SHARED_WINDOW: u64 = 0xfe00_0000_0000;
pub const LOCAL_WINDOW: u64 = 0xfe02_0000_0000;
pub const PARAMETER_WINDOW: u64 = 0xfe04_0000_0000;

/// Where `grid.sync()` keeps its counter.
pub const GRID_WORKSPACE: u64 = 0xfe06_0000_0000;

/// Where a kernel puts the arguments of the launches that it makes, each this far from the last.
pub const CHILD_ARGUMENTS: u64 = 0xfc00_0000_0000;
pub const CHILD_ARGUMENT_STEP: u64 = 1 << 15;

/// A function's address is this, its program's tag in the upper half of the next 40 bits, and 16 times its index.
pub const FUNCTIONS: u64 = 0xfd00_0000_0000;

/// The shared memory that the system keeps in front of a block's own, as on an H100.
pub const RESERVED_SHARED: u32 = 1024;

/// The part of that in which cooperative groups keep their barriers, which must start as zero.
pub const GROUP_SCRATCH: std::ops::Range<usize> = 64..96;

/// The local address from which a thread's stack grows down. As on an H100, nothing above it in the window faults.
pub const STACK_TOP: u32 = 0xff_fbb0;

pub fn in_window(address: u64, window: u64) -> bool {
    address.wrapping_sub(window) < WINDOW_BYTES
}
