//! Finds the code that all threads of a block reach together, or else none of them.

use super::blocks::Blocks;
use crate::ir::code::{Action, Body, Instruction, Name, Operand};
use petgraph::algo::dominators;
use petgraph::graph::{DiGraph, NodeIndex};

/// For each basic block of a kernel that calls no function of its own: whether only some threads may come there.
pub fn divergent_blocks(body: &Body, blocks: &Blocks) -> Vec<bool> {
    let (count, node) = (blocks.count(), NodeIndex::<u32>::new);
    let ends = |block: usize| {
        let last = body.steps[blocks.steps(block).end - 1].action.instruction();
        block + 1 == count || last.is_some_and(|it| matches!(it.name(), "ret" | "exit" | "trap"))
    };
    let ways = |block: usize| blocks.successors(block).iter().copied().chain(ends(block).then_some(count));
    let backward = (0..count).flat_map(|block| ways(block).map(move |next| (node(next), node(block))));
    let meetings = dominators::simple_fast(&DiGraph::<(), ()>::from_edges(backward), node(count));

    let mut varies = Vec::from_iter(body.registers.iter().map(|it| it.local.is_some()));
    let (mut divergent, mut has_parted, mut changed) = (vec![false; count], vec![false; count], true);
    while std::mem::take(&mut changed) {
        for block in 0..count {
            for step in &body.steps[blocks.steps(block)] {
                let is_uniform = match &step.action {
                    Action::Instruction(it) => is_alike_for_all(it) && !it.inputs().iter().any(|input| varies[input.0]),
                    action => !matches!(action, Action::Call(_)),
                };
                for result in step.action.results().into_iter().filter(|_| !is_uniform || divergent[block]) {
                    changed |= !std::mem::replace(&mut varies[result.0], true);
                }
                let parts = !is_uniform && step.action.instruction().is_some_and(Instruction::leaves_block);
                if parts && !std::mem::replace(&mut has_parted[block], true) {
                    let meeting = meetings.immediate_dominator(node(block)).map(NodeIndex::index);
                    let (mut pending, mut seen) = (blocks.successors(block).to_vec(), std::collections::HashSet::new());
                    while let Some(next) = pending.pop() {
                        if Some(next) != meeting && seen.insert(next) {
                            divergent[next] = true;
                            pending.extend(blocks.successors(next));
                        }
                    }
                    changed = true;
                }
            }
        }
    }
    divergent
}

/// Whether it does the same in all threads of a block that give it the same registers.
fn is_alike_for_all(instruction: &Instruction) -> bool {
    let is_common = |name: &Name| match name {
        Name::Special(name) => ["%ntid", "%ctaid", "%nctaid", "WARP_SZ"].iter().any(|it| name.starts_with(it)),
        _ => true,
    };
    let reads_constant = instruction.name() == "ld" && instruction.has_any(&["param", "const"]);
    (instruction.is_pure() || reads_constant || instruction.leaves_block())
        && instruction.operands.iter().flat_map(Operand::names).all(is_common)
}
