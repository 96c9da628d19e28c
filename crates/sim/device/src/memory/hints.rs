//! Advice about managed memory. That never moves here, so a hint is only checked, and kept for the program to read.

use super::Kind;
use crate::boundary::{In, Out};
use crate::state::{Sim, State};
use crate::{Result, require};
use culprit_cuda_abi::Code;
use culprit_cuda_abi::types::{Address, Handle, LOCATION_DEVICE, Location, Ordinal};
use std::ops::Range;

const CPU: Ordinal = -1;
const NOWHERE: Ordinal = -2;
const LOCATION_HOST: u32 = 2;
const LAST_LOCATION: u32 = 4;

#[derive(Clone, Copy, PartialEq)]
enum Subject {
    ReadMostly,
    Preferred,
    AccessedBy(Ordinal),
    Prefetched,
}

/// A later hint overrides an earlier one where they overlap.
pub struct Hint {
    range: Range<Address>,
    subject: Subject,
    /// A processor, or [`NOWHERE`] to take the advice back.
    value: Ordinal,
}

fn processor(Location { kind, id }: Location) -> Result<Ordinal> {
    require((LOCATION_DEVICE..=LAST_LOCATION).contains(&kind))?;
    Ok(if kind == LOCATION_DEVICE { id } else { CPU })
}

fn covers(outer: &Range<Address>, inner: &Range<Address>) -> bool {
    outer.start <= inner.start && inner.end <= outer.end
}

impl State {
    /// The hints about the managed allocation that holds the whole range.
    fn hints(&mut self, address: Address, bytes: usize) -> Result<(&mut Vec<Hint>, Range<Address>)> {
        self.working()?;
        require(bytes > 0 && self.memory.span(address, bytes, |region| region.kind == Kind::Managed).is_some())?;
        let (start, _) = self.memory.find(address).ok_or(Code::INVALID_VALUE)?;
        Ok((self.memory.hints.entry(start).or_default(), address..address + bytes as u64))
    }

    fn check_processor(&mut self, processor: Ordinal) -> Result<Ordinal> {
        if processor == CPU { Ok(CPU) } else { self.device(processor).map(|_| processor) }
    }

    fn hint(&mut self, address: Address, bytes: usize, subject: Subject, value: Ordinal) -> Result {
        let (hints, range) = self.hints(address, bytes)?;
        hints.retain(|old| old.subject != subject || !covers(&range, &old.range));
        hints.push(Hint { range, subject, value });
        Ok(())
    }

    fn advise(&mut self, address: Address, bytes: usize, advice: u32, processor: Result<Ordinal>) -> Result {
        let mut processor = || self.check_processor(processor?);
        // By `CUmem_advise`, in which each kind of advice is followed by its undoing.
        let (subject, value) = match advice {
            1 => (Subject::ReadMostly, CPU),
            2 => (Subject::ReadMostly, NOWHERE),
            3 => (Subject::Preferred, processor()?),
            4 => (Subject::Preferred, NOWHERE),
            5 => (Subject::AccessedBy(processor()?), CPU),
            6 => (Subject::AccessedBy(processor()?), NOWHERE),
            _ => return Err(Code::INVALID_VALUE),
        };
        self.hint(address, bytes, subject, value)
    }

    fn range_attribute(&mut self, out: Out<i32>, capacity: usize, attribute: u32, range: (Address, usize)) -> Result {
        require(capacity == 4 || (attribute == 3 && capacity > 0 && capacity.is_multiple_of(4)))?;
        let devices = self.devices.len() as Ordinal;
        let (hints, range) = self.hints(range.0, range.1)?;
        let read = |subject| {
            let overlaps = |hint: &&Hint| hint.range.start < range.end && range.start < hint.range.end;
            let latest = hints.iter().filter(|hint| hint.subject == subject).rfind(overlaps);
            latest.filter(|hint| covers(&hint.range, &range)).map_or(NOWHERE, |hint| hint.value)
        };
        let location_type = |subject| match read(subject) {
            NOWHERE => 0,
            CPU => LOCATION_HOST as i32,
            _ => LOCATION_DEVICE as i32,
        };
        // By `CUmem_range_attribute`.
        match attribute {
            1 => out.set((read(Subject::ReadMostly) != NOWHERE).into()),
            2 | 6 => out.set(read(Subject::Preferred)),
            3 => {
                let users = (CPU..devices).filter(|&one| read(Subject::AccessedBy(one)) != NOWHERE);
                out.set_all(&users.chain(std::iter::repeat(NOWHERE)).take(capacity / 4).collect::<Vec<_>>())
            }
            4 | 8 => out.set(read(Subject::Prefetched)),
            5 => out.set(location_type(Subject::Preferred)),
            7 => out.set(location_type(Subject::Prefetched)),
            _ => Err(Code::INVALID_VALUE),
        }
    }
}

impl Sim {
    fn prefetch(&mut self, address: Address, bytes: usize, processor: Ordinal, given: Handle) -> Result {
        self.stream(given)?;
        self.check_processor(processor)?;
        if self.memory.exclusive.applies {
            return Err(Code::INVALID_DEVICE);
        }
        self.hint(address, bytes, Subject::Prefetched, processor)
    }
}

exports! {
    fn [cuMemAdvise](sim, address: Address, bytes: usize, advice: u32, processor: Ordinal) {
        sim.advise(address, bytes, advice, Ok(processor))
    }

    fn [cuMemAdvise_v2](sim, address: Address, bytes: usize, advice: u32, location: Location) {
        sim.advise(address, bytes, advice, processor(location))
    }

    fn [cuMemPrefetchAsync cuMemPrefetchAsync_ptsz](sim, address: Address, bytes: usize, to: Ordinal, given: Handle) {
        sim.prefetch(address, bytes, to, given)
    }

    fn [cuMemPrefetchAsync_v2 cuMemPrefetchAsync_v2_ptsz](
        sim, address: Address, bytes: usize, to: Location, _flags: u32, given: Handle,
    ) {
        sim.prefetch(address, bytes, processor(to)?, given)
    }

    fn [cuStreamAttachMemAsync cuStreamAttachMemAsync_ptsz](
        sim, given: Handle, address: Address, bytes: usize, flags: u32,
    ) {
        let (stream, _) = sim.stream(given)?;
        require(matches!(flags, 1 | 2 | 4))?;
        sim.hints(address, bytes.max(1))?;
        sim.attach_managed(address, flags, Some(stream));
        Ok(())
    }

    fn [cuMemRangeGetAttribute](sim, out: Out<i32>, capacity: usize, attribute: u32, address: Address, bytes: usize) {
        sim.range_attribute(out, capacity, attribute, (address, bytes))
    }

    fn [cuMemRangeGetAttributes](
        sim, outs: In<Out<i32>>, capacities: In<usize>, attributes: In<u32>, count: usize, address: Address,
        bytes: usize,
    ) {
        (0..count).try_for_each(|index| {
            sim.range_attribute(outs.at(index)?, capacities.at(index)?, attributes.at(index)?, (address, bytes))
        })
    }
}
