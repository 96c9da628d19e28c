//! Integer arithmetic. A 16-bit instruction is its 32-bit copy, on extended inputs where the upper bits matter.

use super::formula::{Formula, lane_handlers, lanes, scalar};
use super::moves;
use crate::code::Class::{self, Narrow, Wide};
use crate::decode::Kind::{Addend, Sum};
use crate::decode::Type::{self, *};
use crate::decode::{Decoder, Limit, Lowered, Value};
use crate::vectors::Handlers;

const PLAIN: &[Type] = &[U16, S16, U32, S32, U64, S64];
const WITH_PAIRS: &[Type] = &[U16, S16, U32, S32, U64, S64, U16x2, S16x2];

pub fn lower(d: &mut Decoder, name: &str) -> Lowered {
    let sets_carry = d.has("cc");
    let (value, ty) = match name {
        "addc" | "subc" | "madc" => with_carry(d, &name[..3], true, sets_carry)?,
        "add" | "sub" | "mad" if sets_carry => with_carry(d, name, false, true)?,
        _ if sets_carry => return Err(Limit::Instruction),
        "add" | "sub" => add(d, name == "sub")?,
        "mul" | "mad" => multiply(d, name == "mad")?,
        "mul24" | "mad24" => multiply_24(d, name == "mad24")?,
        "div" | "rem" => divide(d, name == "rem")?,
        "min" | "max" => extreme(d, name == "max")?,
        "abs" | "neg" => sign(d, name == "abs")?,
        "sad" => absolute_difference(d)?,
        "dp4a" | "dp2a" => dot(d, name == "dp2a")?,
        _ => return Err(Limit::Instruction),
    };
    d.output(value, ty)
}

pub fn sum(class: Class) -> Formula {
    match class {
        Wide => lanes!(|a: u64, b: u64| -> u64 { a.wrapping_add(b) }).kind(Sum),
        _ => lanes!(|a: u32, b: u32| -> u32 { a.wrapping_add(b) }),
    }
}

pub fn difference(class: Class) -> Formula {
    match class {
        Wide => lanes!(|a: u64, b: u64| -> u64 { a.wrapping_sub(b) }),
        _ => lanes!(|a: u32, b: u32| -> u32 { a.wrapping_sub(b) }),
    }
}

fn saturating(subtract: bool) -> Formula {
    match subtract {
        false => scalar(Narrow, |[a, b, ..], _| (a as i32).saturating_add(b as i32) as u64),
        true => scalar(Narrow, |[a, b, ..], _| (a as i32).saturating_sub(b as i32) as u64),
    }
}

fn add(d: &mut Decoder, subtract: bool) -> Lowered<(Value, Type)> {
    let ty = d.ty_among(WITH_PAIRS)?;
    let inputs = d.inputs([ty; 2])?;
    let formula = match subtract {
        _ if ty == S32 && d.has("sat") => saturating(subtract),
        false => match (ty.half(), d.known(inputs[1])) {
            (None, Some(offset)) => return Ok((moves::displace(d, inputs[0], offset as i64), ty)),
            _ => sum(ty.class()),
        },
        true => difference(ty.class()),
    };
    Ok((moves::per_half(d, ty, &inputs, |d, _, halves| d.apply(formula, halves)), ty))
}

