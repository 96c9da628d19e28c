//! Readers for the binary images that a CUDA program and its crash leave behind.
//!
//! Any input may be damaged: no reader panics on it or allocates without a limit. Where the evidence does not settle a
//! question the answer is `None`, never a guess.

mod bytes;
pub mod cubin;
pub mod dump;
mod elf;
mod error;
pub mod fatbin;
pub mod host;
pub mod sass;
pub mod signature;

pub use error::Error;
