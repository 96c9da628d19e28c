//! Recognises where the maths library's functions give a NaN or an Inf. Most choose a constant, which no arithmetic made.

use super::setters;
use crate::emit::function::Writer;
use crate::ir::code::{Instruction, Operand, Register};
use culprit_check_abi::{Arithmetic, Real};
use std::collections::{HashSet, VecDeque};

/// The library's own NaNs. `NAN` and `nanf` have other bits.
const NANS: [&str; 2] = ["0f7FFFFFFF", "0dFFF8000000000000"];
const ONES: [&str; 2] = ["0f3F800000", "0d3FF0000000000000"];
/// Near the end of a power: a coefficient of CUDA's `f32` one, and the limits of the `f64` and `f32` ones that Taichi has.
const POWER_CONSTANTS: [&str; 2] = ["0f3E75FDEC", "0f4086232B"];
const POWER_LIMIT: i64 = 0x42b1_7218;
/// What an `f32` lacks of log2(e).
const LOG2_E_REST: &str = "0f32A57060";
/// In instructions: a whole function, and its ending.
const LONGEST: usize = 320;
const ENDING: usize = 80;

/// A call of one of those functions, at the instruction that gives its result.
pub struct Idiom {
    pub arithmetic: Arithmetic,
    pub operands: Vec<Register>,
}

/// Whether one of its operands is this constant, perhaps in a register.
fn has_literal(writer: &Writer, instruction: &Instruction, text: &str) -> bool {
    let is_it = |operand: &Operand| matches!(operand, Operand::Literal(own) if own == text);
    let is_moved = |operand| setter(writer, operand).is_some_and(|it| it.name() == "mov" && is_it(&it.operands[1]));
    instruction.operands.iter().skip(1).any(|operand| is_it(operand) || is_moved(operand))
}

/// The only instruction that sets a register.
fn setter<'a>(writer: &Writer<'_, 'a>, operand: &Operand) -> Option<&'a Instruction> {
    writer.plan.trace.only_setter(writer.body, operand.register()?)
}

/// Whether an operand is always a NaN or an Inf.
pub fn is_special(writer: &Writer, operand: &Operand) -> bool {
    match operand {
        Operand::Literal(text) => {
            match text.split_at_checked(2).map(|(kind, digits)| (kind, u64::from_str_radix(digits, 16))) {
                Some(("0f", Ok(bits))) => !f32::from_bits(bits as u32).is_finite(),
                Some((_, Ok(bits))) => !f64::from_bits(bits).is_finite(),
                _ => false,
            }
        }
        Operand::Integer(bits) => matches!(*bits as u32 & 0x7fff_ffff, 0x7f80_0000 | 0x7fc0_0000),
        _ => setter(writer, operand).is_some_and(|it| {
            it.name() == "mov" && it.operands[1].registers().is_empty() && is_special(writer, &it.operands[1])
        }),
    }
}

/// Whether an operand is a finite constant.
pub fn is_plain_number(writer: &Writer, operand: &Operand) -> bool {
    let literal = setter(writer, operand).filter(|it| it.name() == "mov").and_then(|it| it.operands.get(1));
    matches!(literal.unwrap_or(operand), Operand::Literal(_) | Operand::Integer(_)) && !is_special(writer, operand)
}

/// The instructions that a value is computed by, nearest first, as far as one function of the library reaches.
fn behind<'a>(writer: &Writer<'_, 'a>, value: Register) -> Vec<&'a Instruction> {
    let (mut found, mut seen, mut pending) = (Vec::new(), HashSet::from([value]), VecDeque::from([value]));
    while let Some(register) = pending.pop_front().filter(|_| found.len() < LONGEST) {
        for &step in &writer.plan.trace.setters[register.0] {
            let action = &writer.body.steps[step].action;
            found.extend(action.instruction());
            pending.extend(action.inputs().into_iter().filter(|it| writer.body.bytes(*it) > 0 && seen.insert(*it)));
        }
    }
    found
}

/// The logarithm ends by choosing between `-inf`, for zero, and what was `x * inf + inf` for whatever is not positive.
/// Unrolled code has several of these endings side by side, so only the registers tell which belong together.
fn logarithm<'a>(writer: &Writer<'_, 'a>, choice: &Instruction) -> Option<Vec<Register>> {
    let ("selp", [_, a, b, _]) = (choice.name(), &choice.operands[..]) else { return None };
    let (_, otherwise) = [(a, b), (b, a)].into_iter().find(|(constant, _)| is_special(writer, constant))?;
    // Another choice may lie between the two, and a product that changes the base.
    let set_by =
        |operand: &Operand| operand.register().into_iter().flat_map(|it| setters(writer, it)).map(|(_, it)| it);
    let step_back = |it: &'a Instruction| match it.name() {
        "selp" | "mul" => it.operands.iter().skip(1).take(2).flat_map(set_by).collect(),
        "xor" if super::types::flips_sign(it) => set_by(&it.operands[1]).collect(),
        _ => vec![it],
    };
    let sources = set_by(otherwise).flat_map(step_back).flat_map(step_back);
    let mut products = sources.filter(|it| it.name() == "fma" && it.operands.len() == 4);
    let product = products.find(|it| it.operands[2..].iter().all(|it| is_special(writer, it)))?;
    Some(vec![product.operands[1].register()?])
}

