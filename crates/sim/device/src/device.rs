//! The simulated cards, each with the figures of an H100.

use crate::boundary::{In, Out};
use crate::state::{State, new_handle};
use crate::{Result, require};
use culprit_cuda_abi::Code;
use culprit_cuda_abi::types::device_attribute::CONCURRENT_MANAGED_ACCESS;
use culprit_cuda_abi::types::{Handle, Ordinal};

pub const NAME: &str = "H100 (simulated)";
pub const ARCHITECTURE: u32 = 90;
pub const MULTIPROCESSORS: u32 = 132;
pub const WARP: u32 = 32;
pub const MAX_THREADS: u32 = 1024;
pub const MAX_BLOCK: [u32; 3] = [1024, 1024, 64];
pub const MAX_GRID: [u32; 3] = [0x7fff_ffff, 65535, 65535];
pub const REGISTERS: u32 = 65536;
pub const SHARED_BYTES: u32 = 48 << 10;
pub const SHARED_BYTES_OPT_IN: u32 = 227 << 10;
/// What the system takes of a multiprocessor's shared memory for each block.
pub const SHARED_BYTES_RESERVED: u32 = 1 << 10;
pub const SHARED_BYTES_PER_MULTIPROCESSOR: u32 = 228 << 10;
pub const THREADS_PER_MULTIPROCESSOR: u32 = 2048;
pub const BLOCKS_PER_MULTIPROCESSOR: u32 = 32;

const MAX_DEVICES: usize = 16;
const LAST_ATTRIBUTE: i32 = 147;

#[derive(Default)]
pub struct Device {
    /// Its place among the installed cards, visible or not.
    pub card: usize,
    pub total_bytes: usize,
    pub used_bytes: usize,
    /// The primary context's handle, which stays the same across resets.
    pub primary: Handle,
    pub primary_users: u32,
    pub primary_flags: u32,
    /// The first fault on the device. The process cannot have a new context there afterwards.
    pub fault: Option<Code>,
    pub default_pool: Handle,
    pub current_pool: Handle,
    pub graph_peak_bytes: usize,
}

fn setting(name: &str, default: usize, most: usize) -> Result<usize> {
    match std::env::var(name) {
        Err(_) => Ok(default),
        Ok(text) => text.parse().ok().filter(|value| *value <= most).ok_or_else(|| {
            eprintln!("culprit: {name} must be a whole number up to {most}, not `{text}`");
            Code::INVALID_VALUE
        }),
    }
}

pub fn has_concurrent_managed_access() -> Result<bool> {
    Ok(setting("CULPRIT_SIM_CONCURRENT_MANAGED_ACCESS", 1, 1)? == 1)
}

pub fn installed() -> Result<usize> {
    setting("CULPRIT_SIM_DEVICES", 1, MAX_DEVICES)
}

pub fn total_bytes() -> Result<usize> {
    setting("CULPRIT_SIM_MEMORY", 80 << 30, 1 << 40)
}

pub fn from_environment() -> Result<Vec<Device>> {
    let (cards, total_bytes) = (visible(installed()?)?, total_bytes()?);
    let device = |card| {
        let (pool, primary) = (new_handle(), new_handle());
        Device { card, total_bytes, primary, default_pool: pool, current_pool: pool, ..Device::default() }
    };
    if cards.is_empty() { Err(Code::NO_DEVICE) } else { Ok(cards.into_iter().map(device).collect()) }
}

/// The cards that `CUDA_VISIBLE_DEVICES` leaves. Its list ends at the first entry that names no device.
pub fn visible(installed: usize) -> Result<Vec<usize>> {
    let Ok(list) = std::env::var("CUDA_VISIBLE_DEVICES") else { return Ok((0..installed).collect()) };
    let indices = list.split(',').map_while(|entry| entry.trim().parse().ok().filter(|index| *index < installed));
    let indices: Vec<usize> = indices.collect();
    let repeats = (1..indices.len()).any(|at| indices[..at].contains(&indices[at]));
    if repeats { Err(Code::INVALID_DEVICE) } else { Ok(indices) }
}

impl State {
    pub fn device(&mut self, ordinal: Ordinal) -> Result<&mut Device> {
        self.devices.get_mut(ordinal as usize).ok_or(Code::INVALID_DEVICE)
    }
}

impl Device {
    pub fn charge(&mut self, bytes: usize) -> Result {
        if bytes > self.total_bytes - self.used_bytes {
            return Err(Code::OUT_OF_MEMORY);
        }
        self.used_bytes += bytes;
        Ok(())
    }
}

