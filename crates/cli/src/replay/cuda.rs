//! The driver, as an ordinary program uses it.

use crate::library::Library;
use anyhow::{Context, Result, anyhow};
use culprit_cuda_abi::types::*;
use culprit_cuda_abi::{Code, ptx};
use culprit_replay::Memory;
use culprit_report::recipe::Trial;
use std::ffi::{CStr, CString, c_void};
use std::ops::Range;

/// Room for the most argument bytes that a kernel can take.
const ARGUMENT_BYTES: usize = 32 << 10;
const DEFAULT_SHARED_BYTES: u32 = 48 << 10;
const PTX_INPUT: u64 = 1;

pub struct Cuda(Library);

/// A pointer, as an argument of a call.
pub fn at<T: ?Sized>(pointer: *const T) -> u64 {
    pointer.cast::<c_void>() as u64
}

impl Cuda {
    pub fn open() -> Result<Self> {
        let cuda = Self(Library::open("libcuda.so.1")?);
        // SAFETY: the pointer is to a local.
        unsafe {
            cuda.call(c"cuInit", &[0])?;
            let context = cuda.ask(c"cuDevicePrimaryCtxRetain", &[0])?;
            cuda.call(c"cuCtxSetCurrent", &[context])?;
        }
        Ok(cuda)
    }

    /// # Safety
    /// The function takes these integers and pointers, which are valid for it.
    unsafe fn call(&self, name: &CStr, arguments: &[u64]) -> Result<()> {
        // SAFETY: the caller's promise.
        let code = unsafe { self.raw(name, arguments) }.with_context(|| format!("the driver has no {name:?}"))?;
        code.ok().map_err(|code| anyhow!("{} failed: {code}", name.to_string_lossy()))
    }

    /// # Safety
    /// As for [`Self::call`]. In C's calling convention, arguments past a function's own do no harm.
    unsafe fn raw(&self, name: &CStr, arguments: &[u64]) -> Option<Code> {
        type Function = unsafe extern "C" fn(u64, u64, u64, u64, u64, u64, u64, u64, u64, u64, u64) -> Code;
        let [a, b, c, d, e, f, g, h, i, j, k] = std::array::from_fn(|index| arguments.get(index).copied().unwrap_or(0));
        // SAFETY: the caller's promise, and null becomes `None`.
        unsafe {
            Some(std::mem::transmute::<*mut c_void, Option<Function>>(self.0.symbol(name))?(
                a, b, c, d, e, f, g, h, i, j, k,
            ))
        }
    }

    /// # Safety
    /// As for [`Self::call`], of a function that answers through one more argument before these.
    unsafe fn ask(&self, name: &CStr, arguments: &[u64]) -> Result<u64> {
        let mut answer = 0u64;
        // SAFETY: the caller's promise.
        unsafe { self.call(name, &[&[at(&raw mut answer)], arguments].concat()) }.map(|()| answer)
    }

    /// Calls a function of `culprit.h`.
    ///
    /// # Safety
    /// As for [`Self::call`].
    pub unsafe fn tell(&self, name: &CStr, arguments: &[u64]) {
        // SAFETY: the caller's promise. What these functions leave in the result's register is not looked at.
        unsafe { self.raw(name, arguments) };
    }

    /// Whether the driver gave just these addresses.
    pub fn reserve(&self, range: &Range<u64>) -> Result<bool> {
        // SAFETY: the address is only a hint.
        Ok(unsafe { self.ask(c"cuMemAddressReserve", &[range.end - range.start, 0, range.start, 0]) }? == range.start)
    }

    /// Puts zeroes at reserved addresses.
    pub fn map(&self, range: &Range<u64>) -> Result<()> {
        let (bytes, location) = (range.end - range.start, Location::device(0));
        let properties = PhysicalProperties { kind: ALLOCATION_TYPE_PINNED, handle_types: 0, location, rest: [0; 2] };
        let access = Access { location, flags: ACCESS_READ_WRITE };
        // SAFETY: the pointers are to locals, and the driver checks the range.
        unsafe {
            let physical = self.ask(c"cuMemCreate", &[bytes, at(&properties), 0])?;
            self.call(c"cuMemMap", &[range.start, bytes, 0, physical, 0])?;
            self.call(c"cuMemSetAccess", &[range.start, bytes, at(&access), 1])?;
            self.call(c"cuMemsetD8_v2", &[range.start, 0, bytes])
        }
    }

