//! Recognises where the maths library's functions give a NaN or an Inf. Most choose a constant, which no arithmetic made.

use crate::code::{Action, Instruction, Operand, Register};
use crate::write::function::Writer;
use culprit_journal::checks::{Arithmetic, Real};

/// The library's own NaNs. `NAN` and `nanf` have other bits.
const NANS: [&str; 2] = ["0f7FFFFFFF", "0dFFF8000000000000"];
const ONES: [&str; 2] = ["0f3F800000", "0d3FF0000000000000"];
/// Near the end of a power: a coefficient of CUDA's `f32` one, and the limits of the `f64` and `f32` ones that Taichi has.
const POWER_CONSTANTS: [&str; 2] = ["0f3E75FDEC", "0f4086232B"];
const POWER_LIMIT: i64 = 0x42b1_7218;
/// What an `f32` lacks of log2(e).
const LOG2_E_REST: &str = "0f32A57060";
/// In instructions: how far back the other parts of a function's ending are, and how far back its start.
const NEAR: usize = 8;
const FAR: usize = 320;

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
    let &[step] = &writer.plan.trace.setters[operand.register()?.0][..] else { return None };
    writer.instructions(step..step + 1).next().map(|(_, instruction)| instruction)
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

/// The instructions of the same line before this step, latest first.
fn before<'a>(writer: &Writer<'_, 'a>, index: usize, reach: usize) -> impl Iterator<Item = &'a Instruction> + use<'a> {
    let steps = &writer.body.steps;
    let line = move |step: &'a crate::code::Step| step.frames.first().map(|frame| (&frame.file, frame.line));
    let near = steps[index.saturating_sub(reach)..index].iter().rev().filter(move |it| line(it) == line(&steps[index]));
    near.filter_map(|step| if let Action::Instruction(instruction) = &step.action { Some(instruction) } else { None })
}

/// The logarithm ends by choosing `-inf` for zero, just after `x * inf + inf` for whatever is not positive.
fn logarithm(writer: &Writer, index: usize, choice: &Instruction) -> Option<Vec<Register>> {
    let ("selp", [_, constant, ..]) = (choice.name(), &choice.operands[..]) else { return None };
    let is_it = |fma: &&Instruction| {
        fma.name() == "fma" && fma.operands[2..].iter().chain([constant]).all(|it| is_special(writer, it))
    };
    Some(vec![before(writer, index, NEAR).find(is_it)?.operands[1].register()?])
}

/// The argument of the `f32` exponential that this `ex2` is part of.
fn exponent(writer: &Writer, ex2: &Instruction) -> Option<Register> {
    let reduction = setter(writer, ex2.operands.get(1)?)?;
    (reduction.name() == "fma" && has_literal(writer, reduction, LOG2_E_REST)).then_some(())?;
    reduction.operands[1].register()
}

/// Whether it is the last product of the `f32` exponential, to which the compiler may have joined `+ 1`.
pub fn scales_exponential(writer: &Writer, instruction: &Instruction) -> bool {
    let (fraction, scale) = match (instruction.name(), &instruction.operands[..]) {
        ("mul", [_, fraction, scale]) => (fraction, scale),
        ("fma", [_, fraction, scale, more]) if is_plain_number(writer, more) => (fraction, scale),
        _ => return false,
    };
    let shifted = setter(writer, scale).and_then(|moved| setter(writer, moved.operands.get(1)?));
    setter(writer, fraction).is_some_and(|it| it.name() == "ex2")
        && shifted.is_some_and(|it| (it.name(), it.operands.last()) == ("shl", Some(&Operand::Integer(23))))
}

/// Out of range, the `f64` exponential chooses between zero and `x + inf`. The `f32` one multiplies by a power of two.
fn exponential(writer: &Writer, instruction: &Instruction) -> Option<Vec<Register>> {
    match (&*instruction.opcode, &instruction.operands[..]) {
        ("selp.f64", [_, Operand::Literal(zero), sum, _]) if zero == "0d0000000000000000" => {
            let sum = setter(writer, sum).filter(|it| it.name() == "add" && is_special(writer, &it.operands[2]))?;
            Some(vec![sum.operands[1].register()?])
        }
        _ if instruction.name() == "ex2" => Some(vec![exponent(writer, instruction)?]),
        (_, [_, fraction, scale, ..]) if scales_exponential(writer, instruction) => {
            match exponent(writer, setter(writer, fraction)?) {
                Some(exponent) => Some(vec![exponent]),
                None => Some(vec![fraction.register()?, scale.register()?]),
            }
        }
        _ => None,
    }
}

/// A power chooses a NaN if its base is negative and its exponent is not whole.
fn power(writer: &Writer, index: usize, choice: &Instruction) -> Option<Vec<Register>> {
    let is_nan = |operand: &Operand| matches!(operand, Operand::Literal(text) if NANS.contains(&text.as_str()));
    let chooses_nan = |it: &Instruction| matches!(it.name(), "mov" | "selp") && it.operands.iter().any(is_nan);
    chooses_nan(choice).then_some(())?;
    let earlier = |reach| before(writer, index, reach).take_while(|it| !chooses_nan(it));
    let is_its_ending = |it: &Instruction| {
        it.opcode == "cvt.rzi.f64.f64"
            || it.operands.contains(&Operand::Integer(POWER_LIMIT))
            || POWER_CONSTANTS.iter().any(|constant| has_literal(writer, it, constant))
    };
    earlier(FAR / 4).find(|it| is_its_ending(it))?;
    // The base is the one value whose sign is taken off, and that is compared with one.
    let around = index.saturating_sub(FAR)..writer.body.steps.len().min(index + FAR);
    let is_compared = |value: &Operand| {
        writer.instructions(around.clone()).any(|(_, it)| {
            (it.name(), it.operands.get(1)) == ("setp", Some(value))
                && (it.has("eq") || it.has("neu"))
                && ONES.iter().any(|one| has_literal(writer, it, one))
        })
    };
    let base = earlier(FAR).find(|it| it.name() == "abs" && is_compared(&it.operands[1]))?;
    Some(vec![base.operands[1].register()?])
}

pub fn recognise(writer: &Writer, index: usize, instruction: &Instruction) -> Option<Idiom> {
    instruction.guard.is_none().then_some(())?;
    let (function, operands) = (logarithm(writer, index, instruction).map(|it| ("log", it)))
        .or_else(|| exponential(writer, instruction).map(|it| ("exp", it)))
        .or_else(|| power(writer, index, instruction).map(|it| ("pow", it)))?;
    let real = if writer.body.bytes(operands[0]) == 8 { Real::F64 } else { Real::F32 };
    Some(Idiom { arithmetic: Arithmetic::new(function, real, real, operands.len())?, operands })
}
