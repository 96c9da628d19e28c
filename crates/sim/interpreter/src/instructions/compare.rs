//! Comparison and selection.

use super::formula::lanes;
use super::{bits, control, float, half, moves};
use crate::code::{Class, Op, Step};
use crate::decode::Type::{self, *};
use crate::decode::{Decoder, Kind, Limit, Lowered, Value, require};
use crate::machine::{Context, Warp};
use crate::vectors::{Handlers, Isa, lanes_where, vectorised};

/// A comparison that is common enough in front of a branch to be worth fusing with it.
macro_rules! branching {
    ($type:ty, $operator:tt) => {{
        #[inline(always)]
        fn branch<I: Isa>(warp: &mut Warp, op: &Op, context: &mut Context) -> Step {
            let (a, b) = (warp.registers.lanes::<$type>(op.slots[0]), warp.registers.lanes::<$type>(op.slots[1]));
            let condition = lanes_where!(|lane| a[lane] $operator b[lane]);
            control::take(warp, op, context, condition)
        }
        static FUSED: Handlers = vectorised!(branch::<I>);
        lanes!(|a: $type, b: $type| -> bool { a $operator b }).kind(Kind::Test(&FUSED))
    }};
}

#[derive(Clone, Copy)]
enum Test {
    Equal,
    Less,
    LessOrEqual,
    /// Neither is NaN, and they differ.
    Differ,
    /// Neither is NaN.
    Ordered,
}

#[derive(Clone, Copy)]
pub struct Comparison {
    test: Test,
    swapped: bool,
    negated: bool,
}

impl Comparison {
    fn named(word: &str) -> Option<Self> {
        let (test, swapped, negated) = match word {
            "eq" => (Test::Equal, false, false),
            "neu" => (Test::Equal, false, true),
            "ne" => (Test::Differ, false, false),
            "equ" => (Test::Differ, false, true),
            "lt" | "lo" => (Test::Less, false, false),
            "gt" | "hi" => (Test::Less, true, false),
            "geu" => (Test::Less, false, true),
            "leu" => (Test::Less, true, true),
            "le" | "ls" => (Test::LessOrEqual, false, false),
            "ge" | "hs" => (Test::LessOrEqual, true, false),
            "gtu" => (Test::LessOrEqual, false, true),
            "ltu" => (Test::LessOrEqual, true, true),
            "num" => (Test::Ordered, false, false),
            "nan" => (Test::Ordered, false, true),
            _ => return None,
        };
        Some(Self { test, swapped, negated })
    }

    /// `ty` is not a pair.
    fn apply(self, d: &mut Decoder, ty: Type, inputs: [Value; 2], ftz: bool) -> Value {
        let Self { mut test, mut swapped, mut negated } = self;
        match test {
            Test::Differ if !ty.is_float() => (test, negated) = (Test::Equal, !negated),
            Test::LessOrEqual if !ty.is_float() => (test, swapped, negated) = (Test::Less, !swapped, !negated),
            _ => {}
        }
        let [a, b] = inputs.map(|input| match ty {
            F16 | Bf16 => half::widen(d, ty, input, ftz),
            F32 if ftz => float::flushed(d, input),
            _ => moves::extend(d, input, ty),
        });
        macro_rules! floats {
            ($float:ty) => {
                match test {
                    Test::Equal => lanes!(|a: $float, b: $float| -> bool { a == b }),
                    Test::Less => lanes!(|a: $float, b: $float| -> bool { a < b }),
                    Test::LessOrEqual => lanes!(|a: $float, b: $float| -> bool { a <= b }),
                    Test::Differ => lanes!(|a: $float, b: $float| -> bool { (a < b) | (a > b) }),
                    Test::Ordered => lanes!(|a: $float, b: $float| -> bool { !(a.is_nan() | b.is_nan()) }),
                }
            };
        }
        let formula = match (ty.is_float(), ty.is_wide(), test, ty.is_signed()) {
            (true, false, ..) => floats!(f32),
            (true, true, ..) => floats!(f64),
            (false, false, Test::Equal, _) => branching!(u32, ==),
            (false, false, _, false) => branching!(u32, <),
            (false, false, _, true) => branching!(i32, <),
            (false, true, Test::Equal, _) => branching!(u64, ==),
            (false, true, _, false) => lanes!(|a: u64, b: u64| -> bool { a < b }),
            (false, true, _, true) => lanes!(|a: i64, b: i64| -> bool { a < b }),
        };
        d.apply(formula.mode(if negated { u32::MAX } else { 0 }), &if swapped { [b, a] } else { [a, b] })
    }
}

