//! The driver's handles, structs and constants that culprit reads or passes, for 64-bit hosts.

use std::ffi::c_void;

/// Any opaque driver handle: a context, stream, event, function, module, pool or graph.
pub type Handle = u64;
/// An address in the unified address space.
pub type Address = u64;
/// A device's ordinal, as the process sees it.
pub type Ordinal = i32;

pub const STREAM_LEGACY: Handle = 1;
pub const STREAM_PER_THREAD: Handle = 2;
pub const STREAM_NON_BLOCKING: u32 = 1;
pub const CAPTURE_MODE_RELAXED: i32 = 2;
pub const HANDLE_TYPE_FILE_DESCRIPTOR: u32 = 1;
pub const ALLOCATION_TYPE_PINNED: u32 = 1;
pub const LOCATION_DEVICE: u32 = 1;
pub const LOCATION_PART_OF_DEVICE: u32 = 6;
pub const SOURCE_ACCESS_IN_STREAM_ORDER: u32 = 1;
pub const ACCESS_READ_WRITE: u32 = 3;
pub const IPC_LAZY_PEER_ACCESS: u32 = 1;
pub const HOST_ALLOC_PORTABLE: u32 = 1;
pub const HOST_REGISTER_PORTABLE: u32 = 1;
pub const HOST_REGISTER_DEVICE_MAP: u32 = 2;
pub const HOST_REGISTER_IO_MEMORY: u32 = 4;
pub const HOST_REGISTER_READ_ONLY: u32 = 8;

pub const MEMORY_TYPE_HOST: u32 = 1;
pub const MEMORY_TYPE_DEVICE: u32 = 2;
pub const MEMORY_TYPE_ARRAY: u32 = 3;

pub const NODE_KERNEL: u32 = 0;
pub const NODE_COPY: u32 = 1;
pub const NODE_FILL: u32 = 2;
pub const NODE_HOST: u32 = 3;
pub const NODE_GRAPH: u32 = 4;
pub const NODE_EMPTY: u32 = 5;
pub const NODE_EVENT_WAIT: u32 = 6;
pub const NODE_EVENT_RECORD: u32 = 7;
pub const NODE_ALLOCATE: u32 = 10;
pub const NODE_FREE: u32 = 11;
pub const NODE_CONDITIONAL: u32 = 13;

pub const ATTACH_HOST: u32 = 2;
pub const ATTACH_SINGLE: u32 = 4;

/// Keys of a launch's `extra` list.
pub mod launch_extra {
    pub const END: usize = 0;
    pub const BUFFER_POINTER: usize = 1;
    pub const BUFFER_SIZE: usize = 2;
}

pub mod device_attribute {
    pub const MAX_THREADS_PER_BLOCK: i32 = 1;
    pub const MAX_BLOCK_DIMS: [i32; 3] = [2, 3, 4];
    pub const MAX_GRID_DIMS: [i32; 3] = [5, 6, 7];
    pub const MAX_REGISTERS_PER_BLOCK: i32 = 12;
    pub const MULTIPROCESSORS: i32 = 16;
    pub const MEMORY_KILOHERTZ: i32 = 36;
    pub const MEMORY_BUS_BITS: i32 = 37;
    pub const CAPABILITY_MAJOR: i32 = 75;
    pub const CAPABILITY_MINOR: i32 = 76;
    pub const MANAGED_MEMORY: i32 = 83;
    pub const PAGEABLE_MEMORY_ACCESS: i32 = 88;
    pub const CONCURRENT_MANAGED_ACCESS: i32 = 89;
    pub const USES_HOST_PAGE_TABLES: i32 = 100;
    pub const MPS_ENABLED: i32 = 133;
    pub const DIRECT_MANAGED_ACCESS: i32 = 101;
    pub const MAX_SHARED_MEMORY_OPT_IN: i32 = 97;
}

pub mod function_attribute {
    pub const MAX_THREADS_PER_BLOCK: i32 = 0;
    pub const STATIC_SHARED_BYTES: i32 = 1;
    pub const REGISTERS: i32 = 4;
    pub const MAX_DYNAMIC_SHARED_BYTES: i32 = 8;
    /// Unless it is zero, it takes the place of [`MAX_DYNAMIC_SHARED_BYTES`].
    pub const SHARED_MEMORY_MODE: i32 = 17;
}

