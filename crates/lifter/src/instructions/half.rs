//! Half precision, which the machine does in pairs.

use super::float::TESTS;
use crate::Result;
use crate::graph::{Type, Value};
use crate::machine::Machine;
use crate::syntax::{Kind, Operand};

const SIGNS: u64 = 0x8000_8000;

impl<'a> Machine<'a> {
    fn half_type(&self) -> &'static str {
        if self.take("BF16_V2") { "bf16" } else { "f16" }
    }

    /// One half of the type `ty`.
    pub(super) fn half(&self, operand: &Operand<'a>, ty: &str) -> Result<Value> {
        let word = match (&operand.kind, operand.suffix) {
            (Kind::Float(_, bits), "") => self.word(*bits),
            (Kind::Integer(_), _) => return self.unknown(),
            (_, "" | "H0" | "H0_H0") => self.raw(operand, 0)?,
            (_, "H1" | "H1_H1") => self.shift_right(self.raw(operand, 0)?, self.word(16), false),
            _ => return self.unknown(),
        };
        self.require(!operand.is_inverted).map(|()| self.with_sign(operand, self.narrow(word), ty, SIGNS))
    }

    fn pair(&self, operand: &Operand<'a>, ty: &str) -> Result<Value> {
        let spread = |word, selector| self.permuted(word, word, self.word(selector));
        let word = match (&operand.kind, operand.suffix) {
            (Kind::Float(_, bits), "") => self.word(*bits),
            (Kind::Integer(_), _) => return self.unknown(),
            (_, "") => self.raw(operand, 0)?,
            (_, "H0_H0") => spread(self.raw(operand, 0)?, 0x1010),
            (_, "H1_H1") => spread(self.raw(operand, 0)?, 0x3232),
            (_, "F32") if ty == "f16" => {
                spread(self.widen(self.ptx("cvt.rz.f16.f32", Type::B16, &[self.raw(operand, 0)?])), 0x1010)
            }
            _ => return self.unknown(),
        };
        self.require(!operand.is_inverted).map(|()| self.with_sign(operand, word, &format!("{ty}x2"), SIGNS))
    }

    pub(super) fn half_arithmetic(&self, operands: &[Operand<'a>]) -> Result<()> {
        let (operation, Some((result, sources))) = (self.general_name()[1..4].to_lowercase(), operands.split_first())
        else {
            return self.unknown();
        };
        let is_minus_zero = |operand: &Operand| operand.is_zero() && operand.is_negated;
        if self.take("F32") {
            // With minus zero, this is how a half is widened.
            let ("add", [a, b]) = (&*operation, sources) else { return self.unknown() };
            let source = if is_minus_zero(a) { b } else { a };
            self.require((is_minus_zero(a) || is_minus_zero(b)) && matches!(source.suffix, "H0_H0" | "H1_H1"))?;
            let opcode = format!("cvt{}.f32.f16", self.spell("SAT", ".sat"));
            return self.set(result, self.ptx(&opcode, Type::B32, &[self.half(source, "f16")?]));
        }
        // It only says which unit does the work.
        self.take("MMA");
        let (ty, flush) = (self.half_type(), self.spell("FTZ", ".ftz"));
        let clamp = self.choose(&[("SAT", ".sat"), ("RELU", ".relu")]).unwrap_or_default();
        let sources = match sources {
            [rest @ .., last] if clamp == ".relu" && last.truth() == Some(true) => rest,
            _ => sources,
        };
        self.require(sources.len() == if operation == "fma" { 3 } else { 2 })?;
        let values = sources.iter().map(|source| self.pair(source, ty)).collect::<Result<Vec<_>>>()?;
        let is_number = |pair: u64| [pair, pair >> 16].iter().all(|half| half & 0x7fff <= 0x7c00);
        let value = match Vec::from_iter(values.iter().map(|value| self.known(*value)))[..] {
            // The compiler loads constants in this way.
            [Some(SIGNS), Some(0), Some(constant)] if (flush, clamp) == ("", "") && is_number(constant) => values[2],
            _ => self.ptx(&format!("{operation}.rn{flush}{clamp}.{ty}x2"), Type::B32, &values),
        };
        self.set(result, value)
    }

    pub(super) fn half_compare(&self, operands: &[Operand<'a>]) -> Result<()> {
        let (ty, [results @ .., a, b, with], Some(test)) = (self.half_type(), operands, self.take_any(&TESTS)) else {
            return self.unknown();
        };
        let opcode = format!("setp.{}{}.{ty}", test.to_lowercase(), self.spell("FTZ", ".ftz"));
        let (pairs, how, with) = ([self.pair(a, ty)?, self.pair(b, ty)?], self.joining()?, self.predicate(with)?);
        let [low, high] = [0, 16].map(|shift| {
            let halves = pairs.map(|pair| self.narrow(self.shift_right(pair, self.word(shift), false)));
            self.ptx(&opcode, Type::Predicate, &halves)
        });
        let join = |holds| self.bitwise(how.clone(), holds, with);
        match results {
            [first, second] if self.take("H_AND") => {
                let both = self.and(low, high);
                self.set(first, join(both)).and_then(|()| self.set(second, join(self.not(both))))
            }
            [first, second] => self.set(first, join(low)).and_then(|()| self.set(second, join(high))),
            [result] => {
                let one = if ty == "f16" { 0x3c00 } else { 0x3f80 };
                let set = if self.take("BF") { one } else { 0xffff };
                let part = |holds, shift: u32| self.select(join(holds), self.word(set << shift), self.word(0));
                self.set(result, self.or(part(low, 0), part(high, 16)))
            }
            _ => self.unknown(),
        }
    }

    /// The least if the predicate holds, and else the greatest.
    pub(super) fn half_extreme(&self, operands: &[Operand<'a>]) -> Result<()> {
        let (ty, [result, a, b, least]) = (self.half_type(), operands) else { return self.unknown() };
        let (how, sources) = self.extreme_of(&[a.clone(), b.clone()])?;
        let pairs = [self.pair(&sources[0], ty)?, self.pair(&sources[1], ty)?];
        let [min, max] = ["min", "max"].map(|which| self.ptx(&format!("{which}{how}.{ty}x2"), Type::B32, &pairs));
        self.set(result, self.select(self.predicate(least)?, min, max))
    }
}
