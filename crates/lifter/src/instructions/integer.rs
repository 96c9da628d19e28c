//! Integer arithmetic and comparisons.

use crate::Result;
use crate::graph::{Op, Type, Value};
use crate::machine::Machine;
use crate::syntax::Operand;

const TESTS: [(&str, &str); 6] = [("LT", "lt"), ("LE", "le"), ("EQ", "eq"), ("NE", "ne"), ("GE", "ge"), ("GT", "gt")];

/// The operands of an instruction that adds.
struct Addition<'o, 'a> {
    result: &'o Operand<'a>,
    carries_out: &'o [Operand<'a>],
    sources: &'o [Operand<'a>],
    carries_in: Vec<Value>,
}

impl<'a> Machine<'a> {
    fn addition<'o>(&self, operands: &'o [Operand<'a>]) -> Result<Addition<'o, 'a>> {
        let Some((result, rest)) = operands.split_first() else { return self.unknown() };
        let (carries_out, rest) = rest.split_at(rest.iter().take_while(|it| it.is_predicate()).count());
        let (sources, carries_in) = rest.split_at(rest.iter().take_while(|it| !it.is_predicate()).count());
        self.require(self.take("X") != carries_in.is_empty())?;
        let carries_in = carries_in.iter().map(|carry| Ok(self.bit(self.predicate(carry)?))).collect::<Result<_>>()?;
        Ok(Addition { result, carries_out, sources, carries_in })
    }

    fn add_words(&self, addition: &Addition<'_, 'a>, mut terms: Vec<(Value, bool)>) -> Result<()> {
        terms.extend(addition.carries_in.iter().map(|carry| (*carry, false)));
        for (above, carry) in (0..).zip(addition.carries_out).filter(|(_, carry)| carry.truth().is_none()) {
            self.set(carry, self.carry(&terms, above))?;
        }
        self.set(addition.result, self.signed_sum(&terms, 0))
    }

