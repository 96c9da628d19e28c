//! One piece of unfinished work's claim on one buffer, and the pages that this closes.

use super::edges::Edges;
use crate::checks::protection::{Limit, Limits, Watched, flatten, limit_at, overlap, pages_around, pages_within};
use culprit_cuda_abi::types::Address;
use culprit_journal::event::{Launch, Position};
use culprit_journal::host_checks::NamedVariable;
use culprit_stream_order::{Clock, Extent, Outline, Stamp, Usage};
use std::ops::Range;
use std::sync::Arc;

/// Each page that is opened splits the process's memory map.
const MOST_OPENED: usize = 32;

#[derive(PartialEq)]
pub struct Kernel {
    /// Mangled.
    pub name: String,
    pub launch: Launch,
    pub variables: Vec<NamedVariable>,
}

#[derive(Clone, PartialEq)]
pub enum Work {
    /// One side of a copy or a fill, or a product's matrix.
    Bytes(Extent, Usage),
    Kernel(Arc<Kernel>),
    /// One side of a copy within the host's memory. A thread of the driver's may make it, and could not be let in.
    ByProcessor(Extent),
}

impl Work {
    pub fn may_meet(&self, other: &Self) -> bool {
        !matches!((self, other), (Self::Bytes(one, _), Self::Bytes(other, _)) if one.first_shared(other).is_none())
    }

    pub fn only_reads(&self) -> bool {
        matches!(self, Self::Bytes(_, Usage::Read))
    }
}

pub struct Claim {
    pub buffer: Watched,
    pub work: Work,
    pub stamp: Stamp,
    /// What comes before it.
    pub clock: Clock,
    /// False while a host function that comes before it is using the buffer.
    pub is_active: bool,
    pub edges: Edges,
    pub since: Position,
    /// For a kernel, absent until the host first touches the buffer.
    pub outline: Option<Outline>,
    /// How many accesses have been let past it one by one, and how many reported.
    pub steps: u32,
    pub reports: u32,
    opened: Vec<Range<Address>>,
    /// Pages that also hold other bytes stay open.
    is_cautious: bool,
    pub limits: Limits,
}

impl Claim {
    pub fn new(
        buffer: Watched,
        work: Work,
        (stamp, clock, since): (Stamp, Clock, Position),
        is_cautious: bool,
    ) -> Self {
        let outline = match work {
            Work::Bytes(extent, usage) => Some(Outline { parts: vec![(extent, usage)], is_rough: false }),
            Work::ByProcessor(_) => Some(Outline::default()),
            Work::Kernel(_) => None,
        };
        let (edges, opened, limits) = Default::default();
        let mut new = Self {
            buffer,
            work,
            stamp,
            clock,
            is_active: true,
            edges,
            since,
            outline,
            steps: 0,
            reports: 0,
            opened,
            is_cautious,
            limits,
        };
        new.set_limits();
        new
    }

    pub fn learn(&mut self, outline: Outline) {
        self.outline = Some(outline);
        self.set_limits();
    }

    /// Whether it forbids this access to any byte of the page.
    pub fn closes(&self, address: Address, wrote: bool) -> bool {
        self.is_active
            && limit_at(&self.limits, address).is_some_and(|it| it == Limit::Closed || (wrote && it == Limit::ReadOnly))
    }

    /// The first of these bytes that the host should have kept off.
    pub fn conflict(&self, bytes: &Range<Address>, wrote: bool) -> Option<Range<Address>> {
        let parts = self.outline.iter().flat_map(|outline| &outline.parts);
        let rivals = parts.filter(|(_, usage)| wrote || *usage != Usage::Read);
        let (start, end) = rivals.filter_map(|(extent, _)| extent.first_within(bytes.start, bytes.end)).min()?;
        Some(start..end)
    }

    pub fn open_page(&mut self, address: Address) {
        self.opened.push(pages_around(&(address..address + 1)));
        if self.opened.len() > MOST_OPENED { self.excuse() } else { self.set_limits() }
    }

    /// Lets the host in everywhere, so that a loop is not trapped at each element.
    pub fn excuse(&mut self) {
        self.edges = Edges::default();
        self.learn(Outline::default());
    }

    fn set_limits(&mut self) {
        let Watched { bytes, pages: closable, .. } = &self.buffer;
        if let Work::ByProcessor(extent) = self.work {
            self.limits = vec![(pages_around(&(extent.start..extent.end())), Limit::KeptOpen)];
            return;
        }
        let limit = |&(extent, usage): &(Extent, Usage)| {
            let (start, end) = (extent.start, extent.end());
            let is_dense = end - start == extent.width && !matches!(self.work, Work::Kernel(_));
            let pages = match self.is_cautious {
                false => pages_around(&(start..end)),
                true if is_dense => pages_within(&(start..if end == bytes.end { closable.end } else { end })),
                true => 0..0,
            };
            let limit = if usage == Usage::Read { Limit::ReadOnly } else { Limit::Closed };
            overlap(&pages, closable).then(|| (pages.start.max(closable.start)..pages.end.min(closable.end), limit))
        };
        let outline = self.outline.clone().unwrap_or_else(|| Outline::whole(bytes));
        let opened = self.opened.iter().map(|page| (page.clone(), Limit::KeptOpen));
        self.limits = flatten(outline.parts.iter().filter_map(limit).chain(opened));
    }
}
