//! Functions, which belong to a context, and kernels, which do not.

use super::module::Api;
use super::occupancy::max_threads;
use super::staged::Staged;
use crate::boundary::Out;
use crate::device::{ARCHITECTURE, SHARED_BYTES, SHARED_BYTES_OPT_IN};
use crate::{Instance, Kernel, Program, Result, require};
use culprit_cuda_abi::Code;
use culprit_cuda_abi::types::{Handle, Ordinal, function_attribute as attribute};
use std::ffi::c_char;
use std::sync::Arc;

/// The values of `CUfunction_attribute` that only the simulator needs.
const CONSTANT_BYTES: i32 = 2;
const LOCAL_BYTES: i32 = 3;
const PTX_VERSION: i32 = 5;
const BINARY_VERSION: i32 = 6;
const SHARED_CARVEOUT: i32 = 9;
const FIRST_CLUSTER_SETTING: i32 = 11;
const LAST_ATTRIBUTE: i32 = 15;

const LOADED: u32 = 1;

/// A `CUfunction` or a `CUkernel`.
#[derive(Clone)]
pub struct Function {
    pub unit: Handle,
    pub program: Arc<Program>,
    pub index: usize,
    /// Null for a kernel.
    pub context: Handle,
    /// `None` for a kernel.
    pub instance: Option<Arc<Instance>>,
    pub settings: Settings,
    pub staged: Staged,
}

/// The attributes that the program has set.
#[derive(Clone, Copy, Default)]
pub struct Settings {
    max_dynamic_shared_bytes: Option<u32>,
    carveout: Option<i32>,
}

impl Function {
    pub fn kernel(&self) -> &Kernel {
        &self.program.kernels[self.index]
    }

    pub fn max_dynamic_shared_bytes(&self) -> u32 {
        let default = || SHARED_BYTES.saturating_sub(self.kernel().resources.static_shared_bytes);
        self.settings.max_dynamic_shared_bytes.unwrap_or_else(default)
    }

    fn attribute(&self, which: i32) -> Result<u32> {
        let kernel = self.kernel();
        let constants = self.program.variables.iter().filter(|variable| variable.constant);
        require((0..=LAST_ATTRIBUTE).contains(&which))?;
        Ok(match which {
            attribute::MAX_THREADS_PER_BLOCK => max_threads(kernel),
            attribute::STATIC_SHARED_BYTES => kernel.resources.static_shared_bytes,
            attribute::REGISTERS => kernel.resources.registers,
            attribute::MAX_DYNAMIC_SHARED_BYTES => self.max_dynamic_shared_bytes(),
            CONSTANT_BYTES => constants.map(|variable| variable.bytes as u32).sum(),
            LOCAL_BYTES => kernel.resources.local_bytes,
            PTX_VERSION => self.program.architecture,
            BINARY_VERSION => ARCHITECTURE,
            SHARED_CARVEOUT => self.settings.carveout.unwrap_or(-1) as u32,
            _ => 0,
        })
    }

    fn set_attribute(&mut self, which: i32, value: i32) -> Result {
        let shared_bytes = (value as u32).saturating_add(self.kernel().resources.static_shared_bytes);
        match which {
            attribute::MAX_DYNAMIC_SHARED_BYTES if shared_bytes <= SHARED_BYTES_OPT_IN => {
                self.settings.max_dynamic_shared_bytes = Some(value as u32);
            }
            SHARED_CARVEOUT if (-1..=100).contains(&value) => self.settings.carveout = Some(value),
            // A kernel that relies on its cluster is reported when it does.
            FIRST_CLUSTER_SETTING..=LAST_ATTRIBUTE => {}
            _ => return Err(Code::INVALID_VALUE),
        }
        Ok(())
    }

    fn parameter(&self, index: usize, offset: Out<usize>, bytes: Out<usize>) -> Result {
        let parameter = self.kernel().parameters.get(index).ok_or(Code::INVALID_VALUE)?;
        bytes.offer(parameter.size as usize);
        offset.set(parameter.offset as usize)
    }
}

exports! {
    fn [cuFuncGetModule](sim, out: Out<Handle>, function: Handle) {
        out.set(sim.modules.function(function, Api::Module)?.unit)
    }

    fn [cuKernelGetLibrary](sim, out: Out<Handle>, kernel: Handle) {
        out.set(sim.modules.function(kernel, Api::Library)?.unit)
    }

    fn [cuFuncGetName](sim, out: Out<*const c_char>, function: Handle) {
        out.set(sim.modules.function(function, Api::Module)?.kernel().name.as_ptr())
    }

    fn [cuKernelGetName](sim, out: Out<*const c_char>, kernel: Handle) {
        out.set(sim.modules.function(kernel, Api::Library)?.kernel().name.as_ptr())
    }

    fn [cuFuncGetParamInfo](sim, function: Handle, index: usize, offset: Out<usize>, bytes: Out<usize>) {
        sim.modules.function(function, Api::Module)?.parameter(index, offset, bytes)
    }

    fn [cuKernelGetParamInfo](sim, kernel: Handle, index: usize, offset: Out<usize>, bytes: Out<usize>) {
        sim.modules.function(kernel, Api::Library)?.parameter(index, offset, bytes)
    }

    fn [cuFuncGetAttribute](sim, out: Out<u32>, which: i32, function: Handle) {
        out.set(sim.modules.function(function, Api::Module)?.attribute(which)?)
    }

    fn [cuKernelGetAttribute](sim, out: Out<u32>, which: i32, kernel: Handle, device: Ordinal) {
        sim.device(device)?;
        out.set(sim.modules.function(kernel, Api::Library)?.attribute(which)?)
    }

    fn [cuFuncSetAttribute](sim, function: Handle, which: i32, value: i32) {
        sim.modules.function(function, Api::Module)?.set_attribute(which, value)
    }

    fn [cuKernelSetAttribute](sim, which: i32, value: i32, handle: Handle, device: Ordinal) {
        sim.device(device)?;
        let kernel = sim.modules.function(handle, Api::Library)?;
        kernel.set_attribute(which, value)?;
        let (library, index) = (kernel.unit, kernel.index);
        let loaded = sim.modules.functions_of_kernel(library, index);
        loaded.into_iter().try_for_each(|one| sim.modules.function(one, Api::Module)?.set_attribute(which, value))
    }

    fn [cuFuncSetCacheConfig cuFuncSetSharedMemConfig](sim, function: Handle, preference: u32) {
        sim.modules.function(function, Api::Module)?;
        require(preference <= 3)
    }

    fn [cuKernelSetCacheConfig](sim, kernel: Handle, preference: u32, device: Ordinal) {
        sim.device(device)?;
        sim.modules.function(kernel, Api::Library)?;
        require(preference <= 3)
    }

    fn [cuFuncIsLoaded](sim, out: Out<u32>, function: Handle) {
        sim.modules.function(function, Api::Module)?;
        out.set(LOADED)
    }

    fn [cuFuncLoad](sim, function: Handle) {
        sim.modules.function(function, Api::Module).map(drop)
    }
}