/// As in the hardware, subtraction adds the complement, so its flag is set when there is no borrow.
fn with_carry(d: &mut Decoder, name: &str, reads: bool, sets: bool) -> Lowered<(Value, Type)> {
    let ty = d.ty_among(&[U32, S32, U64, S64])?;
    let [a, b] = match name {
        "mad" => {
            let high = d.required(&["lo", "hi"])? == 1;
            let [a, b, c] = d.inputs([ty; 3])?;
            [d.apply(if high { high_product(ty) } else { low_product(ty.class()) }, &[a, b]), c]
        }
        _ => d.inputs([ty; 2])?,
    };
    let flip = if name == "sub" { u32::MAX } else { 0 };
    let carry = if reads { d.carry } else { d.narrow(flip & 1) };
    let (total, carries) = match ty.class() {
        Wide => (
            scalar(Wide, |[a, b, carry, _], flip| a.carrying_add(b ^ flip as i32 as u64, carry & 1 == 1).0),
            scalar(Narrow, |[a, b, carry, _], flip| a.carrying_add(b ^ flip as i32 as u64, carry & 1 == 1).1.into()),
        ),
        _ => (
            lanes!(flip, |a: u32, b: u32, carry: u32| -> u32 { a.wrapping_add(b ^ flip).wrapping_add(carry & 1) }),
            lanes!(flip, |a: u32, b: u32, carry: u32| -> u32 {
                let b = b ^ flip;
                (a & b | (a | b) & !a.wrapping_add(b).wrapping_add(carry & 1)) >> 31
            }),
        ),
    };
    let total = d.apply(total.mode(flip), &[a, b, carry]);
    if sets {
        d.emit(carries.mode(flip).action, &[d.carry], &[a, b, carry]);
    }
    Ok((total, ty))
}

fn low_product(class: Class) -> Formula {
    match class {
        Wide => lanes!(|a: u64, b: u64| -> u64 { a.wrapping_mul(b) }),
        _ => lanes!(|a: u32, b: u32| -> u32 { a.wrapping_mul(b) }),
    }
}

fn high_product(ty: Type) -> Formula {
    match ty {
        U32 => lanes!(|a: u32, b: u32| -> u32 { ((u64::from(a) * u64::from(b)) >> 32) as u32 }),
        S32 => lanes!(|a: i32, b: i32| -> i32 { ((i64::from(a) * i64::from(b)) >> 32) as i32 }),
        U64 => scalar(Wide, |[a, b, ..], _| ((u128::from(a) * u128::from(b)) >> 64) as u64),
        S64 => scalar(Wide, |[a, b, ..], _| ((i128::from(a as i64) * i128::from(b as i64)) >> 64) as u64),
        _ => scalar(Narrow, |[a, b, ..], _| (a * b) >> 16),
    }
}

static SIGNED_ADDRESS: Handlers =
    lane_handlers!(|a: i32, b: i32, c: i64| -> i64 { (i64::from(a) * i64::from(b)).wrapping_add(c) });
static UNSIGNED_ADDRESS: Handlers =
    lane_handlers!(|a: u32, b: u32, c: u64| -> u64 { (u64::from(a) * u64::from(b)).wrapping_add(c) });

fn multiply(d: &mut Decoder, adds: bool) -> Lowered<(Value, Type)> {
    let part = d.required(&["lo", "hi", "wide"])?;
    let ty = d.ty_among(PLAIN)?;
    let result = match (part, ty) {
        (2, U16) => U32,
        (2, S16) => S32,
        (2, U32) => U64,
        (2, S32) => S64,
        (2, _) => return Err(Limit::Instruction),
        _ => ty,
    };
    let (factors, addend) = match adds {
        true => d.inputs([ty, ty, result]).map(|[a, b, c]| ([a, b], Some(c)))?,
        false => (d.inputs([ty; 2])?, None),
    };
    let [a, b] = factors.map(|factor| if part == 0 { factor } else { moves::extend(d, factor, ty) });
    let product = match (part, ty, addend) {
        (1, ..) => high_product(ty),
        (2, S32, _) => lanes!(|a: i32, b: i32| -> i64 { i64::from(a) * i64::from(b) }).kind(Addend(&SIGNED_ADDRESS)),
        (2, U32, _) => lanes!(|a: u32, b: u32| -> u64 { u64::from(a) * u64::from(b) }).kind(Addend(&UNSIGNED_ADDRESS)),
        (_, _, Some(c)) if !ty.is_wide() => {
            let fused = lanes!(|a: u32, b: u32, c: u32| -> u32 { a.wrapping_mul(b).wrapping_add(c) });
            return Ok((d.apply(fused, &[a, b, c]), result));
        }
        _ => low_product(ty.class()),
    };
    let product = d.apply(product, &[a, b]);
    Ok((accumulate(d, product, addend, result), result))
}

