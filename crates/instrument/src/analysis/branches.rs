//! Which of a function's basic blocks each branch decides on.

use super::blocks::Blocks;
use crate::ir::code::Body;
use petgraph::algo::dominators::{self, Dominators};
use petgraph::algo::kosaraju_scc;
use petgraph::graph::{DiGraph, NodeIndex};
use std::collections::BTreeSet;

pub struct Branches<'a> {
    blocks: &'a Blocks,
    /// Of the graph whose ways are reversed.
    meetings: Dominators<NodeIndex>,
    is_in_loop: Vec<bool>,
}

impl<'a> Branches<'a> {
    pub fn new(body: &Body, blocks: &'a Blocks) -> Self {
        let (count, node) = (blocks.count(), NodeIndex::<u32>::new);
        // A trap ends the whole launch, so the ways that lead to one do not count.
        let ends = |block: usize| match body.steps[blocks.steps(block).end - 1].action.instruction() {
            Some(last) if last.name() == "trap" && last.guard.is_none() => false,
            last => block + 1 == count || last.is_some_and(|it| matches!(it.name(), "ret" | "exit")),
        };
        let ways = |block: usize| blocks.successors(block).iter().copied().chain(ends(block).then_some(count));
        let backward = (0..count).flat_map(|block| ways(block).map(move |next| (node(next), node(block))));
        let graph = DiGraph::<(), ()>::from_edges(backward.chain([(node(count), node(count))]));
        let mut is_in_loop = Vec::from_iter((0..count).map(|block| blocks.successors(block).contains(&block)));
        let cycles = kosaraju_scc(&graph).into_iter().filter(|cycle| cycle.len() > 1);
        cycles.flatten().for_each(|block| is_in_loop[block.index()] = true);
        Self { blocks, meetings: dominators::simple_fast(&graph, node(count)), is_in_loop }
    }

    pub fn is_in_loop(&self, step: usize) -> bool {
        self.is_in_loop[self.blocks.of(step)]
    }

    /// The blocks from the branch that ends `block` to where its ways meet again.
    pub fn decided_by(&self, block: usize) -> BTreeSet<usize> {
        self.along(block, self.blocks.successors(block))
    }

    /// Those of them that a thread can come to by some of its ways, without taking that branch again.
    pub fn along(&self, block: usize, ways: &[usize]) -> BTreeSet<usize> {
        let meeting = self.meetings.immediate_dominator(NodeIndex::new(block)).map(NodeIndex::index);
        let (mut pending, mut seen) = (ways.to_vec(), BTreeSet::new());
        while let Some(next) = pending.pop() {
            if Some(next) != meeting && seen.insert(next) && next != block {
                pending.extend(self.blocks.successors(next));
            }
        }
        seen
    }
}
