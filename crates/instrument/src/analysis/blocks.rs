//! A function's basic blocks, and the ways between them.

use crate::ir::code::{Action, Body, Instruction, Name, Operand};
use std::collections::HashMap;
use std::ops::Range;

/// Some questions take a walk through a block, so a longer one is cut.
const LONGEST: usize = 1024;

pub struct Blocks {
    /// The step at which each block starts, and then the number of steps.
    starts: Vec<usize>,
    successors: Vec<Vec<usize>>,
    has_loop: bool,
}

impl Blocks {
    pub fn new(body: &Body) -> Self {
        let leaves = |action: &Action| action.instruction().is_some_and(Instruction::leaves_block);
        let steps = &body.steps;
        let is_start = |&index: &usize| {
            index.is_multiple_of(LONGEST)
                || matches!(steps[index].action, Action::Label(_))
                || leaves(&steps[index - 1].action)
        };
        let starts: Vec<usize> = (0..steps.len()).filter(is_start).chain([steps.len()]).collect();
        let count = starts.len() - 1;

        let mut leads_to: HashMap<usize, Vec<usize>> = HashMap::new();
        for block in 0..count {
            if let Action::Label(label) = steps[starts[block]].action {
                leads_to.insert(label, vec![block]);
            }
        }
        for step in steps {
            if let Action::Targets { label, targets } = &step.action {
                let all = targets.iter().flat_map(|target| leads_to.get(target)).flatten().copied().collect();
                leads_to.insert(*label, all);
            }
        }
        let successors = |block: usize| {
            let (last, next) = (&steps[starts[block + 1] - 1].action, (block + 1 < count).then_some(block + 1));
            let (Action::Instruction(jump), true) = (last, leaves(last)) else { return Vec::from_iter(next) };
            let label = |name: &Name| if let Name::Label(label) = name { leads_to.get(label) } else { None };
            let targets = jump.operands.iter().flat_map(Operand::names).filter_map(label).flatten();
            targets.copied().chain(next.filter(|_| jump.guard.is_some())).collect()
        };
        let successors = Vec::from_iter((0..count).map(successors));
        let has_loop = successors.iter().enumerate().any(|(block, all)| all.iter().any(|next| *next <= block));
        Self { starts, successors, has_loop }
    }

    pub fn has_loop(&self) -> bool {
        self.has_loop
    }

    pub fn count(&self) -> usize {
        self.successors.len()
    }

    /// The block that holds a step.
    pub fn of(&self, step: usize) -> usize {
        self.starts.partition_point(|start| *start <= step) - 1
    }

    pub fn steps(&self, block: usize) -> Range<usize> {
        self.starts[block]..self.starts[block + 1]
    }

    pub fn successors(&self, block: usize) -> &[usize] {
        &self.successors[block]
    }
}
