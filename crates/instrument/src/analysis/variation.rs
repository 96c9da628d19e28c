//! Finds what differs between threads, between blocks or between launches: the registers, and the code that only some reach.

use super::blocks::Blocks;
use crate::ir::code::{Action, Body, Instruction, Name, Operand};
use petgraph::algo::dominators;
use petgraph::graph::{DiGraph, NodeIndex};
use std::collections::HashSet;

/// What is compared.
#[derive(Clone, Copy)]
pub enum Between {
    /// Those of one block.
    Threads,
    /// The threads that have one index, in the blocks of a launch.
    Blocks,
    /// The threads that have one index and one block, in launches of one shape and with equal arguments.
    Launches,
}

impl Between {
    /// Whether an instruction does the same in all that give it the same registers.
    fn is_alike(self, instruction: &Instruction) -> bool {
        let (specials, spaces): (&[&str], &[&str]) = match self {
            Self::Threads => (&["%ctaid"], &["param", "const"]),
            Self::Blocks => (&["%tid", "%lane"], &["param"]),
            Self::Launches => (&["%tid", "%lane", "%ctaid"], &["param"]),
        };
        let is_common = |name: &Name| match name {
            Name::Special(name) => {
                ["%ntid", "%nctaid", "WARP_SZ"].iter().chain(specials).any(|it| name.starts_with(it))
            }
            _ => true,
        };
        let reads_constant = instruction.name() == "ld" && instruction.has_any(spaces);
        (instruction.is_pure() || reads_constant || instruction.leaves_block())
            && instruction.operands.iter().flat_map(Operand::names).all(is_common)
    }
}

/// Of a kernel that calls no function of its own.
pub struct Variation {
    /// For each register: whether its values may differ.
    pub registers: Vec<bool>,
    /// For each basic block: whether only some may come there, or some more often than others.
    pub blocks: Vec<bool>,
}

impl Variation {
    pub fn new(body: &Body, blocks: &Blocks, between: Between) -> Self {
        let (count, node) = (blocks.count(), NodeIndex::<u32>::new);
        // A trap ends the whole launch, so the ways that lead to one do not count.
        let ends = |block: usize| match body.steps[blocks.steps(block).end - 1].action.instruction() {
            Some(last) if last.name() == "trap" && last.guard.is_none() => false,
            last => block + 1 == count || last.is_some_and(|it| matches!(it.name(), "ret" | "exit")),
        };
        let ways = |block: usize| blocks.successors(block).iter().copied().chain(ends(block).then_some(count));
        let backward = (0..count).flat_map(|block| ways(block).map(move |next| (node(next), node(block))));
        let backward = DiGraph::<(), ()>::from_edges(backward.chain([(node(count), node(count))]));
        let meetings = dominators::simple_fast(&backward, node(count));

        let mut varies = Vec::from_iter(body.registers.iter().map(|it| it.local.is_some()));
        let (mut divergent, mut has_parted, mut changed) = (vec![false; count], vec![false; count], true);
        while std::mem::take(&mut changed) {
            for block in 0..count {
                for step in &body.steps[blocks.steps(block)] {
                    let is_alike = match &step.action {
                        Action::Instruction(it) => between.is_alike(it) && !it.inputs().iter().any(|it| varies[it.0]),
                        action => !matches!(action, Action::Call(_)),
                    };
                    for result in step.action.results().into_iter().filter(|_| !is_alike || divergent[block]) {
                        changed |= !std::mem::replace(&mut varies[result.0], true);
                    }
                    let parts = !is_alike && step.action.instruction().is_some_and(Instruction::leaves_block);
                    if parts && !std::mem::replace(&mut has_parted[block], true) {
                        let meeting = meetings.immediate_dominator(node(block)).map(NodeIndex::index);
                        let (mut pending, mut seen) = (blocks.successors(block).to_vec(), HashSet::new());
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
        Self { registers: varies, blocks: divergent }
    }
}
