//! Finds what is sure of each register's low bits, which often settles an address's alignment before the launch.

use super::trace::{Fixed, Flow, Trace};
use crate::ir::code::{Action, Body, Declared, Instruction, Name, Operand, Register};

/// A value that is a multiple of `1 << zeros`, plus the address of its root if it has one.
#[derive(Clone, Debug, PartialEq)]
pub struct Stride {
    pub root: Option<Fixed>,
    zeros: u32,
}

/// The multiple is zero.
const EXACT: u32 = u32::MAX;
/// More than any access needs, and no more than the narrowest type has.
const MOST_ZEROS: u32 = 8;
const UNKNOWN: Stride = Stride { root: None, zeros: 0 };

impl Stride {
    fn of(number: i64) -> Self {
        Self { root: None, zeros: if number == 0 { EXACT } else { number.trailing_zeros().min(MOST_ZEROS) } }
    }

    pub fn is_exact(&self) -> bool {
        self.zeros == EXACT
    }

    pub fn is_multiple_of(&self, alignment: u32) -> bool {
        self.zeros >= alignment.ilog2()
    }

    /// With the root taken for any number.
    fn plain_zeros(&self) -> u32 {
        if self.root.is_some() { 0 } else { self.zeros.min(MOST_ZEROS) }
    }

    fn shifted(&self, by: u32) -> Self {
        Self { root: None, zeros: (self.plain_zeros() + by).min(MOST_ZEROS) }
    }

    fn plus(self, other: Self) -> Self {
        match (self.root, other.root) {
            (Some(_), Some(_)) => UNKNOWN,
            (one, two) => Self { root: one.or(two), zeros: self.zeros.min(other.zeros) },
        }
    }

    fn or(self, other: Self) -> Self {
        if self.root == other.root { Self { zeros: self.zeros.min(other.zeros), ..self } } else { UNKNOWN }
    }
}

/// For each register. It has none while nothing is known to set it.
pub struct Strides(Vec<Option<Stride>>);

impl Strides {
    pub fn new(body: &Body, trace: &Trace) -> Self {
        let is_given = |(declared, setters): (&Declared, &Vec<usize>)| {
            (declared.local.is_some() || setters.is_empty()).then_some(UNKNOWN)
        };
        let (mut all, mut changed) = (Self(body.registers.iter().zip(&trace.setters).map(is_given).collect()), true);
        while std::mem::take(&mut changed) {
            for (register, setters) in trace.setters.iter().enumerate() {
                let set = setters.iter().filter_map(|&step| match &body.steps[step].action {
                    Action::Instruction(setter) => all.result(setter, register, &trace.flows[step]),
                    _ => Some(UNKNOWN),
                });
                let joined = set.chain(all.0[register].clone()).reduce(Stride::or);
                changed |= joined != all.0[register];
                all.0[register] = joined;
            }
        }
        all
    }

    pub fn of(&self, name: &Name) -> Stride {
        self.named(name).unwrap_or(UNKNOWN)
    }

    fn named(&self, name: &Name) -> Option<Stride> {
        match name {
            Name::Register(register) => self.0[register.0].clone(),
            Name::Local(_) | Name::Symbol(_) => {
                Some(Stride { root: Some(Fixed::Variable(name.clone())), zeros: EXACT })
            }
            _ => Some(UNKNOWN),
        }
    }

    fn value(&self, operand: &Operand) -> Option<Stride> {
        match operand {
            Operand::Name(name, offset) => Some(self.named(name)?.plus(Stride::of(*offset))),
            Operand::Integer(number) => Some(Stride::of(*number)),
            _ => Some(UNKNOWN),
        }
    }

    fn result(&self, setter: &Instruction, register: usize, flows: &[(Register, Flow)]) -> Option<Stride> {
        if setter.name() == "ld" {
            return Some(match flows.iter().find(|(set, _)| set.0 == register) {
                Some((_, Flow::Fixed(root @ Fixed::Parameter { .. }))) => {
                    Stride { root: Some(root.clone()), zeros: EXACT }
                }
                _ => UNKNOWN,
            });
        }
        let is_integer = |it: &str| it.starts_with(['b', 'u', 's']) && it[1..].parse::<u8>().is_ok();
        let is_plain = |it: &str| is_integer(it) || ["lo", "wide", "to", "global", "shared", "local"].contains(&it);
        let ([result, inputs @ ..], true) = (&setter.operands[..], setter.modifiers().all(is_plain)) else {
            return Some(UNKNOWN);
        };
        let product = |a, b| Some(self.value(a)?.shifted(self.value(b)?.plain_zeros()));
        Some(match (setter.name(), inputs) {
            _ if result.register().is_none() => UNKNOWN,
            ("mov", [source]) => self.value(source)?,
            ("cvta", [source]) if setter.has("global") => self.value(source)?,
            ("cvta" | "cvt", [source]) => self.value(source)?.plus(Stride::of(1 << MOST_ZEROS)),
            ("add", [a, b]) => self.value(a)?.plus(self.value(b)?),
            ("sub", [a, b]) => self.value(a)?.plus(self.value(b)?.shifted(0)),
            ("neg", [a]) => self.value(a)?.shifted(0),
            ("mul", [a, b]) => product(a, b)?,
            ("mad", [a, b, c]) => product(a, b)?.plus(self.value(c)?),
            ("shl", [a, Operand::Integer(by @ 0..64)]) => self.value(a)?.shifted(*by as u32),
            ("shl", [a, _]) => self.value(a)?.shifted(0),
            ("and", [a, b]) => UNKNOWN.shifted(self.value(a)?.plain_zeros().max(self.value(b)?.plain_zeros())),
            ("or" | "xor", [a, b]) => self.value(a)?.shifted(0).plus(self.value(b)?.shifted(0)),
            ("selp", [a, b, _]) => self.value(a)?.or(self.value(b)?),
            _ => UNKNOWN,
        })
    }
}
