//! The processes that outlive the program and may yet use CUDA. They have left its tree, but not its environment.

use super::bypass::name_of;
use crate::device::program;
use std::fs;
use std::time::{Duration, Instant};

/// Helpers such as Python's resource tracker end a moment after their parent.
const PATIENCE: Duration = Duration::from_secs(1);
/// How the names begin of programs that can go on to start, or to import, anything.
const INTERPRETERS: [&str; 9] = ["sh", "bash", "dash", "zsh", "python", "pypy", "julia", "make", "timeout"];

pub struct Survivors {
    /// Text that only this run's environments hold.
    mark: String,
    since: Option<Instant>,
}

impl Survivors {
    pub fn new(mark: &str) -> Self {
        Self { mark: mark.to_owned(), since: None }
    }

    /// Call this once the program has ended, until it gives each one's id and name. Until then they are worth waiting for.
    pub fn settled(&mut self) -> Option<Vec<(u32, String)>> {
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        let left: Vec<_> = pids.filter(|pid| self.may_use_cuda(*pid)).map(|pid| (pid, name_of(pid))).collect();
        (left.is_empty() || self.since.get_or_insert_with(Instant::now).elapsed() > PATIENCE).then_some(left)
    }

    fn may_use_cuda(&self, pid: u32) -> bool {
        let environment = fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
        let is_ours = memchr::memmem::find(&environment, self.mark.as_bytes()).is_some();
        let is_interpreter = |path: &std::path::Path| {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            INTERPRETERS.contains(&name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.'))
        };
        is_ours
            && fs::read_link(format!("/proc/{pid}/exe"))
                .is_ok_and(|path| is_interpreter(&path) || program::holds_cuda(&path))
    }
}
