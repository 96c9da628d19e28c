//! `mov`, and the changes of width that other instructions are built from.

use super::formula::{Formula, lanes, logic};
use super::integer;
use crate::code::{Class, Op, Step};
use crate::decode::{Decoder, Kind, Limit, Lowered, Type, Value};
use crate::machine::{Context, Warp};
use crate::vectors::{Element, Isa, vectorised};
use culprit_ptx::OperandKind;

pub fn lower(d: &mut Decoder) -> Lowered {
    let vector = d.choice(&["v2", "v4"]).is_some();
    let ty = d.ty()?;
    let [target, source] = d.operands else { return Err(Limit::Instruction) };
    let part = |count: usize| match (ty.bits() as usize).checked_div(count) {
        Some(8) => Ok(Type::B8),
        Some(16) => Ok(Type::B16),
        Some(32) => Ok(Type::B32),
        Some(64) => Ok(Type::B64),
        _ => Err(Limit::Instruction),
    };
    let values = match &source.kind {
        OperandKind::Vector(parts) if !vector => {
            let part = part(parts.len())?;
            let parts = d.read_parts(source, part)?;
            pack(d, &parts, part.bits())
        }
        _ => d.read_parts(source, ty)?,
    };
    match &target.kind {
        OperandKind::Vector(parts) if !vector && values.len() == ty.bits().div_ceil(64) as usize => {
            let part = part(parts.len())?;
            let parts = unpack(d, &values, parts.len(), part.bits());
            d.write_parts(target, &parts, part)
        }
        _ => d.write_parts(target, &values, ty),
    }
}

/// Joins parts of `bits` bits each, lowest first, into as few registers as hold them.
pub fn pack(d: &mut Decoder, parts: &[Value], bits: u32) -> Vec<Value> {
    if parts.len() == 1 || bits >= 64 {
        return parts.to_vec();
    }
    let join = match bits {
        32 => lanes!(|low: u32, high: u32| -> u64 { u64::from(low) | u64::from(high) << 32 }),
        _ => lanes!(bits, |low: u32, high: u32| -> u32 { low & !(u32::MAX << (bits & 31)) | high << (bits & 31) }),
    };
    let pairs: Vec<_> =
        parts.chunks(2).map(|pair| d.apply(join.mode(bits), &[pair[0], pair[pair.len() - 1]])).collect();
    pack(d, &pairs, 2 * bits)
}

/// The reverse of [`pack`].
pub fn unpack(d: &mut Decoder, words: &[Value], count: usize, bits: u32) -> Vec<Value> {
    (0..count as u32).map(|part| field(d, words[(part * bits / 64) as usize], part * bits % 64, bits)).collect()
}

/// The `bits` bits from `shift` up. Those above them are arbitrary.
pub fn field(d: &mut Decoder, word: Value, shift: u32, bits: u32) -> Value {
    let formula = match d.graph.class(word) {
        Class::Wide if bits < 64 => lanes!(shift, |a: u64| -> u32 { (a >> (shift & 63)) as u32 }),
        Class::Narrow if shift > 0 => lanes!(shift, |a: u32| -> u32 { a >> (shift & 31) }),
        _ => return word,
    };
    match d.known(word) {
        Some(known) => d.narrow((known >> shift) as u32),
        None => d.apply(formula.mode(shift), &[word]),
    }
}

/// Makes the upper bits of an 8-bit or 16-bit integer agree with its value.
pub fn extend(d: &mut Decoder, value: Value, ty: Type) -> Value {
    if !ty.is_integer() || ty.bits() >= 32 {
        return value;
    }
    let unused = 32 - ty.bits();
    match (d.known(value), ty.is_signed()) {
        (Some(known), true) => d.narrow(((known as i32) << unused >> unused) as u32),
        (Some(known), false) => d.narrow((known as u32) << unused >> unused),
        (None, true) => {
            d.apply(lanes!(unused, |a: i32| -> i32 { a << (unused & 31) >> (unused & 31) }).mode(unused), &[value])
        }
        (None, false) => d.apply(lanes!(mask, |a: u32| -> u32 { a & mask }).mode(u32::MAX >> unused), &[value]),
    }
}