    pub fn load(&self, texts: Vec<String>, symbol: &str) -> Result<Handle> {
        let (symbol, mut module, mut image, mut linker) = (CString::new(symbol)?, 0u64, 0u64, 0u64);
        // `arguments` makes them from the text's address and size.
        let compile = |name: &CStr, text: &str, arguments: &dyn Fn(u64, u64) -> Vec<u64>| {
            let attempt = |text: &str| {
                // SAFETY: the text ends in a null, and the other pointers are to locals.
                let code = unsafe { self.raw(name, &arguments(at(text), text.len() as u64)) };
                code.unwrap_or(Code::NOT_SUPPORTED).ok().map_err(|code| (code, String::new()))
            };
            ptx::load_for_driver(&format!("{text}\0"), attempt)
                .map_err(|(code, _)| anyhow!("{} failed: {code}", name.to_string_lossy()))
        };
        // SAFETY: the strings end in nulls, and the other pointers are to locals.
        unsafe {
            if let [text] = &texts[..] {
                let out = at(&raw mut module);
                compile(c"cuModuleLoadData", text, &|text, _| vec![out, text])?;
            } else {
                self.call(c"cuLinkCreate_v2", &[0, 0, 0, at(&raw mut linker)])?;
                for text in &texts {
                    let arguments = |text, bytes| vec![linker, PTX_INPUT, text, bytes, at(c"".as_ptr())];
                    compile(c"cuLinkAddData_v2", text, &arguments)?;
                }
                self.call(c"cuLinkComplete", &[linker, at(&raw mut image), at(&mut 0usize as *mut usize)])?;
                module = self.ask(c"cuModuleLoadData", &[image])?;
            }
            self.ask(c"cuModuleGetFunction", &[module, at(symbol.as_ptr())])
        }
    }

    /// Launches the kernel and waits for it. A fault is no failure here: it is what a replay is for.
    pub fn run(&self, kernel: Handle, trial: &Trial) -> Result<()> {
        let mut arguments = trial.arguments.clone();
        arguments.resize(ARGUMENT_BYTES, 0);
        // The driver says where each parameter is, so that a false recipe cannot make it read anything else.
        let mut pointers = Vec::new();
        loop {
            let (mut offset, mut bytes) = (0usize, 0usize);
            let query = [kernel, pointers.len() as u64, at(&raw mut offset), at(&raw mut bytes)];
            // SAFETY: the pointers are to locals.
            match unsafe { self.raw(c"cuFuncGetParamInfo", &query) }.context("the driver is older than CUDA 12.4")? {
                Code::SUCCESS => {
                    pointers.push(at(arguments.get(offset..offset + bytes).context("too many arguments")?))
                }
                _ => break,
            }
        }
        let culprit_report::Launch { grid, block, shared_bytes, .. } = trial.launch;
        let shape = grid.into_iter().chain(block).chain([shared_bytes]).map(u64::from);
        let launch: Vec<u64> = [kernel].into_iter().chain(shape).chain([0, at(pointers.as_ptr())]).collect();
        // SAFETY: there is a pointer for each parameter, to as many bytes as it has.
        unsafe {
            if shared_bytes > DEFAULT_SHARED_BYTES / 2 {
                let attribute = function_attribute::MAX_DYNAMIC_SHARED_BYTES as u64;
                self.call(c"cuFuncSetAttribute", &[kernel, attribute, shared_bytes.into()])?;
            }
            self.call(if trial.cooperative { c"cuLaunchCooperativeKernel" } else { c"cuLaunchKernel" }, &launch)?;
            self.raw(c"cuCtxSynchronize", &[]);
        }
        Ok(())
    }
}

impl Memory for Cuda {
    fn read(&self, address: u64, into: &mut [u8]) -> Result<()> {
        // SAFETY: `into` has that much room, and the driver checks the other range.
        unsafe { self.call(c"cuMemcpyDtoH_v2", &[at(into.as_mut_ptr()), address, into.len() as u64]) }
    }

    fn write(&self, address: u64, bytes: &[u8]) -> Result<()> {
        // SAFETY: the driver checks the destination.
        unsafe { self.call(c"cuMemcpyHtoD_v2", &[address, at(bytes), bytes.len() as u64]) }
    }
}
