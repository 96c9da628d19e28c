//! Writes GPU core dumps shaped like the driver's, so that tests need no GPU.
//!
//! This shares no code with the reader, so that one mistake cannot hide in both. It is test equipment: it trusts its
//! cubin and panics on a bad one.
//!
//! ```no_run
//! use culprit_dump_synth::{Crash, Grid, Warp, exception, first_global_store};
//!
//! let cubin = std::fs::read("kernels.cubin").unwrap();
//! let store = first_global_store(&cubin, "scatter").unwrap();
//! let mut crash = Crash::new(&cubin, "scatter", store.offset, exception::ILLEGAL_ADDRESS);
//! crash.grid = Some(Grid { id: 2, grid_dim: [4, 1, 1], block_dim: [256, 1, 1], parameters: None });
//! crash.warps.push(Warp::one_thread([3, 0, 0], [9, 0, 0], store.registers_for(0xdead_0000)));
//! std::fs::write("crash.core", crash.to_bytes()).unwrap();
//! ```

mod core_file;
mod cubin;
mod tables;

pub use cubin::{GlobalAccess, first_global_load, first_global_store, instruction_offsets};

/// Values of `CUDBGException_t`.
pub mod exception {
    pub const ILLEGAL_INSTRUCTION: u32 = 4;
    pub const OUT_OF_RANGE_ADDRESS: u32 = 5;
    pub const MISALIGNED_ADDRESS: u32 = 6;
    pub const INVALID_ADDRESS_SPACE: u32 = 7;
    pub const ASSERT: u32 = 12;
    pub const ILLEGAL_ADDRESS: u32 = 14;
}

/// The lowest address of every thread's stack. A stack pointer (R1) below it has overflowed.
pub const STACK_LIMIT: u32 = 0x00ff_f7b0;

/// Everything that goes into a dump.
#[derive(Clone, Debug, Default)]
pub struct Crash {
    /// An unrelocated cubin, as `nvcc -cubin` writes it.
    pub cubin: Vec<u8>,
    /// The mangled name of the faulting kernel.
    pub kernel: String,
    /// The faulting instruction's offset in the kernel. For an assertion, that of the call to `__assertfail`.
    pub error_offset: u64,
    /// One of [`exception`].
    pub exception: u32,
    /// The device's name.
    pub device_name: String,
    /// The launch, if it is still running.
    pub grid: Option<Grid>,
    /// The faulting warps, each in a block of its own. With none, only the SM records the fault.
    pub warps: Vec<Warp>,
    /// Global memory, as addresses and contents.
    pub memory: Vec<(u64, Vec<u8>)>,
    /// Write the shorter table entries of the first drivers that had dumps, whose SMs record no fault.
    pub oldest_format: bool,
}

/// A launch.
#[derive(Clone, Debug, Default)]
pub struct Grid {
    pub id: u64,
    pub grid_dim: [u32; 3],
    pub block_dim: [u32; 3],
    /// The parameter block.
    pub parameters: Option<Vec<u8>>,
}

/// A faulting warp.
#[derive(Clone, Debug, Default)]
pub struct Warp {
    pub block: [u32; 3],
    /// At most 32.
    pub threads: Vec<Thread>,
    /// Where in the kernel the warp stopped. By default, at the instruction after the faulting one.
    pub stopped_at: Option<u64>,
    /// Return addresses as offsets in the kernel, innermost first.
    pub returns: Vec<u64>,
}

/// A thread of a faulting warp.
#[derive(Clone, Debug, Default)]
pub struct Thread {
    pub index: [u32; 3],
    /// R0 upwards.
    pub registers: Vec<u32>,
    /// P0 in the lowest bit.
    pub predicates: u8,
}

impl Warp {
    /// A warp in which one thread is left.
    pub fn one_thread(block: [u32; 3], index: [u32; 3], registers: Vec<u32>) -> Self {
        Self { block, threads: vec![Thread { index, registers, predicates: 0 }], ..Self::default() }
    }
}

impl Crash {
    /// A crash after which no warp or grid is left, as when the bad store is a kernel's last instruction.
    pub fn new(cubin: &[u8], kernel: &str, error_offset: u64, exception: u32) -> Self {
        let (cubin, kernel) = (cubin.to_vec(), kernel.to_owned());
        Self { cubin, kernel, error_offset, exception, device_name: "Synthetic GPU".to_owned(), ..Self::default() }
    }

    /// The dump file.
    ///
    /// # Panics
    /// If the cubin is damaged or has no such kernel.
    pub fn to_bytes(&self) -> Vec<u8> {
        tables::write(self)
    }
}
