//! One call by the program, on its way to the driver.

use crate::api::array_scan;
use crate::driver;
use crate::process::Process;
use crate::record::driver_log;
use culprit_cuda_abi::types::{Handle, STREAM_LEGACY, STREAM_PER_THREAD};
use culprit_cuda_abi::{Argument, Call, Code, Role};
use std::cell::{Cell, RefCell};
use std::ffi::CStr;

/// No driver call takes more than sixteen words or two floats. The C calling convention lets the caller clean up, so
/// passing all of them on reproduces any call. Words past a call's own are junk, and so is the top half of an `int`.
#[rustfmt::skip]
pub type Function = unsafe extern "C" fn(
    u64, u64, u64, u64, u64, u64, u64, u64, u64, u64, u64, u64, u64, u64, u64, u64, f64, f64,
) -> Code;

pub type Words = [u64; 16];

pub struct Invocation {
    pub call: Call,
    pub words: [u64; 16],
    floats: [f64; 2],
    result: Cell<Option<Code>>,
    /// What the driver logged during the call.
    pub log: RefCell<Vec<String>>,
}

impl Invocation {
    /// # Safety
    /// The arguments are ones that the program passed to `call`. The methods here trust them as the driver would.
    pub unsafe fn new(call: Call, words: [u64; 16], floats: [f64; 2]) -> Self {
        Self { call, words, floats, result: Cell::new(None), log: RefCell::default() }
    }

    /// Makes the call as the program wrote it.
    pub fn forward(&self) -> Code {
        // SAFETY: see `new`.
        let code = unsafe { self.call_with(self.words) };
        self.result.set(Some(code));
        code
    }

    /// Makes the call as the program wrote it, and then runs `on_success` unless it failed.
    pub fn forward_then(&self, on_success: impl FnOnce()) -> Code {
        let code = self.forward();
        if code.is_ok() {
            on_success();
        }
        code
    }

    /// Makes the call with one argument replaced.
    ///
    /// # Safety
    /// `value` is valid for that argument.
    pub unsafe fn forward_with(&self, index: usize, value: u64) -> Code {
        let mut words = self.words;
        words[index] = value;
        let log = self.log.take();
        // SAFETY: see `new` and above.
        let code = unsafe { self.call_with(words) };
        self.log.replace(log);
        code
    }

    /// The driver's answer, making the call if it has not been made.
    pub fn finish(&self) -> Code {
        // SAFETY: see `new`.
        self.result.get().unwrap_or_else(|| unsafe { self.in_driver(self.words) })
    }

    unsafe fn call_with(&self, words: Words) -> Code {
        match Process::existing().and_then(|process| Some((process, process.checker.as_ref()?))) {
            Some((process, checker)) => checker.pass(process, self, words),
            // SAFETY: the caller answers for the words.
            None => unsafe { self.direct(words) },
        }
    }

    /// Makes the call below the memory checks.
    ///
    /// # Safety
    /// The words are valid for the call.
    pub unsafe fn direct(&self, words: Words) -> Code {
        // SAFETY: the caller answers for the words, and substitutes are as good as the memory that they stand for.
        let call = |words| unsafe { self.in_driver(words) };
        match Process::existing().filter(|process| process.managed.is_wanted()) {
            Some(process) => crate::checks::managed::substitute::pass(process, self.call, words, call),
            None => call(words),
        }
    }

    unsafe fn in_driver(&self, words: Words) -> Code {
        let Some(function) = driver::function(self.call) else { return Code::NOT_SUPPORTED };
        let ([a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p], [x, y]) = (words, self.floats);
        // SAFETY: the caller answers for the words, and `Function` says why one signature serves every call.
        let make = || unsafe { function(a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, x, y) };
        driver_log::collect(&self.log, || array_scan::while_in(self.call, make))
    }

    /// Zero if the call has none.
    pub fn get(&self, argument: Argument) -> u64 {
        self.call.position(argument).map_or(0, |index| self.words[index])
    }

    /// The stream that it names.
    pub fn own_stream(&self) -> Handle {
        self.stream(self.get(Argument::Stream))
    }

    /// The executable graph that it names, or that it has made.
    pub fn executable(&self) -> Handle {
        if self.call.role() == Role::Instantiate { self.output() } else { self.get(Argument::Executable) }
    }

    /// What the pointer argument at `index` points to, unless it is null. `T` is the plain C type that `cuda.h` gives.
    pub fn pointee<T: Copy>(&self, index: usize) -> Option<T> {
        let pointer = self.words[index] as *const T;
        // SAFETY: see `new`.
        (!pointer.is_null()).then(|| unsafe { pointer.read_unaligned() })
    }

    /// The handle or address that a successful call wrote through its first argument.
    pub fn output(&self) -> u64 {
        self.pointee(0).unwrap_or_default()
    }

    pub fn string(&self, index: usize) -> Option<String> {
        let pointer = self.words[index] as *const std::ffi::c_char;
        // SAFETY: see `new`.
        (!pointer.is_null()).then(|| unsafe { CStr::from_ptr(pointer) }.to_string_lossy().into_owned())
    }

    /// The absolute path of the file that the call loads a module from, if it does.
    pub fn module_file(&self) -> Option<String> {
        let path = (self.call.role() == Role::LoadFile).then(|| self.string(1))??;
        std::path::absolute(path).ok()?.into_os_string().into_string().ok()
    }

    /// Spells out which default stream a null handle means in this call.
    pub fn stream(&self, handle: Handle) -> Handle {
        match handle {
            0 if self.call.per_thread_stream() => STREAM_PER_THREAD,
            0 => STREAM_LEGACY,
            _ => handle,
        }
    }
}
