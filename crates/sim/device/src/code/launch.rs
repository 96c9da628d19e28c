//! Checking a launch and capturing its arguments.

use super::occupancy::{max_threads, resident_blocks};
use crate::boundary::In;
use crate::context::{Context, Shared};
use crate::device::{MAX_BLOCK, MAX_GRID, MAX_THREADS, MULTIPROCESSORS};
use crate::limit::{USE_A_GPU, kernel_phrase, unsupported};
use crate::state::{Sim, State, is_closed};
use crate::work::Work;
use crate::{Instance, Kernel, Limits, Program, Result, console, require};
use culprit_cuda_abi::Code;
use culprit_cuda_abi::types::{Address, Handle, Ordinal, launch_extra};
use std::any::Any;
use std::sync::{Arc, LazyLock};

/// Values of `CUlaunchAttributeID`.
pub const ATTRIBUTE_COOPERATIVE: u32 = 2;
const ATTRIBUTE_CLUSTER: u32 = 4;

static BLOCKING: LazyLock<bool> =
    LazyLock::new(|| std::env::var_os("CUDA_LAUNCH_BLOCKING").is_some_and(|on| on != "0"));

/// A launch that has passed the driver's checks.
#[derive(Clone)]
pub struct Launch {
    pub program: Arc<Program>,
    /// Which of the program's kernels.
    pub index: usize,
    pub instance: Arc<Instance>,
    pub device: Ordinal,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    /// Dynamic shared memory.
    pub shared_bytes: u32,
    /// The parameter block.
    pub arguments: Vec<u8>,
    pub cooperative: bool,
    /// The context's, when the launch was made.
    pub limits: Limits,
    shared: Arc<Shared>,
    pub(crate) function: Handle,
    pub(crate) context: Handle,
}

impl Launch {
    pub fn kernel(&self) -> &Kernel {
        &self.program.kernels[self.index]
    }

    /// Whether the kernel should give up, because its context or the process is ending.
    pub fn is_cancelled(&self) -> bool {
        self.shared.is_halted() || is_closed()
    }

    /// Freezes the context: other kernels are cancelled, and waits for unfinished work last until
    /// [`Control`](crate::Control) stops it. False if something else was first.
    pub fn halt_context(&self) -> bool {
        self.shared.halt()
    }

    /// The context's allocator for in-kernel `malloc`. On first use, `make` builds it over a start and a size.
    pub fn heap<T: Any + Send + Sync>(&self, make: impl FnOnce(Address, usize) -> T) -> Option<&T> {
        let heap = self.shared.heap.get_or_init(|| {
            let (start, bytes) = Sim::lock().reserve_heap(self.context, self.limits.heap_bytes())?;
            Some(Box::new(make(start, bytes)))
        });
        heap.as_ref()?.downcast_ref()
    }

    /// A cooperative launch needs room for all its blocks at once.
    pub(crate) fn check_residency(&self) -> Result {
        let each = || resident_blocks(self.kernel(), self.block.iter().product(), self.shared_bytes as usize);
        let fits = || self.grid.map(u64::from).iter().product::<u64>() <= u64::from(each() * MULTIPROCESSORS);
        if !self.cooperative || fits() { Ok(()) } else { Err(Code::COOPERATIVE_LAUNCH_TOO_LARGE) }
    }

    /// Ends the process if a launch attribute asks for clusters of more than one block.
    pub(crate) fn refuse_clusters(&self, id: u32, value: &[u32; 16]) {
        if id == ATTRIBUTE_CLUSTER && value[..3].iter().any(|&blocks| blocks > 1) {
            let kernel = kernel_phrase(&self.kernel().name.to_string_lossy());
            unsupported(&format!("thread block clusters in {kernel}"), USE_A_GPU);
        }
    }

    /// # Panics
    /// If the kernel has no such parameter.
    pub fn argument(&self, index: usize) -> &[u8] {
        let parameter = self.kernel().parameters[index];
        &self.arguments[parameter.offset as usize..][..parameter.size as usize]
    }
}

/// These fields are adjacent in every C struct that describes a launch.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Shape {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared_bytes: u32,
}

/// What to launch, laid out as `CUDA_KERNEL_NODE_PARAMS_v1`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct KernelParameters {
    pub function: Handle,
    pub shape: Shape,
    /// The two ways to pass arguments: `kernelParams` and `extra`.
    pub pointers: In<In<u8>>,
    pub extra: In<usize>,
}

/// `CUlaunchConfig`.
#[repr(C)]
#[derive(Clone, Copy)]
struct Configuration {
    shape: Shape,
    stream: Handle,
    attributes: In<Attribute>,
    attribute_count: u32,
}

/// `CUlaunchAttribute`.
#[repr(C)]
#[derive(Clone, Copy)]
struct Attribute {
    id: u32,
    padding: u32,
    value: [u32; 16],
}

pub fn argument_bytes(kernel: &Kernel) -> usize {
    kernel.parameters.iter().map(|parameter| parameter.offset as usize + parameter.size as usize).max().unwrap_or(0)
}

/// Whether the device has grids or blocks of this size.
pub fn within(dims: [u32; 3], most: [u32; 3]) -> bool {
    (0..3).all(|axis| (1..=most[axis]).contains(&dims[axis]))
}

