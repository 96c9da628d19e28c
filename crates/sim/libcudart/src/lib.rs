//! The CUDA runtime that programs get on the simulated GPU.
//!
//! NVIDIA's runtime needs the driver's private export tables, which the simulator does not have. This one uses the
//! public driver API alone, and makes the calls that NVIDIA's makes, so that the interposer records the same evidence.
//!
//! The launcher preloads it, and also puts it where a program that lacks NVIDIA's looks for that. It opens the driver
//! at the program's first CUDA call.
//!
//! A program built with `-cudart shared` then binds to the functions in [`api`]. One that holds NVIDIA's runtime has
//! its entry points patched by [`redirect`].
//!
//! Under a second file name it is also NVIDIA's management library, [`nvml`].

#![allow(non_snake_case)]

#[macro_use]
mod boundary;
#[macro_use]
mod driver;

mod api;
mod context;
mod nvml;
mod redirect;
mod registry;
mod release;

use culprit_cuda_abi::Code;

type Result<T = ()> = std::result::Result<T, Code>;

fn require(valid: bool) -> Result {
    if valid { Ok(()) } else { Err(Code::INVALID_VALUE) }
}
