//! Keeps the bounds of each pointer beside it.

use super::function::{Writer, result_bounds_at};
use super::{BOUNDS_BYTES, CONTEXT, FUNCTION_HEADER, KERNEL_HEADER};
use crate::Result;
use crate::analysis::trace::{Class, DOUBTFUL, Fixed, Flow};
use crate::ir::code::{Guard, Instruction, Name, Operand, Register};
use crate::ir::program::Symbol;
use culprit_check_abi::{FAR, Owner, tag};
use culprit_ptx::{StateSpace, Variable};

/// The operands that hold a pointer's [`Bounds`](culprit_check_abi::Bounds). They are generic addresses.
#[derive(Clone)]
pub struct Held {
    pub low: String,
    pub high: String,
    pub tag: String,
}

impl Held {
    pub fn ownerless(pointer: &str) -> Self {
        Self { low: pointer.to_owned(), high: (-FAR).to_string(), tag: (Owner::Unknown as u32).to_string() }
    }

    fn unbounded() -> Self {
        Self { low: (-FAR).to_string(), high: FAR.to_string(), tag: (Owner::Unbounded as u32).to_string() }
    }

    /// Each with its size in bits, in the order in which they lie in memory, eight bytes apart.
    pub fn fields(&self) -> [(u32, &str); 3] {
        [(64, &self.low), (64, &self.high), (32, &self.tag)]
    }
}