impl KernelParameters {
    fn pack_arguments(self, kernel: &Kernel) -> Result<Vec<u8>> {
        let mut block = vec![0; argument_bytes(kernel)];
        require(self.pointers.is_null() || self.extra.is_null())?;
        if self.extra.is_null() {
            for (index, parameter) in kernel.parameters.iter().enumerate() {
                let (offset, size) = (parameter.offset as usize, parameter.size as usize);
                block[offset..][..size].copy_from_slice(self.pointers.at(index)?.bytes(size)?);
            }
            return Ok(block);
        }
        let (mut buffer, mut bytes) = (None, 0);
        for key in (0..).step_by(2) {
            let value = || self.extra.cast::<In<u8>>().at(key + 1);
            match self.extra.at(key)? {
                launch_extra::END => break,
                launch_extra::BUFFER_POINTER => buffer = Some(value()?),
                launch_extra::BUFFER_SIZE => bytes = value()?.cast::<usize>().get()?,
                _ => return Err(Code::INVALID_VALUE),
            }
        }
        require(bytes >= block.len())?;
        if block.is_empty() { Ok(block) } else { Ok(buffer.ok_or(Code::INVALID_VALUE)?.bytes(block.len())?.to_vec()) }
    }
}

impl State {
    pub fn prepare_launch(&mut self, context: Handle, given: KernelParameters, cooperative: bool) -> Result<Launch> {
        self.check_launch(context, given.function, given.shape, cooperative, |kernel| given.pack_arguments(kernel))
    }

    pub fn check_launch(
        &mut self,
        context: Handle,
        function: Handle,
        shape: Shape,
        cooperative: bool,
        arguments: impl FnOnce(&Kernel) -> Result<Vec<u8>>,
    ) -> Result<Launch> {
        let &mut Context { limits, device, ref shared, .. } = self.usable(context)?;
        let shared = shared.clone();
        let (handle, function) = self.function_in(context, function)?;
        let (kernel, Shape { grid, block, shared_bytes }) = (function.kernel(), shape);
        require(within(grid, MAX_GRID) && within(block, MAX_BLOCK))?;
        let threads: u32 = block.iter().product();
        require(threads <= kernel.max_threads.unwrap_or(MAX_THREADS).min(MAX_THREADS))?;
        require(kernel.required_block.is_none_or(|required| required == block))?;
        require(shared_bytes <= function.max_dynamic_shared_bytes())?;
        if threads > max_threads(kernel) {
            return Err(Code::LAUNCH_OUT_OF_RESOURCES);
        }
        function.program.require_runnable(&kernel.name);
        let launch = Launch {
            program: function.program.clone(),
            index: function.index,
            instance: function.instance.clone().ok_or(Code::INVALID_HANDLE)?,
            device,
            grid,
            block,
            shared_bytes,
            arguments: arguments(kernel)?,
            cooperative,
            limits,
            shared,
            function: handle,
            context,
        };
        launch.check_residency().map(|()| launch)
    }
}

impl Sim {
    fn launch(&mut self, parameters: KernelParameters, given: Handle, attributes: &[Attribute]) -> Result {
        let cooperative = attributes.iter().any(|one| one.id == ATTRIBUTE_COOPERATIVE && one.value[0] != 0);
        let (stream, context) = self.stream(given)?;
        let launch = self.prepare_launch(context, parameters, cooperative)?;
        attributes.iter().for_each(|one| launch.refuse_clusters(one.id, &one.value));
        self.submit_launch(launch, stream)
    }

    pub fn submit_launch(&mut self, launch: Launch, stream: Handle) -> Result {
        let context = launch.context;
        // A card empties the buffer at every launch. Waiting until it matters keeps the order of output repeatable.
        self.flush_console = console::pending_bytes() > launch.limits.printf_bytes() / 2;
        let Some(work) = self.capture(stream, Work::Kernel(Arc::new(launch)))? else { return Ok(()) };
        let ticket = self.enqueue(stream, work, None);
        self.advance();
        if *BLOCKING { self.wait(context, &[ticket]) } else { self.wait_for_room(stream, context) }
    }
}

exports! {
    fn [cuLaunchKernel cuLaunchKernel_ptsz](
        sim, function: Handle, grid_x: u32, grid_y: u32, grid_z: u32, x: u32, y: u32, z: u32, shared_bytes: u32,
        given: Handle, pointers: In<In<u8>>, extra: In<usize>,
    ) {
        let shape = Shape { grid: [grid_x, grid_y, grid_z], block: [x, y, z], shared_bytes };
        sim.launch(KernelParameters { function, shape, pointers, extra }, given, &[])
    }

    fn [cuLaunchCooperativeKernel cuLaunchCooperativeKernel_ptsz](
        sim, function: Handle, grid_x: u32, grid_y: u32, grid_z: u32, x: u32, y: u32, z: u32, shared_bytes: u32,
        given: Handle, pointers: In<In<u8>>,
    ) {
        let shape = Shape { grid: [grid_x, grid_y, grid_z], block: [x, y, z], shared_bytes };
        let cooperative = Attribute { id: ATTRIBUTE_COOPERATIVE, padding: 0, value: [1; 16] };
        sim.launch(KernelParameters { function, shape, pointers, extra: In::NULL }, given, &[cooperative])
    }

    fn [cuLaunchKernelEx cuLaunchKernelEx_ptsz](
        sim, configuration: In<Configuration>, function: Handle, pointers: In<In<u8>>, extra: In<usize>,
    ) {
        let Configuration { shape, stream, attributes, attribute_count } = configuration.get()?;
        let attributes = attributes.all(attribute_count as usize)?;
        sim.launch(KernelParameters { function, shape, pointers, extra }, stream, &attributes)
    }
}
