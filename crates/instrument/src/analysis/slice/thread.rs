//! One thread's way through a kernel slice.

use super::value::Operator;
use super::value::Value::{self, *};
use super::{ARGUMENTS, Effect, KernelSlice, PRIVATE, SliceStep, Source};
use culprit_journal::event::Launch;
use culprit_stream_order::Usage;
use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::rc::Rc;

#[derive(Default)]
pub struct Observations {
    pub accesses: Vec<Access>,
    /// By step, the one from the lowest address.
    pub loose: BTreeMap<usize, Access>,
    pub polls: bool,
    pub steps: u64,
}

pub struct Access {
    pub start: u64,
    pub end: u64,
    pub usage: Usage,
    pub is_sure: bool,
    pub value: Option<u64>,
    pub line: usize,
}

/// What lies between a branch and the first step that every way on from it passes through.
pub struct Region {
    items: HashSet<usize>,
    join: usize,
}

/// Gives a thread what it loads from global memory, and sees what it does. With `()`, all such values are unknown.
#[allow(unused_variables)]
pub trait Observer {
    fn load(&mut self, address: u64, bytes: u64) -> Value {
        Unknown
    }

    /// Before a step that may run. False ends the thread.
    fn before(&mut self, thread: &mut Thread, at: usize, is_sure: bool) -> bool {
        true
    }

    /// After it, with its results in their registers.
    fn after(&mut self, thread: &Thread, at: usize, is_guessed: bool) {}

    /// Before a step that has this guard, whether or not it then runs.
    fn test(&mut self, predicate: usize) {}

    /// Something that was skipped may have changed the register.
    fn forget(&mut self, register: usize) {}
}

impl Observer for () {}

pub struct Thread<'a> {
    pub slice: &'a KernelSlice,
    arguments: &'a [u8],
    pub registers: Vec<Value>,
    /// What it has stored in its own variables: the bytes and the value at each address.
    private: BTreeMap<u64, (u64, Value)>,
    /// The count of steps past which it skips loops.
    limit: u64,
    seen: &'a mut Observations,
}

impl<'a> Thread<'a> {
    pub fn new(
        slice: &'a KernelSlice,
        launch: &'a Launch,
        block: u64,
        thread: u64,
        allowance: u64,
        seen: &'a mut Observations,
    ) -> Self {
        let (grid, size) = (launch.shape.grid.map(u64::from), launch.shape.block.map(u64::from));
        let place = |index: u64, [x, y, _]: [u64; 3]| [index % x, index / x % y, index / x / y];
        let specials =
            [place(thread, size), size, place(block, grid), grid].into_iter().flatten().chain([thread % 32, 32]);
        let mut registers: Vec<Value> = specials.map(Known).collect();
        registers.resize(slice.registers, Unknown);
        seen.steps += 1 + slice.registers as u64 / 32;
        let limit = seen.steps + allowance;
        Self { slice, arguments: &launch.arguments, registers, private: BTreeMap::new(), limit, seen }
    }

    pub fn run(mut self, observer: &mut impl Observer) {
        let (slice, mut at) = (self.slice, 0);
        // Only a loop that nothing leaves gets this far.
        let end = self.limit + 16 * slice.items.len() as u64;
        while let Some(item) = slice.items.get(at).filter(|_| self.seen.steps < end) {
            let ways = self.step(at, item, true, observer);
            let is_fork = matches!(item.effect, Effect::Jump(_)) && item.guard.is_some();
            at = match ways {
                Successors::None => return,
                Successors::One(_)
                    if is_fork && self.seen.steps > self.limit && slice.region(at).items.contains(&at) =>
                {
                    self.skip_region(&slice.region(at), observer)
                }
                Successors::One(next) => next,
                Successors::Several => {
                    let region = slice.region(at);
                    self.explore(at, &region, observer);
                    self.skip_region(&region, observer)
                }
            };
        }
    }

    /// Goes once along each way that may be taken, noting what may be touched.
    fn explore(&mut self, fork: usize, region: &Region, observer: &mut impl Observer) {
        let (mut pending, mut seen) = (self.slice.successors(fork), HashSet::from([fork]));
        while let Some(at) = pending.pop() {
            if let Some(item) = self.slice.items.get(at).filter(|_| region.items.contains(&at) && seen.insert(at)) {
                match self.step(at, item, false, observer) {
                    Successors::None => {}
                    Successors::One(next) => pending.push(next),
                    Successors::Several => pending.extend(self.slice.successors(at)),
                }
            }
        }
        let is_fresh = |at: &usize| matches!(&self.slice.items[*at].effect, Effect::Access(access) if access.is_fresh);
        self.seen.polls |= region.items.contains(&fork) && region.items.iter().any(is_fresh);
    }