/// The argument of the `f32` exponential that this `ex2` is part of.
fn exponent(writer: &Writer, ex2: &Instruction) -> Option<Register> {
    let reduction = setter(writer, ex2.operands.get(1)?)?;
    (reduction.name() == "fma" && has_literal(writer, reduction, LOG2_E_REST)).then_some(())?;
    reduction.operands[1].register()
}

/// Whether it is the last product of the `f32` exponential, to which the compiler may have joined `+ 1`.
pub fn scales_exponential(writer: &Writer, instruction: &Instruction) -> bool {
    exponential_factors(writer, instruction).is_some()
}

/// The fraction and the power of two of such a product.
fn exponential_factors<'i>(writer: &Writer, instruction: &'i Instruction) -> Option<(&'i Operand, &'i Operand)> {
    let (a, b) = match (instruction.name(), &instruction.operands[..]) {
        ("mul", [_, a, b]) => (a, b),
        ("fma", [_, a, b, more]) if is_plain_number(writer, more) => (a, b),
        _ => return None,
    };
    let is_shift = |it: &Instruction| (it.name(), it.operands.last()) == ("shl", Some(&Operand::Integer(23)));
    let is_moved_shift = |it: &Instruction| it.operands.get(1).and_then(|it| setter(writer, it)).is_some_and(is_shift);
    [(a, b), (b, a)].into_iter().find(|(fraction, scale)| {
        setter(writer, fraction).is_some_and(|it| it.name() == "ex2")
            && setter(writer, scale).is_some_and(|it| is_shift(it) || is_moved_shift(it))
    })
}

/// Out of range, the `f64` exponential chooses between zero and `x + inf`. The `f32` one multiplies by a power of two.
fn exponential(writer: &Writer, instruction: &Instruction) -> Option<Vec<Register>> {
    match (&*instruction.opcode, &instruction.operands[..]) {
        ("selp.f64", [_, Operand::Literal(zero), sum, _]) if zero == "0d0000000000000000" => {
            let sum = setter(writer, sum).filter(|it| it.name() == "add" && is_special(writer, &it.operands[2]))?;
            Some(vec![sum.operands[1].register()?])
        }
        _ if instruction.name() == "ex2" => Some(vec![exponent(writer, instruction)?]),
        _ => {
            let (fraction, scale) = exponential_factors(writer, instruction)?;
            match exponent(writer, setter(writer, fraction)?) {
                Some(exponent) => Some(vec![exponent]),
                None => Some(vec![fraction.register()?, scale.register()?]),
            }
        }
    }
}

/// A power chooses a NaN if its base is negative and its exponent is not whole.
fn power(writer: &Writer, index: usize, choice: &Instruction) -> Option<Vec<Register>> {
    // Machine code has no types for its constants.
    let is_nan = |operand: &Operand| match operand {
        Operand::Literal(text) => NANS.contains(&text.as_str()),
        _ => *operand == Operand::Integer(0x7fff_ffff) && writer.whole.program.is_lifted(),
    };
    (matches!(choice.name(), "mov" | "selp") && choice.operands.iter().any(is_nan)).then_some(())?;
    let sources = behind(writer, choice.operands[0].register()?);
    let is_its_own = |it: &&Instruction| {
        it.operands.contains(&Operand::Integer(POWER_LIMIT))
            || POWER_CONSTANTS.iter().any(|constant| has_literal(writer, it, constant))
    };
    let mut ending = writer.instructions(index.saturating_sub(ENDING)..index).map(|(_, it)| it);
    (sources.iter().any(is_its_own) || ending.any(|it| it.opcode == "cvt.rzi.f64.f64" || is_its_own(&it)))
        .then_some(())?;
    // The base is the one value whose sign is taken off, and that is compared with one.
    let is_compared = |value: &Operand| {
        writer.body.instructions().any(|(_, it)| {
            (it.name(), it.operands.get(1)) == ("setp", Some(value))
                && (it.has("eq") || it.has("neu"))
                && ONES.iter().any(|one| has_literal(writer, it, one))
        })
    };
    // If it was widened, the compiler compares the narrow one.
    let narrow = |value| setter(writer, value).filter(|it| it.name() == "cvt").and_then(|it| it.operands.get(1));
    let is_base = |value| is_compared(value) || narrow(value).is_some_and(is_compared);
    let base = sources.iter().find(|it| it.name() == "abs" && it.operands.get(1).is_some_and(is_base))?;
    Some(vec![base.operands[1].register()?])
}

pub fn recognise(writer: &Writer, index: usize, instruction: &Instruction) -> Option<Idiom> {
    instruction.guard.is_none().then_some(())?;
    let (function, operands) = (logarithm(writer, instruction).map(|it| ("log", it)))
        .or_else(|| exponential(writer, instruction).map(|it| ("exp", it)))
        .or_else(|| power(writer, index, instruction).map(|it| ("pow", it)))?;
    let real = if writer.body.bytes(operands[0]) == 8 { Real::F64 } else { Real::F32 };
    Some(Idiom { arithmetic: Arithmetic::new(function, real, real, operands.len())?, operands })
}
