//! The driver, as an ordinary program uses it, and the interposer's own functions.

use anyhow::{Context, Result, anyhow};
use culprit_cuda_abi::types::*;
use culprit_cuda_abi::{Code, Driver, answer, ptx};
use culprit_os::library::Library;
use culprit_replay::Memory;
use culprit_report::recipe::Trial;
use std::ffi::{CStr, CString, c_char, c_int};
use std::ops::Range;
use std::ptr::{null, null_mut};

/// Room for the most argument bytes that a kernel can take.
const ARGUMENT_BYTES: usize = 32 << 10;
const DEFAULT_SHARED_BYTES: u32 = 48 << 10;
const PTX_INPUT: u32 = 1;

pub struct Cuda {
    driver: Driver,
    /// Takes an address, a size, and whether the buffer is absent.
    pub place_buffer: extern "C" fn(Address, u64, c_int),
    pub block_allocated: extern "C" fn(Address, u64),
    name_launches: unsafe extern "C" fn(*const c_char, *const c_char, c_int),
    tell: unsafe extern "C" fn(*const c_char, c_int),
    not_checked: unsafe extern "C" fn(*const c_char, *const c_char),
}

fn failure(call: &str, code: Code) -> anyhow::Error {
    anyhow!("{call} failed: {code}")
}

/// Makes a call whose error names it. With `_` for a first argument, the call answers through that.
macro_rules! call {
    ($cuda:expr, $name:ident(_ $(, $argument:expr)*)) => {
        answer(|out| $cuda.driver.$name(out $(, $argument)*)).map_err(|code| failure(stringify!($name), code))
    };
    ($cuda:expr, $name:ident($($argument:expr),*)) => {
        $cuda.driver.$name($($argument),*).map_err(|code| failure(stringify!($name), code))
    };
}

fn c_string(text: impl Into<Vec<u8>>) -> CString {
    CString::new(text).unwrap_or_default()
}

impl Cuda {
    pub fn open() -> Result<Self> {
        let library = Library::open(culprit_os::names::DRIVER)?;
        // SAFETY: the library is the interposer, whose functions have these signatures. The pointer is to a local.
        unsafe {
            let find = || {
                Some(Self {
                    driver: Driver::new(|name| library.symbol(name)),
                    place_buffer: library.function(c"culprit_place_buffer")?,
                    block_allocated: library.function(c"culprit_block_allocated")?,
                    name_launches: library.function(c"culprit_name_launches")?,
                    tell: library.function(c"culprit_tell")?,
                    not_checked: library.function(c"culprit_not_checked")?,
                })
            };
            let cuda = find().context("a replay runs only under culprit")?;
            call!(cuda, cuInit(0))?;
            call!(cuda, cuCtxSetCurrent(call!(cuda, cuDevicePrimaryCtxRetain(_, 0))?)).map(|()| cuda)
        }
    }

    pub fn tell(&self, message: serde_json::Value) {
        // SAFETY: it is a C string.
        unsafe { (self.tell)(c_string(message.to_string()).as_ptr(), 0) };
    }

    /// Has the findings call the kernel and its parameters what the original program did.
    pub fn name(&self, trial: &Trial) {
        // SAFETY: it is a C string, and the file may be null.
        unsafe { (self.name_launches)(c_string(&*trial.launch.kernel).as_ptr(), null(), 0) };
        if let Some(names) = trial.launch.arguments.iter().map(|it| it.known_name()).collect::<Option<Vec<_>>>() {
            self.tell(serde_json::json!({ "parameters": { "kernel": trial.symbol, "names": names } }));
        }
    }

    pub fn not_checked(&self, what: &str, why: &str) {
        // SAFETY: both are C strings.
        unsafe { (self.not_checked)(c_string(what).as_ptr(), c_string(why).as_ptr()) };
    }

    /// A limit that this device lacks is no reason to give up.
    pub fn set_limit(&self, limit: u32, bytes: u64) {
        // SAFETY: it takes no pointer.
        let _ = unsafe { self.driver.cuCtxSetLimit(limit, bytes as usize) };
    }

    /// Whether the driver gave just these addresses.
    pub fn reserve(&self, range: &Range<u64>) -> Result<bool> {
        let bytes = (range.end - range.start) as usize;
        // SAFETY: the address is only a hint.
        Ok(unsafe { call!(self, cuMemAddressReserve(_, bytes, 0, range.start, 0)) }? == range.start)
    }

    /// Puts zeroes at reserved addresses.
    pub fn map(&self, range: &Range<u64>) -> Result<()> {
        let (bytes, location) = ((range.end - range.start) as usize, Location::device(0));
        let properties = PhysicalProperties { kind: ALLOCATION_TYPE_PINNED, handle_types: 0, location, rest: [0; 2] };
        // SAFETY: the pointers are to locals, and the driver checks the range.
        unsafe {
            call!(self, cuMemMap(range.start, bytes, 0, call!(self, cuMemCreate(_, bytes, &properties, 0))?, 0))?;
            call!(self, cuMemSetAccess(range.start, bytes, &Access { location, flags: ACCESS_READ_WRITE }, 1))?;
            call!(self, cuMemsetD8_v2(range.start, 0, bytes))
        }
    }

