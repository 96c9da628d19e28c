//! Single and double precision. Each operation names its rounding, which keeps the compiler from fusing it with another.

use crate::Result;
use crate::graph::{Op, Type, Value};
use crate::machine::Machine;
use crate::syntax::{Kind, Operand};

pub const TESTS: [&str; 14] =
    ["LT", "LE", "EQ", "NE", "GE", "GT", "LTU", "LEU", "EQU", "NEU", "GEU", "GTU", "NUM", "NAN"];
/// The machine's sine and cosine take turns, so PTX's come with a product by this.
const TURNS_IN_A_RADIAN: u64 = 0x3e22_f983;

impl<'a> Machine<'a> {
    /// The bits of a float before its sign is changed.
    fn unmodified(&self, operand: &Operand<'a>, is_double: bool) -> Result<Value> {
        self.require(!operand.is_inverted && operand.suffix.is_empty())?;
        Ok(match (&operand.kind, is_double) {
            (Kind::Float(value, _), true) if value.is_finite() => self.constant(Type::B64, value.to_bits()),
            (Kind::Float(_, upper), true) => self.constant(Type::B64, u64::from(*upper) << 32),
            (Kind::Float(value, bits), false) if value.is_nan() || *value as f32 == f32::from_bits(*bits) => {
                self.word(*bits)
            }
            (Kind::Float(..) | Kind::Integer(_), _) => return self.unknown(),
            (_, true) => self.pack(self.raw(operand, 0)?, self.raw(operand, 1)?, true),
            (_, false) => self.raw(operand, 0)?,
        })
    }

    pub(super) fn float(&self, operand: &Operand<'a>, is_double: bool) -> Result<Value> {
        let (ty, sign) = if is_double { ("f64", 1 << 63) } else { ("f32", 1 << 31) };
        Ok(self.with_sign(operand, self.unmodified(operand, is_double)?, ty, sign))
    }

    /// Applies an operand's bars and its minus. `sign` has the sign bits of the type `ty`.
    pub(super) fn with_sign(&self, operand: &Operand<'a>, mut value: Value, ty: &str, sign: u64) -> Value {
        let size = self.ty(value);
        for (_, opcode) in [(operand.is_absolute, "abs"), (operand.is_negated, "neg")].iter().filter(|it| it.0) {
            value = match self.known(value) {
                Some(known) => self.constant(size, if *opcode == "abs" { known & !sign } else { known ^ sign }),
                None => self.ptx(&format!("{opcode}.{ty}"), size, &[value]),
            };
        }
        value
    }

