//! Reads a function's statements into a [`Body`].

mod calls;
mod lines;
mod names;

use super::code::{Action, Body, Guard, Instruction, Name, Operand, Step};
use super::program::Symbol;
use crate::{Program, Result, Unsupported};
use calls::Passing;
use culprit_ptx::{self as ptx, OperandKind, Span, StatementKind};
use lines::Lines;
use names::Names;

struct Reader<'a> {
    program: &'a Program,
    text: &'a str,
    names: Names<'a>,
    lines: Lines<'a>,
    passing: Passing,
    steps: Vec<Step>,
    /// For the next instruction.
    used_bytes: Option<u32>,
}

pub fn body(program: &Program, symbol: Symbol) -> Result<Body> {
    let (function, unit) = (program.function(symbol), &program.units[symbol.unit()]);
    if function.results.len() > 1 {
        return Err(Unsupported("it calls a function that has several results".into()));
    }
    let text = &*unit.text;
    let statements = function.statements(text).collect::<std::result::Result<Vec<_>, _>>()?;
    let names = Names::new(program, symbol, &statements);
    let (lines, passing) = (Lines::new(unit, program.name(symbol)), Passing::default());
    let mut reader = Reader { program, text, names, lines, passing, steps: Vec::new(), used_bytes: None };
    for statement in &statements {
        if let Some(action) = reader.statement(statement)? {
            reader.steps.push(Step { action, frames: reader.lines.frames() });
        }
    }
    let Reader { names, mut steps, .. } = reader;
    drop_unused_labels(&mut steps);
    let (parameters, has_result) = (function.parameters.len(), !function.results.is_empty());
    let is_trusted = crate::taichi::is_trusted(program.name(symbol));
    let (registers, locals, parts) = (names.registers, names.locals, Default::default());
    Ok(Body { symbol, registers, locals, parts, parameters, has_result, is_trusted, steps })
}

/// A debug build has a label for nearly every line, and each would end a run of instructions that share their checks.
fn drop_unused_labels(steps: &mut Vec<Step>) {
    let mut used = std::collections::HashSet::new();
    for step in steps.iter() {
        match &step.action {
            Action::Targets { targets, .. } => used.extend(targets.iter().map(|target| Name::Label(*target))),
            Action::Instruction(instruction) if instruction.name() == "bra" => {
                used.extend(instruction.operands.iter().flat_map(Operand::names).cloned());
            }
            _ => {}
        }
    }
    steps.retain(|step| !matches!(step.action, Action::Label(label) if !used.contains(&Name::Label(label))));
}

impl Reader<'_> {
    /// Nothing for a statement that makes no step.
    fn statement(&mut self, statement: &ptx::Statement) -> Result<Option<Action>> {
        let text = &self.text[statement.span];
        match &statement.kind {
            StatementKind::Open => self.names.open(),
            StatementKind::Close => self.names.close(),
            StatementKind::Variables(variables) => variables.iter().try_for_each(|it| self.names.declare(it))?,
            StatementKind::Location(location) => self.lines.move_to(location),
            StatementKind::Targets { label, targets } if !text.contains(".calltargets") => {
                let label = self.label(*label)?;
                let targets = targets.iter().map(|&target| self.label(target)).collect::<Result<_>>()?;
                return Ok(Some(Action::Targets { label, targets }));
            }
            StatementKind::Label(label) => return Ok(Some(Action::Label(self.label(*label)?))),
            // It speaks of the next instruction, which in the instrumented kernel is another.
            StatementKind::Directive if let Some((_, rest)) = text.split_once("used_bytes_mask") => {
                let mask = rest.split('"').next().unwrap_or_default().trim();
                self.used_bytes =
                    mask.strip_prefix("0x").map_or_else(|| mask.parse(), |hex| u32::from_str_radix(hex, 16)).ok();
            }
            StatementKind::Directive if text.starts_with(".pragma") => return Ok(Some(Action::Verbatim(text.into()))),
            StatementKind::Instruction(instruction) => return self.action(instruction),
            StatementKind::Prototype { .. } | StatementKind::Targets { .. } | StatementKind::Directive => {}
        }
        Ok(None)
    }

    /// Nothing for an instruction that has become part of a call.
    fn action(&mut self, instruction: &ptx::Instruction) -> Result<Option<Action>> {
        let opcode: String = self.text[instruction.opcode].split_whitespace().collect();
        let used_bytes = self.used_bytes.take();
        let guard = instruction.guard.map(|guard| self.guard(guard)).transpose()?;
        if opcode.starts_with("call") {
            return self.call(guard, &opcode, &instruction.operands).map(|call| Some(Action::Call(call)));
        }
        let operands = instruction.operands.iter().map(|operand| self.operand(operand)).collect::<Result<_>>()?;
        Ok(self.absorb(instruction, Instruction { guard, opcode, operands, used_bytes })?.map(Action::Instruction))
    }

    fn guard(&mut self, guard: ptx::Guard) -> Result<Guard> {
        match self.names.resolve(&self.text[guard.predicate]) {
            Name::Register(predicate) => Ok(Guard { predicate, negated: guard.negated }),
            _ => Err(self.unreadable(guard.predicate)),
        }
    }

    fn label(&mut self, name: Span) -> Result<usize> {
        match self.names.resolve(&self.text[name]) {
            Name::Label(label) => Ok(label),
            _ => Err(self.unreadable(name)),
        }
    }

    fn unreadable(&self, span: Span) -> Unsupported {
        Unsupported(format!("culprit does not understand `{}` in its PTX", &self.text[span]))
    }

    fn operand(&mut self, operand: &ptx::Operand) -> Result<Operand> {
        let text = self.text;
        let mut name = |span: &Span| self.names.resolve(&text[*span]);
        Ok(match &operand.kind {
            OperandKind::Name { name: span, offset } => Operand::Name(name(span), *offset),
            OperandKind::Not(span) => Operand::Not(name(span)),
            OperandKind::Pair(first, second) => Operand::Pair(name(first), name(second)),
            OperandKind::Integer(value) => Operand::Integer(*value),
            OperandKind::F32(bits) => Operand::Literal(format!("0f{bits:08X}")),
            OperandKind::F64(bits) => Operand::Literal(format!("0d{bits:016X}")),
            OperandKind::Address { base, offset } => Operand::Address(base.as_ref().map(name), *offset),
            OperandKind::Coordinates(all) => Operand::Coordinates(self.operands(all)?),
            OperandKind::Vector(all) => Operand::Vector(self.operands(all)?),
            OperandKind::Element { .. } | OperandKind::List(_) => return Err(self.unreadable(operand.span)),
        })
    }

    fn operands(&mut self, all: &[ptx::Operand]) -> Result<Vec<Operand>> {
        all.iter().map(|operand| self.operand(operand)).collect()
    }
}
