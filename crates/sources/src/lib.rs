//! Reads executables, libraries and source files for a diagnosis.

mod builds;
mod dump_sources;
mod files;

pub use builds::note_start_of_run;
pub use dump_sources::DumpSources;
pub use files::{Files, NO_SOURCES_VARIABLE, describe};