    pub(super) fn rounding(&self) -> &'static str {
        self.choose(&[("RN", ".rn"), ("RM", ".rm"), ("RP", ".rp"), ("RZ", ".rz")]).unwrap_or(".rn")
    }

    pub(super) fn float_arithmetic(&self, operands: &[Operand<'a>]) -> Result<()> {
        let (precision, operation) = self.general_name().split_at(1);
        let (is_double, Some((result, sources))) = (precision == "D", operands.split_first()) else {
            return self.unknown();
        };
        self.require(sources.len() == if operation == "FMA" { 3 } else { 2 })?;
        let sources = sources.iter().map(|source| self.float(source, is_double)).collect::<Result<Vec<_>>>()?;
        let ending = match is_double {
            true => ".f64".to_owned(),
            false => format!("{}{}.f32", self.spell("FTZ", ".ftz"), self.spell("SAT", ".sat")),
        };
        let opcode = format!("{}{}{ending}", operation.to_lowercase(), self.rounding());
        self.set(result, self.ptx(&opcode, self.ty(sources[0]), &sources))
    }

    pub(super) fn float_compare(&self, operands: &[Operand<'a>]) -> Result<()> {
        let is_double = self.general_name() == "DSETP";
        let [results @ .., a, b, with] = operands else { return self.unknown() };
        let (a, b) = (self.float(a, is_double)?, self.float(b, is_double)?);
        if let ([first, second], true, Some(which)) =
            (results, is_double, self.choose(&[("MIN", "min"), ("MAX", "max")]))
        {
            // The first says whether `a` wins, and the second whether both are NaNs.
            self.require(self.take("AND") && with.truth() == Some(true))?;
            let is_nan = |value| self.ptx("setp.nan.f64", Type::Predicate, &[value, value]);
            let is_chosen = self.compare("eq", false, self.ptx(&format!("{which}.f64"), Type::B64, &[a, b]), a);
            self.set(first, self.and(is_chosen, self.not(is_nan(a))))?;
            return self.set(second, self.and(is_nan(a), is_nan(b)));
        }
        let Some(test) = self.take_any(&TESTS) else { return self.unknown() };
        let ty = if is_double {
            "f64"
        } else if self.take("FTZ") {
            "ftz.f32"
        } else {
            "f32"
        };
        let holds = self.ptx(&format!("setp.{}.{ty}", test.to_lowercase()), Type::Predicate, &[a, b]);
        match results {
            [first, second] => self.set_compared([first, second], holds, with),
            [result] if self.take("BF") => {
                let holds = self.bitwise(self.joining()?, holds, self.predicate(with)?);
                self.set(result, self.select(holds, self.word(1f32.to_bits()), self.word(0)))
            }
            _ => self.unknown(),
        }
    }

    /// The modifiers of a minimum or a maximum, and its sources as PTX takes them.
    pub(super) fn extreme_of(&self, sources: &[Operand<'a>]) -> Result<(String, Vec<Operand<'a>>)> {
        let (how, mut sources) =
            (format!("{}{}", self.spell("FTZ", ".ftz"), self.spell("NAN", ".NaN")), sources.to_vec());
        if !self.take("XORSIGN") {
            return Ok((how, sources));
        }
        self.require(sources.len() == 2 && sources.iter().all(|source| source.is_absolute && !source.is_negated))?;
        sources.iter_mut().for_each(|source| source.is_absolute = false);
        Ok((how + ".xorsign.abs", sources))
    }

    /// The least if the predicate holds, and else the greatest.
    pub(super) fn float_extreme(&self, operands: &[Operand<'a>]) -> Result<()> {
        let [result, sources @ .., least] = operands else { return self.unknown() };
        self.require(sources.len() == if self.general_name() == "FMNMX3" { 3 } else { 2 })?;
        let (how, sources) = self.extreme_of(sources)?;
        let ending = format!("{how}.f32");
        let values = sources.iter().map(|source| self.float(source, false)).collect::<Result<Vec<_>>>()?;

        let all = |which| {
            values[1..].iter().fold(values[0], |a, b| self.ptx(&format!("{which}{ending}"), Type::B32, &[a, *b]))
        };
        self.set(result, self.select(self.predicate(least)?, all("min"), all("max")))
    }

    /// It moves bits, and so also serves for the halves of a double.
    pub(super) fn choose_float(&self, operands: &[Operand<'a>]) -> Result<()> {
        let [result, a, b, condition] = operands else { return self.unknown() };
        let bits = |operand: &Operand<'a>| {
            let value =
                self.and(self.unmodified(operand, false)?, self.word(u32::MAX >> u32::from(operand.is_absolute)));
            Ok(self.xor(value, self.word(u32::from(operand.is_negated) << 31)))
        };
        self.set(result, self.select(self.predicate(condition)?, bits(a)?, bits(b)?))
    }

    pub(super) fn special_function(&self, operands: &[Operand<'a>]) -> Result<()> {
        let [result, source] = operands else { return self.unknown() };
        let value = if let Some(name) = self.choose(&[("RCP64H", "rcp"), ("RSQ64H", "rsqrt")]) {
            // These work on the upper word of a double.
            let upper = match source.kind {
                Kind::Float(_, bits) => self.word(bits),
                _ => self.unmodified(source, false)?,
            };
            let double = self.with_sign(source, self.pack(self.word(0), upper, true), "f64", 1 << 63);
            self.high(self.ptx(&format!("{name}.approx.ftz.f64"), Type::B64, &[double]))
        } else if let Some(name) = self.choose(&[("SIN", "sin"), ("COS", "cos")]) {
            let (turns, is_factor) =
                (self.node(self.float(source, false)?), |it| self.known(it) == Some(TURNS_IN_A_RADIAN));
            match (&turns.op, &turns.arguments[..]) {
                (Op::Ptx(product), &[a, b]) if matches!(&**product, "mul.rz.f32" | "mul.rz.ftz.f32") => {
                    self.require(is_factor(a) || is_factor(b))?;
                    let opcode = product.replace("mul.rz", &format!("{name}.approx"));
                    self.ptx(&opcode, Type::B32, &[if is_factor(b) { a } else { b }])
                }
                _ => return self.unknown(),
            }
        } else if let Some(ty) = self.choose(&[("F16", "f16"), ("BF16", "bf16")]) {
            let exponential = if ty == "f16" { "ex2.approx" } else { "ex2.approx.ftz" };
            let Some(name) = self.choose(&[("EX2", exponential), ("TANH", "tanh.approx")]) else {
                return self.unknown();
            };
            self.ptx(&format!("{name}.{ty}"), Type::B16, &[self.half(source, ty)?])
        } else {
            let names = [
                ("EX2", "ex2.approx.ftz.f32"),
                ("LG2", "lg2.approx.ftz.f32"),
                ("RCP", "rcp.approx.ftz.f32"),
                ("RSQ", "rsqrt.approx.ftz.f32"),
                ("SQRT", "sqrt.approx.ftz.f32"),
                ("TANH", "tanh.approx.f32"),
            ];
            let Some(opcode) = self.choose(&names) else { return self.unknown() };
            self.ptx(opcode, Type::B32, &[self.float(source, false)?])
        };
        self.set(result, value)
    }

    pub(super) fn check_division(&self, operands: &[Operand<'a>]) -> Result<()> {
        let [result, a, b] = operands else { return self.unknown() };
        self.set(
            result,
            self.make(Op::NeedsSlowDivision, Type::Predicate, &[self.float(a, false)?, self.float(b, false)?]),
        )
    }
}
