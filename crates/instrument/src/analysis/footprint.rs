//! Works out which memory a launch touches by running its threads' integer arithmetic on its real arguments.
//!
//! Whatever a thread loads from memory is unknown. An access is sure only if the thread gets to it, and computes its
//! address, without that. This tells two kernels that share a buffer by parts from two that race on it.

use super::slice::KernelSlice;
use super::slice::thread::{self, Observations, Thread};
use culprit_journal::event::Launch;
use culprit_stream_order::{Aim, Extent, Footprint, Span};

/// How many instructions one analysis runs, over all its threads.
const BUDGET: u64 = 400_000;

impl KernelSlice {
    pub fn footprint(&self, launch: &Launch, aim: Option<Aim>) -> Footprint {
        let [blocks, threads] =
            [launch.shape.grid, launch.shape.block].map(|size| size.map(u64::from).iter().product::<u64>());
        // So that the first block and the last always fit.
        let allowance = BUDGET / (threads * blocks.min(2)).max(1);
        let run = |seen: &mut Observations, block, count| {
            (0..count).for_each(|thread| Thread::new(self, launch, block, thread, allowance, seen).run(&mut ()));
        };
        let chosen: Vec<u64> = match aim {
            None => spread(blocks).take((BUDGET / threads.max(1)) as usize).collect(),
            Some(Aim { buffer, address }) => {
                let begins_after = |block| {
                    let mut seen = Observations::default();
                    run(&mut seen, block, 1);
                    let starts = seen.accesses.iter().map(|access| access.start).filter(|at| buffer.contains(at));
                    starts.min().is_none_or(|start| start > address)
                };
                let (mut low, mut high) = (0, blocks);
                while high - low > 1 {
                    let middle = low.midpoint(high);
                    *(if begins_after(middle) { &mut high } else { &mut low }) = middle;
                }
                (low..blocks).take(2).collect()
            }
        };
        let (mut seen, mut evaluated) = (Observations::default(), 0);
        for block in chosen {
            if evaluated >= 2 && seen.steps >= BUDGET {
                break;
            }
            run(&mut seen, block, threads);
            evaluated += 1;
        }
        self.sum_up(seen, evaluated < blocks)
    }

    fn sum_up(&self, Observations { mut accesses, loose, polls, .. }: Observations, is_sample: bool) -> Footprint {
        accesses.sort_by_key(|access| (access.line, access.usage, access.is_sure, access.start));
        accesses.dedup_by(|next, last| {
            let joins = (next.line, next.usage, next.is_sure) == (last.line, last.usage, last.is_sure)
                && next.start <= last.end;
            if joins {
                (last.end, last.value) =
                    (last.end.max(next.end), last.value.filter(|value| next.value == Some(*value)));
            }
            joins
        });
        let span = |access: thread::Access| Span {
            extent: Extent::linear(access.start, access.end - access.start),
            usage: access.usage,
            is_sure: access.is_sure,
            value: access.value,
            lines: self.lines[access.line].clone(),
        };
        let (spans, loose) = (accesses.into_iter().map(span).collect(), loose.into_values().map(span).collect());
        Footprint { spans, loose, is_sample, polls }
    }
}

/// Each of `0..count` once: the ends first, and then ever more finely between them.
fn spread(count: u64) -> impl Iterator<Item = u64> {
    let last = count.saturating_sub(1);
    let between =
        (0..u64::BITS).rev().flat_map(move |bit| (1u64 << bit..last).step_by((1usize << bit).saturating_mul(2)));
    [0, last].into_iter().take(count.min(2) as usize).chain(between)
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_block_comes_once() {
        for count in [0, 1, 2, 3, 8, 13] {
            let mut blocks: Vec<u64> = super::spread(count).collect();
            blocks.sort();
            assert_eq!(blocks, Vec::from_iter(0..count));
        }
    }
}
