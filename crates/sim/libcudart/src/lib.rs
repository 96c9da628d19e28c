//! The CUDA runtime that programs get on the simulated GPU.
//!
//! NVIDIA's runtime needs the driver's private export tables, which the simulator does not have. This one uses the
//! public driver API alone, and makes the calls that NVIDIA's makes, so that the interposer records the same evidence.
//!
//! # Setting it up
//!
//! Put the library in `LD_PRELOAD`. In a folder that is first on `LD_LIBRARY_PATH`, link `libcudart.so`,
//! `libcudart.so.13`, `libcudart.so.12` and `libcudart.so.11.0` to it, for machines that lack NVIDIA's. Nothing else is
//! needed: no second file and no `LD_AUDIT`. It opens `libcuda.so.1` at the program's first CUDA call.
//!
//! A program built with `-cudart shared` then binds to the functions in [`api`]. One that holds NVIDIA's runtime has
//! its entry points patched by [`redirect`].

#![allow(non_snake_case)]

#[macro_use]
mod boundary;
#[macro_use]
mod driver;

mod api;
mod context;
mod redirect;
mod registry;
mod release;

use culprit_cuda_abi::Code;
use std::sync::{Mutex, MutexGuard, PoisonError};

type Result<T = ()> = std::result::Result<T, Code>;

fn require(valid: bool) -> Result {
    if valid { Ok(()) } else { Err(Code::INVALID_VALUE) }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