pub fn resize(d: &mut Decoder, value: Value, class: Class, signed: bool) -> Lowered<Value> {
    Ok(match (d.graph.class(value), class) {
        (from, to) if from == to => value,
        (Class::Wide, Class::Narrow) => field(d, value, 0, 32),
        (Class::Narrow, Class::Wide) => match (d.known(value), signed) {
            (Some(known), true) => d.constant(Class::Wide, known as i32 as u64),
            (Some(known), false) => d.constant(Class::Wide, known),
            (None, true) => d.apply(lanes!(|a: i32| -> i64 { a.into() }), &[value]),
            (None, false) => d.apply(lanes!(|a: u32| -> u64 { a.into() }), &[value]),
        },
        _ => return Err(Limit::Instruction),
    })
}

/// Adds a constant to an integer.
pub fn displace(d: &mut Decoder, value: Value, offset: i64) -> Value {
    let class = d.graph.class(value);
    match d.known(value) {
        _ if offset == 0 => value,
        Some(known) => d.constant(class, known.wrapping_add_signed(offset)),
        None => {
            let offset = d.constant(class, offset as u64);
            d.apply(integer::sum(class), &[value, offset])
        }
    }
}

pub fn not(d: &mut Decoder, predicate: Value) -> Value {
    d.apply(logic!(|a| !a), &[predicate])
}

/// The two are of one class.
pub fn copy(d: &mut Decoder, target: Value, source: Value) {
    let formula = match d.graph.class(target) {
        Class::Narrow => lanes!(|a: u32| -> u32 { a }),
        Class::Wide => lanes!(|a: u64| -> u64 { a }),
        Class::Predicate => logic!(|a| a),
    };
    d.emit(formula.kind(Kind::Copy).action, &[target], &[source]);
}

pub fn copy_resized(d: &mut Decoder, target: Value, source: Value, signed: bool) -> Lowered {
    resize(d, source, d.graph.class(target), signed).map(|source| copy(d, target, source))
}

/// `set` where the predicate is true, and `clear` elsewhere.
pub fn select(d: &mut Decoder, predicate: Value, set: Value, clear: Value) -> Value {
    #[inline(always)]
    fn run<I: Isa, T: Element>(warp: &mut Warp, op: &Op, _: &mut Context) -> Step {
        let registers = &mut warp.registers;
        let [target, predicate, set, clear, ..] = op.slots;
        let chosen = I::select(registers.predicate(predicate), *registers.lanes::<T>(set), *registers.lanes(clear));
        registers.write::<I, T>(target, chosen);
        Step::NEXT
    }
    let class = d.graph.class(set);
    let formula = match class {
        Class::Narrow => Formula::new(class, vectorised!(run::<I, u32>)),
        Class::Wide => Formula::new(class, vectorised!(run::<I, u64>)),
        Class::Predicate => logic!(|predicate, set, clear| predicate & set | !predicate & clear),
    };
    d.apply(formula, &[predicate, set, clear])
}

/// Applies `each` to the low halves of packed pairs and then to the high ones, or just once if `ty` is no pair.
pub fn per_half(
    d: &mut Decoder,
    ty: Type,
    inputs: &[Value],
    mut each: impl FnMut(&mut Decoder, Type, &[Value]) -> Value,
) -> Value {
    let Some(half) = ty.half() else { return each(d, ty, inputs) };
    let results = [0, 16].map(|shift| {
        let halves: Vec<_> = inputs.iter().map(|&input| field(d, input, shift, 16)).collect();
        each(d, half, &halves)
    });
    pack(d, &results, 16)[0]
}
