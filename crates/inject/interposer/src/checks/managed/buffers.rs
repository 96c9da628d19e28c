//! The managed buffers, whose pages are closed to the host while the GPU owns them.

use super::rules::{Activity, Association};
use super::substitute::Substitute;
use crate::checks::protection::{Limit, Limits, overlap, pages_around};
use culprit_cuda_abi::types::{Address, Handle};
use culprit_os::pages::page_bytes;
use std::collections::BTreeMap;
use std::ops::Range;

pub(super) struct Buffer {
    pub bytes: u64,
    pub association: Association,
    pub origin: Origin,
    /// The host has been let in, and stays so until the next launch, so that a loop is not trapped at each element.
    pub excused: bool,
    closed: bool,
}

#[derive(Clone, Copy)]
pub(super) enum Origin {
    /// It has its pages to itself.
    Substituted(Substitute),
    /// A `__managed__` variable of this module or library. It may share its pages with others.
    Variable(Handle),
    /// The device's own business: it has these rules itself, or no substitute could be had.
    Untouched { context: Handle },
}

#[derive(Default)]
pub(super) struct Buffers {
    pub all: BTreeMap<Address, Buffer>,
}

impl Buffer {
    pub fn new(bytes: u64, association: Association, origin: Origin) -> Self {
        Self { bytes, association, origin, excused: false, closed: false }
    }

    pub fn pages(&self, start: Address) -> Range<Address> {
        pages_around(&(start..start + self.bytes))
    }
}

impl Buffers {
    pub fn find(&mut self, address: Address) -> Option<(Address, &mut Buffer)> {
        let (start, buffer) = self.all.range_mut(..=address).next_back()?;
        (address - start < buffer.bytes).then_some((*start, buffer))
    }

    /// The buffers that have closed the page at `address`.
    pub fn closers(&mut self, address: Address) -> impl Iterator<Item = &mut Buffer> {
        let near = self.all.range_mut(..=address | (page_bytes() - 1)).rev();
        let on_page = near.take_while(move |(start, buffer)| buffer.pages(**start).contains(&address));
        on_page.map(|(_, buffer)| buffer).filter(|buffer| buffer.closed)
    }

    /// Closes what the GPU owns and opens the rest.
    pub fn limits(&mut self, activity: &Activity) -> Limits {
        let is_owned = |buffer: &Buffer| {
            !buffer.excused
                && !matches!(buffer.origin, Origin::Untouched { .. })
                && activity.owner(&buffer.association).is_some()
        };
        let is_variable = |buffer: &Buffer| matches!(buffer.origin, Origin::Variable(_));
        let open_variables = self.all.iter().filter(|(_, buffer)| is_variable(buffer) && !is_owned(buffer));
        let needed: Vec<Range<Address>> = open_variables.map(|(start, buffer)| buffer.pages(*start)).collect();
        let limit = |(&start, buffer): (&Address, &mut Buffer)| {
            let shares = |pages| needed.iter().any(|open| overlap(open, &pages));
            buffer.closed = is_owned(buffer) && !(is_variable(buffer) && shares(buffer.pages(start)));
            buffer.closed.then(|| (buffer.pages(start), Limit::Closed))
        };
        self.all.iter_mut().filter_map(limit).collect()
    }
}