pub mod pointer_attribute {
    pub const CONTEXT: i32 = 1;
    pub const MEMORY_TYPE: i32 = 2;
    pub const DEVICE_POINTER: i32 = 3;
    pub const HOST_POINTER: i32 = 4;
    pub const SYNC_MEMOPS: i32 = 6;
    pub const IS_MANAGED: i32 = 8;
    pub const IS_IPC_CAPABLE: i32 = 10;
    pub const RANGE_START: i32 = 11;
    pub const RANGE_SIZE: i32 = 12;
    pub const POOL: i32 = 17;
}

pub mod pool_attribute {
    /// Reserved and used bytes, now and at their peak. The attributes before these are settings.
    pub const STATISTICS: std::ops::RangeInclusive<u32> = 5..=8;
    pub const USED_NOW: u32 = 7;
}

pub mod core_dump {
    pub const ENABLE_ON_EXCEPTION: i32 = 1;
    pub const FILE: i32 = 5;
    pub const GENERATION_FLAGS: i32 = 7;

    pub const SKIP_NONRELOCATED_IMAGES: u32 = 1 << 0;
    pub const SKIP_GLOBAL_MEMORY: u32 = 1 << 1;
    pub const SKIP_SHARED_MEMORY: u32 = 1 << 2;
    pub const SKIP_ABORT: u32 = 1 << 4;
    pub const SKIP_CONSTANT_BANKS: u32 = 1 << 5;
}

/// `CUipcMemHandle` and `CUmemPoolPtrExportData`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct ShareToken(pub [u64; 8]);

/// `CUmemLocation`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Location {
    pub kind: u32,
    pub id: i32,
}

impl Location {
    pub fn device(id: Ordinal) -> Self {
        Self { kind: LOCATION_DEVICE, id }
    }
}

/// `CUmemAccessDesc`.
#[repr(C)]
pub struct Access {
    pub location: Location,
    pub flags: u32,
}

/// `CUmemAllocationProp`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct PhysicalProperties {
    pub kind: u32,
    pub handle_types: u32,
    pub location: Location,
    pub rest: [u64; 2],
}

/// `CUmemPoolProps`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct PoolProperties {
    pub kind: u32,
    pub handle_types: u32,
    pub location: Location,
    pub security: u64,
    pub max_bytes: u64,
    pub rest: [u64; 7],
}

/// The start of `CUlaunchConfig`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct LaunchConfig {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared_bytes: u32,
    pub stream: Handle,
}

/// `CUDA_KERNEL_NODE_PARAMS_v1`, which is also the start of the later version.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct KernelNode {
    pub function: Handle,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared_bytes: u32,
    pub parameters: *const *const c_void,
    pub extra: *const usize,
}

/// `CUDA_KERNEL_NODE_PARAMS_v2`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct KernelNodeV2 {
    pub node: KernelNode,
    /// Names the kernel when `node.function` is null.
    pub kernel: Handle,
    pub context: Handle,
}

/// `CUDA_MEMSET_NODE_PARAMS`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct FillNode {
    pub address: Address,
    pub pitch: u64,
    pub value: u32,
    pub element_bytes: u32,
    pub width: u64,
    pub height: u64,
}

/// One side of a `CUDA_MEMCPY2D`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Plane {
    pub x_bytes: u64,
    pub y: u64,
    pub memory_type: u32,
    pub host: Address,
    pub device: Address,
    pub array: Handle,
    pub pitch: u64,
}

/// `CUDA_MEMCPY2D`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Copy2D {
    pub source: Plane,
    pub destination: Plane,
    pub width_bytes: u64,
    pub height: u64,
}

/// One side of a `CUDA_MEMCPY3D`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Volume {
    pub x_bytes: u64,
    pub y: u64,
    pub z: u64,
    pub level: u64,
    pub memory_type: u32,
    pub host: Address,
    pub device: Address,
    pub array: Handle,
    pub reserved: u64,
    pub pitch: u64,
    pub height: u64,
}

/// `CUDA_MEMCPY3D`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Copy3D {
    pub source: Volume,
    pub destination: Volume,
    pub width_bytes: u64,
    pub height: u64,
    pub depth: u64,
}

// The sizes that `cuda.h` gives these structs.
const _: () = {
    assert!(size_of::<PhysicalProperties>() == 32 && size_of::<PoolProperties>() == 88);
    assert!(size_of::<KernelNode>() == 56 && size_of::<KernelNodeV2>() == 72);
    assert!(size_of::<Copy2D>() == 128 && size_of::<Copy3D>() == 200);
};
