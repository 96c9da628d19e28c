//! A device for tests: one arena, in which every buffer is a span of its own with a gap after it.

use culprit_sim_interpreter::{Heap, Host, Launch, Memory, Module, Program, Span, Stop};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8};
use std::sync::{Arc, Mutex, OnceLock};

const BASE: u64 = 0x7000_0000_0000;

struct Buffer {
    start: u64,
    bytes: u64,
    storage: Vec<u128>,
    host: usize,
}

#[derive(Default)]
pub struct Device {
    buffers: Mutex<Vec<Buffer>>,
    heap: OnceLock<Heap>,
    pub output: Mutex<String>,
    pub assertions: Mutex<Vec<String>>,
    pub cancel: AtomicBool,
    pub stack_limit: Option<u32>,
}

/// Plain data, of which any bits are a value.
pub trait Plain: Copy + Default {}

impl Plain for u8 {}
impl Plain for u32 {}
impl Plain for i32 {}
impl Plain for u64 {}
impl Plain for f32 {}

impl Device {
    pub fn zeroed(&self, bytes: usize) -> u64 {
        let mut buffers = self.buffers.lock().unwrap();
        let start = buffers.last().map_or(BASE, |last| (last.start + last.bytes + 4096).next_multiple_of(4096));
        let mut storage = vec![0; bytes.div_ceil(16)];
        buffers.push(Buffer { start, bytes: bytes as u64, host: storage.as_mut_ptr() as usize, storage });
        start
    }

    pub fn upload<T: Plain>(&self, values: &[T]) -> u64 {
        let address = self.zeroed(size_of_val(values));
        self.write(address, values);
        address
    }

    fn host(&self, address: u64, bytes: usize) -> *mut u8 {
        let span = self.span(address).expect("the address is mapped");
        assert!(address + bytes as u64 <= span.start + span.bytes);
        span.host.wrapping_add((address - span.start) as usize)
    }

    pub fn write<T: Plain>(&self, address: u64, values: &[T]) {
        // SAFETY: `host` checked the range.
        unsafe { self.host(address, size_of_val(values)).copy_from(values.as_ptr().cast(), size_of_val(values)) }
    }

    pub fn read<T: Plain>(&self, address: u64, count: usize) -> Vec<T> {
        let (mut values, bytes) = (vec![T::default(); count], count * size_of::<T>());
        // SAFETY: `host` checked the range, and any bits make a `T`.
        unsafe { self.host(address, bytes).copy_to(values.as_mut_ptr().cast(), bytes) }
        values
    }

    /// A byte that may be used while a kernel runs.
    pub fn flag(&self, address: u64) -> &AtomicU8 {
        // SAFETY: `host` checked it, and buffers live as long as the device.
        unsafe { AtomicU8::from_ptr(self.host(address, 1)) }
    }

    pub fn load(&self, texts: &[&str]) -> Module {
        let program = Arc::new(Program::link(texts.iter().map(|&text| text.into()).collect()).unwrap());
        let addresses = program.variables().iter().map(|variable| self.zeroed(variable.bytes as usize)).collect();
        Module::load(program, addresses, self).unwrap()
    }

    /// Each argument is cut to its parameter's size.
    pub fn run(&self, module: &Module, name: &str, shape: Shape, arguments: &[u64]) -> Result<(), Stop> {
        let kernel = module.program().find_kernel(name).unwrap_or_else(|| panic!("no kernel is named {name}"));
        let parameters = &module.program().kernels()[kernel.0].parameters;
        assert_eq!(parameters.len(), arguments.len(), "{name}");
        let mut bytes = Vec::new();
        for (parameter, argument) in parameters.iter().zip(arguments) {
            bytes.resize(parameter.offset as usize, 0);
            bytes.extend(&argument.to_le_bytes()[..parameter.bytes as usize]);
        }
        let Shape { grid, block, dynamic_shared_bytes, cooperative } = shape;
        module.launch(&Launch { kernel, grid, block, dynamic_shared_bytes, arguments: &bytes, cooperative }, self)
    }
}

#[derive(Clone, Copy)]
pub struct Shape {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub dynamic_shared_bytes: u32,
    pub cooperative: bool,
}

pub fn line(blocks: u32, threads: u32) -> Shape {
    Shape { grid: [blocks, 1, 1], block: [threads, 1, 1], dynamic_shared_bytes: 0, cooperative: false }
}

// SAFETY: a buffer's storage neither moves nor goes away while the device lives.
unsafe impl Memory for Device {
    fn span(&self, address: u64) -> Option<Span> {
        let buffers = self.buffers.lock().unwrap();
        let buffer = buffers.iter().find(|buffer| address.wrapping_sub(buffer.start) < buffer.bytes)?;
        Some(Span { start: buffer.start, bytes: buffer.bytes, host: buffer.host as *mut u8, writable: true })
    }
}

impl Host for Device {
    fn print(&self, text: &[u8]) {
        self.output.lock().unwrap().push_str(&String::from_utf8_lossy(text));
    }

    fn print_assertion(&self, line: &str) {
        self.assertions.lock().unwrap().push(line.into());
    }

    fn heap(&self) -> Option<&Heap> {
        Some(self.heap.get_or_init(|| Heap::new(self.zeroed(Heap::DEFAULT_BYTES as usize), Heap::DEFAULT_BYTES)))
    }

    fn stack_limit(&self) -> u32 {
        self.stack_limit.unwrap_or(1024)
    }

    fn cancelled(&self) -> bool {
        self.cancel.load(Relaxed)
    }
}