fn accumulate(d: &mut Decoder, product: Value, addend: Option<Value>, ty: Type) -> Value {
    let Some(addend) = addend else { return product };
    let formula = if ty == S32 && d.has("sat") { saturating(false) } else { sum(ty.class()) };
    d.apply(formula, &[product, addend])
}

fn multiply_24(d: &mut Decoder, adds: bool) -> Lowered<(Value, Type)> {
    let shift = 16 * d.required(&["lo", "hi"])? as u32;
    let ty = d.ty_among(&[U32, S32])?;
    let formula = match ty {
        U32 => scalar(Narrow, |[a, b, ..], shift| ((a & 0xff_ffff) * (b & 0xff_ffff)) >> shift),
        _ => {
            scalar(Narrow, |[a, b, ..], shift| ((((a as i64) << 40 >> 40) * ((b as i64) << 40 >> 40)) >> shift) as u64)
        }
    };
    let factors = [d.input(1, ty)?, d.input(2, ty)?];
    let addend = if adds { Some(d.input(3, ty)?) } else { None };
    let product = d.apply(formula.mode(shift), &factors);
    Ok((accumulate(d, product, addend, ty), ty))
}

/// The quotient of two 32-bit magnitudes. A double divides them exactly enough, and has vector instructions.
#[inline(always)]
fn quotient(a: u32, b: u32) -> u32 {
    /// Adding this leaves a small number, rounded, in the low bits.
    const WHOLE: f64 = (3u64 << 51) as f64;
    let (a, b) = (f64::from(a), f64::from(b));
    // Half a unit more keeps the quotient off whole numbers, so that rounding it less a half is rounding down.
    ((a + 0.5) / b - 0.5 + WHOLE).to_bits() as u32
}

/// Dividing by zero gives all ones, as on a GPU.
fn divide(d: &mut Decoder, remainder: bool) -> Lowered<(Value, Type)> {
    let ty = d.ty_among(PLAIN)?;
    let inputs = d.extended_inputs([ty; 2])?;
    let formula = match (ty, remainder) {
        (U16 | U32, _) => lanes!(remainder, |a: u32, b: u32| -> u32 {
            let whole = quotient(a, b);
            let result = if remainder == 1 { a.wrapping_sub(whole.wrapping_mul(b)) } else { whole };
            if b == 0 { u32::MAX } else { result }
        }),
        (S16 | S32, _) => lanes!(remainder, |a: i32, b: i32| -> i32 {
            let sign = (a ^ b) >> 31;
            let whole = (quotient(a.unsigned_abs(), b.unsigned_abs()) as i32 ^ sign).wrapping_sub(sign);
            let result = if remainder == 1 { a.wrapping_sub(whole.wrapping_mul(b)) } else { whole };
            if b == 0 { -1 } else { result }
        }),
        (U64, false) => scalar(Wide, |[a, b, ..], _| a.checked_div(b).unwrap_or(u64::MAX)),
        (U64, true) => scalar(Wide, |[a, b, ..], _| a.checked_rem(b).unwrap_or(u64::MAX)),
        (_, false) => scalar(Wide, |[a, b, ..], _| if b == 0 { !0 } else { (a as i64).wrapping_div(b as i64) as u64 }),
        (_, true) => scalar(Wide, |[a, b, ..], _| if b == 0 { !0 } else { (a as i64).wrapping_rem(b as i64) as u64 }),
    };
    Ok((d.apply(formula.mode(remainder.into()), &inputs), ty))
}

