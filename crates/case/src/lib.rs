//! Writes case folders, and [opens](open) them. No file is ever half-written under its final name, and none of anybody else's is replaced.

mod array_file;
mod budget;
mod folder;
mod ignore;
pub mod job;
mod junit;
pub mod open;
mod own;

pub use array_file::{ArrayFile, BLOCK_BYTES};
pub use budget::{Budget, Saving};
pub use culprit_report::display_folder as display;
pub use folder::Folder;
pub use junit::JunitFile;
