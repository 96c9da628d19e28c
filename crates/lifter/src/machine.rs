//! A thread's registers as symbolic values, and how an instruction's operands read and write them.
//!
//! Each way of reading takes only the operands that it understands, and each modifier must be taken by the instruction.
//! A uniform register is used only by a warp that is together, so each thread can have a copy.

use crate::code::Kernel;
use crate::flow::Flow;
use crate::graph::{Effect, Form, Graph, Op, Type, Value};
use crate::syntax::{Instruction, Kind, Operand, Register};
use crate::{Refusal, Result};
use culprit_images::cubin::Variable;
use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

const UNIFORM_REGISTERS: usize = 256;
const PREDICATES: usize = UNIFORM_REGISTERS + 128;
const UNIFORM_PREDICATES: usize = PREDICATES + 8;
/// The result of the last barrier that voted.
pub const BARRIER_VOTE: usize = UNIFORM_PREDICATES + 8;
/// The result of the last barrier that counted.
pub const BARRIER_COUNT: usize = BARRIER_VOTE + 1;
/// The lanes that the thread is known to be together with.
pub const TOGETHER: usize = BARRIER_COUNT + 1;
/// The lanes that were active when the compiler's own code last asked.
pub const ACTIVE: usize = TOGETHER + 1;
pub const SLOTS: usize = ACTIVE + 1;
pub const STACK_POINTER: usize = 1;

/// What the module must declare.
#[derive(Default)]
pub struct Needs<'a> {
    /// By their names in the PTX.
    pub variables: BTreeMap<String, Variable<'a>>,
    pub functions: BTreeSet<Rc<str>>,
    pub stack_bytes: u64,
}

pub struct Machine<'a> {
    pub graph: Graph,
    pub kernel: &'a Kernel<'a>,
    pub instructions: &'a [Instruction<'a>],
    pub flow: &'a Flow,
    pub slots: Vec<Value>,
    /// The instruction at hand.
    pub at: usize,
    pub guard: Option<Value>,
    /// The conditions of the branches that led here.
    pub holding: Vec<Value>,
    pub modifiers: RefCell<Vec<&'a str>>,
    /// They take effect after the instruction.
    pub writes: RefCell<Vec<(usize, Value)>>,
    /// The block's last effect.
    pub last_effect: Cell<Option<Value>>,
    /// A `WARPSYNC` in this block that may only be there for the warp's next operation.
    pub unclaimed_sync: Cell<Option<Value>>,
    /// The active lanes, if this block has asked for them, and the guard under which it did.
    pub asked_lanes: Cell<Option<(Option<Value>, Value)>>,
    /// Of all the warp operations so far.
    pub masks: RefCell<Vec<Value>>,
    pub needs: RefCell<Needs<'a>>,
}

impl std::ops::Deref for Machine<'_> {
    type Target = Graph;

    fn deref(&self) -> &Graph {
        &self.graph
    }
}

pub fn type_of(slot: usize) -> Type {
    if (PREDICATES..=BARRIER_VOTE).contains(&slot) { Type::Predicate } else { Type::B32 }
}

impl<'a> Machine<'a> {
    pub fn instruction(&self) -> &'a Instruction<'a> {
        &self.instructions[self.at]
    }

    pub fn not_understood(&self) -> Refusal {
        Refusal(format!("the instruction `{}`", self.instruction().opcode))
    }

    pub fn unknown<T>(&self) -> Result<T> {
        Err(self.not_understood())
    }

    pub fn require(&self, holds: bool) -> Result<()> {
        if holds { Ok(()) } else { self.unknown() }
    }

    /// Whether the instruction has this modifier, which then counts as understood.
    pub fn take(&self, modifier: &str) -> bool {
        self.take_any(&[modifier]).is_some()
    }

