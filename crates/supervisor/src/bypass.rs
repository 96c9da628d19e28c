//! Notices a process that uses the real driver without the interposer, by looking through the process tree now and
//! then.

use culprit_journal::Journal;
use culprit_os::names::{DRIVER, SEARCH_VARIABLE};
use culprit_os::process::{self, Mapping};
use culprit_report::{Finding, Kind};
use std::collections::HashSet;
use std::path::Path;
use std::time::{Duration, Instant};

pub struct BypassDetector<'a> {
    root: u32,
    driver: Option<&'a Path>,
    /// The processes that are recorded, or have been reported.
    settled: HashSet<u32>,
    /// The ones that looked wrong last time. A process opens the GPU a moment after it connects.
    suspected: HashSet<u32>,
    started: Instant,
    next: Instant,
}

impl<'a> BypassDetector<'a> {
    pub fn new(root: u32, driver: Option<&'a Path>) -> Self {
        let now = Instant::now();
        Self { root, driver, settled: HashSet::new(), suspected: HashSet::new(), started: now, next: now }
    }

    pub fn trust(&mut self, pid: u32) {
        self.settled.insert(pid);
    }

    /// The id and the name of each that is new.
    pub fn look(&mut self) -> Vec<(u32, String)> {
        let Some(driver) = self.driver.filter(|_| Instant::now() >= self.next) else { return Vec::new() };
        // Often at first, when most programs start CUDA, and then at little cost to a long run.
        self.next =
            Instant::now() + (self.started.elapsed() / 20).clamp(Duration::from_millis(40), Duration::from_secs(5));
        let tree = process::descendants(self.root);
        self.settled.retain(|pid| tree.contains(pid));
        let before = std::mem::take(&mut self.suspected);
        let mut findings = Vec::new();
        for pid in tree.into_iter().filter(|pid| !self.settled.contains(pid)).collect::<Vec<_>>() {
            let (maps, driver) = (process::mappings(pid).unwrap_or_default(), driver.to_string_lossy());
            // A forked child has its parent's journal mapped, and a process that only loaded the interposer has both.
            let has = |name: &str| maps.iter().any(|mapping| mapping.path.contains(name));
            let uses_driver = has(&driver) && !has(Journal::NAME);
            let is_interposer =
                |Mapping { path, .. }: &Mapping| path.contains("/culprit") && path.ends_with(DRIVER) && *path != driver;
            let has_started = maps.iter().any(Mapping::shows_cuda_has_started);
            if uses_driver && (has_started || !maps.iter().any(is_interposer)) && !is_culprit(pid) {
                if before.contains(&pid) {
                    self.settled.insert(pid);
                    findings.push((pid, process::name_of(pid).unwrap_or_default()));
                } else {
                    self.suspected.insert(pid);
                }
            }
        }
        findings
    }
}

/// Another culprit loads the driver to look at it, and to rescue.
fn is_culprit(pid: u32) -> bool {
    process::executable_of(pid) == std::env::current_exe().ok()
}

pub fn finding(name: &str) -> Finding {
    let message =
        format!("`{name}` loaded the NVIDIA driver directly and got round culprit, so nothing that it does is checked");
    let how = format!("culprit stands in for the driver through {SEARCH_VARIABLE}");
    Finding::new(Kind::Setup, message).warning().note(how).help(step())
}

pub fn step() -> String {
    format!(
        "look for a full path given to dlopen, an RPATH to the driver, another driver that a script puts on \
         {SEARCH_VARIABLE}, or a static launcher that resets the environment"
    )
}
