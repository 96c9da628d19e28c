//! `cvt`.

use super::float::{self, canonical};
use super::formula::{lanes, scalar};
use super::{half, moves};
use crate::code::Class::{Narrow, Wide};
use crate::decode::Type::{self, *};
use crate::decode::{Decoder, Limit, Lowered, Value};
use crate::softfloat::{self, Exact, Format, Rounding};

/// A mode holds a rounding in its low three bits, then an index into this, then flags.
const FORMATS: [(Type, Format); 7] = [
    (F64, softfloat::F64),
    (F32, softfloat::F32),
    (Tf32, softfloat::TF32),
    (Bf16, softfloat::BF16),
    (F16, softfloat::F16),
    (E5m2x2, softfloat::E5M2),
    (E4m3x2, softfloat::E4M3),
];
const RELU: u32 = 1 << 6;
const FINITE: u32 = 1 << 7;
const PAYLOAD: u32 = 1 << 8;

fn format_mode(ty: Type) -> Lowered<u32> {
    let index = FORMATS.iter().position(|&(each, _)| each == ty.half().unwrap_or(ty));
    Ok((index.ok_or(Limit::Instruction)? as u32) << 3)
}

fn format(mode: u32) -> Format {
    FORMATS[mode as usize >> 3 & 7].1
}

pub fn lower(d: &mut Decoder) -> Lowered {
    if d.has("pack") {
        return pack_integers(d);
    }
    let (to, from) = (d.ty()?, d.ty()?);
    let value = match (to.is_integer(), from.is_integer()) {
        (true, true) => between_integers(d, to, from)?,
        (false, true) => from_integer(d, to, from)?,
        (true, false) => to_integer(d, to, from)?,
        (false, false) => between_floats(d, to, from)?,
    };
    let value = moves::extend(d, value, to);
    d.output(value, to)
}

/// The source as a 64-bit integer.
fn wide_integer(d: &mut Decoder, from: Type) -> Lowered<Value> {
    let [a] = d.extended_inputs([from])?;
    moves::resize(d, a, Wide, from.is_signed())
}

/// A type's width and sign, as [`clamp`] reads them.
fn range_mode(ty: Type) -> u32 {
    ty.bits() << 1 | u32::from(ty.is_signed())
}

fn clamp(value: i128, mode: u32) -> u64 {
    let count = 1i128 << (mode >> 1);
    let (least, greatest) = if mode & 1 == 1 { (-count / 2, count / 2 - 1) } else { (0, count - 1) };
    value.clamp(least, greatest) as u64
}

fn between_integers(d: &mut Decoder, to: Type, from: Type) -> Lowered<Value> {
    if !d.has("sat") {
        let [a] = if to.bits() > from.bits() { d.extended_inputs([from])? } else { d.inputs([from])? };
        return moves::resize(d, a, to.class(), from.is_signed());
    }
    let formula = match from {
        U64 => scalar(to.class(), |[a, ..], mode| clamp(a.into(), mode)),
        _ => scalar(to.class(), |[a, ..], mode| clamp((a as i64).into(), mode)),
    };
    let a = wide_integer(d, from)?;
    Ok(d.apply(formula.mode(range_mode(to)), &[a]))
}

fn pack_integers(d: &mut Decoder) -> Lowered {
    d.required(&["sat"])?;
    let kind = d.required(&["u2", "s2", "u4", "s4", "u8", "s8", "u16", "s16"])? as u32;
    d.ty_among(&[S32])?;
    let rest = if d.has("b32") { d.input(3, B32)? } else { d.narrow(0) };
    let formula = scalar(Narrow, |[high, low, rest, _], mode| {
        let bits = mode >> 1;
        let part = |value: u64| clamp((value as i32).into(), mode) & ((1 << bits) - 1);
        part(low) | part(high) << bits | rest << (2 * bits)
    });
    let inputs = [d.input(1, S32)?, d.input(2, S32)?, rest];
    let value = d.apply(formula.mode(4 << (kind / 2) | kind & 1), &inputs);
    d.output(value, B32)
}

/// `.sat` on a result of type `to`.
fn saturate(d: &mut Decoder, to: Type, value: Value) -> Value {
    match to {
        F32 | F64 if d.has("sat") => float::saturated(d, value),
        F16 if d.has("sat") => {
            let widened = half::widen(d, to, value, false);
            let saturated = float::saturated(d, widened);
            half::narrow(d, to, saturated)
        }
        _ => value,
    }
}

