//! What the supervisor and its rescue worker say to each other.

use culprit_diagnose::Layout;
use culprit_journal::event::Allocation;
use culprit_report::Dtype;
use serde::{Deserialize, Serialize};
use std::ffi::OsString;

/// As JSON in a file, which the worker's first message carries along with the channel to the program's agent.
#[derive(Serialize, Deserialize)]
pub struct Assignment {
    pub driver: OsString,
    pub jobs: Vec<Job>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Job {
    pub path: OsString,
    /// The file is in memory, and is there already.
    pub is_scratch: bool,
    pub dtype: Dtype,
    pub shape: Vec<u64>,
    pub bytes: u64,
    pub parts: Vec<Allocation>,
    /// Where its elements are in the parts, unless it is all of them.
    pub layout: Option<Layout>,
    /// By UUID, since the program may number its devices differently.
    pub device: [u8; 16],
    /// Urgent jobs come first, and do not wait for the others to be opened.
    pub urgent: bool,
}

#[derive(Serialize, Deserialize)]
pub enum Update {
    Copied(u64),
    /// The array's summary as JSON, or why it was not saved.
    Done {
        job: usize,
        summary: Result<String, String>,
    },
}