impl<'a> Writer<'_, 'a> {
    pub fn new_bounds(&mut self) -> Held {
        Held { low: self.emitter.wide(), high: self.emitter.wide(), tag: self.emitter.narrow() }
    }

    pub fn prepare_bounds(&mut self) {
        for index in (0..self.body.registers.len()).filter(|index| self.plan.carried[*index] != 0) {
            let bounds = self.new_bounds();
            self.carried.insert(Register(index), bounds);
        }
        let looked_up =
            |(register, flow): &&(Register, Flow)| *flow == Flow::Lookup && self.carried.contains_key(register);
        if !self.is_compact() && self.plan.trace.flows.iter().flatten().any(|set| looked_up(&set)) {
            let latest = self.new_bounds();
            self.assign("", &latest, &Held::ownerless("0"));
            self.latest = Some(latest);
        }
    }

    pub fn assign(&mut self, prefix: &str, to: &Held, from: &Held) {
        for ((bits, to), (_, from)) in to.fields().into_iter().zip(from.fields()).filter(|(to, from)| to != from) {
            emit!(self.emitter, "{prefix}mov.b{bits} {to}, {from};");
        }
    }

    /// A word of the function's context.
    pub fn context(&mut self, bits: u32, offset: usize) -> String {
        if self.is_kernel && self.whole.options.variant.for_graph {
            let place = self.emitter.value(64, "ld.param.b64", &format!("[{CONTEXT}]"));
            return self.emitter.value(bits, &format!("ld.global.nc.b{bits}"), &format!("[{place}+{offset}]"));
        }
        self.emitter.value(bits, &format!("ld.param.b{bits}"), &format!("[{CONTEXT}+{offset}]"))
    }

    /// A variable's declaration and its name in the program.
    pub fn declared(&self, name: &Name) -> Option<(&'a Variable, &'a str)> {
        let (program, body) = (self.whole.program, self.body);
        match name {
            Name::Local(index) if let Some(part) = body.parts.get(index) => Some((&body.locals[*index], &part.name)),
            Name::Local(index) => {
                Some((&body.locals[*index], &program.units[body.symbol.unit()].text[body.locals[*index].name]))
            }
            Name::Symbol(symbol @ Symbol::Variable { .. }) => Some((program.variable(*symbol), program.name(*symbol))),
            _ => None,
        }
    }

    /// Whether it ends with the launch's dynamic shared memory. A lifted kernel has one variable for both sorts.
    pub fn is_dynamic(&self, variable: &Variable) -> bool {
        variable.space == StateSpace::Shared && (variable.bytes() == 0 || self.whole.program.is_lifted())
    }

    /// A register with a variable's generic address.
    pub fn generic_address(&mut self, name: &Name, space: StateSpace) -> Result<String> {
        Ok(match (self.name(name)?, space) {
            ((register, true), _) => register,
            ((name, _), space) => {
                let window = match space {
                    StateSpace::Shared => "shared",
                    StateSpace::Local => "local",
                    _ => "global",
                };
                let address = self.emitter.value(64, "mov.u64", &name);
                self.emitter.value(64, &format!("cvta.{window}.u64"), &address)
            }
        })
    }

    fn fixed(&mut self, fixed: &Fixed) -> Result<Held> {
        match fixed {
            Fixed::Unbounded => Ok(Held::unbounded()),
            &Fixed::Parameter { index, offset } => {
                let slot = self.plan.parameters.range(..(index, offset)).count();
                if self.is_kernel && slot >= self.whole.slots {
                    let pointer = self.emitter.value(64, "ld.param.b64", &format!("[{}+{offset}]", self.locals[index]));
                    return Ok(self.look_up(&pointer));
                }
                let at = if self.is_kernel { KERNEL_HEADER } else { FUNCTION_HEADER } + slot * BOUNDS_BYTES;
                Ok(Held { low: self.context(64, at), high: self.context(64, at + 8), tag: self.context(32, at + 16) })
            }
            Fixed::Variable(name) => {
                let Some((variable, spelt)) = self.declared(name) else { return Ok(Held::unbounded()) };
                let (owner, bytes) = match (variable.space, variable.bytes()) {
                    (_, bytes) if self.is_dynamic(variable) => {
                        let dynamic = self.dynamic_shared_bytes();
                        let bytes = self.emitter.offset(32, dynamic, bytes as i64);
                        (Owner::Shared, self.emitter.value(64, "cvt.u64.u32", &bytes))
                    }
                    // It is defined where there is no PTX.
                    (_, 0) => return Ok(Held::unbounded()),
                    (StateSpace::Shared, bytes) => (Owner::Shared, bytes.to_string()),
                    (StateSpace::Local, bytes) => (Owner::Local, bytes.to_string()),
                    (_, bytes) => (Owner::Buffer, bytes.to_string()),
                };
                self.whole.symbols.describe(spelt, variable);
                let low = self.generic_address(name, variable.space)?;
                let high = self.emitter.value(64, "add.s64", &format!("{low}, {bytes}"));
                Ok(Held { low, high, tag: (owner as u32 | tag::SURE).to_string() })
            }
        }
    }

    /// Pointers that are loaded one after another, as along a list, mostly lead into one buffer. So the last one found
    /// is tried before the table.
    pub fn look_up(&mut self, pointer: &str) -> Held {
        let (found, done) = (self.new_bounds(), self.emitter.label());
        let (latest, buffer) = (self.latest.clone(), Owner::Buffer as u32);
        if let Some(Held { low, high, tag }) = &latest {
            let above = self.emitter.value(1, "setp.ge.s64", &format!("{pointer}, {low}"));
            let inside = self.emitter.value(1, "setp.lt.and.s64", &format!("{pointer}, {high}, {above}"));
            let at_start = self.emitter.value(1, "setp.eq.s64", &format!("{pointer}, {low}"));
            let tag = self.emitter.value(32, "selp.b32", &format!("{tag}, {buffer}, {at_start}"));
            self.assign("", &found, &Held { low: low.clone(), high: high.clone(), tag });
            emit!(self.emitter, "@{inside} bra {done};");
        }
        let epoch = self.context(32, 4);
        self.call_runtime("__culprit_bounds", &[&[(64, pointer)], &[(32, &epoch)]], &found.fields());
        if let Some(latest) = &latest {
            let is_buffer = self.is_owned_by(&found, Owner::Buffer);
            self.assign(&format!("@{is_buffer} "), latest, &found);
            emit!(self.emitter, "{done}:");
        }
        found
    }

    pub fn is_owned_by(&mut self, bounds: &Held, owner: Owner) -> String {
        let kind = self.emitter.value(32, "and.b32", &format!("{}, {}", bounds.tag, tag::OWNER));
        self.emitter.value(1, "setp.eq.u32", &format!("{kind}, {}", owner as u32))
    }

    /// The bounds that a flow gives. `pointer` is a 64-bit operand with the value, unless that is no generic address.
    pub fn bounds(&mut self, flow: &Flow, pointer: Option<&str>) -> Result<Held> {
        Ok(match (self.plan.trace.settled(flow), pointer) {
            (Flow::Fixed(fixed), _) => self.fixed(&fixed)?,
            (Flow::Copy(source), _) => self.carried[&source].clone(),
            (Flow::Choice(both, predicate), _) => {
                let (first, second) = (self.bounds(&both[0], pointer)?, self.bounds(&both[1], pointer)?);
                let predicate = self.operand(&predicate)?;
                self.choose(&predicate, &first, &second)
            }
            (Flow::Sum(both), _) => {
                // A difference of pointers keeps the bounds of one of them, yet is more likely the offset.
                let is_doubtful =
                    |flow: &Flow| matches!(flow, Flow::Copy(register) if self.plan.trace.marks[register.0] != 0);
                let [first, second] = if is_doubtful(&both[0]) { [&both[1], &both[0]] } else { [&both[0], &both[1]] };
                let (first, second) = (self.bounds(first, pointer)?, self.bounds(second, pointer)?);
                let unknown = Owner::Unknown as u32;
                let has_owner = self.emitter.value(1, "setp.ne.u32", &format!("{}, {unknown}", first.tag));
                let other_has_none = self.emitter.value(1, "setp.eq.u32", &format!("{}, {unknown}", second.tag));
                let takes_first = self.emitter.value(1, "or.pred", &format!("{has_owner}, {other_has_none}"));
                self.choose(&takes_first, &first, &second)
            }
            (Flow::Integer, Some(pointer)) => Held::ownerless(pointer),
            (_, Some(pointer)) => self.look_up(pointer),
            (_, None) => Held::unbounded(),
        })
    }

    fn choose(&mut self, predicate: &str, first: &Held, second: &Held) -> Held {
        let mut fields = first.fields().into_iter().zip(second.fields()).map(|((bits, first), (_, second))| {
            self.emitter.value(bits, &format!("selp.b{bits}"), &format!("{first}, {second}, {predicate}"))
        });
        let mut next = || fields.next().unwrap_or_default();
        Held { low: next(), high: next(), tag: next() }
    }

    /// The bounds to hand over with a pointer that leaves the function, which do not take its marks along.
    pub fn bounds_to_pass(&mut self, operand: Option<&Operand>) -> Result<Held> {
        let Some(operand @ Operand::Name(name, _)) = operand else { return Ok(Held::ownerless("0")) };
        let (class, flow) = self.plan.trace.named(self.whole.program, self.body, name);
        let is_wide = operand.register().is_some_and(|register| self.body.bytes(register) == 8);
        let pointer = if is_wide { self.operand(operand)? } else { "0".into() };
        let mut bounds =
            self.bounds(if class == Class::Integer && is_wide { &Flow::Lookup } else { &flow }, Some(&pointer))?;
        if operand.register().is_some_and(|register| self.plan.trace.marks[register.0] & DOUBTFUL != 0) {
            bounds.tag = self.emitter.value(32, "and.b32", &format!("{}, {}", bounds.tag, tag::OWNER));
        }
        Ok(bounds)
    }

    /// Follows a step with the bounds of the pointers that it set.
    pub fn carry(&mut self, index: usize, guard: Option<Guard>) -> Result<()> {
        for (register, flow) in &self.plan.trace.flows[index] {
            if let Some(held) = self.carried.get(register).cloned() {
                let pointer = (self.body.bytes(*register) == 8).then(|| self.register(*register));
                let bounds = self.bounds(flow, pointer.as_deref())?;
                self.assign(&self.prefix(guard), &held, &bounds);
            }
        }
        Ok(())
    }

    /// Follows a pointer into the function's result with its bounds.
    pub fn return_bounds(&mut self, instruction: &Instruction) -> Result<()> {
        for (operand, offset, _) in self.body.returned(instruction) {
            if let Some(slot) = self.plan.results.keys().position(|wanted| *wanted == offset) {
                let bounds = self.bounds_to_pass(Some(operand))?;
                let (result, at) =
                    (&self.locals[self.body.parameters], result_bounds_at(self.body) + slot * BOUNDS_BYTES);
                for ((bits, value), at) in bounds.fields().into_iter().zip((at..).step_by(8)) {
                    emit!(self.emitter, "st.param.b{bits} [{result}+{at}], {value};");
                }
            }
        }
        Ok(())
    }
}
