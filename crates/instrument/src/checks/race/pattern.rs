//! Finds the accesses whose pattern does not depend on the data, so that one block or one launch stands for the rest.
//!
//! Where only barriers order threads, a race is found whatever the timing. Which threads make an access, how often and at
//! which address mostly follows from the launch's shape and a few of its arguments. If so, an equal launch has the same races.

use crate::analysis::variation::{Between, Variation};
use crate::emit::function::Writer;
use crate::ir::code::{Instruction, Name, Operand, Register};
use culprit_check_abi::ArgumentBytes;
use std::collections::{BTreeSet, HashSet};

/// What a pattern of accesses depends on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Pattern {
    /// It is the same in every block of equal launches.
    PerThread,
    /// It is the same in equal launches.
    PerBlock,
    Varying,
}

/// The registers that decide where an instruction goes, what it touches, or whom it waits for.
fn deciding(writer: &Writer, instruction: &Instruction) -> Vec<Register> {
    if instruction.leaves_block() || instruction.barrier().is_some() {
        return instruction.inputs();
    }
    let addresses = instruction.operands.iter().filter(|it| matches!(it, Operand::Address(..)));
    let accesses = writer.body.all_accesses(instruction);
    let sizes = accesses.iter().flat_map(|it| [Some(&it.bytes), it.unless.as_ref()]).flatten();
    // The last operand of a matrix's load or store is its stride.
    let stride = instruction.operands.last().filter(|it| instruction.moves_matrix() && it.register().is_some());
    let all = addresses.chain(sizes).chain(stride).chain(instruction.meeting_mask()).flat_map(Operand::registers);
    all.chain(instruction.guard.map(|guard| guard.predicate)).collect()
}

pub struct Patterns {
    /// For each step. It is no less than that of anything which orders threads.
    steps: Vec<Pattern>,
    /// Those on which the patterns rest.
    pub arguments: Vec<ArgumentBytes>,
}

impl Patterns {
    /// For a kernel that calls no function of its own. `has_hand_overs` says that flags or locks order its threads.
    pub fn new(writer: &Writer, has_hand_overs: bool) -> Self {
        let (body, blocks) = (writer.body, &writer.liveness.blocks);
        let mut steps = vec![Pattern::Varying; body.steps.len()];
        if has_hand_overs {
            return Self { steps, arguments: Vec::new() };
        }
        let [launches, all_blocks] = [Between::Launches, Between::Blocks].map(|it| Variation::new(body, blocks, it));
        let (mut of_order, mut inputs) = (Pattern::PerThread, Vec::new());
        for (index, instruction) in body.instructions() {
            let registers = deciding(writer, instruction);
            let varies =
                |it: &Variation| it.blocks[blocks.of(index)] || registers.iter().any(|own| it.registers[own.0]);
            steps[index] = match (varies(&launches), varies(&all_blocks)) {
                (true, _) => Pattern::Varying,
                (false, true) => Pattern::PerBlock,
                (false, false) => Pattern::PerThread,
            };
            let is_about_copies = instruction.name() == "cp" && body.all_accesses(instruction).is_empty();
            if instruction.barrier().is_some() || instruction.meeting_mask().is_some() || is_about_copies {
                of_order = of_order.max(steps[index]);
            }
            inputs.extend(registers.into_iter().filter(|it| !launches.registers[it.0]));
        }
        steps.iter_mut().for_each(|it| *it = of_order.max(*it));
        Self { steps, arguments: arguments_behind(writer, inputs) }
    }

    pub fn at(&self, index: usize) -> Pattern {
        self.steps[index]
    }
}

fn arguments_behind(writer: &Writer, mut pending: Vec<Register>) -> Vec<ArgumentBytes> {
    let (body, trace) = (writer.body, &writer.plan.trace);
    let whole = |parameter: usize| ArgumentBytes {
        parameter: parameter as u32,
        offset: 0,
        bytes: body.locals[parameter].bytes() as u32,
    };
    let loaded_by = |load: &Instruction| {
        let Some(Operand::Address(Some(base), more)) = load.operands.get(1) else { return None };
        let (&Name::Local(parameter), offset) = trace.constant(body, base)? else { return None };
        let (offset, bytes) = (u32::try_from(offset + more).ok()?, load.element_bytes() * load.elements().len() as u32);
        let is_inside = parameter < body.parameters && offset.checked_add(bytes)? <= whole(parameter).bytes;
        is_inside.then_some(ArgumentBytes { parameter: parameter as u32, offset, bytes })
    };
    let (mut seen, mut found) = (HashSet::new(), BTreeSet::new());
    while let Some(register) = pending.pop() {
        let steps = if seen.insert(register) { &trace.setters[register.0][..] } else { &[] };
        for setter in steps.iter().filter_map(|step| body.steps[*step].action.instruction()) {
            match (setter.name(), loaded_by(setter)) {
                ("ld", Some(bytes)) => _ = found.insert(bytes),
                ("ld", None) => found.extend((0..body.parameters).map(whole)),
                _ => {}
            }
            pending.extend(setter.inputs());
        }
    }
    found.into_iter().collect()
}
