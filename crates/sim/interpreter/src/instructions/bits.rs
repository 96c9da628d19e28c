//! Logic, shifts and bit fields.

use super::formula::{Formula, lane_handlers, lanes, logic, scalar};
use super::{compare, moves};
use crate::code::Class::{self, Narrow, Predicate, Wide};
use crate::decode::Type::{self, *};
use crate::decode::{Decoder, Kind, Limit, Lowered, Value};
use crate::vectors::Handlers;

const LOGICAL: &[Type] = &[Pred, B16, B32, B64, U16, U32, U64, S16, S32, S64];
const WORDS: &[Type] = &[U32, S32, U64, S64];

pub fn lower(d: &mut Decoder, name: &str) -> Lowered {
    let (value, ty) = match name {
        "and" | "or" | "xor" => {
            let ty = d.ty_among(LOGICAL)?;
            let inputs = d.inputs([ty; 2])?;
            (d.apply(boolean(name, ty.class()), &inputs), ty)
        }
        "not" => {
            let ty = d.ty_among(LOGICAL)?;
            let ([a], ones) = (d.inputs([ty])?, d.constant(ty.class(), u64::MAX));
            (d.apply(boolean("xor", ty.class()), &[a, ones]), ty)
        }
        "cnot" => {
            let ty = d.ty_among(&[B16, B32, B64])?;
            let inputs = d.extended_inputs([ty])?;
            (d.apply(scalar(ty.class(), |[a, ..], _| (a == 0).into()), &inputs), ty)
        }
        "lop3" => return lookup(d),
        "shl" | "shr" => shift(d, name == "shl")?,
        "shf" => (funnel(d)?, B32),
        "popc" | "clz" | "brev" => count(d, name)?,
        "bfind" => (find(d)?, U32),
        "bfe" => extract(d)?,
        "bfi" => insert(d)?,
        "prmt" => (permute(d)?, B32),
        "fns" => {
            d.ty_among(&[B32])?;
            let inputs = d.inputs([B32; 3])?;
            (d.apply(scalar(Narrow, nth_set), &inputs), B32)
        }
        "szext" => (extend_field(d)?, B32),
        "bmsk" => (field_mask(d)?, B32),
        _ => return Err(Limit::Instruction),
    };
    d.output(value, ty)
}

pub fn boolean(name: &str, class: Class) -> Formula {
    match (name, class) {
        ("and", Narrow) => lanes!(|a: u32, b: u32| -> u32 { a & b }),
        ("or", Narrow) => lanes!(|a: u32, b: u32| -> u32 { a | b }),
        (_, Narrow) => lanes!(|a: u32, b: u32| -> u32 { a ^ b }),
        ("and", Wide) => lanes!(|a: u64, b: u64| -> u64 { a & b }),
        ("or", Wide) => lanes!(|a: u64, b: u64| -> u64 { a | b }),
        (_, Wide) => lanes!(|a: u64, b: u64| -> u64 { a ^ b }),
        ("and", Predicate) => logic!(|a, b| a & b),
        ("or", Predicate) => logic!(|a, b| a | b),
        (_, Predicate) => logic!(|a, b| a ^ b),
    }
}

/// Ones in the lowest `bits` bits.
fn low(bits: u64) -> u64 {
    !u64::MAX.unbounded_shl(bits.min(64) as u32)
}

fn lookup(d: &mut Decoder) -> Lowered {
    let combine = d.choice(&["and", "or"]);
    d.ty_among(&[B32])?;
    let inputs = [d.input(1, B32)?, d.input(2, B32)?, d.input(3, B32)?];
    let table = d.input(4, B32)?;
    let formula = lanes!(table, |a: u32, b: u32, c: u32| -> u32 {
        let entry = |index: u32| 0u32.wrapping_sub(table >> index & 1);
        let pick = |by: u32, set: u32, clear: u32| by & set | !by & clear;
        let by_c = |index: u32| pick(c, entry(index + 1), entry(index));
        pick(a, pick(b, by_c(6), by_c(4)), pick(b, by_c(2), by_c(0)))
    });
    let value = d.apply(formula.mode(d.known(table).ok_or(Limit::Instruction)? as u32), &inputs);
    let (target, flag) = d.output_names()?;
    if let Some((flag, combine)) = flag.zip(combine) {
        let (any, other) = (compare::is_not_zero(d, value), d.input(5, Pred)?);
        let combined = d.apply(boolean(["and", "or"][combine], Predicate), &[any, other]);
        d.assign(flag, combined, Pred)?;
    }
    d.assign(target, value, B32)
}

static SHIFTED_ADDRESS: Handlers =
    lane_handlers!(amount, |a: u64, base: u64| -> u64 { (a << (amount & 63)).wrapping_add(base) });

