//! Launches. The dimensions reach the driver as they were given, so that it refuses and records a bad one.

use super::properties::attribute;
use crate::boundary::{In, Out, Word};
use crate::release::{self, Release};
use crate::{Result, context, registry};
use culprit_cuda_abi::Code;
use culprit_cuda_abi::types::device_attribute::{MAX_BLOCK_DIMS, MAX_GRID_DIMS, MAX_THREADS_PER_BLOCK};
use culprit_cuda_abi::types::{Address, Handle, LaunchConfig};
use std::cell::Cell;
use std::mem::ManuallyDrop;

const MISSING_CONFIGURATION: Code = Code(52);

#[repr(C)]
#[derive(Clone, Copy)]
struct Dim3([u32; 3]);

/// What stands between `<<<` and `>>>`.
#[repr(C)]
#[derive(Clone, Copy)]
struct Shape {
    grid: Dim3,
    block: Dim3,
    shared_bytes: usize,
    stream: Handle,
}

/// `cudaLaunchConfig_t` with a [`Shape`], and `CUlaunchConfig` with the driver's narrower form of it.
#[repr(C)]
#[derive(Clone, Copy)]
struct Configuration<S> {
    shape: S,
    attributes: Word,
    attribute_count: u32,
}

/// Shapes nest when a kernel's argument launches another kernel.
struct Pushed {
    shape: Shape,
    outer: Option<Box<Pushed>>,
}

thread_local! {
    /// It has no destructor, so that exit handlers can launch. It is empty between launches.
    static PUSHED: ManuallyDrop<Cell<Option<Box<Pushed>>>> = const { ManuallyDrop::new(Cell::new(None)) };
}

impl Shape {
    fn for_driver(self) -> LaunchConfig {
        let shared_bytes = self.shared_bytes.try_into().unwrap_or(u32::MAX);
        LaunchConfig { grid: self.grid.0, block: self.block.0, shared_bytes, stream: self.stream }
    }

    fn fits_device(self) -> Result<bool> {
        let device = context::device()?;
        let within = |size: u32, limit| attribute(limit, device).is_ok_and(|most| (1..=most as u32).contains(&size));
        let fits = |dims: Dim3, limits: [i32; 3]| dims.0.into_iter().zip(limits).all(|(size, most)| within(size, most));
        let dims_fit = fits(self.grid, MAX_GRID_DIMS) && fits(self.block, MAX_BLOCK_DIMS);
        Ok(dims_fit && within(self.block.0.iter().product(), MAX_THREADS_PER_BLOCK))
    }

    /// Before CUDA 13, impossible dimensions have a code of their own.
    fn outcome(self, result: Result) -> Result {
        if result == Err(Code::INVALID_VALUE) && release::newest() < Release::Cuda13 && !self.fits_device()? {
            return Err(Code::INVALID_CONFIGURATION);
        }
        result
    }
}

impl Configuration<Shape> {
    fn for_driver(self) -> Configuration<LaunchConfig> {
        let Self { shape, attributes, attribute_count } = self;
        Configuration { shape: shape.for_driver(), attributes, attribute_count }
    }
}

exports! {
    fn [__cudaPushCallConfiguration](grid: Dim3, block: Dim3, shared_bytes: usize, stream: Handle) {
        let shape = Shape { grid, block, shared_bytes, stream };
        PUSHED.with(|top| top.set(Some(Box::new(Pushed { shape, outer: top.take() }))));
        Ok(())
    }

    fn [__cudaPopCallConfiguration](grid: Out<Dim3>, block: Out<Dim3>, shared_bytes: Out<usize>, stream: Out<Handle>) {
        let Pushed { shape, outer } = *PUSHED.with(|top| top.take()).ok_or(MISSING_CONFIGURATION)?;
        PUSHED.with(|top| top.set(outer));
        grid.set(shape.grid)?;
        block.set(shape.block)?;
        shared_bytes.set(shape.shared_bytes)?;
        stream.set(shape.stream)
    }

    /// nvcc's stub asks once, ignores a failure, and uses the answer only to launch. So loading is left to the launch.
    fn [__cudaGetKernel](out: Out<Address>, host: Address) {
        out.set(host)
    }

    fn [cudaLaunchKernel cudaLaunchKernel_ptsz __cudaLaunchKernel __cudaLaunchKernel_ptsz](
        host: Address, grid: Dim3, block: Dim3, arguments: Word, shared_bytes: usize, stream: Handle,
    ) {
        let (kernel, shape) = (registry::kernel(host)?, Shape { grid, block, shared_bytes, stream });
        let LaunchConfig { grid: [gx, gy, gz], block: [x, y, z], shared_bytes, .. } = shape.for_driver();
        shape.outcome(cu!(cuLaunchKernel(kernel, gx, gy, gz, x, y, z, shared_bytes, stream, arguments, 0)))
    }

    fn [cudaLaunchCooperativeKernel cudaLaunchCooperativeKernel_ptsz](
        host: Address, grid: Dim3, block: Dim3, arguments: Word, shared_bytes: usize, stream: Handle,
    ) {
        let (kernel, shape) = (registry::kernel(host)?, Shape { grid, block, shared_bytes, stream });
        let LaunchConfig { grid: [gx, gy, gz], block: [x, y, z], shared_bytes, .. } = shape.for_driver();
        shape.outcome(cu!(cuLaunchCooperativeKernel(kernel, gx, gy, gz, x, y, z, shared_bytes, stream, arguments)))
    }

    fn [cudaLaunchKernelExC cudaLaunchKernelExC_ptsz](given: In<Configuration<Shape>>, host: Address, arguments: Word) {
        let given = given.get()?;
        given.shape.outcome(cu!(cuLaunchKernelEx(&given.for_driver(), registry::kernel(host)?, arguments, 0)))
    }

    fn [cudaOccupancyMaxActiveClusters](out: Word, host: Address, given: In<Configuration<Shape>>) {
        cu!(cuOccupancyMaxActiveClusters(out, registry::function(host)?, &given.get()?.for_driver()))
    }

    fn [cudaOccupancyMaxPotentialClusterSize](out: Word, host: Address, given: In<Configuration<Shape>>) {
        cu!(cuOccupancyMaxPotentialClusterSize(out, registry::function(host)?, &given.get()?.for_driver()))
    }
}
