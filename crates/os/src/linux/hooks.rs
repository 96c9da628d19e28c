//! Puts functions of ours around some of the C library's, for the calls that the program and its libraries make.

use super::library::Library;
use super::{imports, names, objects};
use crate::sync::Mutex;
use libc::c_void;
use std::ffi::CStr;
use std::sync::atomic::{AtomicPtr, Ordering};

/// None of the functions takes more.
pub(super) type Arguments = [u64; 6];
/// A thread that is cancelled in one unwinds through it.
pub(super) type Function = unsafe extern "C-unwind" fn(u64, u64, u64, u64, u64, u64) -> i64;

pub(super) struct Hook {
    pub name: &'static CStr,
    pub real: &'static AtomicPtr<c_void>,
    pub ours: Function,
}

/// `$around` is given the arguments and the real function.
macro_rules! hooks {
    ($($($name:literal)+ => $around:expr;)+) => {
        vec![$($({
            use std::sync::atomic::{AtomicPtr, Ordering};
            use $crate::linux::hooks::{Arguments, Function, Hook};
            static REAL: AtomicPtr<libc::c_void> = AtomicPtr::new(std::ptr::null_mut());
            fn real([a, b, c, d, e, f]: Arguments) -> i64 {
                let function = REAL.load(Ordering::Acquire);
                // SAFETY: `install` has found the function, and these are arguments for it.
                unsafe { std::mem::transmute::<*mut libc::c_void, Function>(function)(a, b, c, d, e, f) }
            }
            unsafe extern "C-unwind" fn ours(a: u64, b: u64, c: u64, d: u64, e: u64, f: u64) -> i64 {
                let around: fn(Arguments, fn(Arguments) -> i64) -> i64 = $around;
                around([a, b, c, d, e, f], real)
            }
            Hook { name: $name, real: &REAL, ours }
        }),+),+]
    };
}
pub(super) use hooks;

pub(super) struct Hooks {
    list: fn() -> Vec<Hook>,
    /// How many objects the process had loaded at the last installation, and the biases of those that it had then.
    done: Mutex<(u64, Vec<u64>)>,
}

impl Hooks {
    pub const fn new(list: fn() -> Vec<Hook>) -> Self {
        Self { list, done: Mutex::new((0, Vec::new())) }
    }

    /// In the objects that have been loaded since the last time.
    pub fn install(&self) {
        let (loads, known) = self.done.lock().clone();
        let Some(now) = objects::find_map(|object| Some(object.loads)).filter(|now| *now != loads) else { return };
        let (mut biases, mut new) = (Vec::new(), Vec::new());
        objects::for_each(|object| {
            let file = object.file.file_name().unwrap_or_default().to_string_lossy();
            let is_passed_over = names::is_driver(&file) || names::is_own_or_systems(&file);
            if !is_passed_over && !known.contains(&object.bias) {
                // The loader lists the program first, and knows it by the empty name.
                new.push(if biases.is_empty() { String::new() } else { object.file.to_string_lossy().into_owned() });
            }
            biases.push(object.bias);
        });
        let found = (self.list)().into_iter().filter_map(|Hook { name, real, ours }| {
            real.store(definition(name)?, Ordering::Release);
            Some((name, ours as *const c_void))
        });
        let replacements: Vec<_> = found.collect();
        // Opening one waits until the loader has finished with it.
        for library in new.iter().filter_map(|name| Library::loaded(name)) {
            imports::redirect(library, &replacements);
            library.close();
        }
        *self.done.lock() = (now, biases);
    }
}

/// The first, which may be another tool's, unless it is the program's: that may only be a stub that leads back to us.
fn definition(name: &CStr) -> Option<*mut c_void> {
    let first = Library::GLOBAL.symbol(name);
    let is_programs = objects::find_map(|program| Some(program.holds(first as u64))) == Some(true);
    Some(if is_programs { Library(libc::RTLD_NEXT as usize).symbol(name) } else { first }).filter(|it| !it.is_null())
}
