//! Orders blocks so that the lowest waiting op is always the right one to run next.
//!
//! That takes three things, none of which a compiler promises: every edge but a loop's back edge goes forward, a loop
//! is contiguous, and a loop goes back from its last block only. Unreachable blocks are dropped.

use super::graph::{Block, Graph};
use std::cmp::Reverse;
use std::collections::BinaryHeap;

const NONE: usize = usize::MAX;

enum Task {
    Place(usize),
    /// A strongly connected set of blocks.
    Loop(Vec<usize>),
}

pub fn order_blocks(graph: &mut Graph) {
    let blocks = &mut graph.blocks;
    let mut order = Vec::new();
    let mut search = Search::default();
    let everything: Vec<_> = (0..blocks.len()).collect();
    let mut tasks = search.components(blocks, &everything, 0);
    while let Some(task) = tasks.pop() {
        match task {
            Task::Place(block) => order.push(block),
            Task::Loop(members) => {
                let header = members[0];
                let inner = search.components(blocks, &members, header);
                let returning: Vec<_> =
                    members.iter().copied().filter(|&block| blocks[block].successors.contains(&header)).collect();
                members.iter().for_each(|&block| blocks[block].in_loop = true);
                if !matches!((&inner[0], &returning[..]), (Task::Place(last), [only]) if last == only) {
                    let latch = blocks.len();
                    for block in returning {
                        let back_edges = blocks[block].successors.iter_mut().filter(|next| **next == header);
                        back_edges.for_each(|next| *next = latch);
                    }
                    blocks.push(Block { successors: vec![header], in_loop: true, ..Block::default() });
                    tasks.push(Task::Place(latch));
                }
                tasks.extend(inner);
            }
        }
    }
    let mut rank = vec![NONE; blocks.len()];
    order.iter().enumerate().for_each(|(new, &old)| rank[old] = new);
    *blocks = order.iter().map(|&old| std::mem::take(&mut blocks[old])).collect();
    blocks.iter_mut().flat_map(|block| &mut block.successors).for_each(|next| *next = rank[*next]);
}

/// Tarjan's algorithm, without recursion, on one region after another.
#[derive(Default)]
struct Search {
    nodes: Vec<Node>,
    region: usize,
}

#[derive(Clone, Copy, Default)]
struct Node {
    region: usize,
    number: usize,
    low: usize,
    component: usize,
}

impl Search {
    /// Splits a region into its strongly connected components, ignoring edges back to `entry`. They come last first,
    /// in a topological order that follows the text where it can, and each starts with a block that it is entered at.
    fn components(&mut self, blocks: &[Block], region: &[usize], entry: usize) -> Vec<Task> {
        self.region += 1;
        self.nodes.resize(blocks.len(), Node::default());
        let (nodes, id) = (&mut self.nodes, self.region);
        region.iter().for_each(|&block| nodes[block] = Node { region: id, number: NONE, low: NONE, component: NONE });
        let inside = |nodes: &[Node], block: usize| nodes[block].region == id && block != entry;

        let (mut components, mut open, mut path, mut count) =
            (Vec::<Vec<usize>>::new(), Vec::new(), vec![(entry, 0)], 0);
        while let Some((block, edge)) = path.pop() {
            if edge == 0 {
                (nodes[block].number, nodes[block].low) = (count, count);
                count += 1;
                open.push(block);
            }
            if let Some(&next) = blocks[block].successors.get(edge) {
                path.push((block, edge + 1));
                if inside(nodes, next) && nodes[next].number == NONE {
                    path.push((next, 0));
                } else if inside(nodes, next) && nodes[next].component == NONE {
                    nodes[block].low = nodes[block].low.min(nodes[next].number);
                }
            } else if nodes[block].low == nodes[block].number {
                let members = open.split_off(open.iter().rposition(|&member| member == block).unwrap_or(0));
                members.iter().for_each(|&member| nodes[member].component = components.len());
                components.push(members);
            } else if let Some(&(parent, _)) = path.last() {
                nodes[parent].low = nodes[parent].low.min(nodes[block].low);
            }
        }

        let nodes = &*nodes;
        let exits = |members: &[usize]| {
            let edges = members.iter().flat_map(|&block| &blocks[block].successors);
            let targets = edges.filter(|&&next| inside(nodes, next)).map(|&next| nodes[next].component);
            targets.filter(|&next| next != nodes[members[0]].component).collect::<Vec<_>>()
        };
        let mut waiting = vec![0; components.len()];
        components.iter().flat_map(|members| exits(members)).for_each(|next| waiting[next] += 1);
        let mut ready = BinaryHeap::from([(Reverse(0), nodes[entry].component)]);
        let mut tasks = Vec::new();
        while let Some((_, component)) = ready.pop() {
            let members = std::mem::take(&mut components[component]);
            for next in exits(&members) {
                waiting[next] -= 1;
                if waiting[next] == 0 {
                    ready.push((Reverse(blocks[components[next][0]].position), next));
                }
            }
            tasks.push(match members[..] {
                [only] if only == entry || !blocks[only].successors.contains(&only) => Task::Place(only),
                _ => Task::Loop(members),
            });
        }
        tasks.reverse();
        tasks
    }
}
