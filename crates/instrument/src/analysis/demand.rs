//! Finds which bounds are ever used, across calls, so that only those are passed, carried and looked up.

use super::trace::{self, Fixed, Flow, Trace};
use crate::Program;
use crate::ir::access::Access;
use crate::ir::code::{Action, Body, Callee, Code, Instruction, Operand, Register, System};
use culprit_check_abi::Operation;
use culprit_ptx::Type;
use std::collections::BTreeMap;

pub const READ: u8 = 1;
pub const WRITTEN: u8 = 2;
const FREED: u8 = 4;

/// A function's trace, with what is wanted of it. The values say what is done through each pointer.
pub struct Plan {
    pub trace: Trace,
    /// For each register. It has bounds of its own if this is not zero.
    pub carried: Vec<u8>,
    /// The pointers in its parameters whose bounds it is given, by parameter and offset.
    pub parameters: BTreeMap<(usize, i64), u8>,
    /// The pointers in its result whose bounds it gives back, by offset.
    pub results: BTreeMap<i64, u8>,
}

struct Demands<'a> {
    program: &'a Program,
    code: &'a Code,
    plans: Vec<Plan>,
    changed: bool,
}

pub fn settle(program: &Program, code: &Code) -> Vec<Plan> {
    let plan = |body: &Body| Plan {
        trace: trace::trace(program, body),
        carried: vec![0; body.registers.len()],
        parameters: BTreeMap::new(),
        results: BTreeMap::new(),
    };
    let mut demands = Demands { program, code, plans: code.bodies.iter().map(plan).collect(), changed: true };
    while std::mem::take(&mut demands.changed) {
        (0..code.bodies.len()).rev().for_each(|number| demands.visit(number));
    }
    demands.plans
}

impl Body {
    pub fn accesses(&self, instruction: &Instruction) -> Vec<Access> {
        let is_predicate = |operand: &Operand| {
            operand.registers().iter().any(|register| self.registers[register.0].element == Type::Predicate)
        };
        if self.is_trusted { Vec::new() } else { instruction.accesses(is_predicate) }
    }

    /// With those that are tested in another way or not at all: a matrix's first row, and a bulk copy's destination.
    pub fn all_accesses(&self, instruction: &Instruction) -> Vec<Access> {
        let matrix = self.matrix(instruction).map(|it| it.access);
        self.accesses(instruction).into_iter().chain(matrix).chain(instruction.bulk_destination()).collect()
    }

    /// What an instruction puts into the function's result: each operand, its offset, and its size.
    pub fn returned<'a>(&self, instruction: &'a Instruction) -> Vec<(&'a Operand, i64, u32)> {
        match instruction.operands.first() {
            Some(Operand::Address(Some(base), _)) if self.is_result(base) => {
                let bytes = instruction.element_bytes();
                instruction.elements().into_iter().map(|(operand, offset)| (operand, offset, bytes)).collect()
            }
            _ => Vec::new(),
        }
    }

    /// Whether the eight bytes at this offset of the result are always stored as one.
    pub fn returns_word(&self, offset: i64) -> bool {
        let stores = self.instructions().flat_map(|(_, instruction)| self.returned(instruction));
        let mut over = stores.filter(|&(_, at, bytes)| at < offset + 8 && at + i64::from(bytes) > offset).peekable();
        over.peek().is_some() && over.all(|(_, at, bytes)| (at, bytes) == (offset, 8))
    }
}

impl Demands<'_> {
    fn visit(&mut self, number: usize) {
        let body = &self.code.bodies[number];
        for step in &body.steps {
            match &step.action {
                Action::Instruction(instruction) => {
                    for access in body.all_accesses(instruction) {
                        let uses = match access.operation {
                            Operation::Read => READ,
                            Operation::Write => WRITTEN,
                            _ => READ | WRITTEN,
                        };
                        self.want_value(number, access.base.map(|base| Operand::Name(base, 0)).as_ref(), uses);
                    }
                    for (operand, offset, _) in body.returned(instruction) {
                        let uses = self.plans[number].results.get(&offset).copied().unwrap_or_default();
                        self.want_value(number, Some(operand), uses);
                    }
                }
                Action::Call(call) => {
                    if let (Callee::System(System::Free, _), [pointer]) = (&call.callee, &call.arguments[..]) {
                        self.want_value(number, pointer.word(0), FREED);
                    }
                    for callee in call.targets() {
                        for ((index, offset), uses) in self.plans[self.code.numbers[callee]].parameters.clone() {
                            self.want_value(number, call.arguments.get(index).and_then(|it| it.word(offset)), uses);
                        }
                    }
                }
                _ => {}
            }
        }
    }

    fn want_value(&mut self, number: usize, operand: Option<&Operand>, uses: u8) {
        let Some(Operand::Name(name, _)) = operand.filter(|_| uses != 0) else { return };
        let body = &self.code.bodies[number];
        let mut pending = vec![self.plans[number].trace.named(self.program, body, name).1];
        while let Some(flow) = pending.pop() {
            let plan = &mut self.plans[number];
            let wanted = match plan.trace.settled(&flow) {
                Flow::Copy(register @ Register(index)) if plan.carried[index] & uses != uses => {
                    pending.extend(plan.trace.flows_into(register).cloned());
                    &mut plan.carried[index]
                }
                Flow::Sum(both) | Flow::Choice(both, _) => {
                    pending.extend(*both);
                    continue;
                }
                Flow::Fixed(Fixed::Parameter { index, offset }) => plan.parameters.entry((index, offset)).or_default(),
                Flow::Result(callee, offset) if self.code.bodies[self.code.numbers[&callee]].returns_word(offset) => {
                    self.plans[self.code.numbers[&callee]].results.entry(offset).or_default()
                }
                _ => continue,
            };
            self.changed |= *wanted & uses != uses;
            *wanted |= uses;
        }
    }
}
