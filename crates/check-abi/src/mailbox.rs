//! The part of the journal's memory that checked kernels write to.
//!
//! A GPU's atomics on host memory are not atomic with the host's or another GPU's, so each word has one kind of writer.

use crate::console::Console;
use crate::{DeviceReport, Problem};
use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64, fence};

/// Each device has a partition of the records.
pub const PARTITIONS: usize = 16;
pub const RECORDS: usize = 2048;
pub const RANGES: usize = 2048;
pub const EDGES: usize = 2 * RANGES;
pub const VALUES: usize = 8;
pub const SCANS: usize = 64;
/// The stages of a record, after zero.
pub const POSTED: u32 = 1;
pub const TAKEN: u32 = 2;

#[repr(C)]
pub struct Mailbox {
    /// Advances while the supervisor is alive. Kernels stop waiting for it when it stands still, or has its top bit
    /// set.
    pub heartbeat: AtomicU32,
    asked: AtomicU32,
    answers: AtomicU32,
    gaps: [AtomicU32; 5],
    posted: [AtomicU32; PARTITIONS],
    /// The latest answer, and the room for the next.
    ranges: [Ranges; 2],
    records: [[Record; RECORDS]; PARTITIONS],
    pub consoles: [Console; PARTITIONS],
    /// The host's count of the kernels that it has launched, and of those that were instrumented kernels.
    launches: [AtomicU64; 2],
    pub assertions: crate::Assertions,
    pub scans: [Scan; SCANS],
    /// While this is empty, the probe puts a NaN or an Inf here, and waits for it to be taken.
    pub first_non_finite: crate::ProbeSlot,
}

/// The answer to whether all of a buffer has been written. The GPU sets these to the question's number.
#[repr(C)]
pub struct Scan {
    pub has_unwritten: AtomicU32,
    pub is_over: AtomicU32,
}

#[repr(C)]
struct Ranges {
    count: AtomicU64,
    edges: [AtomicU64; EDGES],
}

/// Something that the checks have missed. The first three are reasons for kernels to give the benefit of the doubt.
#[repr(u32)]
#[derive(Clone, Copy)]
pub enum Gap {
    /// Some kernel ran unchecked, and may have called `malloc`.
    UncheckedRan,
    /// Some heap blocks are known to be made or freed unseen.
    HeapUntracked,
    /// Some buffers did not fit in the device's table.
    TableIncomplete,
    /// A thread was ended, because it seemed to be looping on a refused load.
    ThreadEnded,
    /// An argument pointed into the middle of a buffer, so it was allowed to reach other buffers.
    InnerPointer,
}

#[repr(C)]
struct Record {
    stage: AtomicU32,
    /// Odd while the description is being replaced.
    version: AtomicU32,
    problem: AtomicU32,
    site: AtomicU32,
    caller: AtomicU32,
    launch_id: AtomicU32,
    tag: AtomicU32,
    reserved: AtomicU32,
    block: [AtomicU32; 3],
    thread: [AtomicU32; 3],
    count: AtomicU64,
    values: [AtomicU64; VALUES],
}

/// A record's partition, and its place there.
pub type RecordId = (usize, usize);

impl Mailbox {
    /// Tells kernels not to wait for the supervisor any more.
    pub fn abandon(&self) {
        self.heartbeat.fetch_or(1 << 31, Relaxed);
    }

    pub fn count_launches(&self, all: u64, checked: u64) {
        self.launches.iter().zip([all, checked]).for_each(|(count, more)| _ = count.fetch_add(more, Relaxed));
    }

    /// All, and those that were checked.
    pub fn launches(&self) -> [u64; 2] {
        self.launches.each_ref().map(|count| count.load(Relaxed))
    }

    pub fn note_gap(&self, gap: Gap) {
        if !self.has_gap(gap) {
            self.gaps[gap as usize].store(1, Release);
        }
    }

    pub fn has_gap(&self, gap: Gap) -> bool {
        self.gaps[gap as usize].load(Relaxed) != 0
    }

    /// Whether more sites went wrong than there are records.
    pub fn overflowed(&self) -> bool {
        self.posted.iter().any(|posted| posted.load(Relaxed) as usize > RECORDS)
    }

    /// The records that a thread is waiting on.
    pub fn waiting(&self) -> impl Iterator<Item = RecordId> {
        let ids = |partition: usize| {
            (0..(self.posted[partition].load(Acquire) as usize).min(RECORDS)).map(move |index| (partition, index))
        };
        (0..PARTITIONS)
            .flat_map(ids)
            .filter(|&(partition, index)| self.records[partition][index].stage.load(Acquire) == POSTED)
    }

    /// Nothing while the record is being rewritten, or if it has been overwritten with nonsense.
    pub fn read(&self, (partition, index): RecordId) -> Option<DeviceReport> {
        let record = &self.records[partition][index];
        let version = record.version.load(Acquire);
        let [problem, site, caller, launch_id, tag] =
            [&record.problem, &record.site, &record.caller, &record.launch_id, &record.tag].map(|it| it.load(Relaxed));
        let launch_id = launch_id & !crate::LAUNCH_FLAGS;
        let [block, thread] = [&record.block, &record.thread].map(|it| it.each_ref().map(|it| it.load(Relaxed)));
        let (count, values) = (record.count.load(Relaxed), record.values.each_ref().map(|value| value.load(Relaxed)));
        fence(Acquire);
        (version.is_multiple_of(2) && record.version.load(Relaxed) == version).then_some(())?;
        let problem = Problem::from_repr(problem)?;
        let (access, detail) = problem.decode(tag, values)?;
        Some(DeviceReport { problem, site, caller, launch_id, block, thread, count, access, detail })
    }

    /// Lets the thread that posted a record go on.
    pub fn take(&self, (partition, index): RecordId) {
        self.records[partition][index].stage.store(TAKEN, Release);
    }

    /// Whether a kernel wants to know which addresses outside the buffers may be valid.
    pub fn is_asked(&self) -> bool {
        self.asked.swap(0, Acquire) != 0
    }

    /// `ranges` may overlap, in any order. If there are too many, the narrowest gaps between them are closed.
    pub fn answer(&self, mut ranges: Vec<Range<u64>>) {
        ranges.sort_by_key(|range| range.start);
        let mut bridged = 0;
        loop {
            ranges.dedup_by(|next, last| {
                let joins = next.start <= last.end.saturating_add(bridged);
                last.end = if joins { last.end.max(next.end) } else { last.end };
                joins
            });
            if ranges.len() <= RANGES {
                break;
            }
            bridged = (bridged * 2).max(4096);
        }
        let answers = self.answers.load(Relaxed).wrapping_add(1);
        let room = &self.ranges[answers as usize % 2];
        let edges = ranges.iter().flat_map(|range| [range.start, range.end]);
        room.edges.iter().zip(edges).for_each(|(place, edge)| place.store(edge, Relaxed));
        room.count.store(ranges.len() as u64, Relaxed);
        self.answers.store(answers, Release);
    }
}