    /// Forgets whatever the region may change, and gives its end.
    fn skip_region(&mut self, region: &Region, observer: &mut impl Observer) -> usize {
        self.seen.steps += region.items.len() as u64 / 4;
        let mut stores = false;
        for item in region.items.iter().map(|at| &self.slice.items[*at]) {
            for &result in item.results.iter().flatten() {
                self.registers[result] = self.registers[result].widened();
                observer.forget(result);
            }
            stores |= match &item.effect {
                Effect::Access(access) => access.usage != Usage::Read && !access.is_global,
                effect => matches!(effect, Effect::Escape(_)),
            };
        }
        if stores {
            self.widen_private();
        }
        region.join
    }

    fn widen_private(&mut self) {
        self.private.values_mut().for_each(|(_, value)| *value = value.widened());
    }

    pub fn get(&self, source: Source) -> Value {
        match source {
            Source::Register(register) => self.registers[register],
            Source::Constant(value) => Known(value),
            Source::Unknown => Unknown,
        }
    }

    fn step(&mut self, at: usize, item: &SliceStep, is_sure: bool, observer: &mut impl Observer) -> Successors {
        self.seen.steps += 1;
        item.guard.into_iter().for_each(|(predicate, _)| observer.test(predicate));
        let is_guessed = match item.guard.map(|(predicate, wanted)| (self.registers[predicate], wanted)) {
            Some((Known(bit), wanted)) if (bit & 1 != 0) != wanted => return Successors::One(at + 1),
            Some((Known(_), _)) | None => false,
            Some(_) => true,
        };
        if !observer.before(self, at, is_sure && !is_guessed) {
            return Successors::None;
        }
        let mut values = [Unknown; 4];
        match &item.effect {
            Effect::Jump(_) if is_guessed => return Successors::Several,
            Effect::Jump(target) => return Successors::One(*target),
            Effect::Switch(_) => return Successors::Several,
            Effect::Trap if !is_guessed => return Successors::None,
            Effect::Compute(Operator::Split, _, [whole, ..]) if let Known(bits) = self.get(*whole) => {
                [values[0], values[1]] = [Known(bits), Known(bits >> 32)];
            }
            Effect::Compute(operator, of, sources) => values[0] = operator.apply(*of, sources.map(|it| self.get(it))),
            Effect::Float(operation, sources) => {
                if let [Known(a), Known(b), Known(c)] = sources.map(|it| self.get(it)) {
                    values[0] = Known(operation.apply([a, b, c]));
                }
            }
            Effect::Access(access) => {
                values = self.access(at, access, is_sure && !is_guessed && !access.may_overshoot, is_guessed, observer)
            }
            Effect::Escape(sources) => {
                sources.iter().for_each(|source| self.note_loose(at, self.get(*source), Usage::Write));
                self.widen_private();
            }
            Effect::Trap | Effect::MayRead(..) | Effect::Other => {}
        }
        for (index, result) in item.results.iter().enumerate() {
            let (Some(result), value) = (*result, values.get(index).copied().unwrap_or(Unknown)) else { continue };
            self.registers[result] = if is_guessed { value.either(self.registers[result]) } else { value };
        }
        observer.after(self, at, is_guessed);
        Successors::One(at + 1)
    }

    /// Gives what it loads.
    fn access(
        &mut self,
        at: usize,
        access: &super::Access,
        is_sure: bool,
        is_guessed: bool,
        observer: &mut impl Observer,
    ) -> [Value; 4] {
        let (size, base) = (u64::from(access.element.bits / 8).max(1), self.get(access.base));
        let Known(start) = base else {
            self.note_loose(at, base, access.usage);
            if access.usage != Usage::Read && !access.is_global && !matches!(base, Near(..ARGUMENTS)) {
                self.widen_private();
            }
            return [Unknown; 4];
        };
        let start = start.wrapping_add_signed(access.offset);
        let end = start.saturating_add(access.bytes);
        if start < ARGUMENTS {
            let repeated = |source: &Source| match self.get(*source) {
                Known(bits) => Some((0..8 / size).fold(0, |all: u64, _| {
                    all.unbounded_shl(8 * size as u32) | bits << (64 - 8 * size) >> (64 - 8 * size)
                })),
                _ => None,
            };
            let value = access.stored.iter().map(repeated).reduce(|a, b| a.filter(|_| a == b)).flatten();
            let line = self.slice.items[at].line;
            self.seen.accesses.push(Access { start, end, usage: access.usage, is_sure, value, line });
        }
        if access.usage == Usage::Read {
            let load = |index: usize| {
                let address = start.saturating_add(index as u64 * size);
                let value = match start {
                    _ if address >= end => Unknown,
                    ..ARGUMENTS => observer.load(address, size),
                    _ => self.load(address, size),
                };
                if let Known(bits) = value { Known(access.element.read(bits) as u64) } else { value }
            };
            return std::array::from_fn(load);
        } else if start >= ARGUMENTS {
            let overlapping =
                self.private.range(start.saturating_sub(7)..end).filter(|(at, (bytes, _))| *at + bytes > start);
            overlapping.map(|(at, _)| *at).collect::<Vec<_>>().iter().for_each(|at| _ = self.private.remove(at));
            for (index, source) in access.stored.iter().enumerate() {
                let value = if is_guessed { self.get(*source).widened() } else { self.get(*source) };
                self.private.insert(start.saturating_add(index as u64 * size), (size, value));
            }
        }
        [Unknown; 4]
    }

