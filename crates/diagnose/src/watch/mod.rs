//! `--watch`: follows the range of each float array of a process, and says which ran away first.

mod findings;
mod segments;
mod series;
mod trend;

use crate::process_state::{Queued, Task};
use crate::{Diagnoser, ProcessState};
use culprit_check_abi::{Float, WATCH_SEGMENTS, WatchSample};
use culprit_journal::event::Position;
use culprit_journal::watch::Group;
use culprit_report::ArrayRange;
use series::{Extreme, Interval, Series};
use std::collections::{HashMap, HashSet};
use std::sync::atomic::Ordering::Relaxed;

/// They go to the process in one message.
const MOST_GROUPS: usize = 6;
/// Arrays that have gone are forgotten beyond this many.
const MOST_SERIES: usize = 2 * MOST_GROUPS * WATCH_SEGMENTS;
const RANGES_KEPT: usize = 24;

#[derive(Default)]
pub struct Watch {
    /// By a number that counts the arrays.
    series: HashMap<u64, Series>,
    /// How many there have been.
    pub arrays: u64,
    /// Those that the process had when it was last asked.
    current: Vec<u64>,
    /// The arrays of each group that may still have samples to come, in the order of its segments.
    groups: HashMap<u32, Vec<u64>>,
    groups_made: u32,
    /// The float arrays that it has had and that could not be followed.
    left_out: Vec<segments::Watched>,
    /// Where the last sample was taken, and the one before that was taken elsewhere.
    positions: [Position; 2],
    /// A step ends when a kernel or a graph comes round again.
    kernels: HashMap<usize, usize>,
    in_this_step: HashSet<usize>,
    steps: u64,
    launches: u64,
}

impl Watch {
    /// Takes in the arrays that the process has now,  and gives the groups to sample.
    pub fn refresh(&mut self, diagnoser: &Diagnoser, takes_managed: bool) -> Vec<Group> {
        let (arrays, mut left_out) = (diagnoser.watchable(takes_managed), Vec::new());
        let (mut groups, mut current) = (Vec::<Group>::new(), Vec::new());
        for array in arrays {
            let (device, context) = (array.allocation.device, array.allocation.context);
            let fits = |group: &Group| {
                (group.device, group.context) == (device, context)
                    && group.segments.len() + array.segments.len() <= WATCH_SEGMENTS
            };
            let has_room = groups.last().is_some_and(fits);
            if array.segments.is_empty() || (!has_room && groups.len() == MOST_GROUPS) {
                left_out.push(array);
                continue;
            } else if !has_room {
                self.groups_made += 1;
                groups.push(Group { number: self.groups_made, device, context, segments: Vec::new() });
            }
            groups.last_mut().into_iter().for_each(|it| {
                it.segments.extend(array.segments.iter().map(|segment| (*segment, array.allocation.address)))
            });
            let number = self.adopt(array);
            self.groups.entry(self.groups_made).or_default().push(number);
            current.push(number);
        }
        if self.series.len() > MOST_SERIES {
            self.series.retain(|number, it| current.contains(number) || it.trend.excursion().is_some());
        }
        self.current = current;
        if !left_out.is_empty() {
            self.left_out = left_out;
        }
        groups
    }

    fn adopt(&mut self, array: segments::Watched) -> u64 {
        match self.current.iter().find(|number| self.series.get(number).is_some_and(|it| it.array.is_same(&array))) {
            Some(&number) => {
                self.series.entry(number).and_modify(|known| known.array = array);
                number
            }
            None => {
                self.arrays += 1;
                self.series.insert(self.arrays, Series::new(array));
                self.arrays
            }
        }
    }