fn shift(d: &mut Decoder, left: bool) -> Lowered<(Value, Type)> {
    let ty = d.ty_among(&LOGICAL[1..])?;
    let [a, amount] = if left { d.inputs([ty, U32])? } else { d.extended_inputs([ty, U32])? };
    if let (true, true, Some(amount @ ..64)) = (left, ty.is_wide(), d.known(amount)) {
        let formula = lanes!(amount, |a: u64| -> u64 { a << (amount & 63) }).kind(Kind::Addend(&SHIFTED_ADDRESS));
        return Ok((d.apply(formula.mode(amount as u32), &[a]), ty));
    }
    let formula = match (ty.is_wide(), left, ty.is_signed()) {
        (false, true, _) => lanes!(|a: u32, amount: u32| -> u32 { a.unbounded_shl(amount) }),
        (false, false, false) => lanes!(|a: u32, amount: u32| -> u32 { a.unbounded_shr(amount) }),
        (false, false, true) => lanes!(|a: i32, amount: u32| -> i32 { a >> amount.min(31) }),
        (true, true, _) => lanes!(|a: u64, amount: u32| -> u64 { a.unbounded_shl(amount) }),
        (true, false, false) => lanes!(|a: u64, amount: u32| -> u64 { a.unbounded_shr(amount) }),
        (true, false, true) => lanes!(|a: i64, amount: u32| -> i64 { a >> amount.min(63) }),
    };
    Ok((d.apply(formula, &[a, amount]), ty))
}

/// What to AND a bit position with: everything for `.clamp`, and five bits for `.wrap`.
fn position_mask(d: &mut Decoder) -> Lowered<u32> {
    Ok([u32::MAX, 31][d.required(&["clamp", "wrap"])?])
}

fn funnel(d: &mut Decoder) -> Lowered<Value> {
    let formula = match d.required(&["l", "r"])? {
        0 => lanes!(kept, |low: u32, high: u32, amount: u32| -> u32 {
            let amount = (amount & kept).min(32);
            high.unbounded_shl(amount) | low.unbounded_shr(32 - amount)
        }),
        _ => lanes!(kept, |low: u32, high: u32, amount: u32| -> u32 {
            let amount = (amount & kept).min(32);
            low.unbounded_shr(amount) | high.unbounded_shl(32 - amount)
        }),
    };
    let kept = position_mask(d)?;
    d.ty_among(&[B32])?;
    let inputs = d.inputs([B32; 3])?;
    Ok(d.apply(formula.mode(kept), &inputs))
}

fn count(d: &mut Decoder, name: &str) -> Lowered<(Value, Type)> {
    let ty = d.ty_among(&[B32, B64])?;
    let (formula, result) = match (name, ty) {
        ("popc", B32) => (lanes!(|a: u32| -> u32 { a.count_ones() }), U32),
        ("popc", _) => (scalar(Narrow, |[a, ..], _| a.count_ones().into()), U32),
        ("clz", B32) => (lanes!(|a: u32| -> u32 { a.leading_zeros() }), U32),
        ("clz", _) => (scalar(Narrow, |[a, ..], _| a.leading_zeros().into()), U32),
        (_, B32) => (lanes!(|a: u32| -> u32 { a.reverse_bits() }), ty),
        _ => (scalar(Wide, |[a, ..], _| a.reverse_bits()), ty),
    };
    let inputs = d.inputs([ty])?;
    Ok((d.apply(formula, &inputs), result))
}

fn find(d: &mut Decoder) -> Lowered<Value> {
    let from_top = d.has("shiftamt");
    let ty = d.ty_among(WORDS)?;
    let formula = scalar(Narrow, |[a, bits, signed, from_top], _| {
        let a = if signed == 1 && a >> (bits - 1) == 1 { !a & low(bits) } else { a };
        a.checked_ilog2().map_or(u64::MAX, |bit| if from_top == 1 { bits - 1 - u64::from(bit) } else { bit.into() })
    });
    let [a] = d.inputs([ty])?;
    let inputs = [a, d.narrow(ty.bits()), d.narrow(ty.is_signed().into()), d.narrow(from_top.into())];
    Ok(d.apply(formula, &inputs))
}

fn extract(d: &mut Decoder) -> Lowered<(Value, Type)> {
    let ty = d.ty_among(WORDS)?;
    let formula = match ty {
        U32 => lanes!(|a: u32, start: u32, length: u32| -> u32 {
            a.unbounded_shr(start & 0xff) & !u32::MAX.unbounded_shl(length & 0xff)
        }),
        U64 => scalar(Wide, |[a, start, length, _], _| a.unbounded_shr(start as u32 & 0xff) & low(length & 0xff)),
        _ => scalar(ty.class(), |[a, start, length, _], bits| {
            let shifted = (a as i64) << (64 - bits) >> (64 - bits) >> (start & 0xff).min(63);
            let unused = 64 - (length & 0xff).min(64);
            if unused == 64 { 0 } else { (shifted << unused >> unused) as u64 }
        }),
    };
    let inputs = d.inputs([ty, U32, U32])?;
    Ok((d.apply(formula.mode(ty.bits()), &inputs), ty))
}

