//! What the checks keep in each context's GPU memory: the state, and at fixed offsets from it the tables of textures and
//! of regions, the arguments of graphs' kernels, and the scratch memory.

use crate::Mailbox;
use serde::{Deserialize, Serialize};

pub const TEXTURES_AT: usize = 384 << 10;
pub const TABLE_AT: usize = 512 << 10;
pub const TABLE_BYTES: usize = 12 << 20;
pub const GRAPH_BYTES: u64 = 4 << 20;
pub const SCRATCH_AT: u64 = (TABLE_AT + TABLE_BYTES) as u64 + GRAPH_BYTES;

pub const HOLDINGS: usize = 1024;
pub const TALLIES: usize = 4096;
pub const DOUBTED: usize = 1024;
pub const PASSABLE: usize = 32;
pub const QUARANTINE: usize = 1024;
pub const TEXTURES: u64 = 4096;

#[repr(C)]
pub struct State {
    // The host writes these.
    pub mailbox: *mut Mailbox,
    pub partition: u64,
    pub longest_wait: u64,
    pub blocks: *mut Block,
    pub block_count: u64,
    pub heap_bytes: u64,
    pub stack_bytes: u64,
    // The host reads these.
    pub holdings: [HeapUsage; HOLDINGS],
    // These are the device's own.
    has_passed_nan: u64,
    alone: u32,
    passable_next: u32,
    quarantine_next: u32,
    quarantined_blocks: u32,
    quarantined_bytes: u64,
    passable: [u64; PASSABLE],
    quarantine: [u64; QUARANTINE],
    tallies: [Tally; TALLIES],
    /// By a kernel's first site: a bit for each group of its accesses in which threads have stored equal values.
    pub doubted: [u32; DOUBTED],
    /// By a site: twice its number once its races have been counted often enough, and one more if they are errors.
    counted: [u32; TALLIES],
}

const _: () = assert!(size_of::<State>() <= TEXTURES_AT);

/// A block of the device heap.
#[repr(C)]
pub struct Block {
    start: u64,
    stage: u32,
    bytes: u32,
    allocated: u32,
    freed: u32,
}

/// What one line of the program holds of the device heap. The counts wrap below zero.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct HeapUsage {
    pub site: u64,
    pub blocks: u64,
    pub bytes: u64,
}

/// How often one problem has come up at one site.
#[repr(C)]
struct Tally {
    key: u64,
    count: u64,
    published: u64,
    distance: u64,
    lock: u32,
    record: u32,
    launch_id: u32,
}

/// A texture or surface object. Drivers hand out small numbers, so a handle's low bits choose its entry.
#[repr(C)]
pub struct Texture {
    handle: u64,
    /// The first epoch whose launches must not use it, or zero.
    pub died: u32,
}
