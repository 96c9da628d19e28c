//! Hears from the simulator of what it cannot run. The process that meets such a limit exits at once, and a script
//! around it may well hide its status.

use std::fs::File;
use std::io;

pub struct Limits(File);

impl Limits {
    pub fn new() -> io::Result<Self> {
        culprit_os::shared_memory::new("culprit-limits").map(Self)
    }

    pub fn environment(&self) -> (&'static str, String) {
        (culprit_cuda_abi::SIM_LIMIT_VARIABLE, culprit_os::shared_memory::path_of(&self.0))
    }

    pub fn any_met(&self) -> bool {
        self.0.metadata().is_ok_and(|file| file.len() > 0)
    }

    /// One line for each.
    pub fn met(&self) -> Vec<String> {
        io::read_to_string(&self.0).unwrap_or_default().lines().map(str::to_owned).collect()
    }
}
