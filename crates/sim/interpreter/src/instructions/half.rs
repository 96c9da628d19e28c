//! Arithmetic on `.f16` and `.bf16`, done in `f32` and rounded to odd there, so that narrowing rounds only once.

use super::float::{self, Extreme};
use super::formula::{lanes, scalar};
use super::moves;
use crate::code::Class::Narrow;
use crate::decode::Type::{self, *};
use crate::decode::{Decoder, Limit, Lowered, Value};

const NAN: u32 = 0x7fff;

/// The difference between the exponent biases of `f32` and `f16`, in an `f32`'s exponent field.
const REBIAS: u32 = (127 - 15) << 23;

#[inline(always)]
pub fn f16_to_f32(half: u32) -> f32 {
    let magnitude = half & 0x7fff;
    let bits = match magnitude {
        ..0x400 => (magnitude as i32 as f32 * (1.0 / (1 << 24) as f32)).to_bits(),
        0x7c00.. => magnitude << 13 | 0x7f80_0000,
        _ => (magnitude << 13) + REBIAS,
    };
    f32::from_bits(bits | (half & 0x8000) << 16)
}

#[inline(always)]
pub fn f32_to_f16(value: f32) -> u32 {
    let bits = value.abs().to_bits();
    // One half has the same last place as an `f16` subnormal, so adding it does the rounding.
    let subnormal = (value.abs() + 0.5).to_bits().wrapping_sub(0.5f32.to_bits());
    let normal = (bits.wrapping_sub(REBIAS).wrapping_add(0xfff + (bits >> 13 & 1)) >> 13).min(0x7c00);
    let magnitude = if bits < REBIAS + (1 << 23) { subnormal } else { normal };
    if value.is_nan() { NAN } else { magnitude | value.to_bits() >> 16 & 0x8000 }
}

#[inline(always)]
pub fn f32_to_bf16(value: f32) -> u32 {
    let bits = value.to_bits();
    if value.is_nan() { NAN } else { bits.wrapping_add(0x7fff + (bits >> 16 & 1)) >> 16 }
}

fn flushed(d: &mut Decoder, ty: Type, value: Value) -> Value {
    let formula = lanes!(exponent, |a: u32| -> u32 { if a & exponent == 0 { a & 0x8000 } else { a } });
    d.apply(formula.mode(if ty == F16 { 0x7c00 } else { 0x7f80 }), &[value])
}

pub fn widen(d: &mut Decoder, ty: Type, value: Value, ftz: bool) -> Value {
    let value = if ftz { flushed(d, ty, value) } else { value };
    let formula =
        if ty == F16 { lanes!(|a: u32| -> f32 { f16_to_f32(a) }) } else { lanes!(|a: u32| -> u32 { a << 16 }) };
    d.apply(formula, &[value])
}

pub fn narrow(d: &mut Decoder, ty: Type, value: Value) -> Value {
    let formula =
        if ty == F16 { lanes!(|a: f32| -> u32 { f32_to_f16(a) }) } else { lanes!(|a: f32| -> u32 { f32_to_bf16(a) }) };
    d.apply(formula, &[value])
}

pub fn lower(d: &mut Decoder, name: &str) -> Lowered {
    let ty = d.ty_among(&[F16, F16x2, Bf16, Bf16x2])?;
    let inputs = match name {
        "fma" => d.inputs([ty; 3])?.to_vec(),
        "add" | "sub" | "mul" | "min" | "max" => d.inputs([ty; 2])?.to_vec(),
        "abs" | "neg" | "ex2" | "tanh" => d.inputs([ty])?.to_vec(),
        _ => return Err(Limit::Instruction),
    };
    d.ignore(&["rn", "approx"]);
    let (ftz, saturates, rectifies) = (d.has("ftz"), d.has("sat"), d.has("relu"));
    let extreme = Extreme::of(d, name);
    let value = moves::per_half(d, ty, &inputs, |d, ty, inputs| {
        let inputs: Vec<_> = inputs.iter().map(|&input| widen(d, ty, input, ftz)).collect();
        let mut value = match (name, float::transcendental(name)) {
            (_, Some(formula)) => d.apply(formula, &inputs),
            ("min" | "max", _) => extreme.apply(d, &inputs),
            ("abs", _) => d.apply(lanes!(|a: f32| -> f32 { a.abs() }), &inputs),
            ("neg", _) => d.apply(lanes!(|a: f32| -> f32 { -a }), &inputs),
            _ => float::directed(d, name, &inputs, float::TO_ODD),
        };
        if saturates {
            value = float::saturated(d, value);
        }
        if ftz && ty == F16 {
            // As for `f32`, a result is tiny if it is so at full precision.
            let formula =
                lanes!(|a: f32| -> f32 { if f32_to_f16(a + a) & 0x7fff < 0x800 { 0f32.copysign(a) } else { a } });
            value = d.apply(formula, &[value]);
        }
        value = narrow(d, ty, value);
        if rectifies {
            value = d.apply(scalar(Narrow, |[a, ..], _| if a & 0x8000 == 0 { a } else { 0 }), &[value]);
        }
        if ftz { flushed(d, ty, value) } else { value }
    });
    d.output(value, ty)
}
