//! Finds the values that are needed, and a block for each that dominates all its uses.

use crate::flow::Flow;
use crate::graph::{Graph, Node, Op, Place, Value};
use crate::ssa::Body;

/// The values in each block, in the machine's own order. That may have a value before one that it is computed from.
pub fn schedule(flow: &Flow, body: &Body<'_>) -> Vec<Vec<Value>> {
    let graph = &body.graph;
    let needed = graph.values().filter(|value| graph.node(*value).effect().is_some_and(|effect| effect.is_needed));
    let mut uses = Vec::from_iter(needed.map(|effect| (effect, graph.place(effect).block)));
    uses.extend(body.conditions.iter().enumerate().filter_map(|(block, condition)| Some(((*condition)?, block))));
    let (mut is_live, mut earliest) = (vec![false; graph.len()], vec![None; graph.len()]);
    while let Some((value, user)) = uses.pop() {
        let (node, mut place) = (graph.node(value), graph.place(value));
        // A value that was first made only to test a pattern may have been given a place where it cannot be computed.
        let first = earliest_place(graph, value, &mut earliest);
        if flow.common_dominator(first.block, place.block) != first.block
            || (place.block, place.order) < (first.block, first.order)
        {
            place = Place { instruction: place.instruction, ..first };
            graph.move_to(value, place);
        }
        let block = if is_fixed(&node) { place.block } else { flow.common_dominator(place.block, user) };
        if block != place.block {
            place = Place { block, order: usize::MAX, ..place };
            graph.move_to(value, place);
        } else if is_live[value.0 as usize] {
            continue;
        }
        is_live[value.0 as usize] = true;
        match node.op {
            Op::Phi => uses.extend(node.inputs().zip(flow.blocks[block].predecessors.iter().copied())),
            Op::NeedsSlowDivision => {}
            _ => uses.extend(node.inputs().map(|input| (input, block))),
        }
    }
    let mut blocks = vec![Vec::new(); flow.blocks.len()];
    graph.values().filter(|it| is_live[it.0 as usize]).for_each(|value| blocks[graph.place(value).block].push(value));
    blocks.iter_mut().for_each(|values| values.sort_by_key(|value| graph.place(*value).order));
    blocks
}

fn is_fixed(node: &Node) -> bool {
    matches!(node.op, Op::Phi | Op::Effect(_) | Op::Result(_))
}

/// The place of the last fixed value that this one depends on.
fn earliest_place(graph: &Graph, value: Value, known: &mut [Option<Place>]) -> Place {
    let mut pending = vec![value];
    while let Some(&last) = pending.last() {
        let node = graph.node(last);
        let unknown = |input: &Value| known[input.0 as usize].is_none();
        if let Some(input) = node.inputs().find(unknown).filter(|_| !is_fixed(&node)) {
            pending.push(input);
            continue;
        }
        let inputs = node.inputs().filter_map(|input| known[input.0 as usize]);
        known[last.0 as usize] =
            Some(if is_fixed(&node) { graph.place(last) } else { inputs.max().unwrap_or_default() });
        pending.pop();
    }
    known[value.0 as usize].unwrap_or_default()
}
