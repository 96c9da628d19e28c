//! Which checks a run makes.

use serde::{Deserialize, Serialize};

/// Holds the bits of the [`Checks`], which are none under `culprit run`.
const VARIABLE: &str = "CULPRIT_CHECKS";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Check {
    /// Every `culprit check` makes this one.
    Memory,
    Race,
    Init,
    Sync,
    Nan,
    Leak,
    Managed,
    Guard,
    /// No check: kernel `printf` shows at once.
    LivePrintf,
}

/// A check that `--for` can name.
pub struct Row {
    pub check: Check,
    pub name: &'static str,
    pub about: &'static str,
    pub is_in_all: bool,
}

const fn row(check: Check, name: &'static str, is_in_all: bool, about: &'static str) -> Row {
    Row { check, name, about, is_in_all }
}

/// Each has a module of its name in the crates that have a part in it.
pub const CHECKS: [Row; 6] = [
    row(Check::Race, "race", true, "Data races between threads, between streams, and with the host"),
    row(Check::Init, "init", true, "Reads of memory that nothing wrote"),
    row(Check::Sync, "sync", true, "Barriers and warp masks that only some threads reach"),
    row(Check::Nan, "nan", true, "The instruction that first made a NaN or an Inf"),
    row(Check::Leak, "leak", true, "Allocations that are never freed"),
    row(Check::Managed, "managed", false, "Host accesses to managed memory that would crash on a Jetson or under WSL"),
];

impl Check {
    /// As `--for` has it.
    pub fn name(self) -> &'static str {
        CHECKS.iter().find(|row| row.check == self).map_or("memory", |row| row.name)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Checks(u32);

impl Checks {
    pub fn has(self, check: Check) -> bool {
        self.0 & 1 << check as u32 != 0
    }

    pub fn from_environment() -> Self {
        Self(std::env::var(VARIABLE).ok().and_then(|bits| bits.parse().ok()).unwrap_or_default())
    }

    pub fn environment(self) -> (&'static str, String) {
        (VARIABLE, self.0.to_string())
    }
}

impl FromIterator<Check> for Checks {
    fn from_iter<I: IntoIterator<Item = Check>>(checks: I) -> Self {
        Self(checks.into_iter().fold(0, |bits, check| bits | 1 << check as u32))
    }
}