pub fn is_not_zero(d: &mut Decoder, value: Value) -> Value {
    let zero = d.narrow(0);
    Comparison { test: Test::Differ, swapped: false, negated: false }.apply(d, B32, [value, zero], false)
}

pub fn lower(d: &mut Decoder, name: &str) -> Lowered {
    let ftz = d.has("ftz");
    let ty = d.ty()?;
    let value = match name {
        "setp" => return set_predicates(d, ty, ftz),
        "set" => set(d, ty, ftz)?,
        "selp" => {
            let [set, clear, predicate] = d.inputs([ty, ty, Pred])?;
            moves::select(d, predicate, set, clear)
        }
        _ => {
            let by = d.ty_among(&[S32, F32])?;
            let ([set, clear, sign], zero) = (d.inputs([ty, ty, by])?, d.narrow(0));
            let at_least = Comparison { test: Test::LessOrEqual, swapped: true, negated: false };
            let predicate = at_least.apply(d, by, [sign, zero], ftz);
            moves::select(d, predicate, set, clear)
        }
    };
    d.output(value, ty)
}

/// The two results that `setp` can give: those for a pair's halves, or else a comparison and its opposite.
fn outcomes(d: &mut Decoder, ty: Type, ftz: bool) -> Lowered<[Value; 2]> {
    let comparison = d.take(Comparison::named).ok_or(Limit::Instruction)?;
    require(ty.is_integer() || matches!(ty, F16 | Bf16 | F16x2 | Bf16x2 | F32 | F64))?;
    let inputs = [d.input(1, ty)?, d.input(2, ty)?];
    let outcomes = match ty.half() {
        Some(half) => [0, 16].map(|shift| {
            let halves = inputs.map(|input| moves::field(d, input, shift, 16));
            comparison.apply(d, half, halves, ftz)
        }),
        None => {
            let outcome = comparison.apply(d, ty, inputs, ftz);
            // An unused opposite would keep the outcome from being written straight to its register.
            [outcome, if d.output_names()?.1.is_some() { moves::not(d, outcome) } else { outcome }]
        }
    };
    const COMBINATIONS: [&str; 3] = ["and", "or", "xor"];
    let Some(combination) = d.choice(&COMBINATIONS) else { return Ok(outcomes) };
    let other = d.input(3, Pred)?;
    Ok(outcomes.map(|outcome| d.apply(bits::boolean(COMBINATIONS[combination], Class::Predicate), &[outcome, other])))
}

fn set_predicates(d: &mut Decoder, ty: Type, ftz: bool) -> Lowered {
    let [first, second] = outcomes(d, ty, ftz)?;
    let (target, other) = d.output_names()?;
    d.assign(target, first, Pred)?;
    other.map_or(Ok(()), |other| d.assign(other, second, Pred))
}

fn set(d: &mut Decoder, result: Type, ftz: bool) -> Lowered<Value> {
    let ty = d.ty()?;
    let truth = match result {
        F32 => 1f32.to_bits(),
        F16 | F16x2 => 0x3c00,
        Bf16 | Bf16x2 => 0x3f80,
        U16 | S16 | U32 | S32 => u32::MAX,
        _ => return Err(Limit::Instruction),
    };
    let (truth, zero) = (d.narrow(truth), d.narrow(0));
    let values = outcomes(d, ty, ftz)?.map(|outcome| moves::select(d, outcome, truth, zero));
    Ok(if ty.half().is_some() { moves::pack(d, &values, 16)[0] } else { values[0] })
}
