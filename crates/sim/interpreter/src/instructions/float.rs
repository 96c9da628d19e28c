//! Arithmetic on `.f32` and `.f64`.

use super::bits;
use super::formula::{Formula, lanes, scalar};
use crate::code::Class::{Narrow, Predicate, Wide};
use crate::decode::{Decoder, Limit, Lowered, Type, Value, require};
use crate::softfloat::{self, Rounding};

/// What every `.f32` operation gives for NaN.
pub const NAN_32: u32 = 0x7fff_ffff;

/// What an `.f64` operation gives when it makes a NaN from numbers.
pub const NAN_64: u64 = 0xfff8_0000_0000_0000;
const QUIET_64: u64 = 1 << 51;
const SIGN_32: u32 = 1 << 31;

/// The mode of [`directed_fma`] that sets the last bit of an inexact result, which then can be rounded again safely.
pub const TO_ODD: u32 = 4;

#[inline(always)]
pub fn flush(value: f32) -> f32 {
    let bits = value.to_bits();
    f32::from_bits(if bits & 0x7f80_0000 == 0 { bits & SIGN_32 } else { bits })
}

#[inline(always)]
pub fn canonical(value: f32) -> u32 {
    if value.is_nan() { NAN_32 } else { value.to_bits() }
}

/// `.ftz` decides before a result is rounded to a subnormal's precision, which could carry it up to the least normal
/// number. Working out twice the result as well shows that case.
#[inline(always)]
fn unless_tiny(value: f32, doubled: f32) -> f32 {
    if doubled.abs() < 2.0 * f32::MIN_POSITIVE { 0f32.copysign(value) } else { value }
}

/// An `.f64` result. A NaN among the inputs is passed on, the first here taking precedence.
#[inline(always)]
pub fn propagate<const N: usize>(result: f64, inputs: [f64; N]) -> u64 {
    let mut bits = if result.is_nan() { NAN_64 } else { result.to_bits() };
    let mut index = N;
    while index > 0 {
        index -= 1;
        bits = if inputs[index].is_nan() { inputs[index].to_bits() | QUIET_64 } else { bits };
    }
    bits
}

pub fn flushed(d: &mut Decoder, value: Value) -> Value {
    match d.known(value) {
        Some(bits) => d.narrow(canonical(flush(f32::from_bits(bits as u32)))),
        None => d.apply(lanes!(|a: f32| -> u32 { canonical(flush(a)) }), &[value]),
    }
}

pub fn saturated(d: &mut Decoder, value: Value) -> Value {
    let formula = match d.graph.class(value) {
        Wide => {
            scalar(Wide, |[a, ..], _| Some(f64::from_bits(a)).filter(|&a| a > 0.0).map_or(0, |a| a.min(1.0).to_bits()))
        }
        _ => lanes!(|a: f32| -> f32 {
            let positive = if a > 0.0 { a } else { 0.0 };
            if positive < 1.0 { positive } else { 1.0 }
        }),
    };
    d.apply(formula, &[value])
}

pub fn rounding(d: &mut Decoder) -> u32 {
    d.choice(&["rn", "rz", "rm", "rp"]).unwrap_or(0) as u32
}

pub fn lower(d: &mut Decoder, name: &str) -> Lowered {
    let ty = d.ty()?;
    let count = match name {
        "fma" | "mad" => 3,
        "min" | "max" if d.operands.len() == 4 => 3,
        "add" | "sub" | "mul" | "div" | "min" | "max" | "copysign" => 2,
        _ => 1,
    };
    require(d.operands.len() == count + 1)?;
    let inputs = (1..=count).map(|index| d.input(index, ty)).collect::<Lowered<Vec<_>>>()?;
    let mut value = match (name, ty) {
        ("testp", _) => return classify(d, ty, inputs[0]),
        ("copysign", _) => {
            let length = [d.narrow(0), d.narrow(ty.bits() - 1)];
            d.apply(bits::insertion(ty.class()), &[inputs[1], inputs[0], length[0], length[1]])
        }
        (_, Type::F32) => single(d, name, &inputs)?,
        _ => double(d, name, &inputs)?,
    };
    if ty == Type::F32 && d.has("sat") {
        value = saturated(d, value);
    }
    d.output(value, ty)
}

