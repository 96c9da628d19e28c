//! Which of a function's values are the same, and what each goes into.

use crate::ir::code::{Action, Body, Instruction, Name, Operand, Register};
use std::collections::{BTreeSet, HashMap};

/// A test and what it guards lie close together, so nothing is followed through more registers than this.
const FARTHEST: usize = 256;

/// The number of an expression, and a constant that is added to it. A debug build computes an address anew at each use,
/// and an optimised one adds a member's offset wherever it likes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Value(usize, i64);

pub struct Values<'a> {
    body: &'a Body,
    setters: &'a [Vec<usize>],
    readers: Vec<Vec<usize>>,
    of_names: HashMap<Name, Value>,
    expressions: HashMap<(&'a str, Vec<Value>), usize>,
}

fn loads(action: &Action) -> bool {
    action.instruction().is_some_and(|it| matches!(it.name(), "ld" | "ldu" | "atom"))
}

impl<'a> Values<'a> {
    pub fn new(body: &'a Body, setters: &'a [Vec<usize>]) -> Self {
        let mut readers = vec![Vec::new(); body.registers.len()];
        for (index, step) in body.steps.iter().enumerate() {
            step.action.inputs().into_iter().for_each(|input| readers[input.0].push(index));
        }
        let mut values = Self { body, setters, readers, of_names: HashMap::new(), expressions: HashMap::new() };
        for (_, it) in body.instructions() {
            let operands = Vec::from_iter(it.operands.iter().skip(1).map(|operand| values.number(operand)));
            let result = it.operands.first().and_then(Operand::register).filter(|it| setters[it.0].len() == 1);
            let is_repeatable = (it.is_pure() || it.name() == "ld") && it.guard.is_none();
            let (Some(result), true) = (result, is_repeatable) else { continue };
            let value = match (it.name(), &operands[..]) {
                ("mov" | "cvta", &[source]) => source,
                ("add", &[Value(0, more), Value(base, offset)] | &[Value(base, offset), Value(0, more)]) => {
                    Value(base, offset.wrapping_add(more))
                }
                ("add", &[a, b]) if !it.has_float_type() => {
                    let terms = vec![Value(a.0.min(b.0), 0), Value(a.0.max(b.0), 0)];
                    Value(values.expression("add", terms), a.1.wrapping_add(b.1))
                }
                _ => Value(values.expression(&it.opcode, operands), 0),
            };
            values.of_names.entry(Name::Register(result)).or_insert(value);
        }
        values
    }

    fn expression(&mut self, opcode: &'a str, operands: Vec<Value>) -> usize {
        let next = self.expressions.len() + 1;
        *self.expressions.entry((opcode, operands)).or_insert(next)
    }

    /// Of an address operand, that is the address.
    pub fn number(&mut self, operand: &'a Operand) -> Value {
        let fresh = vec![Value(self.expressions.len(), 0)];
        match operand {
            Operand::Integer(value) | Operand::Address(None, value) => Value(0, *value),
            Operand::Literal(text) => Value(self.expression(text, Vec::new()), 0),
            Operand::Name(name, more) | Operand::Address(Some(name), more) => {
                let known = self.of_names.get(name).copied();
                let Value(base, offset) = known.unwrap_or_else(|| Value(self.expression("", fresh), 0));
                self.of_names.insert(name.clone(), Value(base, offset));
                Value(base, offset.wrapping_add(*more))
            }
            _ => Value(self.expression("", fresh), 0),
        }
    }

    /// Whether two operands of its instructions are sure to be equal.
    pub fn are_same(&self, one: &Operand, other: &Operand) -> bool {
        let known = |operand: &Operand| self.of_names.get(&Name::Register(operand.register()?));
        one == other || known(one).is_some_and(|value| known(other) == Some(value))
    }

    pub fn readers(&self, register: Register) -> impl Iterator<Item = (usize, &'a Action)> {
        self.readers[register.0].iter().map(|&step| (step, &self.body.steps[step].action))
    }

    pub fn setters(&self, register: Register) -> impl Iterator<Item = (usize, &'a Action)> {
        self.setters[register.0].iter().map(|&step| (step, &self.body.steps[step].action))
    }

    pub fn only_setter(&self, register: Register) -> Option<&'a Instruction> {
        if let [step] = self.setters[register.0][..] { self.body.steps[step].action.instruction() } else { None }
    }

    /// These registers, and those that are computed from them.
    pub fn made_from(&self, registers: Vec<Register>) -> BTreeSet<Register> {
        closure(registers, |it| {
            self.readers(it).filter(|(_, it)| !loads(it)).flat_map(|(_, it)| it.results()).collect()
        })
    }

    /// These registers, and those that they are computed from.
    pub fn made_of(&self, registers: Vec<Register>) -> BTreeSet<Register> {
        closure(registers, |it| self.setters(it).filter(|(_, it)| !loads(it)).flat_map(|(_, it)| it.inputs()).collect())
    }
}

/// The nearest come first.
pub fn closure(start: Vec<Register>, next: impl Fn(Register) -> Vec<Register>) -> BTreeSet<Register> {
    let (mut found, mut pending) = (BTreeSet::new(), std::collections::VecDeque::from(start));
    while let Some(register) = pending.pop_front().filter(|_| found.len() < FARTHEST) {
        if found.insert(register) {
            pending.extend(next(register));
        }
    }
    found
}
