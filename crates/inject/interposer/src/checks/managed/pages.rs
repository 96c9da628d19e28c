//! The managed buffers, whose pages are closed to the host while the GPU owns them.

use super::rules::{Activity, Association};
use super::substitute::Substitute;
use culprit_cuda_abi::types::{Address, Handle};
use culprit_os::pages::{self, page_bytes};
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
    /// While this is not zero, everything stays open.
    pub suspended: usize,
    /// Counts the times that pages were opened.
    pub openings: u64,
}

impl Buffer {
    pub fn new(bytes: u64, association: Association, origin: Origin) -> Self {
        Self { bytes, association, origin, excused: false, closed: false }
    }

    fn pages(&self, start: Address) -> Range<Address> {
        let page = page_bytes();
        start / page * page..(start + self.bytes).next_multiple_of(page)
    }

    /// Whether that changed anything.
    fn set_closed(&mut self, start: Address, closed: bool) -> bool {
        if self.closed == closed {
            return false;
        }
        let pages = self.pages(start);
        // SAFETY: the pages hold only managed memory, and our handler opens them again for whoever touches them.
        let done = unsafe { pages::protect(pages.start, (pages.end - pages.start) as usize, !closed) }.is_ok();
        self.closed ^= done;
        done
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

    /// Closes what the GPU owns and opens the rest. `before_closing` runs once, if anything is to be closed.
    pub fn protect(&mut self, activity: &Activity, before_closing: impl FnOnce()) {
        let suspended = self.suspended != 0;
        let is_owned = |buffer: &Buffer| {
            !suspended
                && !buffer.excused
                && !matches!(buffer.origin, Origin::Untouched { .. })
                && activity.owner(&buffer.association).is_some()
        };
        let is_variable = |buffer: &Buffer| matches!(buffer.origin, Origin::Variable(_));
        let open_variables = self.all.iter().filter(|(_, buffer)| is_variable(buffer) && !is_owned(buffer));
        let needed: Vec<Range<Address>> = open_variables.map(|(start, buffer)| buffer.pages(*start)).collect();
        let mut before_closing = Some(before_closing);
        for (&start, buffer) in &mut self.all {
            let shares =
                |pages: Range<Address>| needed.iter().any(|open| open.start < pages.end && pages.start < open.end);
            let close = is_owned(buffer) && !(is_variable(buffer) && shares(buffer.pages(start)));
            if close && !buffer.closed {
                before_closing.take().into_iter().for_each(|run| run());
            }
            self.openings += u64::from(buffer.set_closed(start, close) && !close);
        }
    }

    /// Takes a buffer out, open.
    pub fn remove(&mut self, start: Address) -> Option<Buffer> {
        let mut buffer = self.all.remove(&start)?;
        self.openings += u64::from(buffer.set_closed(start, false));
        Some(buffer)
    }
}
