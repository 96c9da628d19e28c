//! The processes that outlive the program and may yet use CUDA. They have left its tree, but not its environment.

use culprit_launcher::program;
use culprit_os::process;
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
        let pids = process::with_in_environment(&self.mark).filter(|pid| may_use_cuda(*pid));
        let left: Vec<_> = pids.map(|pid| (pid, process::name_of(pid).unwrap_or_default())).collect();
        (left.is_empty() || self.since.get_or_insert_with(Instant::now).elapsed() > PATIENCE).then_some(left)
    }
}

fn may_use_cuda(pid: u32) -> bool {
    let is_interpreter = |path: &std::path::Path| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        INTERPRETERS.contains(&name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.'))
    };
    process::executable_of(pid).is_some_and(|path| is_interpreter(&path) || program::holds_cuda(&path))
}
