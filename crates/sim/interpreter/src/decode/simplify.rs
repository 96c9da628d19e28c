//! Removes the operations that an interpreter would pay for and a GPU would not.

use super::graph::{Graph, Home, Kind, Value};
use crate::code::{Bank, ThreadRow};

#[derive(Clone, Copy, Default)]
struct Usage {
    writes: u32,
    reads: u32,
    /// The block of the last write, and that write's place in the whole function.
    written: (usize, usize),
}

pub fn simplify(graph: &mut Graph) {
    write_directly(graph);
    forward_copies(graph);
    remove_unread(graph);
    let usage = usage(graph);
    fuse_sums(graph, &usage);
    fuse_branches(graph, &usage);
}

fn usage(graph: &Graph) -> Vec<Usage> {
    let mut usage = vec![Usage::default(); graph.values.len()];
    let operations =
        graph.blocks.iter().enumerate().flat_map(|(at, block)| block.operations.iter().map(move |op| (at, op)));
    for (place, (block, operation)) in operations.enumerate() {
        for input in operation.inputs() {
            usage[input.0 as usize].reads += 1;
        }
        for output in operation.outputs() {
            let usage = &mut usage[output.0 as usize];
            (usage.writes, usage.written) = (usage.writes + 1, (block, place));
        }
    }
    usage
}

/// Turns `t = f(x); d = t` into `d = f(x)`.
fn write_directly(graph: &mut Graph) {
    let usage = usage(graph);
    for block in &mut graph.blocks {
        block.operations.dedup_by(|copy, before| {
            let (Kind::Copy, &[target, source]) = (copy.action.kind, &copy.operands[..]) else { return false };
            let Usage { reads: 1, writes: 1, .. } = usage[source.0 as usize] else { return false };
            let direct = before.outputs() == [source] && graph.values[target.0 as usize].1 == Home::Register;
            if direct {
                before.operands[0] = target;
            }
            direct
        });
    }
}

/// Reads a copy's source in place of its target, where the two can never differ.
fn forward_copies(graph: &mut Graph) {
    let usage = usage(graph);
    let in_loop: Vec<_> = graph.blocks.iter().map(|block| block.in_loop).collect();
    let mut replacement: Vec<_> = (0..graph.values.len() as u32).map(Value).collect();
    for operation in graph.blocks.iter_mut().flat_map(|block| &mut block.operations) {
        let outputs = operation.outputs;
        operation.operands[outputs..].iter_mut().for_each(|input| *input = replacement[input.0 as usize]);
        let (Kind::Copy, &[target, source]) = (operation.action.kind, &operation.operands[..]) else { continue };
        let (copy, original) = (usage[target.0 as usize], usage[source.0 as usize]);
        let steady = match graph.values[source.0 as usize].1 {
            Home::Constant(_) => true,
            home @ Home::Fixed(..) => home != Home::Fixed(Bank::Thread, ThreadRow::StackPointer as u16),
            // In a loop, the target may be meant to keep the source's value from the iteration before.
            Home::Register => {
                let (block, place) = original.written;
                original.writes == 1 && place < copy.written.1 && (block == copy.written.0 || !in_loop[block])
            }
        };
        // Only later reads are rewritten, so an earlier one keeps the copy alive.
        if steady && copy.writes == 1 && graph.values[target.0 as usize].1 == Home::Register {
            replacement[target.0 as usize] = source;
        }
    }
}

fn remove_unread(graph: &mut Graph) {
    let mut usage = usage(graph);
    for block in graph.blocks.iter_mut().rev() {
        block.operations.reverse();
        block.operations.retain_mut(|operation| {
            let unread = |value: &Value| {
                usage[value.0 as usize].reads == 0 && graph.values[value.0 as usize].1 == Home::Register
            };
            match operation.action.kind {
                _ if !operation.outputs().iter().all(unread) => {}
                Kind::Atomic(cheaper) => operation.action.handlers = *cheaper,
                Kind::Pure | Kind::Copy | Kind::Sum | Kind::Addend(_) | Kind::Test(_) => {
                    operation.inputs().iter().for_each(|input| usage[input.0 as usize].reads -= 1);
                    return false;
                }
                _ => {}
            }
            true
        });
        block.operations.reverse();
    }
}

/// Nearly every address is a base plus a widened product.
fn fuse_sums(graph: &mut Graph, usage: &[Usage]) {
    for block in &mut graph.blocks {
        block.operations.dedup_by(|sum, before| {
            let (Kind::Sum, Kind::Addend(fused)) = (sum.action.kind, before.action.kind) else { return false };
            let addend = before.operands[0];
            let other = match *sum.inputs() {
                _ if usage[addend.0 as usize].reads != 1 => return false,
                [first, other] | [other, first] if first == addend => other,
                _ => return false,
            };
            (before.action.handlers, before.action.kind, before.operands[0]) = (*fused, Kind::Pure, sum.operands[0]);
            before.operands.push(other);
            true
        });
    }
}

/// Moves a comparison that only a branch reads into the branch.
fn fuse_branches(graph: &mut Graph, usage: &[Usage]) {
    for block in &mut graph.blocks {
        let Some((branch, before)) = block.operations.split_last_mut() else { continue };
        let (Kind::Branch, &[condition]) = (branch.action.kind, &branch.operands[..]) else { continue };
        let Some(at) = before.iter().rposition(|operation| operation.outputs().contains(&condition)) else { continue };
        let (test, between) = (&before[at], &before[at + 1..]);
        if let Kind::Test(fused) = test.action.kind
            && usage[condition.0 as usize].reads == 1
            && between.iter().flat_map(|operation| operation.outputs()).all(|output| !test.inputs().contains(output))
        {
            (branch.action.handlers, branch.action.mode, branch.operands) =
                (*fused, test.action.mode, test.inputs().into());
            block.operations.remove(at);
        }
    }
}
