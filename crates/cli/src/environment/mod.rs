//! Answers a diagnosis's questions about files and about a live process.

mod dump_sources;
mod files;
mod nvml;
mod process;

pub use dump_sources::DumpSources;
pub use files::Files;
pub use nvml::card_name;
pub use process::LiveEnvironment;
