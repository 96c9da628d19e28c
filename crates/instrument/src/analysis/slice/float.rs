//! The float instructions from which programs make indices. A result may be an ulp or two from the GPU's.

use super::value::Type;
use crate::ir::code::Instruction;

type Rounding = fn(f64) -> f64;

#[derive(Clone, Copy)]
pub struct FloatOperation {
    kind: Kind,
    /// Whether its float operands, and whether its float result, have 64 bits.
    is_double: [bool; 2],
}

#[derive(Clone, Copy)]
enum Kind {
    Arithmetic(fn(f64, f64, f64) -> f64),
    /// What it gives for less, equal, greater and unordered.
    Compare([bool; 4]),
    FromInteger(Type),
    ToInteger(Type, Rounding),
    /// Between floats, perhaps rounding to a whole number.
    Convert(Rounding),
}

impl FloatOperation {
    pub fn of(instruction: &Instruction) -> Option<Self> {
        let is_float = |modifier: &&str| matches!(*modifier, "f32" | "f64");
        let floats: Vec<&str> = instruction.modifiers().filter(is_float).collect();
        let is_double = [*floats.last()? == "f64", floats[0] == "f64"];
        let arithmetic = |apply: fn(f64, f64, f64) -> f64| Kind::Arithmetic(apply);
        let kind = match instruction.name() {
            _ if instruction.has("sat") => return None,
            "add" => arithmetic(|a, b, _| a + b),
            "sub" => arithmetic(|a, b, _| a - b),
            "mul" => arithmetic(|a, b, _| a * b),
            "fma" | "mad" => arithmetic(f64::mul_add),
            "div" => arithmetic(|a, b, _| a / b),
            "rcp" => arithmetic(|a, _, _| 1.0 / a),
            "sqrt" => arithmetic(|a, _, _| a.sqrt()),
            "rsqrt" => arithmetic(|a, _, _| 1.0 / a.sqrt()),
            "neg" => arithmetic(|a, _, _| -a),
            "abs" => arithmetic(|a, _, _| a.abs()),
            "min" => arithmetic(|a, b, _| a.min(b)),
            "max" => arithmetic(|a, b, _| a.max(b)),
            "setp" if instruction.operands.len() == 3 => Kind::Compare(answers(instruction.modifiers().next()?)?),
            "cvt" => conversion(instruction, floats.len())?,
            _ => return None,
        };
        Some(Self { kind, is_double })
    }

    pub fn reads_floats(self) -> bool {
        !matches!(self.kind, Kind::FromInteger(_))
    }

    pub fn apply(self, operands: [u64; 3]) -> u64 {
        let float =
            |bits: u64| if self.is_double[0] { f64::from_bits(bits) } else { f32::from_bits(bits as u32).into() };
        let [a, b, c] = operands.map(float);
        let result = match self.kind {
            Kind::Arithmetic(apply) => apply(a, b, c),
            Kind::Compare(answers) => return answers[a.partial_cmp(&b).map_or(3, |it| (it as i8 + 1) as usize)].into(),
            Kind::FromInteger(of) => of.read(operands[0]) as f64,
            // As PTX defines it, a NaN gives zero unless a type has 64 bits.
            Kind::ToInteger(to, _) if a.is_nan() => {
                return u64::from(self.is_double[0] || to.bits == 64) << (to.bits - 1);
            }
            Kind::ToInteger(to, round) => {
                let lowest = if to.signed { -(1i128 << (to.bits - 1)) } else { 0 };
                return (round(a) as i128).clamp(lowest, lowest + (1 << to.bits) - 1) as u64;
            }
            Kind::Convert(round) => round(a),
        };
        if self.is_double[1] { result.to_bits() } else { (result as f32).to_bits().into() }
    }
}

fn answers(test: &str) -> Option<[bool; 4]> {
    let (ordered, or_unordered) = test.strip_suffix('u').map_or((test, false), |ordered| (ordered, true));
    match test {
        "num" => Some([true, true, true, false]),
        "nan" => Some([false, false, false, true]),
        _ => super::comparison(ordered).map(|[less, equal, greater]| [less, equal, greater, or_unordered]),
    }
}

fn conversion(instruction: &Instruction, floats: usize) -> Option<Kind> {
    let roundings: [(&str, Rounding); 4] =
        [("rzi", f64::trunc), ("rmi", f64::floor), ("rpi", f64::ceil), ("rni", f64::round_ties_even)];
    let round = roundings.into_iter().find(|(name, _)| instruction.has(name)).map(|(_, round)| round);
    match (floats, super::types(instruction).next(), round) {
        (2, _, round) => Some(Kind::Convert(round.unwrap_or(|a| a))),
        (_, Some(to), Some(round)) => Some(Kind::ToInteger(to, round)),
        (_, of, _) => of.map(Kind::FromInteger),
    }
}
