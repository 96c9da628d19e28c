//! Which registers hold a value that is still to be read.

use super::blocks::Blocks;
use crate::ir::code::{Action, Body, Register};
use std::collections::BTreeSet;

/// In blocks.
const FARTHEST_USE: usize = 256;

pub type Live = BTreeSet<Register>;

/// What is live at the start of each basic block.
pub struct Liveness<'a> {
    body: &'a Body,
    pub blocks: Blocks,
    entering: Vec<Live>,
}

/// Turns what is live after a step into what is live before it.
pub fn step_back(action: &Action, live: &mut Live) {
    let (guard, accumulates) = match action {
        // A matrix product adds to its result.
        Action::Instruction(instruction) => (instruction.guard, instruction.name() == "wgmma"),
        Action::Call(call) => (call.guard, false),
        _ => return,
    };
    if accumulates {
        live.extend(action.results());
    } else if guard.is_none() {
        action.results().iter().for_each(|result| _ = live.remove(result));
    }
    live.extend(action.inputs());
}

impl<'a> Liveness<'a> {
    pub fn new(body: &'a Body) -> Self {
        let blocks = Blocks::new(body);
        let mut liveness = Self { body, entering: vec![Live::new(); blocks.count()], blocks };
        let mut changed = true;
        while std::mem::take(&mut changed) {
            for block in (0..liveness.blocks.count()).rev() {
                let live = liveness.within(block, liveness.blocks.steps(block).start);
                changed |= live.len() != liveness.entering[block].len();
                liveness.entering[block] = live;
            }
        }
        liveness
    }

    fn within(&self, block: usize, index: usize) -> Live {
        let successors = self.blocks.successors(block).iter();
        let mut live: Live = successors.flat_map(|next| &self.entering[*next]).copied().collect();
        // A result that is a register, as few are, comes among the first.
        if self.body.has_result {
            let is_result = |register: &Register| self.body.registers[register.0].local == Some(self.body.parameters);
            live.extend((0..self.body.registers.len().min(self.body.parameters + 1)).map(Register).filter(is_result));
        }
        let steps = &self.body.steps[index..self.blocks.steps(block).end];
        steps.iter().rev().for_each(|step| step_back(&step.action, &mut live));
        live
    }

    /// Whether every way on from a step does something with its results. Code often loads ahead of knowing that it will.
    pub fn is_sure_to_use(&self, index: usize, results: Live) -> bool {
        let (mut seen, mut pending) = (BTreeSet::new(), vec![(self.blocks.of(index), index + 1, results)]);
        'ways: while let Some((block, start, mut held)) = pending.pop() {
            if seen.len() > FARTHEST_USE {
                return false;
            }
            for step in &self.body.steps[start..self.blocks.steps(block).end] {
                let (inputs, results, name) = match &step.action {
                    Action::Instruction(it) if it.guard.is_none() => (it.inputs(), it.results(), it.name()),
                    Action::Call(call) => (call.inputs(), Vec::new(), "call"),
                    _ => continue,
                };
                match (inputs.iter().any(|input| held.contains(input)), name) {
                    (true, "mov") => held.extend(results),
                    (false, _) | (_, "selp") => results.iter().for_each(|result| _ = held.remove(result)),
                    (true, _) => continue 'ways,
                }
            }
            if held.is_empty() || self.blocks.successors(block).is_empty() {
                return false;
            }
            let onward = self.blocks.successors(block).iter().filter(|next| seen.insert(**next));
            pending.extend(onward.map(|&next| (next, self.blocks.steps(next).start, held.clone())));
        }
        true
    }

    /// About as many as the compiler gives the function.
    pub fn estimate_registers(&self) -> u32 {
        /// For addresses, and for loads that are issued early.
        const SPARE: u32 = 8;
        let most_in = |block: usize| {
            let mut live = self.within(block, self.blocks.steps(block).end);
            let steps = self.body.steps[self.blocks.steps(block)].iter().rev();
            let words = steps.map(|step| {
                step_back(&step.action, &mut live);
                live.iter().take(256).map(|register| self.body.bytes(*register).div_ceil(4)).sum()
            });
            words.max()
        };
        (0..self.blocks.count()).filter_map(most_in).max().unwrap_or(0) + SPARE
    }

    pub fn entering(&self, block: usize) -> &Live {
        &self.entering[block]
    }

    pub fn after(&self, index: usize) -> Live {
        self.within(self.blocks.of(index), index + 1)
    }
}
