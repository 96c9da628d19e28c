//! The few driver calls that the simulation makes.

use culprit_cuda_abi::types::{Address, Handle};
use culprit_cuda_abi::{Code, Driver};
use culprit_os::library::Library;
use std::ffi::CString;
use std::ptr::null;

const THREADS_PER_BLOCK: u32 = 128;

/// The driver, with a context on the first device.
pub struct Cuda(Driver);

/// Says which call failed, as a program's own check would.
macro_rules! call {
    ($cuda:expr, $name:ident($($argument:expr),*)) => {
        $cuda.0.$name($($argument),*).map_err(|code| failure(stringify!($name), code))
    };
}

fn failure(call: &str, code: Code) -> String {
    format!("{call} failed: {} ({})", code.text().unwrap_or("unknown error"), code.0)
}

impl Cuda {
    pub fn open() -> Result<Self, String> {
        let library =
            Library::open(culprit_os::names::DRIVER).map_err(|why| format!("cannot load the CUDA driver: {why}"))?;
        // SAFETY: the library is the driver, and the pointer is to a local.
        unsafe {
            let (cuda, mut context) = (Self(Driver::new(|name| library.symbol(name))), 0);
            call!(cuda, cuInit(0))?;
            call!(cuda, cuDevicePrimaryCtxRetain(&mut context, 0))?;
            call!(cuda, cuCtxSetCurrent(context)).map(|()| cuda)
        }
    }

    pub fn load(&self, ptx: &str) -> Result<Handle, String> {
        let (mut module, ptx) = (0, CString::new(ptx).unwrap_or_default());
        // SAFETY: the pointers are to locals.
        unsafe { call!(self, cuModuleLoadData(&mut module, ptx.as_ptr().cast())) }.map(|()| module)
    }

    pub fn function(&self, module: Handle, name: &str) -> Result<Handle, String> {
        let (mut function, name) = (0, CString::new(name).unwrap_or_default());
        // SAFETY: the pointers are to locals.
        unsafe { call!(self, cuModuleGetFunction(&mut function, module, name.as_ptr())) }.map(|()| function)
    }

    pub fn upload<T: Copy>(&self, values: &[T]) -> Result<Address, String> {
        let (mut address, bytes) = (0, size_of_val(values));
        // SAFETY: the pointers are to a local, and to that many bytes.
        unsafe {
            call!(self, cuMemAlloc_v2(&mut address, bytes))?;
            call!(self, cuMemcpyHtoD_v2(address, values.as_ptr().cast(), bytes)).map(|()| address)
        }
    }

    pub fn download(&self, values: &mut [[f64; 2]], address: Address) -> Result<(), String> {
        // SAFETY: there is room for that many bytes, and any bytes are a valid `f64`.
        unsafe { call!(self, cuMemcpyDtoH_v2(values.as_mut_ptr().cast(), address, size_of_val(values))) }
    }

    pub fn clear(&self, address: Address, words: usize) -> Result<(), String> {
        // SAFETY: the driver checks the range.
        unsafe { call!(self, cuMemsetD32_v2(address, 0, words)) }
    }

    /// Takes one word for each of the kernel's parameters. A narrower one is the word's low bytes.
    pub fn launch<const N: usize>(&self, function: Handle, threads: usize, arguments: [u64; N]) -> Result<(), String> {
        let (blocks, pointers) = ((threads as u32).div_ceil(THREADS_PER_BLOCK), arguments.each_ref());
        // SAFETY: every caller passes as many arguments as its kernel has, none of which is wider than a word.
        unsafe {
            call!(
                self,
                cuLaunchKernel(function, blocks, 1, 1, THREADS_PER_BLOCK, 1, 1, 0, 0, pointers.as_ptr().cast(), null())
            )
        }
    }
}
