//! Works out which sort of float a register holds. Triton's loads and stores do not say, nor do those that copy a struct.

use super::setters;
use crate::analysis::trace::{Fixed, Flow};
use crate::emit::function::Writer;
use crate::ir::access::Space;
use crate::ir::code::{Action, Instruction, Operand, Register, type_bytes};
use culprit_check_abi::Real;
use std::collections::HashSet;

/// Its results can be negative, and small negative integers look like NaNs.
const INTEGER_ARITHMETIC: [&str; 8] = ["add", "sub", "neg", "not", "mul", "mad", "min", "cvt"];

#[derive(Clone, Copy)]
pub struct Typed {
    pub real: Real,
    /// It was loaded from shared memory, and this is only the type of what was last stored there.
    pub is_guess: bool,
}

/// The type of an instruction's result, if that is a float.
pub fn result(instruction: &Instruction) -> Option<Real> {
    match instruction.name() {
        "cvt" => instruction.modifiers().find(|it| type_bytes(it).is_some()).and_then(Real::named),
        _ => instruction.modifiers().find_map(Real::named),
    }
}

/// Halves are packed in pairs and taken apart again as mere bits.
fn in_bits(real: Real, bits: u32) -> Option<Real> {
    let family = match real {
        Real::F16 | Real::F16Pair => [Real::F16, Real::F16Pair],
        Real::Bf16 | Real::Bf16Pair => [Real::Bf16, Real::Bf16Pair],
        _ => [real; 2],
    };
    family.into_iter().find(|it| it.layout().0 == bits)
}

/// Where an access of shared memory gets its bounds, which tells one array from another.
pub fn shared(writer: &Writer, instruction: &Instruction) -> Option<Flow> {
    let matrix = writer.body.matrix(instruction).map(|it| it.access);
    let mut accesses = matrix.into_iter().chain(writer.body.accesses(instruction));
    Some(writer.flow_of(&accesses.find(|it| writer.space_of(it) == Space::Shared)?))
}

/// What the nearest store before a load put in the same shared array.
fn last_stored(writer: &Writer, index: usize, load: &Instruction) -> Option<Vec<Register>> {
    let from = shared(writer, load)?;
    let is_same = |to: Flow| match (&from, &to) {
        (Flow::Fixed(Fixed::Variable(from)), Flow::Fixed(Fixed::Variable(to))) => from == to,
        _ => true,
    };
    let mut stored = writer.body.steps[..index].iter().rev().filter_map(|step| {
        let Action::Instruction(store) = &step.action else { return None };
        (matches!(store.name(), "st" | "stmatrix" | "cp") && shared(writer, store).is_some_and(is_same))
            .then(|| store.operands.get(1).filter(|_| store.name() != "cp").map(Operand::registers).unwrap_or_default())
    });
    // Machine code has all its arrays in one, so there the load may be from any.
    let is_computed_integer =
        |value| setters(writer, value).any(|(_, it)| result(it).is_none() && INTEGER_ARITHMETIC.contains(&it.name()));
    let is_mixed = writer.whole.program.is_lifted() && stored.clone().flatten().any(is_computed_integer);
    stored.next().filter(|_| !is_mixed)
}

/// A shuffle moves an `f64` in two halves. Given the upper one at that step, this is the whole, and else `value` itself.
pub fn whole(writer: &Writer, index: usize, value: Register) -> Register {
    let split = setters(writer, value).filter(|(step, _)| *step < index).last().map(|(_, it)| it);
    match split.map(|it| (&*it.opcode, &it.operands[..])) {
        Some(("mov.b64", [Operand::Vector(halves), whole]))
            if halves.get(1).and_then(Operand::register) == Some(value) =>
        {
            whole.register().unwrap_or(value)
        }
        _ => value,
    }
}

/// Compilers negate a float as mere bits.
pub fn flips_sign(xor: &Instruction) -> bool {
    xor.has("b32") && matches!(xor.operands.last(), Some(Operand::Integer(bits)) if *bits as u32 == 1 << 31)
}

pub fn of(writer: &Writer, value: Register) -> Option<Typed> {
    let bits = writer.body.bytes(value) * 8;
    let (mut seen, mut pending) = (HashSet::from([value]), vec![(value, false)]);
    while let Some((register, is_guess)) = pending.pop() {
        for (index, setter) in setters(writer, register) {
            if let Some(real) = result(setter).and_then(|real| in_bits(real, bits)) {
                return Some(Typed { real, is_guess });
            }
            let copied = |count| setter.operands.iter().skip(1).take(count).flat_map(Operand::registers).collect();
            let (sources, is_guess): (Vec<Register>, _) = match setter.name() {
                "mov" | "shfl" => (copied(1), is_guess),
                "cvt" if setter.has("u16") && setter.has("u32") => (copied(1), is_guess),
                "xor" if flips_sign(setter) => (copied(1), is_guess),
                "selp" | "prmt" => (copied(2), is_guess),
                "ld" | "ldmatrix" => (last_stored(writer, index, setter).unwrap_or_default(), true),
                _ => continue,
            };
            pending.extend(sources.into_iter().filter(|it| seen.insert(*it)).map(|it| (it, is_guess)));
        }
    }
    None
}