/// The value of a `CUdevice_attribute`. Features that are not simulated read as absent.
pub fn attribute(attribute: i32, device: Ordinal) -> u32 {
    match attribute {
        1 => MAX_THREADS,
        2..=4 => MAX_BLOCK[attribute as usize - 2],
        5..=7 => MAX_GRID[attribute as usize - 5],
        8 => SHARED_BYTES,
        9 => 64 << 10, // constant memory
        10 => WARP,
        11 => 0x7fff_ffff, // largest pitch
        12 | 82 => REGISTERS,
        13 => 1_980_000, // clock, kHz
        14 | 30 => 512,  // texture and surface alignment
        16 => MULTIPROCESSORS,
        33 => bus(device),
        36 => 2_619_000, // memory clock, kHz
        37 => 5120,      // memory bus width
        38 => 50 << 20,  // L2 cache
        39 => THREADS_PER_MULTIPROCESSOR,
        40 => 3,  // copy engines
        51 => 32, // texture pitch alignment
        75 => ARCHITECTURE / 10,
        76 => ARCHITECTURE % 10,
        81 => SHARED_BYTES_PER_MULTIPROCESSOR,
        87 => 2, // speed of single against double precision
        97 => SHARED_BYTES_OPT_IN,
        106 => BLOCKS_PER_MULTIPROCESSOR,
        108 => 30 << 20,  // persisting L2
        109 => 128 << 20, // access policy window
        111 => SHARED_BYTES_RESERVED,
        // Overlap, concurrent kernels, ECC, priorities, L1 caches, preemption, cooperative launch.
        15 | 31 | 32 | 78 | 79 | 80 | 90 | 95 => 1,
        // Mapped, unified, managed, registered, virtual and pooled memory, shared by file descriptor.
        19 | 41 | 83 | 89 | 91 | 99 | 102 | 103 | 115 | 119 => 1,
        // Streams that wait for 64-bit values, and with any comparison.
        122 | 123 => 1,
        125 => 1, // events shared between processes
        // The largest textures and surfaces, along each axis of each kind.
        21 | 22 | 56 | 70 => 131_072,
        23 | 57 => 65_536,
        27 | 28 | 42 | 45 | 46 | 49 | 52 | 53 | 55 | 61 | 63 | 64 | 66 | 67 | 73 | 74 | 77 => 32_768,
        24..=26 | 58..=60 => 16_384,
        47 | 48 => 8192,
        29 | 43 | 62 | 65 => 2048,
        54 | 68 => 2046,
        69 => 1 << 28,
        71 => 65_000,
        72 => 2_097_120,
        _ => 0,
    }
}

pub fn bus(device: Ordinal) -> u32 {
    0x10 + device as u32
}

pub fn uuid(device: Ordinal) -> [u8; 16] {
    let mut uuid = *b"culprit-sim-gpu\0";
    uuid[15] = device as u8;
    uuid
}

fn bus_id(device: Ordinal) -> String {
    format!("0000:{:02X}:00.0", bus(device))
}

exports! {
    fn [cuDeviceGetCount](sim, count: Out<i32>) {
        count.set(sim.devices.len() as i32)
    }

    fn [cuDeviceGet](sim, device: Out<Ordinal>, ordinal: Ordinal) {
        sim.device(ordinal)?;
        device.set(ordinal)
    }

    fn [cuDeviceGetName](sim, name: Out<u8>, capacity: i32, device: Ordinal) {
        sim.device(device)?;
        name.set_text(capacity.max(0) as usize, NAME)
    }

    fn [cuDeviceGetPCIBusId](sim, id: Out<u8>, capacity: i32, device: Ordinal) {
        sim.device(device)?;
        id.set_text(capacity.max(0) as usize, &bus_id(device))
    }

    fn [cuDeviceGetUuid cuDeviceGetUuid_v2](sim, out: Out<[u8; 16]>, device: Ordinal) {
        sim.device(device)?;
        out.set(uuid(device))
    }

    fn [cuDeviceTotalMem_v2](sim, bytes: Out<usize>, device: Ordinal) {
        bytes.set(sim.device(device)?.total_bytes)
    }

    fn [cuDeviceGetAttribute](sim, value: Out<u32>, which: i32, device: Ordinal) {
        sim.device(device)?;
        require((1..=LAST_ATTRIBUTE).contains(&which))?;
        let is_denied = which == CONCURRENT_MANAGED_ACCESS && sim.memory.exclusive.applies;
        value.set(if is_denied { 0 } else { attribute(which, device) })
    }

    fn [cuDeviceComputeCapability](sim, major: Out<u32>, minor: Out<u32>, device: Ordinal) {
        sim.device(device)?;
        major.set(ARCHITECTURE / 10)?;
        minor.set(ARCHITECTURE % 10)
    }

    fn [cuDeviceCanAccessPeer](sim, can: Out<i32>, device: Ordinal, peer: Ordinal) {
        sim.device(device)?;
        sim.device(peer)?;
        can.set((device != peer).into())
    }

    fn [cuDeviceGetP2PAttribute](sim, out: Out<u32>, which: u32, device: Ordinal, peer: Ordinal) {
        sim.device(device)?;
        sim.device(peer)?;
        if device == peer {
            return Err(Code::INVALID_DEVICE);
        }
        // By `CUdevice_P2PAttribute`: rank, access, native atomics, arrays, partial atomics.
        out.set(*[0, 1, 1, 0, 0].get((which as usize).wrapping_sub(1)).ok_or(Code::INVALID_VALUE)?)
    }

    fn [cuDeviceGetByPCIBusId](sim, out: Out<Ordinal>, id: In<u8>) {
        let id = id.text()?.to_string_lossy().to_uppercase();
        // The domain and the function may be left out.
        let matches = |&device: &Ordinal| bus_id(device).contains(&id) && id.contains(&bus_id(device)[5..10]);
        out.set((0..sim.devices.len() as Ordinal).find(matches).ok_or(Code::INVALID_DEVICE)?)
    }

    fn [cuDeviceGetProperties](sim, out: Out<[u32; 14]>, device: Ordinal) {
        sim.device(device)?;
        // The fields of `CUdevprop` are the first attributes, in order.
        out.set(std::array::from_fn(|index| attribute(index as i32 + 1, device)))
    }

    fn [cuDeviceGetExecAffinitySupport](sim, out: Out<i32>, _kind: u32, device: Ordinal) {
        sim.device(device)?;
        out.set(0)
    }

    // Programs try these to learn whether the feature is there, and many a real card answers the same.
    fn [cuDeviceGetLuid cuMemGetHandleForAddressRange cuFlushGPUDirectRDMAWrites cuDeviceRegisterAsyncNotification](
        _sim,
    ) {
        Err(Code::NOT_SUPPORTED)
    }
}
