//! PTX, as the simulator loads and runs it. Device memory lies between pages that kill whoever touches them.

use super::ptx::BUFFER;
use culprit_sim_interpreter::{Heap, Host, KernelId, Launch, Memory, Module, Program, Span};
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

/// The arguments point into the first part, the variables take the second, and the heap the third.
const PART: u64 = 1 << 20;
const DEVICE_BYTES: usize = 3 * PART as usize;
const GUARD_GAP_BYTES: usize = 1 << 30;
/// The driver refuses a launch that needs more.
const MOST_SHARED_BYTES: u32 = 228 << 10;
const MOST_TURNS: u32 = 3;

struct Device {
    /// Of the guard gap before the memory.
    start: usize,
    heap: Heap,
    turns: AtomicU32,
}

impl Device {
    fn new() -> Self {
        let (bytes, flags) = (DEVICE_BYTES + 2 * GUARD_GAP_BYTES, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: the mapping is new, and the part that is opened lies inside it.
        let start = unsafe {
            let start = libc::mmap(std::ptr::null_mut(), bytes, libc::PROT_NONE, flags, -1, 0);
            assert_ne!(start, libc::MAP_FAILED);
            assert_eq!(libc::mprotect(start.add(GUARD_GAP_BYTES), DEVICE_BYTES, libc::PROT_READ | libc::PROT_WRITE), 0);
            start as usize
        };
        Self { start, heap: Heap::new(BUFFER + 2 * PART, PART), turns: AtomicU32::new(0) }
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and no launch outlives the device.
        unsafe { libc::munmap(self.start as _, DEVICE_BYTES + 2 * GUARD_GAP_BYTES) };
    }
}

// SAFETY: the span stays mapped for as long as the device lives.
unsafe impl Memory for Device {
    fn span(&self, address: u64) -> Option<Span> {
        let (bytes, host) = (DEVICE_BYTES as u64, (self.start + GUARD_GAP_BYTES) as *mut u8);
        (address.wrapping_sub(BUFFER) < bytes).then_some(Span { start: BUFFER, bytes, host, writable: true })
    }
}

impl Host for Device {
    fn print(&self, _: &[u8]) {}

    fn print_assertion(&self, _: &str) {}

    fn heap(&self) -> Option<&Heap> {
        Some(&self.heap)
    }

    /// A kernel is free never to end.
    fn cancelled(&self) -> bool {
        self.turns.fetch_add(1, Relaxed) >= MOST_TURNS
    }
}

fn place_variables(program: &Program) -> Option<Vec<u64>> {
    let mut end = BUFFER + PART;
    let place = |variable: &culprit_sim_interpreter::Variable| {
        let start = end.next_multiple_of(variable.alignment);
        end = start.checked_add(variable.bytes).filter(|end| *end <= BUFFER + 2 * PART)?;
        Some(start)
    };
    program.variables().iter().map(place).collect()
}

pub fn run(bytes: &[u8]) {
    let Ok(program) = Program::link(vec![String::from_utf8_lossy(bytes).into_owned()]).map(Arc::new) else { return };
    let Some((first, addresses)) = program.kernels().first().zip(place_variables(&program)) else { return };
    let (device, kernel) = (Device::new(), KernelId(0));
    let Ok(module) = Module::load(program.clone(), addresses, &device) else { return };
    module.limits(kernel);
    if program.resources(kernel).static_shared_bytes > MOST_SHARED_BYTES {
        return;
    }
    let mut arguments = vec![0; first.parameter_bytes as usize + 8];
    for parameter in &first.parameters {
        let value = if parameter.bytes >= 8 { BUFFER } else { 5 };
        arguments[parameter.offset as usize..][..8].copy_from_slice(&value.to_le_bytes());
    }
    arguments.truncate(first.parameter_bytes as usize);
    // One warp is full and one is not.
    let (grid, block) = ([1; 3], [40, 1, 1]);
    let launch = Launch { kernel, grid, block, dynamic_shared_bytes: 256, arguments: &arguments, cooperative: true };
    let _ = module.launch(&launch, &device);
}