    /// Samples must come in the order in which they were queued.
    pub fn add(&mut self, state: &ProcessState, sample: &WatchSample) {
        let (position, group) = (sample.position.load(Relaxed), sample.group.load(Relaxed));
        let is_new = position > self.positions[1];
        if is_new {
            self.positions = [self.positions[1], position];
            self.groups.retain(|number, _| number + MOST_GROUPS as u32 >= group);
        }
        let positions = self.positions[0]..self.positions[1];
        let launches =
            Vec::from_iter(state.work.between(positions.clone()).map(|work| (self.count(work, is_new), work)));
        let interval = Interval { positions, launches: &launches, count: self.launches, step: self.steps };
        let mut places = 0..;
        for number in self.groups.get(&group).into_iter().flatten() {
            let Some(series) = self.series.get_mut(number) else { return };
            let float = series.array.float;
            let read = |(segment, place): (&culprit_check_abi::WatchSegment, usize)| {
                Some(sample.extremes(place, float)?.map(|(bits, index)| (value(float, bits), segment.locate(index))))
            };
            let ends: Vec<Extreme> = series.array.segments.iter().zip(&mut places).filter_map(read).flatten().collect();
            series.ended = series.ended.or_else(|| state.buffers.end_of(series.array.buffer.as_ref()?));
            if series.ended.is_none_or(|ended| position <= ended) {
                series.add(state, &interval, &ends);
            }
        }
    }

    /// Gives the number of the launch's kernel or graph.
    fn count(&mut self, work: &Queued, is_new: bool) -> usize {
        let identity = match &work.task {
            Task::Kernel(node) => node.launch.kernel as usize,
            Task::Graph(nodes) => nodes.first().map_or(0, |node| !node.launch.kernel as usize),
        };
        let next = self.kernels.len();
        let kernel = *self.kernels.entry(identity).or_insert(next);
        if is_new && !self.in_this_step.insert(kernel) {
            (self.in_this_step, self.steps) = (HashSet::from([kernel]), self.steps + 1);
        }
        self.launches += u64::from(is_new);
        kernel
    }

    /// Those whose memory may have gone to another array count only while their variables still lead there.
    fn trusted(&self) -> impl Iterator<Item = &Series> {
        self.series
            .iter()
            .filter(|(number, it)| it.array.buffer.is_some() || self.current.contains(number))
            .map(|(_, it)| it)
    }

    /// With `is_over`, there will be no more samples.
    pub fn has_runaway(&self, is_over: bool) -> bool {
        self.trusted().any(|it| it.trend.has_run_away(is_over || it.ended.is_some()))
    }

    /// Whether that rests on an array whose variable should be looked at again.
    pub fn is_in_doubt(&self) -> bool {
        self.trusted().any(|it| it.array.buffer.is_none() && it.trend.excursion().is_some())
    }

    /// One of the arrays that could not be followed, and how many others there are.
    pub fn left_out(&self, diagnoser: &Diagnoser) -> Option<(String, u64)> {
        Some((self.left_out.first()?.name(diagnoser), self.left_out.len() as u64 - 1))
    }

    pub fn ranges(&self, diagnoser: &Diagnoser, pid: u32) -> Vec<ArrayRange> {
        let changed = self.trusted().filter(|it| it.points.iter().any(|(_, range)| *range != it.points[0].1));
        let describe = |it: &Series| ArrayRange {
            array: it.array.name(diagnoser),
            pid,
            runaway: it.trend.excursion().map(|onset| onset.moment.count),
            points: it.points.clone(),
        };
        let mut ranges = Vec::from_iter(changed.map(describe));
        ranges.sort_by_cached_key(|it| (it.runaway.unwrap_or(u64::MAX), it.array.clone()));
        ranges.truncate(RANGES_KEPT);
        ranges
    }
}

/// A float from its upper 32 bits at most. A double is then good to six digits.
fn value(float: Float, bits: u32) -> f64 {
    match float {
        Float::F16 => half::f16::from_bits(bits as u16).into(),
        Float::Bf16 => f32::from_bits(bits << 16).into(),
        Float::F32 => f32::from_bits(bits).into(),
        Float::F64 => f64::from_bits(u64::from(bits) << 32),
    }
}
