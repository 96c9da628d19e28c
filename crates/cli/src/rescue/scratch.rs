//! Files in memory, for the arrays that a diagnosis needs and the case does not get. They end with the process's
//! monitor.

use anyhow::Result;
use culprit_diagnose::Wanted;
use rustix::process::{Resource, getrlimit};
use std::fs::File;
use std::io::Write;
use std::os::fd::AsRawFd;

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
    is_for_replay: bool,
}

fn room() -> u64 {
    let memory = rustix::system::sysinfo();
    ((memory.freeram + memory.bufferram).max(memory.totalram / 4) * u64::from(memory.mem_unit) / 2).min(MOST_BYTES)
}

impl Scratch {
    pub fn for_diagnosis(&mut self) -> &mut Self {
        self.for_replay(false)
    }

    /// Says whether the launch is about to be replayed, which takes all that it can reach.
    pub fn for_replay(&mut self, is_due: bool) -> &mut Self {
        self.is_for_replay = is_due;
        self
    }

    /// The path of a new file for the array, if it is needed.
    pub fn take(&mut self, wanted: &Wanted) -> Option<String> {
        let total = self.bytes + wanted.array.bytes;
        let is_needed = match wanted.own {
            true => self.is_for_replay || wanted.valid.is_some() || wanted.array.bytes <= LARGEST_SUMMARISED,
            false => self.is_for_replay && wanted.spare.is_none() && total <= MOST_UNRELATED,
        };
        // A new descriptor has the lowest number that is free. Half of them stay for the rest of culprit.
        let highest = self.files.last().map_or(0, |file| file.as_raw_fd() as u64);
        let has_descriptors =
            highest < getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX) / 2 && self.files.len() < MOST_FILES;
        (is_needed && total <= room() && has_descriptors).then_some(())?;
        self.write(&[]).ok().inspect(|_| self.bytes = total)
    }

    /// The path of a new file that holds `bytes`.
    pub fn write(&mut self, bytes: &[u8]) -> Result<String> {
        let mut file = File::from(rustix::fs::memfd_create("culprit-scratch", rustix::fs::MemfdFlags::CLOEXEC)?);
        file.write_all(bytes)?;
        let path = crate::path_of(&file);
        self.files.push(file);
        Ok(path)
    }
}