fn from_integer(d: &mut Decoder, to: Type, from: Type) -> Lowered<Value> {
    // No integer is subnormal.
    d.ignore(&["ftz"]);
    let rounding = float::rounding(d);
    let common = match (to, from.is_wide(), from.is_signed()) {
        (F64, false, true) => Some(lanes!(|a: i32| -> f64 { a.into() })),
        (F64, false, false) => Some(lanes!(|a: u32| -> f64 { a.into() })),
        _ if rounding != 0 => None,
        (F32, false, true) => Some(lanes!(|a: i32| -> f32 { a as f32 })),
        (F32, false, false) => Some(lanes!(|a: u32| -> f32 { a as f32 })),
        (F32, true, true) => Some(scalar(Narrow, |[a, ..], _| (a as i64 as f32).to_bits().into())),
        (F32, true, false) => Some(scalar(Narrow, |[a, ..], _| (a as f32).to_bits().into())),
        (F64, true, true) => Some(scalar(Wide, |[a, ..], _| (a as i64 as f64).to_bits())),
        (F64, true, false) => Some(scalar(Wide, |[a, ..], _| (a as f64).to_bits())),
        _ => None,
    };
    let value = match common {
        Some(formula) => {
            let inputs = d.extended_inputs([from])?;
            d.apply(formula, &inputs)
        }
        None if matches!(to, F16 | Bf16 | F32 | F64) => {
            let formula = scalar(to.class(), |[a, signed, ..], mode| {
                let negative = signed == 1 && (a as i64) < 0;
                let mantissa = if negative { a.wrapping_neg() } else { a }.into();
                Exact { negative, mantissa, exponent: 0 }.round(format(mode), Rounding::of(mode))
            });
            let inputs = [wide_integer(d, from)?, d.narrow(from.is_signed().into())];
            d.apply(formula.mode(rounding | format_mode(to)?), &inputs)
        }
        None => return Err(Limit::Instruction),
    };
    Ok(saturate(d, to, value))
}

/// An operand as an `f32`, or as an `f64` if it is one.
fn source(d: &mut Decoder, index: usize, from: Type, ftz: bool) -> Lowered<Value> {
    let value = d.input(index, from)?;
    Ok(match from {
        F32 if ftz => float::flushed(d, value),
        F32 | F64 => value,
        F16 | Bf16 => half::widen(d, from, value, false),
        _ => return Err(Limit::Instruction),
    })
}

fn as_double(d: &mut Decoder, value: Value) -> Value {
    if d.graph.class(value) == Wide { value } else { d.apply(lanes!(|a: f32| -> f64 { a.into() }), &[value]) }
}

const TO_WHOLE: [&str; 4] = ["rni", "rzi", "rmi", "rpi"];

fn whole(d: &mut Decoder, value: Value, rounding: usize) -> Value {
    macro_rules! rounded {
        ($method:ident) => {
            match d.graph.class(value) {
                Wide => lanes!(|a: f64| -> u64 { float::propagate(a.$method(), [a]) }),
                _ => lanes!(|a: f32| -> u32 { canonical(a.$method()) }),
            }
        };
    }
    let formula = match rounding {
        0 => rounded!(round_ties_even),
        1 => rounded!(trunc),
        2 => rounded!(floor),
        _ => rounded!(ceil),
    };
    d.apply(formula, &[value])
}

/// What `as i32` gives for numbers, written so that it has vector instructions.
#[inline(always)]
fn truncate(value: f64, nan: i32) -> i32 {
    let above = if value > i32::MIN.into() { value } else { i32::MIN.into() };
    let within: f64 = if above < i32::MAX.into() { above } else { i32::MAX.into() };
    // SAFETY: the comparisons leave a number in range, even for NaN.
    if value.is_nan() { nan } else { unsafe { within.to_int_unchecked() } }
}

fn to_integer(d: &mut Decoder, to: Type, from: Type) -> Lowered<Value> {
    // These conversions always saturate.
    d.ignore(&["sat"]);
    let (ftz, rounding) = (d.has("ftz"), d.required(&TO_WHOLE)?);
    let value = source(d, 1, from, ftz && rounding > 1)?;
    let value = if rounding == 1 { value } else { whole(d, value, rounding) };
    Ok(match (to, from) {
        (S32, F64) => d.apply(lanes!(|a: f64| -> i32 { truncate(a, i32::MIN) }), &[value]),
        (S32, _) => d.apply(lanes!(|a: f32| -> i32 { truncate(a.into(), 0) }), &[value]),
        _ => {
            let formula = scalar(to.class(), |[a, nan, ..], mode| match f64::from_bits(a) {
                a if a.is_nan() => nan,
                a if a < 0.0 => clamp((a as i64).into(), mode),
                a => clamp((a as u64).into(), mode),
            });
            let nan = if from == F64 || to.is_wide() { 1 << (to.bits() - 1) } else { 0 };
            let inputs = [as_double(d, value), d.constant(Wide, nan)];
            d.apply(formula.mode(range_mode(to)), &inputs)
        }
    })
}

