//! Gives virtual registers their rows, by linear scan.
//!
//! PTX names thousands of registers where a few dozen are live. Reusing rows keeps a warp within the processor's cache.

use super::graph::{Graph, Home, Kind};
use crate::code::Class;
use std::cmp::Reverse;
use std::collections::BinaryHeap;

pub struct Allocation {
    /// By value.
    pub indices: Vec<u16>,
    /// By [`Class`].
    pub registers: [u32; 3],
    /// For each block that ends in a call, the bytes of a thread's registers that live across it.
    pub saved_bytes: Vec<u32>,
}

/// `None` if the registers cannot be numbered in 16 bits.
pub fn allocate(graph: &Graph) -> Option<Allocation> {
    let (ranges, saved_bytes) = live_ranges(graph);
    let mut by_start: Vec<_> = (0..ranges.len()).filter(|&value| ranges[value].0 <= ranges[value].1).collect();
    by_start.sort_unstable_by_key(|&value| ranges[value].0);
    let mut allocation = Allocation { indices: vec![0; ranges.len()], registers: [0; 3], saved_bytes };
    let mut free: [Vec<u16>; 3] = Default::default();
    let mut taken = BinaryHeap::<(Reverse<u32>, usize)>::new();
    for value in by_start {
        while let Some(&(Reverse(end), old)) = taken.peek()
            && end < ranges[value].0
        {
            free[graph.values[old].0 as usize].push(allocation.indices[old]);
            taken.pop();
        }
        let class = graph.values[value].0;
        let next = &mut allocation.registers[class as usize];
        allocation.indices[value] = match free[class as usize].pop() {
            Some(index) => index,
            None => std::mem::replace(next, *next + if class == Class::Wide { 2 } else { 1 }).try_into().ok()?,
        };
        taken.push((Reverse(ranges[value].1), value));
    }
    Some(allocation)
}

/// The first and last point at which each register is live. An operation reads at one point and writes at the next.
fn live_ranges(graph: &Graph) -> (Vec<(u32, u32)>, Vec<u32>) {
    let mut ranges = vec![(u32::MAX, 0); graph.values.len()];
    let mut extend =
        |value: usize, point: u32| ranges[value] = (ranges[value].0.min(point), ranges[value].1.max(point));
    let mut predecessors = vec![Vec::new(); graph.blocks.len()];
    let (mut bounds, mut writes, mut exposed) = (Vec::new(), Vec::new(), Vec::new());
    let mut written_in = vec![usize::MAX; graph.values.len()];
    let mut point = 0;
    for (at, block) in graph.blocks.iter().enumerate() {
        block.successors.iter().for_each(|&next| predecessors[next].push(at));
        let start = point;
        for operation in &block.operations {
            for input in operation.inputs().iter().filter(|&&input| graph.home(input) == Home::Register) {
                extend(input.0 as usize, point + 1);
                if written_in[input.0 as usize] != at {
                    exposed.push((input.0 as usize, at));
                }
            }
            for output in operation.outputs().iter().filter(|&&output| graph.home(output) == Home::Register) {
                extend(output.0 as usize, point + 2);
                written_in[output.0 as usize] = at;
                writes.push((output.0 as usize, at));
            }
            point += 2;
        }
        bounds.push((start, point + 1));
        point += 2;
    }

    // Each register is followed back from its reads to its writes. The marks hold the register that they are about.
    exposed.sort_unstable();
    writes.sort_unstable();
    let mut saved_bytes = vec![0; graph.blocks.len()];
    let [mut live_in, mut live_out, mut writes_it] = std::array::from_fn(|_| vec![usize::MAX; graph.blocks.len()]);
    let mut pending = Vec::new();
    for reads in exposed.chunk_by(|a, b| a.0 == b.0) {
        let value = reads[0].0;
        let first_write = writes.partition_point(|write| write.0 < value);
        // A register that nothing writes has no value to keep.
        if writes.get(first_write).is_none_or(|write| write.0 != value) && reads.len() == 1 {
            continue;
        }
        writes[first_write..].iter().take_while(|write| write.0 == value).for_each(|write| writes_it[write.1] = value);
        pending.extend(reads.iter().map(|read| read.1));
        while let Some(block) = pending.pop() {
            if std::mem::replace(&mut live_in[block], value) == value {
                continue;
            }
            extend(value, bounds[block].0);
            for &before in &predecessors[block] {
                if std::mem::replace(&mut live_out[before], value) == value {
                    continue;
                }
                extend(value, bounds[before].1);
                if writes_it[before] != value {
                    pending.push(before);
                }
                if let Some(call) = graph.blocks[before].operations.last()
                    && matches!(call.action.kind, Kind::Transfer)
                    && call.outputs().iter().all(|output| output.0 as usize != value)
                {
                    // ptxas often narrows or recomputes a wide value, and too low a guess only hides an overflow.
                    saved_bytes[before] += if graph.values[value].0 == Class::Predicate { 0 } else { 4 };
                }
            }
        }
    }
    (ranges, saved_bytes)
}
