//! Finds the registers in which an Inf does no harm, as in a sigmoid: it can only end as a divisor, which gives a zero.

use super::idioms::{is_plain_number, scales_exponential};
use super::setters;
use crate::emit::function::Writer;
use crate::ir::code::{Action, Instruction, Register};
use std::collections::HashSet;

/// Whether an Inf that goes in comes out as one, with no chance of a NaN.
fn hands_on(writer: &Writer, instruction: &Instruction) -> bool {
    match (instruction.name(), &instruction.operands[..]) {
        ("mov" | "neg" | "abs" | "cvt", [result, _]) => result.register().is_some(),
        ("add" | "sub", [_, left, right]) => is_plain_number(writer, left) || is_plain_number(writer, right),
        _ => scales_exponential(writer, instruction),
    }
}

pub fn absorbed(writer: &Writer) -> HashSet<Register> {
    let (mut divisors, mut others) = (Vec::new(), Vec::new());
    for step in &writer.body.steps {
        match &step.action {
            Action::Call(call) => others.extend(call.inputs()),
            Action::Instruction(instruction) => match (instruction.name(), &instruction.operands[..]) {
                ("rcp", [_, divisor]) => divisors.extend(divisor.register()),
                ("div", [_, dividend, divisor]) => {
                    others.extend(dividend.register());
                    divisors.extend(divisor.register());
                }
                _ if hands_on(writer, instruction) => {}
                _ => others.extend(instruction.inputs()),
            },
            _ => {}
        }
    }
    let with_sources = |mut pending: Vec<Register>| {
        let mut all = HashSet::new();
        while let Some(register) = pending.pop() {
            if all.insert(register) {
                let setters = setters(writer, register).map(|(_, it)| it);
                pending.extend(setters.filter(|it| hands_on(writer, it)).flat_map(Instruction::inputs));
            }
        }
        all
    };
    &with_sources(divisors) - &with_sources(others)
}