fn between_floats(d: &mut Decoder, to: Type, from: Type) -> Lowered<Value> {
    let (ftz, to_whole) = (d.has("ftz"), d.choice(&TO_WHOLE));
    let rounding = d.choice(&["rn", "rz", "rm", "rp", "rna"]).unwrap_or(0) as u32;
    let flags = if d.has("relu") { RELU } else { 0 } | if d.has("satfinite") { FINITE } else { 0 };
    let mode = rounding | format_mode(to)? | flags;
    let pair = match (from, to) {
        (E4m3x2 | E5m2x2, F16x2) => {
            let packed = d.input(1, from)?;
            let formula = scalar(Narrow, |[a, ..], mode| (format(mode).widen(a) as f32).to_bits().into())
                .mode(format_mode(from)?);
            let parts = [0, 8].map(|shift| moves::field(d, packed, shift, 8));
            Some(parts.map(|part| d.apply(formula, &[part])))
        }
        (F16x2 | Bf16x2, E4m3x2 | E5m2x2) => {
            let packed = d.input(1, from)?;
            let parts = [0, 16].map(|shift| moves::field(d, packed, shift, 16));
            Some(parts.map(|part| half::widen(d, from.half().unwrap_or(from), part, false)))
        }
        (F32, F16x2 | Bf16x2 | E4m3x2 | E5m2x2) => Some([source(d, 2, from, ftz)?, source(d, 1, from, ftz)?]),
        (_, F16x2 | Bf16x2 | E4m3x2 | E5m2x2) => return Err(Limit::Instruction),
        _ => None,
    };
    if let Some(pair) = pair {
        let parts = pair.map(|part| narrow(d, part, to.half().unwrap_or(to), mode));
        return Ok(moves::pack(d, &parts, to.bits() / 2)[0]);
    }
    // The GPU does not flush on the way to `.f16`, although the manual says so.
    let mut value = source(d, 1, from, ftz && to != F16)?;
    if let Some(rounding) = to_whole {
        value = whole(d, value, rounding);
    }
    value = match (from, to) {
        (F16, F32) => d.apply(lanes!(|a: f32| -> u32 { canonical(a) }), &[value]),
        (F32 | Bf16, F32) => value,
        (_, F64) => as_double(d, value),
        (F64, F32) => float::flushing_tiny(d, ftz, vec![value], |d, inputs| narrow(d, inputs[0], to, mode)),
        _ => narrow(d, value, to, mode),
    };
    if ftz && to == F32 && from != F64 {
        value = float::flushed(d, value);
    }
    Ok(saturate(d, to, value))
}

/// Rounds an `f32` or `f64` to the mode's format, which is that of `to`.
fn narrow(d: &mut Decoder, value: Value, to: Type, mode: u32) -> Value {
    let plain = mode & (7 | RELU | FINITE) == 0;
    let class = d.graph.class(value);
    match (class, to) {
        (Narrow, F16 | Bf16) if plain => half::narrow(d, to, value),
        (Wide, F32) if plain => d.apply(lanes!(|a: f64| -> f32 { a as f32 }), &[value]),
        (_, Tf32) if Rounding::of(mode) == Rounding::NearestAway => {
            d.apply(scalar(Narrow, tf32_away).mode(mode), &[value])
        }
        _ => {
            let (value, payload) = (as_double(d, value), if class == Wide { PAYLOAD } else { 0 });
            d.apply(scalar(Narrow, round_double).mode(mode | payload), &[value])
        }
    }
}

fn round_double([a, ..]: [u64; 4], mode: u32) -> u64 {
    let (format, value) = (format(mode), f64::from_bits(a));
    let mut bits = format.narrow(value, Rounding::of(mode));
    if value.is_nan() && mode & PAYLOAD != 0 {
        let payload = (a << 12 | 1 << 63) >> (64 - format.fraction_bits);
        bits = (format.sign() * (a >> 63)) | format.infinity() | payload;
    }
    if mode & FINITE != 0 && !value.is_nan() && bits & !format.sign() == format.infinity() {
        bits -= 1;
    }
    if mode & RELU != 0 && bits & format.sign() != 0 {
        bits = 0;
    }
    if format == softfloat::TF32 { bits << 13 } else { bits }
}

/// The GPU does this one with integer instructions, which treat a NaN as they do infinity.
fn tf32_away([a, ..]: [u64; 4], mode: u32) -> u64 {
    let finite = |bits: u64| f32::from_bits(bits as u32).is_finite();
    let rounded = (if finite(a) { a + 0x1000 } else { a }) & !0x1fff;
    if mode & FINITE != 0 && !finite(rounded) { rounded - 0x2000 } else { rounded }
}
