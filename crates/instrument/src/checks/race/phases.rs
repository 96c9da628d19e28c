//! Finds the reads of shared memory that need no watching, because no write lies between the same two barriers.
//!
//! A tiled kernel fills its tile, waits, and then reads it many times over. Those reads are most of its accesses.

use crate::analysis::blocks::Blocks;
use std::collections::{BTreeSet, HashMap, HashSet};

/// Past this many, comparing each barrier with each other would take too long.
const MOST_BARRIERS: usize = 128;

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// Of the whole block. A thread may pass one that has a guard.
    Barrier {
        is_guarded: bool,
    },
    /// It may change shared memory.
    Write,
    Read,
    Other,
}

/// What a thread can do from a barrier, or from the kernel's start, until its next one.
#[derive(Default)]
struct Interval {
    reads: Vec<usize>,
    writes: bool,
    ends: BTreeSet<usize>,
}

fn interval(blocks: &Blocks, roles: &[Role], first_block: usize, first_step: usize) -> Interval {
    let (mut interval, mut seen, mut pending) = (Interval::default(), HashSet::new(), vec![(first_block, first_step)]);
    'ways: while let Some((block, start)) = pending.pop() {
        for (step, role) in (start..).zip(&roles[start..blocks.steps(block).end]) {
            match role {
                Role::Barrier { is_guarded } => {
                    interval.ends.insert(step);
                    if !is_guarded {
                        continue 'ways;
                    }
                }
                Role::Write => interval.writes = true,
                Role::Read => interval.reads.push(step),
                Role::Other => {}
            }
        }
        let onward = blocks.successors(block).iter().filter(|next| seen.insert(**next));
        pending.extend(onward.map(|&next| (next, blocks.steps(next).start)));
    }
    interval
}

/// `roles` has one for each step of a kernel that calls nothing.
pub fn quiet_reads(blocks: &Blocks, roles: &[Role]) -> HashSet<usize> {
    let steps = || 0..roles.len();
    let barriers: Vec<usize> = steps().filter(|step| matches!(roles[*step], Role::Barrier { .. })).collect();
    if !(1..=MOST_BARRIERS).contains(&barriers.len()) {
        return HashSet::new();
    }
    let after = barriers.iter().map(|&step| (Some(step), interval(blocks, roles, blocks.of(step), step + 1)));
    let intervals: HashMap<Option<usize>, Interval> = after.chain([(None, interval(blocks, roles, 0, 0))]).collect();

    // A GPU lets threads meet at different barriers, so two that have waited equally often may be in different
    // intervals.
    let (mut together, mut pending) = (HashSet::from([(None, None)]), vec![(None, None)]);
    let mut exposed = HashSet::new();
    while let Some((one, other)) = pending.pop() {
        exposed.extend(intervals[&other].writes.then_some(one));
        for &first in &intervals[&one].ends {
            let pairs = intervals[&other].ends.iter().map(|&second| (Some(first), Some(second)));
            pending.extend(pairs.filter(|pair| together.insert(*pair)));
        }
    }
    let exposed: HashSet<&usize> = exposed.iter().flat_map(|start| &intervals[start].reads).collect();
    steps().filter(|step| roles[*step] == Role::Read && !exposed.contains(step)).collect()
}
