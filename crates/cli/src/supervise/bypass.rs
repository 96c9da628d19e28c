//! Notices a process that uses the real driver without the interposer, by looking through the process tree now and
//! then.

use culprit_report::{Finding, Kind};
use std::collections::HashSet;
use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

pub const STEP: &str = "look for a full path given to dlopen, an RPATH to the driver, another driver that a script puts on \
                        LD_LIBRARY_PATH, or a static launcher that resets the environment";

pub struct Lookout<'a> {
    root: u32,
    driver: Option<&'a Path>,
    /// The processes that are recorded, or have been reported.
    settled: HashSet<u32>,
    /// The ones that looked wrong last time. A process opens the GPU a moment after it connects.
    suspected: HashSet<u32>,
    started: Instant,
    next: Instant,
}

impl<'a> Lookout<'a> {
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
        let tree = descendants(self.root);
        self.settled.retain(|pid| tree.contains(pid));
        let before = std::mem::take(&mut self.suspected);
        let mut findings = Vec::new();
        for pid in tree.into_iter().filter(|pid| !self.settled.contains(pid)).collect::<Vec<_>>() {
            let maps = String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/maps")).unwrap_or_default()).into_owned();
            // A forked child has its parent's journal mapped, and a process that only loaded the interposer has both.
            let has = |name: &str| maps.contains(name);
            let uses_driver = has(&driver.to_string_lossy()) && !has("culprit-journal");
            let has_interposer = maps.lines().any(|line| {
                line.contains("/culprit")
                    && line.trim_end_matches(" (deleted)").ends_with("/libcuda.so.1")
                    && !line.contains(&*driver.to_string_lossy())
            });
            if uses_driver && (!has_interposer || has("/dev/nvidia-uvm") || has("/dev/dxg")) && !is_culprit(pid) {
                if before.contains(&pid) {
                    self.settled.insert(pid);
                    findings.push((pid, name_of(pid)));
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
    fs::read_link(format!("/proc/{pid}/exe")).ok() == std::env::current_exe().ok()
}

fn descendants(root: u32) -> HashSet<u32> {
    let (mut found, mut waiting) = (HashSet::new(), vec![root]);
    while let Some(pid) = waiting.pop() {
        if found.insert(pid) {
            for thread in fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten() {
                let children = fs::read_to_string(thread.path().join("children")).unwrap_or_default();
                waiting.extend(children.split_whitespace().filter_map(|child| child.parse::<u32>().ok()));
            }
        }
    }
    found
}

pub fn name_of(pid: u32) -> String {
    fs::read_to_string(format!("/proc/{pid}/comm")).unwrap_or_default().trim().to_owned()
}

pub fn finding(pid: u32, name: &str) -> Finding {
    let message =
        format!("`{name}` loaded the NVIDIA driver directly and got round culprit, so nothing that it does is checked");
    let mut finding = Finding::new(Kind::Setup, message)
        .warning()
        .note("culprit stands in for the driver through LD_LIBRARY_PATH")
        .help(STEP);
    finding.details.process = Some(super::outcome::process(pid, None));
    finding
}
