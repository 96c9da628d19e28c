//! Files in memory, for the arrays that a diagnosis needs and the case does not get. They end with the process's
//! monitor.

use anyhow::Result;
use culprit_diagnose::Wanted;
use culprit_os::{descriptors, machine};
use std::fs::File;
use std::io::Write;

/// Each takes a descriptor.
const MOST_FILES: usize = 512;
/// An array of the launch up to this size is worth reading for its range and its NaNs.
const LARGEST_SUMMARISED: u64 = 64 << 20;
/// For the buffers that the launch was not given. Most kernels reach none of them.
const MOST_UNRELATED: u64 = 1 << 30;
const MOST_BYTES: u64 = 8 << 30;

#[derive(Default)]
pub struct Scratch {
    files: Vec<File>,
    bytes: u64,
}

impl Scratch {
    /// The path of a new file for the array, if it is needed. A replay needs all that its launch can reach.
    pub fn take(&mut self, wanted: &Wanted, will_replay: bool) -> Option<String> {
        let total = self.bytes + wanted.array.bytes;
        let is_needed = match wanted.own {
            true => will_replay || wanted.valid.is_some() || wanted.array.bytes <= LARGEST_SUMMARISED,
            false => will_replay && wanted.spare.is_none() && total <= MOST_UNRELATED,
        };
        // A new descriptor has the lowest number that is free. Half of them stay for the rest of culprit.
        let highest = self.files.last().map_or(0, |file| descriptors::number(file) as u64);
        let has_descriptors = highest < descriptors::limit() / 2 && self.files.len() < MOST_FILES;
        (is_needed && total <= machine::memory_for_files().min(MOST_BYTES) && has_descriptors).then_some(())?;
        self.write(&[]).ok().inspect(|_| self.bytes = total)
    }

    /// The path of a new file that holds `bytes`.
    pub fn write(&mut self, bytes: &[u8]) -> Result<String> {
        let mut file = culprit_os::shared_memory::new("culprit-scratch")?;
        file.write_all(bytes)?;
        let path = culprit_os::shared_memory::path_of(&file);
        self.files.push(file);
        Ok(path)
    }
}