/// Its inputs are the field, the word, the field's position and its length.
pub fn insertion(class: Class) -> Formula {
    match class {
        Wide => lanes!(|field: u64, word: u64, start: u32, length: u32| -> u64 {
            let mask = (!u64::MAX.unbounded_shl(length & 0xff)).unbounded_shl(start & 0xff);
            word & !mask | field.unbounded_shl(start & 0xff) & mask
        }),
        _ => lanes!(|field: u32, word: u32, start: u32, length: u32| -> u32 {
            let mask = (!u32::MAX.unbounded_shl(length & 0xff)).unbounded_shl(start & 0xff);
            word & !mask | field.unbounded_shl(start & 0xff) & mask
        }),
    }
}

fn insert(d: &mut Decoder) -> Lowered<(Value, Type)> {
    let ty = d.ty_among(&[B32, B64])?;
    let inputs = d.inputs([ty, ty, U32, U32])?;
    Ok((d.apply(insertion(ty.class()), &inputs), ty))
}

fn permute(d: &mut Decoder) -> Lowered<Value> {
    /// For each mode, the general form's selector for each value of the low two bits.
    const SELECTORS: [[u16; 4]; 6] = [
        [0x3210, 0x4321, 0x5432, 0x6543],
        [0x5670, 0x6701, 0x7012, 0x0123],
        [0x0000, 0x1111, 0x2222, 0x3333],
        [0x3210, 0x3211, 0x3222, 0x3333],
        [0x0000, 0x1110, 0x2210, 0x3210],
        [0x1010, 0x3232, 0x1010, 0x3232],
    ];
    d.ty_among(&[B32])?;
    let [a, b, mut selector] = d.inputs([B32; 3])?;
    if let Some(mode) = d.choice(&["f4e", "b4e", "rc8", "ecl", "ecr", "rc16"]) {
        let expand = scalar(Narrow, |[selector, ..], mode| SELECTORS[mode as usize][selector as usize & 3].into());
        selector = d.apply(expand.mode(mode as u32), &[selector]);
    }
    let formula = lanes!(|a: u32, b: u32, selector: u32| -> u32 {
        let byte = |nibble: u32| {
            let byte = (if nibble & 4 == 0 { a } else { b }) >> (8 * (nibble & 3));
            (if nibble & 8 == 0 { byte } else { ((byte as i32) << 24 >> 31) as u32 }) & 0xff
        };
        byte(selector) | byte(selector >> 4) << 8 | byte(selector >> 8) << 16 | byte(selector >> 12) << 24
    });
    Ok(d.apply(formula, &[a, b, selector]))
}

fn nth_set([mask, base, offset, _]: [u64; 4], _: u32) -> u64 {
    let (base, offset) = (base as u32 & 31, offset as i32);
    let set = |bit: &u32| mask >> bit & 1 == 1;
    let found = match offset {
        0 => Some(base).filter(set),
        1.. => (base..32).filter(set).nth(offset as usize - 1),
        _ => (0..=base).rev().filter(set).nth(offset.unsigned_abs() as usize - 1),
    };
    found.unwrap_or(u32::MAX).into()
}

fn extend_field(d: &mut Decoder) -> Lowered<Value> {
    let kept = position_mask(d)?;
    let formula = match d.ty_among(&[U32, S32])? {
        U32 => scalar(Narrow, |[a, bits, ..], kept| a & low(bits & u64::from(kept))),
        _ => scalar(Narrow, |[a, bits, ..], kept| match (bits as u32 & kept).min(32) {
            0 => 0,
            bits => ((a as i32) << (32 - bits) >> (32 - bits)) as u64,
        }),
    };
    let inputs = d.inputs([B32; 2])?;
    Ok(d.apply(formula.mode(kept), &inputs))
}

fn field_mask(d: &mut Decoder) -> Lowered<Value> {
    let kept = position_mask(d)?;
    d.ty_among(&[B32])?;
    let formula = lanes!(kept, |start: u32, length: u32| -> u32 {
        (!u32::MAX.unbounded_shl(length & kept)).unbounded_shl(start & kept)
    });
    let inputs = d.inputs([B32; 2])?;
    Ok(d.apply(formula.mode(kept), &inputs))
}

/// Replaces `bits` bits of a word, from `shift` up.
pub fn deposit(d: &mut Decoder, word: Value, field: Value, shift: u32, bits: u32) -> Lowered<Value> {
    let class = d.graph.class(word);
    let inputs = [moves::resize(d, field, class, false)?, word, d.narrow(shift), d.narrow(bits)];
    Ok(d.apply(insertion(class), &inputs))
}
