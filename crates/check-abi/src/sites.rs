//! The instructions of a checked kernel that can be reported, and what is known of each.

use crate::{Purpose, Surroundings};
use serde::{Deserialize, Serialize};

/// An instruction that can be reported. Alike ones on one line share a site.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Site {
    /// Innermost first. The last is the function that holds the instruction.
    pub frames: Vec<Frame>,
    pub operation: Operation,
    pub root: Root,
    /// Only the race check works it out.
    pub purpose: Option<Purpose>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Frame {
    pub file: Option<String>,
    pub line: Option<u32>,
    /// Mangled.
    pub function: String,
    /// The compiler gave the instruction no line, as when it merges two, so this is the last one before it.
    pub is_nearby: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Operation {
    Read,
    Write,
    Atomic,
    #[default]
    Call,
}

/// Where a site's pointer comes from, when that is always the same.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Root {
    #[default]
    Various,
    Argument {
        parameter: u32,
        offset: u32,
    },
    Variable(Variable),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Variable {
    /// Mangled. Empty for one in a frame, unless the debug information has it.
    pub name: String,
    /// Zero for dynamic shared memory.
    pub bytes: u64,
    /// Of an element, as far as the alignment tells.
    pub alignment: u32,
    pub is_shared: bool,
    pub is_local: bool,
}

/// How LLVM's name for a function's whole frame starts.
pub const FRAME_PREFIX: &str = "__local_depot";

/// What the supervisor keeps of an instrumented kernel, to make sense of its reports.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SiteTable {
    /// Mangled.
    pub kernel: String,
    /// From machine code.
    pub is_lifted: bool,
    /// Triton compiled it.
    pub is_tritons: bool,
    /// Site `n` is at `n - 1`.
    pub sites: Vec<Site>,
    pub variables: Vec<Variable>,
    /// The instructions that touch memory and are not checked, such as `ldmatrix`.
    pub skipped: Vec<String>,
    /// What its checks cannot see, in words that follow "the checks cannot see".
    pub limits: Vec<String>,
    /// It looks up the bounds of pointers that it loads.
    pub loads_pointers: bool,
    pub uses_heap: bool,
    /// For each site, how it is tied to the kernel's loads.
    pub dependencies: Vec<LoadDependencies>,
    /// For each site, under the race check.
    pub surroundings: Vec<Surroundings>,
    /// Which axes of its thread's index the kernel reads, and then which of its block's.
    pub reads_index: [[bool; 3]; 2],
}

/// Sets of a function's loads, which tell whether a finding may come of the zero that a refused load gave. Each load
/// has a bit, and in a long function several share one.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct LoadDependencies {
    /// The loads that are at this site.
    pub own: u64,
    /// The loads that its address was computed from, or else its operands.
    pub inputs: u64,
    /// What is loaded here can decide a branch.
    pub steers: bool,
}

impl LoadDependencies {
    /// Stands for a value from another function, or from another thread.
    pub const ELSEWHERE: u64 = 1 << 63;
}
