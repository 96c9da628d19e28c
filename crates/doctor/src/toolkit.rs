//! The CUDA toolkit that a build on this machine would use.

use super::child;
use super::version::Version;
use culprit_os::executable::in_toolkits;
use serde::Serialize;
use std::path::Path;
use std::process::Command;

#[derive(Serialize)]
pub struct Toolkit {
    pub nvcc: String,
    pub version: Version,
    /// What it makes machine code for. Empty before CUDA 11.1, whose nvcc does not say.
    pub architectures: Vec<u32>,
}

impl Toolkit {
    pub fn find(root: &Path) -> Option<Self> {
        in_toolkits("nvcc", root).iter().find_map(|nvcc| Self::ask(nvcc))
    }

    fn ask(nvcc: &Path) -> Option<Self> {
        let ask = |option| child::output(Command::new(nvcc).arg(option));
        let version = Version::parse(ask("--version")?.split_once("release ")?.1)?;
        let list = ask("--list-gpu-code").unwrap_or_default();
        let mut architectures: Vec<u32> =
            list.lines().filter_map(|line| line.trim().strip_prefix("sm_")?.parse().ok()).collect();
        architectures.sort_unstable();
        Some(Self { nvcc: nvcc.to_string_lossy().into_owned(), version, architectures })
    }
}