    pub fn load(&self, texts: Vec<String>, symbol: &str) -> Result<Handle> {
        fn compile<T>(call: &str, text: &str, attempt: impl Fn(&str) -> Result<T, Code>) -> Result<T> {
            let attempt = |text: &str| attempt(text).map_err(|code| (code, String::new()));
            ptx::load_for_driver(&format!("{text}\0"), attempt).map_err(|(code, _)| failure(call, code))
        }
        let (driver, symbol): (_, &CStr) = (&self.driver, &CString::new(symbol)?);
        // SAFETY: the strings end in nulls, and the other pointers are to locals.
        unsafe {
            let module = if let [text] = &texts[..] {
                let load = |text: &str| answer(|out| driver.cuModuleLoadData(out, text.as_ptr().cast()));
                compile("cuModuleLoadData", text, load)?
            } else {
                let (mut linker, mut image) = (0, 0);
                call!(self, cuLinkCreate_v2(0, null(), null_mut(), &mut linker))?;
                let add = |text: &str| {
                    let (start, bytes, name) = (text.as_ptr(), text.len(), c"".as_ptr());
                    driver.cuLinkAddData_v2(linker, PTX_INPUT, start, bytes, name, 0, null(), null_mut())
                };
                texts.iter().try_for_each(|text| compile("cuLinkAddData_v2", text, add))?;
                call!(self, cuLinkComplete(linker, &mut image, &mut 0))?;
                call!(self, cuModuleLoadData(_, image as _))?
            };
            call!(self, cuModuleGetFunction(_, module, symbol.as_ptr()))
        }
    }

    /// Gives the kernel's variable what has been put back at its old address. It may be another module's, and then there
    /// is none.
    pub fn set_variable(&self, kernel: Handle, symbol: &str, old: &Range<u64>) {
        let (driver, mut bytes) = (&self.driver, 0);
        // SAFETY: the pointers are to locals, and the driver checks the copy's ranges.
        unsafe {
            let module = answer(|out| driver.cuFuncGetModule(out, kernel)).unwrap_or_default();
            let address = answer(|out| driver.cuModuleGetGlobal_v2(out, &mut bytes, module, c_string(symbol).as_ptr()));
            if let Some(address) = address.ok().filter(|_| bytes as u64 == old.end - old.start) {
                let _ = driver.cuMemcpyDtoD_v2(address, old.start, bytes);
            }
        }
    }

    /// Launches the kernel and waits for it. A fault is no failure here: it is what a replay is for.
    pub fn run(&self, kernel: Handle, trial: &Trial) -> Result<()> {
        let (mut arguments, mut pointers, mut offset, mut bytes) = (trial.arguments.clone(), Vec::new(), 0, 0);
        arguments.resize(ARGUMENT_BYTES, 0);
        // The driver says where each parameter is, so that a false recipe cannot make it read anything else.
        loop {
            // SAFETY: the pointers are to locals.
            match unsafe { self.driver.cuFuncGetParamInfo(kernel, pointers.len(), &mut offset, &mut bytes) } {
                Ok(()) => {
                    pointers.push(arguments.get(offset..offset + bytes).context("too many arguments")?.as_ptr().cast())
                }
                Err(Code::NOT_SUPPORTED) => anyhow::bail!("the driver is older than CUDA 12.4"),
                Err(_) => break,
            }
        }
        let culprit_report::Launch { grid: [gx, gy, gz], block: [x, y, z], shared_bytes: shared, .. } = trial.launch;
        // SAFETY: there is a pointer for each parameter, to as many bytes as it has.
        unsafe {
            if shared > DEFAULT_SHARED_BYTES / 2 {
                call!(self, cuFuncSetAttribute(kernel, function_attribute::MAX_DYNAMIC_SHARED_BYTES, shared as i32))?;
            }
            if trial.cooperative {
                call!(self, cuLaunchCooperativeKernel(kernel, gx, gy, gz, x, y, z, shared, 0, pointers.as_ptr()))?;
            } else {
                call!(self, cuLaunchKernel(kernel, gx, gy, gz, x, y, z, shared, 0, pointers.as_ptr(), null()))?;
            }
            let _ = self.driver.cuCtxSynchronize();
        }
        Ok(())
    }
}

impl Memory for Cuda {
    fn read(&self, address: u64, into: &mut [u8]) -> Result<()> {
        // SAFETY: `into` has that much room, and the driver checks the other range.
        unsafe { call!(self, cuMemcpyDtoH_v2(into.as_mut_ptr(), address, into.len())) }
    }

    fn write(&self, address: u64, bytes: &[u8]) -> Result<()> {
        // SAFETY: the driver checks the destination.
        unsafe { call!(self, cuMemcpyHtoD_v2(address, bytes.as_ptr(), bytes.len())) }
    }
}
