//! Linux, with glibc.

pub mod channel;
pub mod descriptors;
pub mod executable;
pub mod exports;
pub mod files;
mod hooks;
pub mod imports;
pub mod io_hooks;
pub mod leases;
pub mod library;
pub mod machine;
pub mod names;
pub mod objects;
pub mod pages;
pub mod process;
pub mod shared_memory;
pub mod signals;
pub mod stderr;
pub mod stdio;
pub mod threads;