    pub(super) fn integer_add(&self, operands: &[Operand<'a>]) -> Result<()> {
        let addition = self.addition(operands)?;
        self.require(addition.sources.len() == if self.general_name() == "IADD3" { 3 } else { 2 })?;
        if let ([a, b], [], [], true) =
            (addition.sources, addition.carries_out, &addition.carries_in[..], self.take("16x2"))
        {
            return self.set(addition.result, self.ptx("add.s16x2", Type::B32, &[self.bits(a)?, self.bits(b)?]));
        } else if !self.take("64") {
            return self.add_words(&addition, addition.sources.iter().map(|it| self.term(it)).collect::<Result<_>>()?);
        }
        if let [first, second] | [first, second, _] = addition.sources
            && addition.sources.get(2).is_none_or(|third| third.is_zero() && third.is_plain())
            && (!first.is_negated || !second.is_negated)
        {
            let (plain, other) = if first.is_negated { (second, first) } else { (first, second) };
            return self.set(addition.result, self.add_wide(&addition, self.wide(plain)?, other)?);
        }
        self.require(addition.carries_in.is_empty() && addition.carries_out.iter().all(|it| it.truth().is_some()))?;
        let terms = addition.sources.iter().map(|source| self.wide(source)).collect::<Result<Vec<_>>>()?;
        self.set(addition.result, self.sum(Type::B64, &terms, 0))
    }

    /// Gives a 64-bit sum, and sets its carry.
    fn add_wide(&self, addition: &Addition<'_, 'a>, first: Value, second: &Operand<'a>) -> Result<Value> {
        let mut total = self.add(first, self.wide(second)?);
        let mut carry = match second.is_negated {
            true => self.compare("ge", false, first, self.negate(self.wide(second)?)),
            false => self.compare("lt", false, total, first),
        };
        let mut carries_in = addition.carries_in.iter().filter(|carry| self.known(**carry) != Some(0));
        if let Some(more) = carries_in.next() {
            let before = total;
            total = self.add(before, self.extend(*more, false));
            carry = self.or(carry, self.compare("lt", false, total, before));
        }
        self.require(
            carries_in.next().is_none() && addition.carries_out.iter().skip(1).all(|it| it.truth().is_some()),
        )?;
        addition.carries_out.first().map_or(Ok(()), |out| self.set(out, carry))?;
        Ok(total)
    }

    pub(super) fn integer_multiply(&self, operands: &[Operand<'a>]) -> Result<()> {
        let addition = self.addition(operands)?;
        let [a, b, c] = addition.sources else { return self.unknown() };
        // These three only say what the constants make of it.
        self.take_any(&["MOV", "SHL", "IADD"]);
        let (a, b, is_signed) = (self.bits(a)?, self.bits(b)?, !self.take("U32"));
        let Some(part) = self.take_any(&["WIDE", "HI"]) else {
            return self.add_words(&addition, vec![(self.multiply(a, b), false), self.term(c)?]);
        };
        let total = self.add_wide(&addition, self.multiply_wide(a, b, is_signed), c)?;
        self.set(addition.result, if part == "HI" { self.high(total) } else { total })
    }

    /// The first source is negated or inverted after its shift.
    pub(super) fn shift_and_add(&self, operands: &[Operand<'a>]) -> Result<()> {
        let addition = self.addition(operands)?;
        let (first, addend, shifted) = match (addition.sources, self.take("HI"), self.take("SX32")) {
            ([first, addend, count], false, false) => {
                (first, addend, self.shift_left(self.raw(first, 0)?, self.bits(count)?))
            }
            ([first, addend, count], true, true) => {
                (first, addend, self.high(self.shift_left(self.extend(self.raw(first, 0)?, true), self.bits(count)?)))
            }
            ([first, addend, upper, count], true, false)
                if upper.is_plain() || upper.is_inverted == first.is_inverted =>
            {
                self.require(!upper.is_negated && !upper.is_absolute && upper.suffix.is_empty())?;
                let both = self.pack(self.raw(first, 0)?, self.raw(upper, 0)?, false);
                (first, addend, self.high(self.shift_left(both, self.bits(count)?)))
            }
            _ => return self.unknown(),
        };
        self.require(!first.is_absolute && first.suffix.is_empty())?;
        let shifted = if first.is_inverted { self.not(shifted) } else { shifted };
        self.add_words(&addition, vec![(shifted, first.is_negated), self.term(addend)?])
    }

    /// How a comparison's result is joined to its predicate operand.
    pub(super) fn joining(&self) -> Result<Op> {
        let Some(how) = self.take_any(&["AND", "OR", "XOR"]) else { return self.unknown() };
        Ok(match how {
            "AND" => Op::And,
            "OR" => Op::Or,
            _ => Op::Xor,
        })
    }

    /// Sets the first predicate by a comparison, and the second by its opposite.
    pub(super) fn set_compared(&self, results: [&Operand<'a>; 2], holds: Value, with: &Operand<'a>) -> Result<()> {
        let (how, with) = (self.joining()?, self.predicate(with)?);
        self.set(results[0], self.bitwise(how.clone(), holds, with))?;
        self.set(results[1], self.bitwise(how, self.not(holds), with))
    }

    pub(super) fn integer_compare(&self, operands: &[Operand<'a>]) -> Result<()> {
        let ([first, second, a, b, with, lower @ ..], Some(test)) = (operands, self.choose(&TESTS)) else {
            return self.unknown();
        };
        let ty = self.take_any(&["U32", "S64", "U64"]).unwrap_or("S32");
        let (is_signed, is_wide) = (ty.starts_with('S'), ty.ends_with("64"));
        let (a, b) = (self.sized(a, is_wide)?, self.sized(b, is_wide)?);
        let holds = match (self.take("EX"), lower) {
            (false, []) => self.compare(test, is_signed, a, b),
            // The lower words have been compared, and decide if these are equal.
            (true, [lower]) => {
                let lower = self.predicate(lower)?;
                match self.made_by(lower, Op::Compare { test, is_signed: false }) {
                    Some([c, d]) if !is_wide && self.ty(c) == Type::B32 => {
                        self.compare(test, is_signed, self.pack(c, a, false), self.pack(d, b, false))
                    }
                    _ => self.select(self.compare("eq", false, a, b), lower, self.compare(test, is_signed, a, b)),
                }
            }
            _ => return self.unknown(),
        };
        self.set_compared([first, second], holds, with)
    }

    /// The least if the predicate holds, and else the greatest.
    pub(super) fn integer_extreme(&self, operands: &[Operand<'a>], adds_first: bool) -> Result<()> {
        let ty = self.take_any(&["S32", "U32", "S64", "U64", "S16x2", "U16x2"]).unwrap_or("S32").to_lowercase();
        let is_wide = ty.ends_with("64");
        // Newer forms can also say which operand won, and go on from a comparison of the upper words.
        let operands = match operands {
            [rest @ .., before, last] if before.is_predicate() && last.truth() == Some(false) => {
                &operands[..=rest.len()]
            }
            _ => operands,
        };
        let Some((least, rest)) = operands.split_last() else { return self.unknown() };
        let rest = Vec::from_iter(rest.iter().filter(|operand| operand.truth() != Some(true)));
        let Some((result, sources)) = rest.split_first() else { return self.unknown() };
        let mut values = sources.iter().map(|source| self.sized(source, is_wide)).collect::<Result<Vec<_>>>()?;
        self.require(values.len() == if adds_first || self.general_name().ends_with('3') { 3 } else { 2 })?;
        self.require(!ty.ends_with("x2") || sources.iter().all(|source| source.is_plain()))?;
        if adds_first {
            let (a, b) = (values.remove(0), values.remove(0));
            values
                .insert(0, if ty.ends_with("x2") { self.ptx("add.s16x2", Type::B32, &[a, b]) } else { self.add(a, b) });
        }
        let pick = |which: &str, a: Value, b| self.ptx(&format!("{which}.{ty}"), self.ty(a), &[a, b]);
        let all = |which| values[1..].iter().fold(values[0], |a, b| pick(which, a, *b));
        let value = self.select(self.predicate(least)?, all("min"), all("max"));
        let clamps = ty.starts_with('s') && self.take("RELU");
        self.set(result, if clamps { pick("max", value, self.constant(self.ty(value), 0)) } else { value })
    }

    pub(super) fn other_integer(&self, operands: &[Operand<'a>]) -> Result<()> {
        let Some((result, sources)) = operands.split_first() else { return self.unknown() };
        let sign = |narrow: [&str; 2]| self.take_any(&narrow).map(|it| if it.starts_with('S') { "s32" } else { "u32" });
        let opcode = match (self.general_name(), sources.len()) {
            ("IABS", 1) => "abs.s32".to_owned(),
            ("VABSDIFF", 3) => format!("sad.{}", if self.take("U32") { "u32" } else { "s32" }),
            ("VABSDIFF4", 3) if self.take("U8") => format!("vabsdiff4.u32.u32.u32{}", self.spell("ACC", ".add")),
            ("IDP", 3)
                if self.take("4A")
                    && let (Some(a), Some(b)) = (sign(["S8", "U8"]), sign(["S8", "U8"])) =>
            {
                format!("dp4a.{a}.{b}")
            }
            ("IDP", 3)
                if self.take("2A")
                    && let Some(half) = self.choose(&[("LO", "lo"), ("HI", "hi")])
                    && let (Some(a), Some(b)) = (sign(["S16", "U16"]), sign(["S8", "U8"])) =>
            {
                format!("dp2a.{half}.{a}.{b}")
            }
            _ => return self.unknown(),
        };
        let sources = sources.iter().map(|source| self.bits(source)).collect::<Result<Vec<_>>>()?;
        self.set(result, self.ptx(&opcode, Type::B32, &sources))
    }
}
