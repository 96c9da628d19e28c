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
