//! Finds the code that all threads of a block reach together, or else none of them.

use super::blocks::Blocks;
use super::branches::Branches;
use crate::ir::code::{Action, Body, Instruction, Name, Operand};

/// For each basic block of a kernel that calls no function of its own: whether only some threads may come there.
pub fn divergent_blocks(body: &Body, blocks: &Blocks) -> Vec<bool> {
    let (count, branches) = (blocks.count(), Branches::new(body, blocks));
    let mut varies = Vec::from_iter(body.registers.iter().map(|it| it.local.is_some()));
    let (mut divergent, mut has_parted, mut changed) = (vec![false; count], vec![false; count], true);
    while std::mem::take(&mut changed) {
        for block in 0..count {
            for step in &body.steps[blocks.steps(block)] {
                let is_uniform = match &step.action {
                    Action::Instruction(it) => is_alike_for_all(it) && !it.inputs().iter().any(|input| varies[input.0]),
                    action => !matches!(action, Action::Call(_)),
                };
                for result in step.action.results().into_iter().filter(|_| !is_uniform || divergent[block]) {
                    changed |= !std::mem::replace(&mut varies[result.0], true);
                }
                let parts = !is_uniform && step.action.instruction().is_some_and(Instruction::leaves_block);
                if parts && !std::mem::replace(&mut has_parted[block], true) {
                    branches.decided_by(block).into_iter().for_each(|next| divergent[next] = true);
                    changed = true;
                }
            }
        }
    }
    divergent
}

/// Whether it does the same in all threads of a block that give it the same registers.
fn is_alike_for_all(instruction: &Instruction) -> bool {
    let is_common = |name: &Name| match name {
        Name::Special(name) => ["%ntid", "%ctaid", "%nctaid", "WARP_SZ"].iter().any(|it| name.starts_with(it)),
        _ => true,
    };
    let reads_constant = instruction.name() == "ld" && instruction.has_any(&["param", "const"]);
    (instruction.is_pure() || reads_constant || instruction.leaves_block())
        && instruction.operands.iter().flat_map(Operand::names).all(is_common)
}
