//! Where each step lies among the barriers, branches and loops, so that advice can say where a barrier may go.

use crate::analysis::blocks::Blocks;
use crate::analysis::branches::Branches;
use crate::analysis::variation::{Between, Variation};
use crate::ir::code::Body;
use culprit_check_abi::Surroundings;
use std::collections::HashMap;

/// For each step. `barrier_at` gives the number of a step's barrier, if it has one of the whole block.
pub fn of(body: &Body, is_kernel: bool, barrier_at: impl Fn(usize) -> Option<usize>) -> Vec<Surroundings> {
    let blocks = Blocks::new(body);
    let branches = Branches::new(body, &blocks);
    // Any caller of a function may be in a branch.
    let divergent =
        if is_kernel { Variation::new(body, &blocks, Between::Threads).blocks } else { vec![true; blocks.count()] };
    let mut all = vec![Surroundings::default(); body.steps.len()];
    let (mut entering, mut pending) = (HashMap::from([(0, 1u64)]), Vec::from_iter(0..blocks.count().min(1)));
    while let Some(block) = pending.pop() {
        let (mut after, is_in_loop) = (entering[&block], branches.is_in_loop(blocks.steps(block).start));
        for step in blocks.steps(block) {
            let is_guarded = body.steps[step].action.instruction().is_some_and(|it| it.guard.is_some());
            all[step] = Surroundings { after, may_diverge: divergent[block] || is_guarded, is_in_loop };
            if let Some(barrier) = barrier_at(step) {
                after = if is_guarded { after } else { 0 } | 2 << (barrier % 63);
            }
        }
        for &next in blocks.successors(block) {
            let known = entering.entry(next).or_default();
            pending.extend((after & !*known != 0).then_some(next));
            *known |= after;
        }
    }
    all
}
