//! Runs one launch on the engine.

use crate::memory::Mappings;
use crate::{fault, texture};
use culprit_os::sync::Mutex;
use culprit_sim_device::limit::{USE_A_GPU, kernel_phrase, unsupported};
use culprit_sim_device::{Control, DeviceMemory, Launch, MULTIPROCESSORS, console};
use culprit_sim_interpreter::{self as engine, Heap, Host, KernelId, Memory, Module, Stop, Texture, Unsupported};
use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

struct Device<'a> {
    launch: &'a Launch,
    memory: DeviceMemory,
    /// The memory and the textures that the launch has used.
    mappings: Mutex<Mappings>,
    textures: Mutex<HashMap<u64, Option<Arc<Texture>>>>,
    failed_assertions: AtomicUsize,
}

pub fn run(launch: &Launch, memory: DeviceMemory, control: &Control) {
    static LAUNCHES: AtomicU64 = AtomicU64::new(1);
    let number = LAUNCHES.fetch_add(1, Ordering::Relaxed);
    let module: &Module = launch.instance.code.downcast_ref().expect("only a program with PTX is launched");
    let request = engine::Launch {
        kernel: KernelId(launch.index),
        grid: launch.grid,
        block: launch.block,
        dynamic_shared_bytes: launch.shared_bytes,
        arguments: &launch.arguments,
        cooperative: launch.cooperative,
    };
    let (mappings, textures, failed_assertions) = Default::default();
    let device = Device { launch, memory, mappings, textures, failed_assertions };
    match module.launch(&request, &device) {
        Ok(()) => {}
        Err(Stop::Cancelled) => _ = launch.halt_context(),
        Err(Stop::Fault(fault)) => {
            let threads = device.failed_assertions.into_inner().max(1);
            fault::raise(&fault::Crash { fault: &fault, launch, number, threads }, control);
        }
        Err(Stop::Unsupported(Unsupported { what, kernel })) => {
            unsupported(&format!("{what} in {}", kernel_phrase(&kernel)), USE_A_GPU)
        }
    }
}

// SAFETY: `mappings` keeps every span mapped, and outlives the launch.
unsafe impl Memory for Device<'_> {
    fn span(&self, address: u64) -> Option<engine::Span> {
        let mut mappings = self.mappings.lock();
        mappings.span(address).or_else(|| {
            let mapping = self.memory.mapping(address)?;
            // A larger mapping at the same start lies in the same window, so replacing the old one keeps that too.
            mappings.0.insert(mapping.start, mapping);
            mappings.span(address)
        })
    }
}

impl Host for Device<'_> {
    fn print(&self, text: &[u8]) {
        console::print(text, self.launch.limits.printf_bytes());
    }

    fn print_assertion(&self, line: &str) {
        self.failed_assertions.fetch_add(1, Ordering::Relaxed);
        console::print_error(line);
    }

    fn heap(&self) -> Option<&Heap> {
        self.launch.heap(|start, bytes| Heap::new(start, bytes as u64))
    }

    fn texture(&self, handle: u64) -> Option<Arc<Texture>> {
        let find = || texture::for_engine(&self.memory.texture(handle)?).map(Arc::new);
        self.textures.lock().entry(handle).or_insert_with(find).clone()
    }

    fn stack_limit(&self) -> u32 {
        self.launch.limits.stack_bytes() as u32
    }

    fn multiprocessors(&self) -> u32 {
        MULTIPROCESSORS
    }

    fn cancelled(&self) -> bool {
        self.launch.is_cancelled()
    }
}
