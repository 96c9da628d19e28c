//! Everything that depends on the operating system or the processor.
//!
//! A system is a folder of modules that `cfg` chooses, and so is a processor, in [`arch`]. The other crates see only
//! the modules' names. An object of the system's that can be sent to another process is a [`std::fs::File`].

pub mod arch;
#[cfg(target_os = "linux")]
mod linux;
pub mod partial;
pub mod printf;
pub mod sanitizer;
pub mod sync;
pub mod vectors;

#[cfg(target_os = "linux")]
pub use linux::*;
use std::hash::{BuildHasher, RandomState};

/// For a name that no other culprit has. Containers that share a folder may also share a host name and a process id.
pub fn unique_word() -> String {
    format!("{:016x}", RandomState::new().hash_one(0))
}
