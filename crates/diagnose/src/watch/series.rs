//! What the samples of one array have shown.

use super::segments::Watched;
use super::trend::Trend;
use crate::ProcessState;
use crate::process_state::{Origin, Queued};
use culprit_cuda_abi::types::Address;
use culprit_journal::event::Position;
use std::ops::Range;

/// Neighbouring points of the plot are joined when there are this many.
const MOST_POINTS: usize = 128;

/// A value, and an address in its element.
pub type Extreme = (f64, Address);

/// The launches between two samples.
pub struct Interval<'a> {
    pub positions: Range<Position>,
    /// Each with the number of its kernel or graph among the process's.
    pub launches: &'a [(usize, &'a Queued)],
    /// How many launches and steps there have been, up to its end.
    pub count: u64,
    pub step: u64,
}

/// A sample at which an array grew.
#[derive(Clone)]
pub struct Moment {
    pub extreme: Extreme,
    pub count: u64,
    /// The first and the last launch of each kernel that may have done it.
    pub suspects: Vec<[Queued; 2]>,
    /// Whether no other launch came between the samples.
    pub is_exact: bool,
    /// A copy into the array that did.
    pub copy: Option<Origin>,
}

/// What a kernel has been seen to do to an array, the most suspect last.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd, Eq, Ord)]
enum Habit {
    LeavesIt,
    #[default]
    Unknown,
    RaisesIt,
}

pub struct Series {
    pub array: Watched,
    /// When its memory was freed, once that is known.
    pub ended: Option<Position>,
    pub trend: Trend<Moment>,
    /// The value of the largest magnitude in the last sample.
    pub latest: Option<Extreme>,
    /// By the kernel's number.
    habits: Vec<Habit>,
    pub points: Vec<(u64, Option<[f64; 2]>)>,
    /// How many samples each point stands for, and how many the last still lacks.
    width: u64,
    room: u64,
}

fn size(value: f64) -> f64 {
    if value.is_nan() { f64::INFINITY } else { value.abs() }
}

fn join(a: Option<[f64; 2]>, b: Option<[f64; 2]>) -> Option<[f64; 2]> {
    a.zip(b).map(|(a, b)| [a[0].min(b[0]), a[1].max(b[1])])
}

impl Series {
    pub fn new(array: Watched) -> Self {
        let (ended, trend, latest, habits, points, room) = Default::default();
        Self { array, ended, trend, latest, habits, points, width: 1, room }
    }

    /// `ends` are the least and the greatest value of each of its segments.
    pub fn add(&mut self, state: &ProcessState, interval: &Interval, ends: &[Extreme]) {
        let Some(extreme) = ends.iter().rev().copied().max_by(|a, b| size(a.0).total_cmp(&size(b.0))) else { return };
        let (now, before) = (size(extreme.0), self.latest.replace(extreme).map(|(value, _)| size(value)));
        let Self { habits, array, .. } = self;
        for &(kernel, _) in interval.launches {
            habits.resize(habits.len().max(kernel + 1), Habit::Unknown);
            habits[kernel] = match habits[kernel] {
                _ if interval.launches.len() == 1 && before.is_some_and(|before| now > before) => Habit::RaisesIt,
                Habit::Unknown if before == Some(now) && now > 0.0 => Habit::LeavesIt,
                known => known,
            };
        }
        self.trend.add_least(ends.iter().map(|(value, _)| *value).fold(f64::INFINITY, f64::min));
        self.trend.add(interval.step, now, || moment(state, array, habits, interval, extreme));
        let range = ends.iter().map(|(value, _)| value.is_finite().then_some([*value; 2])).reduce(join).flatten();
        self.plot(interval.count, range);
    }

    fn plot(&mut self, count: u64, range: Option<[f64; 2]>) {
        if let Some(last) = self.points.last_mut().filter(|_| self.room > 0) {
            (*last, self.room) = ((count, join(last.1, range)), self.room - 1);
            return;
        } else if self.points.len() == MOST_POINTS {
            self.points = self.points.as_chunks().0.iter().map(|[a, b]| (b.0, join(a.1, b.1))).collect();
            self.width *= 2;
        }
        self.points.push((count, range));
        self.room = self.width - 1;
    }
}

fn moment(state: &ProcessState, array: &Watched, habits: &[Habit], interval: &Interval, extreme: Extreme) -> Moment {
    let is_given = |work: &Queued| {
        work.nodes().iter().flat_map(|node| node.launch.words()).any(|word| array.view.span.contains(&word))
    };
    let suspicion = |(kernel, work): &(usize, &Queued)| (is_given(work), habits[*kernel]);
    let most = interval.launches.iter().map(suspicion).max();
    let mut suspects: Vec<(usize, [Queued; 2])> = Vec::new();
    for &(kernel, work) in interval.launches.iter().filter(|it| Some(suspicion(it)) == most) {
        match suspects.iter_mut().find(|(known, _)| *known == kernel) {
            Some((_, [_, last])) => last.clone_from(work),
            None => suspects.push((kernel, [work.clone(), work.clone()])),
        }
    }
    // A framework's buffer holds many arrays, and the copies into it are of its own bookkeeping.
    let buffer = array.buffer.as_ref().filter(|buffer| buffer.internal.is_none());
    let copy = buffer.and_then(|buffer| state.copies.last_into(buffer, interval.positions.end));
    let copy = copy.filter(|copy| interval.positions.contains(&copy.position)).cloned();
    let suspects = suspects.into_iter().map(|(_, launches)| launches).collect();
    Moment { extreme, count: interval.count, suspects, is_exact: interval.launches.len() == 1, copy }
}
