//! Modules, and the names and parameters of their kernels.

use super::unknown::Gaps;
use crate::driver::{self, cuda};
use crate::invocation::Invocation;
use crate::process::Process;
use culprit_cuda_abi::launch::Parameter;
use culprit_cuda_abi::types::{Handle, function_attribute};
use culprit_cuda_abi::{Call, Code, answer};
use culprit_journal::event::{Event, Kernel};
use culprit_os::sync::{Mutex, RwLock};
use std::collections::HashMap;
use std::ffi::CStr;
use std::sync::Arc;

#[derive(Default)]
pub struct Kernels {
    /// The kernels that the journal has been told of. Handles are reused, so any unloading empties this.
    layouts: RwLock<HashMap<Handle, Arc<[Parameter]>>>,
    /// The names that the program asked for, kept only when the driver is too old to give them back.
    names: Mutex<HashMap<Handle, String>>,
    /// The shared memory mode that the program has given each function, for a driver that does not give it back.
    shared_modes: Mutex<HashMap<Handle, i32>>,
    pub gaps: Gaps,
}

impl Kernels {
    /// A kernel's parameters, announcing the kernel on first sight. Empty when the driver cannot tell.
    pub fn layout(&self, process: &Process, handle: Handle) -> Arc<[Parameter]> {
        if let Some(layout) = self.layouts.read().get(&handle) {
            return layout.clone();
        }
        let mut kernel = driver::relaxed(|| describe(handle));
        if let Some(name) = self.names.lock().get(&handle) {
            kernel.name.clone_from(name);
        }
        let (known, layout) = (!kernel.name.is_empty(), Arc::from(kernel.parameters.as_deref().unwrap_or_default()));
        process.recorder.note(None, Event::Kernel(kernel));
        if known {
            self.layouts.write().insert(handle, Arc::clone(&layout));
        }
        layout
    }

    /// Mangled, or empty.
    pub fn name(&self, handle: Handle) -> String {
        let asked = self.names.lock().get(&handle).cloned();
        asked.unwrap_or_else(|| driver::relaxed(|| describe(handle)).name)
    }

    pub fn shared_mode(&self, function: Handle) -> Option<i32> {
        self.shared_modes.lock().get(&function).copied()
    }

    pub fn forget(&self) {
        self.layouts.write().clear();
    }
}

/// A launch takes either a `CUfunction` or a `CUkernel`, and each has its own calls, which refuse the other.
fn describe(handle: Handle) -> Kernel {
    // SAFETY: the program is about to launch this handle, the pointers are to locals, and a name ends in a null.
    unsafe {
        let as_function = answer(|name| cuda().cuFuncGetName(name, handle));
        let name = as_function.or_else(|_| answer(|name| cuda().cuKernelGetName(name, handle)));
        let Some(name) = name.ok().filter(|name| !name.is_null()) else {
            return Kernel { handle, name: String::new(), parameters: None };
        };
        let mut parameters = Vec::new();
        let end = loop {
            let (index, mut offset, mut bytes) = (parameters.len(), 0, 0);
            let found = match as_function {
                Ok(_) => cuda().cuFuncGetParamInfo(handle, index, &mut offset, &mut bytes),
                Err(_) => cuda().cuKernelGetParamInfo(handle, index, &mut offset, &mut bytes),
            };
            match found {
                Ok(()) => parameters.push(Parameter { offset: offset as u32, bytes: bytes as u32 }),
                Err(code) => break code,
            }
        };
        let name = CStr::from_ptr(name).to_string_lossy().into_owned();
        Kernel { handle, name, parameters: (end == Code::INVALID_VALUE).then_some(parameters) }
    }
}

pub fn load(process: &'static Process, invocation: &Invocation) -> Code {
    let loaded = || Event::ModuleLoaded { file: invocation.module_file() };
    invocation.forward_then(|| process.recorder.record(Some(invocation.call), loaded()))
}

pub fn unload(process: &'static Process, invocation: &Invocation) -> Code {
    process.kernels.forget();
    let code = invocation.forward();
    process.kernels.forget();
    code
}

pub fn get_function(process: &'static Process, invocation: &Invocation) -> Code {
    let code = invocation.forward();
    if code.is_ok()
        && driver::function(Call::cuFuncGetName).is_none()
        && let Some(name) = invocation.string(2)
    {
        process.kernels.names.lock().insert(invocation.output(), name);
    }
    code
}

pub fn get_kernels_function(process: &'static Process, invocation: &Invocation) -> Code {
    let [_, kernel, ..] = invocation.words;
    invocation.forward_then(|| relate(process, invocation.output(), kernel))
}

/// Notes that `function` is a library's `kernel` in some context, and so has its name and its code.
pub fn relate(process: &Process, function: Handle, kernel: Handle) {
    process.images.relate(function, kernel);
    let mut names = process.kernels.names.lock();
    if let Some(name) = names.get(&kernel).cloned() {
        names.insert(function, name);
    }
}

pub fn set_attribute(process: &'static Process, invocation: &Invocation) -> Code {
    let ([function, attribute, value, ..], code) = (invocation.words, invocation.forward());
    if code.is_ok() && attribute as i32 == function_attribute::SHARED_MEMORY_MODE {
        process.kernels.shared_modes.lock().insert(function, value as i32);
    }
    code
}
