//! Answers a diagnosis's questions about a live process.

mod nvml;
mod process;

pub use process::LiveEnvironment;