fn classify(d: &mut Decoder, ty: Type, value: Value) -> Lowered {
    // Bits stand for zero, subnormal, normal, infinite and NaN. PTX counts zero as normal.
    let test = d.required(&["finite", "infinite", "number", "notanumber", "normal", "subnormal"])?;
    let wanted = d.narrow([0b00111, 0b01000, 0b01111, 0b10000, 0b00101, 0b00010][test]);
    let formula = scalar(Predicate, |[a, wanted, ..], bits| {
        use std::num::FpCategory::*;
        let category = if bits == 32 { f32::from_bits(a as u32).classify() } else { f64::from_bits(a).classify() };
        let bit = [Zero, Subnormal, Normal, Infinite, Nan].iter().position(|&each| each == category);
        bit.map_or(0, |bit| wanted >> bit & 1)
    });
    let result = d.apply(formula.mode(ty.bits()), &[value, wanted]);
    d.output(result, Type::Pred)
}

/// A formula on `f32`s, in one build with `.ftz` and one without: fast-math code has it on every instruction.
macro_rules! either {
    ($ftz:expr, |$($input:ident),+| $body:expr $(, doubled $doubled:expr)?) => {
        match $ftz {
            true => lanes!(|$($input: f32),+| -> u32 {
                $(let $input = flush($input);)+
                let value = $body;
                $(let value = unless_tiny(value, $doubled);)?
                canonical(flush(value))
            }),
            false => lanes!(|$($input: f32),+| -> u32 { canonical($body) }),
        }
    };
}

fn single(d: &mut Decoder, name: &str, inputs: &[Value]) -> Lowered<Value> {
    let (ftz, mode) = (d.has("ftz"), rounding(d));
    let approximate = d.has("approx");
    let formula = match name {
        "add" if mode == 0 => either!(ftz, |a, b| a + b),
        "sub" if mode == 0 => either!(ftz, |a, b| a - b),
        "mul" if mode == 0 => either!(ftz, |a, b| a * b, doubled(a + a) * b),
        "fma" | "mad" if mode == 0 => either!(ftz, |a, b, c| a.mul_add(b, c), doubled(a + a).mul_add(b, c + c)),
        // The hardware multiplies by a reciprocal, which for a huge divisor it flushes.
        "div" if approximate => {
            either!(ftz, |a, b| if b.abs() > 8.507059e37 { a * (0.0 / b.signum()) } else { a / b })
        }
        "div" if d.has("full") || mode == 0 => either!(ftz, |a, b| a / b, doubled(a + a) / b),
        // Given a plain square root, the optimiser keeps the processor's NaN in place of the canonical one.
        "sqrt" if mode == 0 => either!(ftz, |a| if a < 0.0 { f32::NAN } else { a.abs().sqrt().copysign(a) }),
        "rcp" if mode == 0 => either!(ftz, |a| 1.0 / a),
        "rsqrt" => either!(ftz, |a| 1.0 / a.sqrt()),
        "ex2" => either!(ftz, |a| power_of_two(a)),
        "abs" => either!(ftz, |a| a.abs()),
        "neg" => either!(ftz, |a| -a),
        _ => return uncommon_single(d, name, inputs, ftz, mode),
    };
    Ok(d.apply(formula, inputs))
}

