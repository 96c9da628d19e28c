//! Finds which accesses to shared memory can meet, because they lie between the same two barriers.
//!
//! A tiled kernel fills its tile, waits, and then reads it many times over. Those reads are most of its accesses, and
//! meet no write.

use super::pattern::Pattern;
use super::watched::Uses;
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
    /// It may be to shared memory.
    Access(Uses, Pattern),
    Other,
}

/// What a thread can do from a barrier, or from the kernel's start, until its next one.
#[derive(Default)]
struct Interval {
    steps: Vec<usize>,
    accesses: BTreeSet<(Uses, Pattern)>,
    ends: BTreeSet<usize>,
}

fn interval(blocks: &Blocks, roles: &[Role], first_block: usize, first_step: usize, has_ends: bool) -> Interval {
    let (mut interval, mut seen, mut pending) = (Interval::default(), HashSet::new(), vec![(first_block, first_step)]);
    'ways: while let Some((block, start)) = pending.pop() {
        for (step, role) in (start..).zip(&roles[start..blocks.steps(block).end]) {
            match *role {
                Role::Barrier { is_guarded } if has_ends => {
                    interval.ends.insert(step);
                    if !is_guarded {
                        continue 'ways;
                    }
                }
                Role::Access(uses, pattern) => {
                    interval.steps.push(step);
                    interval.accesses.insert((uses, pattern));
                }
                _ => {}
            }
        }
        let onward = blocks.successors(block).iter().filter(|next| seen.insert(**next));
        pending.extend(onward.map(|&next| (next, blocks.steps(next).start)));
    }
    interval
}

/// For each step whose access can meet one that conflicts with it: what the pattern of the two depends on.
///
/// `roles` has one for each step of a kernel that calls nothing.
pub fn conflicts(blocks: &Blocks, roles: &[Role]) -> HashMap<usize, Pattern> {
    let mut found = HashMap::new();
    if !roles.iter().any(|role| matches!(role, Role::Access(..))) {
        return found;
    }
    let barriers = Vec::from_iter((0..roles.len()).filter(|step| matches!(roles[*step], Role::Barrier { .. })));
    let has_ends = barriers.len() <= MOST_BARRIERS;
    let from = |block, step| interval(blocks, roles, block, step, has_ends);
    let after = barriers.iter().filter(|_| has_ends).map(|&step| (Some(step), from(blocks.of(step), step + 1)));
    let intervals: HashMap<Option<usize>, Interval> = after.chain([(None, from(0, 0))]).collect();

    // A GPU lets threads meet at different barriers, so two that have waited equally often may be in different
    // intervals.
    let (mut together, mut pending) = (HashSet::from([(None, None)]), vec![(None, None)]);
    let mut beside = HashMap::<Option<usize>, BTreeSet<(Uses, Pattern)>>::new();
    while let Some((one, other)) = pending.pop() {
        beside.entry(one).or_default().extend(&intervals[&other].accesses);
        for &first in &intervals[&one].ends {
            let pairs = intervals[&other].ends.iter().map(|&second| (Some(first), Some(second)));
            pending.extend(pairs.filter(|pair| together.insert(*pair)));
        }
    }
    for (start, others) in beside {
        for &step in &intervals[&start].steps {
            let Role::Access(uses, own) = roles[step] else { continue };
            for (_, pattern) in others.iter().filter(|(other, _)| other.conflict_with(uses)) {
                let so_far = found.entry(step).or_insert(own);
                *so_far = *pattern.max(so_far);
            }
        }
    }
    found
}
