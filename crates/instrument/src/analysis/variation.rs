//! Finds what differs between threads, between blocks or between launches: the registers, and the code that only some reach.

use super::blocks::Blocks;
use super::branches::Branches;
use crate::ir::code::{Action, Body, Instruction, Name, Operand};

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
        let (count, branches) = (blocks.count(), Branches::new(body, blocks));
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
                        branches.decided_by(block).into_iter().for_each(|next| divergent[next] = true);
                        changed = true;
                    }
                }
            }
        }
        Self { registers: varies, blocks: divergent }
    }
}