/// The forms that have no build of their own for `.ftz`.
fn uncommon_single(d: &mut Decoder, name: &str, inputs: &[Value], ftz: bool, mode: u32) -> Lowered<Value> {
    // The sign of a NaN matters to `.xorsign`.
    let flush = lanes!(|a: f32| -> f32 { flush(a) });
    let inputs: Vec<_> = inputs.iter().map(|&input| if ftz { d.apply(flush, &[input]) } else { input }).collect();
    let quotient =
        scalar(Narrow, |[a, b, ..], mode| softfloat::divide(wide(a), wide(b), softfloat::F32, Rounding::of(mode)));
    let root = scalar(Narrow, |[a, ..], mode| softfloat::square_root(wide(a), softfloat::F32, Rounding::of(mode)));
    let value = match name {
        "min" | "max" => return Ok(Extreme::of(d, name).apply(d, &inputs)),
        "add" | "sub" => directed(d, name, &inputs, mode),
        "mul" | "fma" | "mad" => flushing_tiny(d, ftz, inputs, |d, inputs| directed(d, name, inputs, mode)),
        "div" | "rcp" => {
            let inputs = if name == "rcp" { vec![d.narrow(1f32.to_bits()), inputs[0]] } else { inputs };
            flushing_tiny(d, ftz, inputs, |d, inputs| d.apply(quotient.mode(mode), inputs))
        }
        "sqrt" => d.apply(root.mode(mode), &inputs),
        _ => d.apply(transcendental(name).ok_or(Limit::Instruction)?, &inputs),
    };
    Ok(if ftz { flushed(d, value) } else { value })
}

pub fn doubled(d: &mut Decoder, value: Value) -> Value {
    let formula = if d.graph.class(value) == Wide {
        lanes!(|a: f64| -> f64 { a + a })
    } else {
        lanes!(|a: f32| -> f32 { a + a })
    };
    d.apply(formula, &[value])
}

/// [`unless_tiny`] for an `f32` result that doubles when its first and third inputs do.
pub fn flushing_tiny(
    d: &mut Decoder,
    ftz: bool,
    mut inputs: Vec<Value>,
    compute: impl Fn(&mut Decoder, &[Value]) -> Value,
) -> Value {
    let value = compute(d, &inputs);
    if !ftz {
        return value;
    }
    inputs.iter_mut().step_by(2).for_each(|input| *input = doubled(d, *input));
    let twice = compute(d, &inputs);
    d.apply(lanes!(|value: f32, twice: f32| -> f32 { unless_tiny(value, twice) }), &[value, twice])
}

fn wide(bits: u64) -> f64 {
    f32::from_bits(bits as u32).into()
}

pub fn transcendental(name: &str) -> Option<Formula> {
    macro_rules! function {
        ($function:path) => {
            scalar(Narrow, |[a, ..], _| canonical($function(f32::from_bits(a as u32))).into())
        };
    }
    Some(match name {
        "sin" => function!(f32::sin),
        "cos" => function!(f32::cos),
        "lg2" => function!(f32::log2),
        "ex2" => function!(power_of_two),
        "tanh" => function!(f32::tanh),
        _ => return None,
    })
}

/// `expf` ends in this, so it is worth having without a call for each lane. It is good to about an ulp.
#[inline(always)]
fn power_of_two(x: f32) -> f32 {
    const WHOLE: f32 = (3 << 22) as f32;
    let x = x.clamp(-160.0, 160.0);
    let whole = (x + WHOLE).to_bits().wrapping_sub(WHOLE.to_bits()) as i32;
    let t = (x - whole as f32) * std::f32::consts::LN_2;
    let tail = 1.0 / 24.0 + t * (1.0 / 120.0 + t * (1.0 / 720.0 + t * (1.0 / 5040.0)));
    let fraction = 1.0 + (t + t * t * (0.5 + t * (1.0 / 6.0 + t * tail)));
    // Two factors reach the subnormals and infinity, which one could not.
    let scale = |exponent: i32| f32::from_bits((exponent.wrapping_add(127) as u32) << 23);
    fraction * scale(whole >> 1) * scale(whole - (whole >> 1))
}

