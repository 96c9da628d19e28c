//! What the user has asked for.

use crate::suppressions::Suppressions;
use culprit_case::Saving;
use culprit_check_abi::Checks;
use culprit_images::signature;
use culprit_launcher::Installation;
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;
use wildmatch::WildMatch;

pub struct Config {
    pub program: Vec<OsString>,
    /// For the case folder's name.
    pub name: OsString,
    /// Or why the program runs unrecorded.
    pub installation: Result<Installation, String>,
    pub saving: Saving,
    /// Findings are printed whole, and every array is listed.
    pub verbose: bool,
    pub error_exitcode: u8,
    pub junit: Option<PathBuf>,
    /// Absent unless the user has chosen.
    pub core_dump: Option<bool>,
    pub hang_after: Option<Duration>,
    pub rewind: Option<Duration>,
    pub rewind_memory: u64,
    pub watch: bool,
    pub save_at: Vec<Stop>,
    /// How long the replay after a fault may take, unless there is to be none.
    pub replay_limit: Option<Duration>,
    /// The run is itself a replay. It writes its report here, makes no case folder, and takes its program with it.
    pub replay_report: Option<PathBuf>,
    /// Present under `culprit check`.
    pub checking: Option<Checking>,
}

#[derive(Default)]
pub struct Checking {
    pub checks: Checks,
    pub stop_at_first: bool,
    pub allow_unchecked: bool,
    pub kernels: Vec<String>,
    pub skipped_kernels: Vec<String>,
    pub suppressions: Option<Suppressions>,
}

/// A launch that `--save-at` names.
#[derive(Clone, Debug, PartialEq)]
pub struct Stop {
    pub kernel: String,
    pub number: u64,
}

impl Config {
    pub(crate) fn is_simulated(&self) -> bool {
        self.installation.as_ref().is_ok_and(|installation| installation.simulated)
    }

    pub(crate) fn checks(&self) -> Checks {
        self.checking.as_ref().map(|checking| checking.checks).unwrap_or_default()
    }

    pub(crate) fn snapshot_variable(&self) -> Option<(&'static str, String)> {
        let stops: Vec<String> = self.save_at.iter().map(|stop| format!("{}:{}", stop.word(), stop.number)).collect();
        (self.rewind.is_some() || !stops.is_empty()).then(|| (culprit_journal::snapshot::VARIABLE, stops.join(",")))
    }
}

impl Checking {
    /// The option that leaves out the kernel of this mangled name, if one does.
    pub(crate) fn leaves_out(&self, kernel: &str) -> Option<&'static str> {
        let short = signature::short_name(kernel);
        let names = [kernel, &short, short.rsplit("::").next().unwrap_or_default()];
        let any = |patterns: &[String]| {
            patterns.iter().any(|pattern| names.iter().any(|name| WildMatch::new(pattern).matches(name)))
        };
        match (&self.kernels[..], any(&self.skipped_kernels)) {
            (_, true) => Some("--skip-kernel"),
            // One whose name is unknown may be among those that are wanted.
            (wanted @ [_, ..], _) if !any(wanted) && !kernel.is_empty() => Some("--kernel"),
            _ => None,
        }
    }
}

impl Stop {
    pub fn parse(text: &str) -> Result<Self, String> {
        let (kernel, number) = match text.rsplit_once(':').filter(|(kernel, _)| !kernel.ends_with(':')) {
            Some((kernel, number)) => (kernel, number.parse().ok().filter(|number| *number > 0)),
            None => (text, Some(1)),
        };
        let stop = Self { kernel: kernel.into(), number: number.ok_or("launches are counted from 1, as in step:500")? };
        let is_name = !stop.word().is_empty() && kernel.chars().all(|c| c.is_alphanumeric() || "_:$.".contains(c));
        is_name.then_some(stop).ok_or("expected a kernel's name, without template arguments or parameters".into())
    }

    /// The part that is also in the mangled name.
    fn word(&self) -> &str {
        self.kernel.rsplit([':', '.']).next().unwrap_or_default()
    }

    /// `short` is the demangled name with its namespaces.
    pub(crate) fn names(&self, mangled: &str, short: &str) -> bool {
        let bare = short.strip_suffix(&self.kernel).is_some_and(|scope| scope.is_empty() || scope.ends_with("::"));
        // Taichi makes a kernel of each of a function's loops, and calls it `NAME_c80_0_kernel_1_range_for`.
        let task = mangled.strip_prefix(self.word()).and_then(|rest| rest.strip_prefix("_c"));
        let is_task =
            task.is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()) && rest.contains("_kernel_"));
        bare || is_task || mangled == self.kernel
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stop_names_whole_kernels_only() {
        let stop = |text| Stop::parse(text).unwrap();
        assert_eq!(stop("sim::step:12"), Stop { kernel: "sim::step".into(), number: 12 });
        assert_eq!(stop("sim::step").number, 1);
        assert!(stop("step").names("_ZN3sim4stepEv", "sim::step") && !stop("step").names("_Z7substepv", "substep"));
        assert!(stop("step").names("step_c80_0_kernel_1_range_for", "") && !stop("step").names("step_cells", ""));
        assert!(["", ":3", "step:0", "step:x", "a,b", "f<int>"].iter().all(|text| Stop::parse(text).is_err()));
    }
}
