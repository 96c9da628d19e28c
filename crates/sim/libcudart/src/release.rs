//! Which CUDA release the program was built with. Some calls kept their names while their parameters changed.

use crate::{boundary, driver};
use std::sync::atomic::{AtomicU32, Ordering};

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Release {
    Cuda11 = 11,
    Cuda12 = 12,
    Cuda13 = 13,
}

/// A bit for each release that a loaded object was built with.
static SEEN: AtomicU32 = AtomicU32::new(0);

impl Release {
    pub const ALL: [Release; 3] = [Release::Cuda11, Release::Cuda12, Release::Cuda13];

    pub fn note(self) {
        SEEN.fetch_or(1 << self as u32, Ordering::Relaxed);
    }

    /// As `CUDART_VERSION` counts.
    pub fn version(self) -> i32 {
        if self == Release::Cuda11 { 11080 } else { self as i32 * 1000 }
    }
}

fn seen() -> impl Iterator<Item = Release> {
    Release::ALL.into_iter().filter(|release| SEEN.load(Ordering::Relaxed) & (1 << *release as u32) != 0)
}

pub fn newest() -> Release {
    seen().last().unwrap_or(Release::Cuda13)
}

/// Whether the current call has the parameters that it got in `change`. A guess would corrupt the program's memory.
pub fn since(change: Release) -> bool {
    let changed = newest() >= change;
    if changed && seen().any(|release| release < change) {
        driver::unsupported(&format!("{} in a process that mixes CUDA releases", boundary::current_call()));
    }
    changed
}

pub fn oldest() -> Release {
    seen().next().unwrap_or(Release::Cuda13)
}