/// `add`, `sub`, `mul` or `fma` on `f32`s, in a mode other than to nearest.
pub fn directed(d: &mut Decoder, name: &str, inputs: &[Value], mode: u32) -> Value {
    // The zero that leaves a product's own zero as it is.
    let neutral = if Rounding::of(mode) == Rounding::Down { 0 } else { SIGN_32 };
    let inputs = match name {
        "add" => [inputs[1], d.narrow(1f32.to_bits()), inputs[0]],
        "sub" => [inputs[1], d.narrow((-1f32).to_bits()), inputs[0]],
        "mul" => [inputs[0], inputs[1], d.narrow(neutral)],
        _ => [inputs[0], inputs[1], inputs[2]],
    };
    d.apply(lanes!(mode, |a: f32, b: f32, c: f32| -> u32 { directed_fma(a, b, c, mode) }).mode(mode), &inputs)
}

/// `expf` and `roundf` use these modes too. A double holds the product exactly, and the sum's error can be recovered.
#[inline(always)]
fn directed_fma(a: f32, b: f32, c: f32, mode: u32) -> u32 {
    let (product, addend) = (f64::from(a) * f64::from(b), f64::from(c));
    let sum = product + addend;
    let added = sum - product;
    let error = (product - (sum - added)) + (addend - added);
    let nearest = sum as f32;
    let shortfall = (sum - f64::from(nearest) + error) * 1f64.copysign(sum);
    let truncated = nearest.to_bits().wrapping_sub((shortfall < 0.0).into());
    let inexact = u32::from(shortfall.abs() > 0.0);
    let (down, up) = (u32::from(mode == Rounding::Down as u32), u32::from(mode == Rounding::Up as u32));
    let outward = if truncated >> 31 == 1 { down } else { up };
    let rounded = truncated.wrapping_add(inexact & outward) | inexact & u32::from(mode == TO_ODD);
    let cancelled = if sum == 0.0 { (a.to_bits() ^ b.to_bits() | c.to_bits()) & down << 31 } else { 0 };
    if nearest.is_nan() { NAN_32 } else { rounded | cancelled }
}

/// `min` or `max` on `f32`s.
#[derive(Clone, Copy)]
pub struct Extreme {
    greatest: bool,
    keeps_nan: bool,
    magnitudes: bool,
    xor_sign: bool,
}

impl Extreme {
    pub fn of(d: &mut Decoder, name: &str) -> Self {
        Self { greatest: name == "max", keeps_nan: d.has("NaN"), magnitudes: d.has("abs"), xor_sign: d.has("xorsign") }
    }

    pub fn apply(self, d: &mut Decoder, inputs: &[Value]) -> Value {
        let formula = lanes!(mode, |a: f32, b: f32| -> u32 {
            // As integers in this form, floats are in order, with the negative zero below the positive one.
            let rank = |value: f32| value.to_bits() as i32 ^ ((value.to_bits() as i32 >> 31) as u32 >> 1) as i32;
            let first = (rank(a) < rank(b)) ^ (mode & 1 == 1);
            let chosen = if (first | b.is_nan()) & !a.is_nan() { a } else { b };
            if (mode & 2 != 0) & (a.is_nan() | b.is_nan()) { NAN_32 } else { canonical(chosen) }
        });
        let formula = formula.mode(u32::from(self.greatest) | u32::from(self.keeps_nan) << 1);
        let kept = d.narrow(!SIGN_32);
        let mut each = inputs.to_vec();
        if self.magnitudes {
            each.iter_mut().for_each(|input| *input = d.apply(bits::boolean("and", Narrow), &[*input, kept]));
        }
        let value = each[1..].iter().fold(each[0], |value, &input| d.apply(formula, &[value, input]));
        let xor_sign =
            |[value, a, b, _]: [u64; 4], _| if value == NAN_32.into() { value } else { value | (a ^ b) & 1 << 31 };
        if self.xor_sign { d.apply(scalar(Narrow, xor_sign), &[value, inputs[0], inputs[1]]) } else { value }
    }
}

