//! Answers a diagnosis's questions about a live process.

mod nvml;
mod process;

pub use nvml::card_name;
pub use process::LiveEnvironment;
