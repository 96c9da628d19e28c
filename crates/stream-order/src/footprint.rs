//! The global memory that a piece of GPU work touches, as far as can be told without running it.

use super::Extent;
use culprit_cuda_abi::types::Address;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default)]
pub struct Footprint {
    pub spans: Vec<Span>,
    /// Accesses at an unknown distance from some address. The extent of each is that address alone.
    pub loose: Vec<Span>,
    /// Whether some of the launch's blocks were left out.
    pub is_sample: bool,
    /// Whether it loops on an atomic or volatile read, by which it can wait for other work.
    pub polls: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Span {
    pub extent: Extent,
    pub usage: Usage,
    /// Whether it is touched whatever the data.
    pub is_sure: bool,
    /// What is written throughout, repeated to eight bytes.
    pub value: Option<u64>,
    /// The file and line of the instruction, with the calls that were inlined to reach it.
    pub lines: std::rc::Rc<[(String, u32)]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Usage {
    Read,
    Atomic,
    Write,
}

impl Usage {
    pub fn conflicts_with(self, other: Self) -> bool {
        self != other || self == Self::Write
    }
}

/// Asks for the block that touches `address`, if the blocks go through `buffer` in order.
#[derive(Clone, Debug)]
pub struct Aim {
    pub buffer: std::ops::Range<Address>,
    pub address: Address,
}