    /// The same for the first modifier that is among these.
    pub fn take_any(&self, wanted: &[&str]) -> Option<&'a str> {
        let mut modifiers = self.modifiers.borrow_mut();
        let index = modifiers.iter().position(|own| wanted.contains(own))?;
        Some(modifiers.remove(index))
    }

    /// The same, with what the modifier stands for.
    pub fn choose<T: Copy>(&self, table: &[(&str, T)]) -> Option<T> {
        let taken = self.take_any(&Vec::from_iter(table.iter().map(|(name, _)| *name)))?;
        table.iter().find(|(name, _)| *name == taken).map(|(_, meaning)| *meaning)
    }

    /// `text` if the instruction has the modifier, and else nothing.
    pub fn spell(&self, modifier: &str, text: &'static str) -> &'static str {
        if self.take(modifier) { text } else { "" }
    }

    pub fn slot(&self, slot: usize) -> Value {
        self.guard.iter().chain(&self.holding).fold(self.slots[slot], |value, holds| self.given(value, *holds))
    }

    pub fn set_slot(&self, slot: usize, value: Value) {
        self.writes.borrow_mut().push((slot, value));
    }

    /// The slot of the register that is so many after an operand's. The register that is always zero has none.
    fn slot_of(&self, operand: &Operand<'a>, after: usize) -> Result<Option<usize>> {
        let (first, count, number) = match operand.kind {
            Kind::Register(Register { is_uniform: false, number }) => (0, UNIFORM_REGISTERS, number),
            Kind::Register(Register { number, .. }) => (UNIFORM_REGISTERS, PREDICATES - UNIFORM_REGISTERS, number),
            Kind::Predicate(Register { is_uniform: false, number }) => (PREDICATES, 7, number),
            Kind::Predicate(Register { number, .. }) => (UNIFORM_PREDICATES, 7, number),
            _ => return self.unknown(),
        };
        let index = number.map(|number| usize::from(number) + after);
        self.require(index < Some(count)).map(|()| index.map(|index| first + index))
    }

    /// An operand's word, or a later one, without regard to what modifies it.
    pub fn raw(&self, operand: &Operand<'a>, after: usize) -> Result<Value> {
        match &operand.kind {
            Kind::Register(_) => Ok(self.slot_of(operand, after)?.map_or(self.word(0), |slot| self.slot(slot))),
            Kind::Integer(_)
                if after == 0
                    && let Some(address) = self.relocated_word()? =>
            {
                Ok(address)
            }
            Kind::Integer(value) if after < 2 => Ok(self.word((value >> (32 * after)) as u32)),
            Kind::Constant(bank, terms) => self.constant_word(*bank, terms, after),
            _ => self.unknown(),
        }
    }

    /// A word that nothing modifies.
    pub fn bits(&self, operand: &Operand<'a>) -> Result<Value> {
        self.require(operand.is_plain()).and_then(|()| self.raw(operand, 0))
    }

    /// So many words in a row.
    pub fn words(&self, operand: &Operand<'a>, count: usize) -> Result<Vec<Value>> {
        self.require(operand.is_plain())?;
        (0..count).map(|after| self.raw(operand, after)).collect()
    }

    /// A word that may be inverted, with whether it is negated.
    pub fn term(&self, operand: &Operand<'a>) -> Result<(Value, bool)> {
        self.require(!operand.is_absolute && operand.suffix.is_empty())?;
        let value = self.raw(operand, 0)?;
        Ok((if operand.is_inverted { self.not(value) } else { value }, operand.is_negated))
    }

    pub fn integer(&self, operand: &Operand<'a>) -> Result<Value> {
        Ok(self.signed_sum(&[self.term(operand)?], 0))
    }

    /// A 64-bit integer, which may be negated or inverted.
    pub fn wide(&self, operand: &Operand<'a>) -> Result<Value> {
        self.require(!operand.is_absolute && matches!(operand.suffix, "" | "64"))?;
        let value = self.pack(self.raw(operand, 0)?, self.raw(operand, 1)?, false);
        let value = if operand.is_inverted { self.not(value) } else { value };
        Ok(if operand.is_negated { self.negate(value) } else { value })
    }

    /// An integer of either size.
    pub fn sized(&self, operand: &Operand<'a>, is_wide: bool) -> Result<Value> {
        if is_wide { self.wide(operand) } else { self.integer(operand) }
    }

    pub fn predicate(&self, operand: &Operand<'a>) -> Result<Value> {
        self.require(!operand.is_negated && !operand.is_absolute)?;
        let value = match (&operand.kind, operand.suffix) {
            (Kind::Predicate(_), "") => self.slot_of(operand, 0)?.map_or(self.truth(true), |slot| self.slot(slot)),
            (Kind::Register(_), "SIGN") => self.compare("lt", true, self.raw(operand, 0)?, self.word(0)),
            _ => return self.unknown(),
        };
        Ok(if operand.is_inverted { self.not(value) } else { value })
    }

    /// An operand that must be a number in the instruction.
    pub fn immediate(&self, operand: &Operand<'a>) -> Result<u32> {
        operand.integer().map(|value| value as u32).ok_or_else(|| self.not_understood())
    }

    /// Sets a predicate, a register or a pair of registers, by the value's type.
    pub fn set(&self, operand: &Operand<'a>, value: Value) -> Result<()> {
        self.require(operand.is_predicate() == (self.ty(value) == Type::Predicate))?;
        match self.ty(value) {
            Type::B64 => self.set_words(operand, &[self.low(value), self.high(value)]),
            Type::B16 => self.set_words(operand, &[self.widen(value)]),
            _ => self.set_words(operand, &[value]),
        }
    }

    pub fn set_words(&self, operand: &Operand<'a>, values: &[Value]) -> Result<()> {
        self.require(operand.is_plain())?;
        for (after, value) in values.iter().enumerate() {
            if let Some(slot) = self.slot_of(operand, after)? {
                self.require(type_of(slot) == self.ty(*value))?;
                self.set_slot(slot, *value);
            }
        }
        Ok(())
    }

    /// Adds an effect, under the instruction's guard and `when`.
    pub fn effect(&self, form: Form, arguments: &[Value], is_needed: bool, when: Option<Value>) -> Value {
        let guard = self.guard.into_iter().chain(when).reduce(|a, b| self.and(a, b));
        let effect = self.unique(Op::Effect(Rc::new(Effect { form, is_needed, guard })), Type::B32, arguments);
        self.last_effect.set(Some(effect));
        effect
    }

    /// Adds an instruction that is given as in [`Form::Text`], and gives its results.
    pub fn text(&self, text: impl Into<String>, arguments: &[Value], results: &[Type]) -> Vec<Value> {
        let effect = self.effect(Form::Text(text.into(), results.to_vec()), arguments, true, None);
        results.iter().enumerate().map(|(index, ty)| self.result(effect, index, *ty)).collect()
    }
}