fn double(d: &mut Decoder, name: &str, inputs: &[Value]) -> Lowered<Value> {
    /// An operation in a mode other than to nearest, with the inputs in their order of precedence as NaNs.
    macro_rules! exact {
        (|$($input:ident),+| $function:ident($($argument:expr),+), $precedence:expr) => {
            scalar(Wide, |[$($input,)+ ..], mode| {
                $(let $input = f64::from_bits($input);)+
                let result = softfloat::$function($($argument,)+ softfloat::F64, Rounding::of(mode));
                propagate(f64::from_bits(result), $precedence)
            })
        };
    }
    let mode = rounding(d);
    let coarse = matches!(name, "rcp" | "rsqrt") && d.has("approx") && d.has("ftz");
    let formula = match (name, mode) {
        ("rcp", _) if coarse => scalar(Wide, |[a, ..], _| upper_word(a, f64::recip)),
        ("rsqrt", _) if coarse => scalar(Wide, |[a, ..], _| upper_word(a, |a| a.sqrt().recip())),
        ("rsqrt", _) => lanes!(|a: f64| -> u64 { propagate(1.0 / a.sqrt(), [a]) }),
        ("add", 0) => lanes!(|a: f64, b: f64| -> u64 { propagate(a + b, [b, a]) }),
        ("sub", 0) => lanes!(|a: f64, b: f64| -> u64 { propagate(a - b, [b, a]) }),
        ("mul", 0) => lanes!(|a: f64, b: f64| -> u64 { propagate(a * b, [b, a]) }),
        ("fma" | "mad", 0) => lanes!(|a: f64, b: f64, c: f64| -> u64 { propagate(a.mul_add(b, c), [b, c, a]) }),
        ("div", 0) => lanes!(|a: f64, b: f64| -> u64 { propagate(a / b, [a, b]) }),
        ("rcp", 0) => lanes!(|a: f64| -> u64 { propagate(1.0 / a, [a]) }),
        ("sqrt", 0) => lanes!(|a: f64| -> u64 { propagate(a.sqrt(), [a]) }),
        ("add", _) => exact!(|a, b| fma(b, 1.0, a), [b, a]),
        ("sub", _) => exact!(|a, b| fma(b, -1.0, a), [b, a]),
        ("mul", _) => exact!(|a, b| fma(a, b, 0f64.copysign(a * b)), [b, a]),
        ("fma" | "mad", _) => exact!(|a, b, c| fma(a, b, c), [b, c, a]),
        ("div", _) => exact!(|a, b| divide(a, b), [a, b]),
        ("rcp", _) => exact!(|a| divide(1.0, a), [a]),
        ("sqrt", _) => exact!(|a| square_root(a), [a]),
        ("abs", _) => lanes!(|a: f64| -> u64 { propagate(a.abs(), [a]) }),
        ("neg", _) => lanes!(|a: f64| -> u64 { propagate(-a, [a]) }),
        ("min" | "max", _) if inputs.len() == 2 => {
            let formula = lanes!(greatest, |a: f64, b: f64| -> u64 {
                let rank = |value: f64| value.to_bits() as i64 ^ ((value.to_bits() as i64 >> 63) as u64 >> 1) as i64;
                let first = (rank(a) < rank(b)) ^ (greatest == 1);
                let chosen = if (first | b.is_nan()) & !a.is_nan() { a } else { b };
                propagate(chosen, [chosen])
            });
            return Ok(d.apply(formula.mode((name == "max").into()), inputs));
        }
        _ => return Err(Limit::Instruction),
    };
    Ok(d.apply(formula.mode(mode), inputs))
}

/// The `.approx.ftz.f64` instructions read and write only the upper word.
fn upper_word(bits: u64, function: fn(f64) -> f64) -> u64 {
    let flush = |value: f64| if value.is_subnormal() { 0f64.copysign(value) } else { value };
    let result = flush(function(flush(f64::from_bits(bits >> 32 << 32))));
    if result.is_nan() { u64::from(NAN_32) << 32 } else { result.to_bits() >> 32 << 32 }
}