    /// The size of what the thread stored at this address of its own.
    pub fn bytes_at(&self, address: u64) -> Option<u64> {
        Some(self.private.get(&address)?.0)
    }

    pub fn load(&self, address: u64, size: u64) -> Value {
        if address < PRIVATE {
            let bytes = self.arguments.get((address - ARGUMENTS) as usize..).and_then(|rest| rest.get(..size as usize));
            return bytes
                .map_or(Unknown, |bytes| Known(bytes.iter().rev().fold(0, |all, byte| all << 8 | u64::from(*byte))));
        }
        match self.private.range(..=address).next_back() {
            Some((&start, &(bytes, value))) if start == address && bytes == size => value,
            Some((&start, &(bytes, Known(bits)))) if (address - start).saturating_add(size) <= bytes => {
                Known(bits >> (8 * (address - start)))
            }
            _ => Unknown,
        }
    }

    fn note_loose(&mut self, at: usize, base: Value, usage: Usage) {
        if let Near(start @ ..ARGUMENTS) = base.widened()
            && self.seen.loose.get(&at).is_none_or(|known| start < known.start)
        {
            let line = self.slice.items[at].line;
            self.seen.loose.insert(at, Access { start, end: start + 1, usage, is_sure: false, value: None, line });
        }
    }
}

enum Successors {
    None,
    One(usize),
    Several,
}

impl KernelSlice {
    /// The end of the kernel slice counts as a step.
    fn successors(&self, at: usize) -> Vec<usize> {
        let Some(item) = self.items.get(at) else { return Vec::new() };
        let mut all = match &item.effect {
            Effect::Jump(target) => vec![(*target).min(self.items.len())],
            Effect::Switch(targets) => targets.clone(),
            Effect::Trap => Vec::new(),
            _ => return vec![at + 1],
        };
        all.extend(item.guard.map(|_| at + 1));
        all
    }

    fn region(&self, fork: usize) -> Rc<Region> {
        let find = || {
            // The join is on every path to the end, so it is the first step of any one path that no other gets round.
            let path = self.path_to_end(fork);
            let places: HashMap<usize, usize> = path.iter().enumerate().map(|(place, at)| (*at, place)).collect();
            let (mut items, mut farthest, mut pending) = (HashSet::new(), 0, self.successors(fork));
            let mut place = 1;
            loop {
                while let Some(at) = pending.pop() {
                    match places.get(&at) {
                        Some(&ahead) if ahead >= place => farthest = farthest.max(ahead),
                        _ if items.insert(at) => pending.extend(self.successors(at)),
                        _ => {}
                    }
                }
                if place >= farthest {
                    return Region { items, join: path.get(place).copied().unwrap_or(self.items.len()) };
                }
                items.insert(path[place]);
                pending.extend(self.successors(path[place]));
                place += 1;
            }
        };
        self.regions.borrow_mut().entry(fork).or_insert_with(|| find().into()).clone()
    }

    /// Empty if there is none.
    fn path_to_end(&self, start: usize) -> Vec<usize> {
        let (mut before, mut pending) = (HashMap::from([(start, None)]), VecDeque::from([start]));
        while let Some(at) = pending.pop_front() {
            for next in self.successors(at) {
                before.entry(next).or_insert_with(|| {
                    pending.push_back(next);
                    Some(at)
                });
            }
        }
        let end = Some(self.items.len()).filter(|end| before.contains_key(end));
        let mut path: Vec<usize> = std::iter::successors(end, |at| before[at]).collect();
        path.reverse();
        path
    }
}
