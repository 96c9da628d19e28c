//! The global memory that a piece of GPU work touches, as far as can be told without running it.

use super::Extent;
use culprit_cuda_abi::types::Address;
use serde::{Deserialize, Serialize};
use std::ops::Range;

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

/// The bytes of one buffer that some work may touch.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Outline {
    pub parts: Vec<(Extent, Usage)>,
    /// The parts hold other bytes too.
    pub is_rough: bool,
}

impl Outline {
    const MOST_PARTS: usize = 256;

    /// For work of which nothing is known.
    pub fn whole(buffer: &Range<Address>) -> Self {
        Self { parts: vec![(Extent::linear(buffer.start, buffer.end - buffer.start), Usage::Write)], is_rough: true }
    }
}

impl Footprint {
    pub fn outline(&self, buffer: &Range<Address>) -> Outline {
        let is_inside = |span: &&Span| buffer.contains(&span.extent.start);
        let exact = self.spans.iter().filter(is_inside).map(|span| (span.extent, span.usage));
        let rest = |span: &Span| (Extent::linear(span.extent.start, buffer.end - span.extent.start), span.usage);
        let mut parts: Vec<_> = exact.chain(self.loose.iter().filter(is_inside).map(rest)).collect();
        let is_rough =
            self.is_sample || self.loose.iter().any(|it| is_inside(&it)) || parts.len() > Outline::MOST_PARTS;
        if is_rough {
            let hull = |usage| {
                let alike = parts.iter().filter(|(_, own)| *own == usage).map(|(extent, _)| extent);
                let (start, end) = (alike.clone().map(|it| it.start).min()?, alike.map(Extent::end).max()?);
                Some((Extent::linear(start, end - start), usage))
            };
            parts = [Usage::Read, Usage::Atomic, Usage::Write].into_iter().filter_map(hull).collect();
        }
        Outline { parts, is_rough }
    }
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
    pub buffer: Range<Address>,
    pub address: Address,
}
