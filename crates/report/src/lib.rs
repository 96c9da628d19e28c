//! Findings, the case folder's format, and the ways to show them. Nothing here is specific to an operating system.

#![forbid(unsafe_code)]

mod arrays;
mod came_from;
mod case_files;
mod coverage;
mod finding;
mod html;
pub mod job;
mod json;
mod junit;
mod migrate;
pub mod npy;
mod operator;
mod range;
pub mod recipe;
mod recording;
mod remark;
mod render;
mod report;
#[cfg(test)]
mod schema;
pub mod shape;
mod snapshot;
mod stored;
mod summary;
pub mod text;
pub mod words;

pub use arrays::{Array, Dtype, Unsaved};
pub use came_from::Datum;
pub use case_files::CaseFiles;
pub use finding::*;
pub use junit::junit;
pub use operator::Operator;
pub use range::ArrayRange;
pub use recording::{Blame, CallKind, Excerpt, MappedBuffer, RecordedCall, Recording};
pub use remark::{Remark, Remarks, Topic, TopicEntry};
pub use render::{View, display_folder, harmless_json, render, render_calls};
pub use report::{
    ARRAYS_FOLDER, Coverage, Device, Exit, FORMAT, REPORT_FILE, ReadError, Report, SNAPSHOTS_FOLDER, Unchecked,
};
pub use snapshot::Snapshot;
pub use stored::Stored;
pub use summary::{Extreme, Summary};