pub fn least_or_greatest(ty: Type, greatest: bool) -> Formula {
    match (ty.is_wide(), ty.is_signed(), greatest) {
        (false, false, false) => lanes!(|a: u32, b: u32| -> u32 { a.min(b) }),
        (false, false, true) => lanes!(|a: u32, b: u32| -> u32 { a.max(b) }),
        (false, true, false) => lanes!(|a: i32, b: i32| -> i32 { a.min(b) }),
        (false, true, true) => lanes!(|a: i32, b: i32| -> i32 { a.max(b) }),
        // Flipping bits maps each of the 64-bit orders onto one.
        (true, signed, _) => lanes!(order, |a: u64, b: u64| -> u64 {
            let flip = u64::from(order & 1) << 63 ^ 0u64.wrapping_sub((order >> 1).into());
            (a ^ flip).min(b ^ flip) ^ flip
        })
        .mode(u32::from(signed) | u32::from(greatest) << 1),
    }
}

fn extreme(d: &mut Decoder, greatest: bool) -> Lowered<(Value, Type)> {
    let ty = d.ty_among(WITH_PAIRS)?;
    let relu = matches!(ty, S32 | S16x2) && d.has("relu");
    let inputs = d.inputs([ty; 2])?;
    let value = moves::per_half(d, ty, &inputs, |d, ty, inputs| {
        let inputs = [moves::extend(d, inputs[0], ty), moves::extend(d, inputs[1], ty)];
        let (value, zero) = (d.apply(least_or_greatest(ty, greatest), &inputs), d.narrow(0));
        if relu { d.apply(least_or_greatest(ty, true), &[value, zero]) } else { value }
    });
    Ok((value, ty))
}

fn sign(d: &mut Decoder, absolute: bool) -> Lowered<(Value, Type)> {
    let ty = d.ty_among(&[S16, S32, S64])?;
    let [a] = d.extended_inputs([ty])?;
    let zero = d.constant(ty.class(), 0);
    let negated = d.apply(difference(ty.class()), &[zero, a]);
    Ok((if absolute { d.apply(least_or_greatest(ty, true), &[a, negated]) } else { negated }, ty))
}

fn absolute_difference(d: &mut Decoder) -> Lowered<(Value, Type)> {
    let ty = d.ty_among(PLAIN)?;
    let [a, b, c] = d.extended_inputs([ty; 3])?;
    let ends = [true, false].map(|greatest| d.apply(least_or_greatest(ty, greatest), &[a, b]));
    let distance = d.apply(difference(ty.class()), &ends);
    Ok((d.apply(sum(ty.class()), &[distance, c]), ty))
}

fn dot(d: &mut Decoder, two_way: bool) -> Lowered<(Value, Type)> {
    /// Bit 0 of `signed` says whether the part is.
    #[inline(always)]
    fn part(word: u32, index: u32, bits: u32, signed: u32) -> i32 {
        let sign = (signed & 1) << (bits - 1);
        ((word >> (index * bits) & ((1 << bits) - 1)) ^ sign).wrapping_sub(sign) as i32
    }
    let high = two_way && d.required(&["lo", "hi"])? == 1;
    let signs = u32::from(d.ty_among(&[U32, S32])? == S32) | u32::from(d.ty_among(&[U32, S32])? == S32) << 1;
    let [a, b, c] = d.inputs([B32; 3])?;
    let b = if high { moves::field(d, b, 16, 16) } else { b };
    let formula = match two_way {
        true => scalar(Narrow, |[a, b, c, _], signs| {
            let terms = (0..2).map(|index| part(a as u32, index, 16, signs) * part(b as u32, index, 8, signs >> 1));
            terms.fold(c as i32, i32::wrapping_add) as u64
        }),
        false => lanes!(signs, |a: u32, b: u32, c: i32| -> i32 {
            let term = |index| part(a, index, 8, signs) * part(b, index, 8, signs >> 1);
            c.wrapping_add(term(0) + term(1) + term(2) + term(3))
        }),
    };
    Ok((d.apply(formula.mode(signs), &[a, b, c]), B32))
}
