//! The video instructions, which CUDA's SIMD intrinsics and some of CUB's inline assembly use.

use super::formula::scalar;
use crate::code::Class::Narrow;
use crate::decode::Type::{B32, S32, U32};
use crate::decode::{Binding, Decoder, Limit, Lowered, Value, require};

const OPERATIONS: [&str; 9] = ["vadd", "vsub", "vavrg", "vabsdiff", "vmin", "vmax", "vshl", "vshr", "vset"];
const COMPARISONS: [&str; 6] = ["lt", "eq", "le", "gt", "ne", "ge"];

/// An instruction's modifiers, which travel in the op's mode a nibble each.
#[derive(Clone, Copy)]
struct Form {
    operation: u32,
    /// Whether the result, `a` and `b` are signed, from bit 0 up. Bit 3 is `.sat`.
    signs: u32,
    parts: u32,
    /// For `vset`, which of less, equal and greater are true. For a shift, whether it wraps.
    detail: u32,
    /// 0 for none, then `.add`, `.min` and `.max`.
    secondary: u32,
    /// The parts of the result that are computed.
    mask: u32,
}

impl Form {
    fn pack(self) -> u32 {
        let nibbles = [self.operation, self.signs, self.parts, self.detail, self.secondary, self.mask];
        nibbles.iter().rev().fold(0, |mode, nibble| mode << 4 | nibble)
    }

    fn unpack(mode: u32) -> Self {
        let [operation, signs, parts, detail, secondary, mask] = std::array::from_fn(|index| mode >> (4 * index) & 15);
        Self { operation, signs, parts, detail, secondary, mask }
    }

    /// The result for one part, saturated to `bits` bits if the instruction says so.
    fn compute(self, a: i64, b: i64, bits: u32) -> i64 {
        let amount = if self.detail == 1 { b & 31 } else { b.clamp(0, 32) };
        let value = match OPERATIONS[self.operation as usize] {
            "vadd" => a + b,
            "vsub" => a - b,
            "vavrg" => (a + b + i64::from(a + b >= 0)) >> 1,
            "vabsdiff" => (a - b).abs(),
            "vmin" => a.min(b),
            "vmax" => a.max(b),
            // The intermediate result has 34 bits.
            "vshl" => a << amount << 30 >> 30,
            "vshr" => a >> amount,
            _ => (self.detail >> (a.cmp(&b) as i32 + 1) & 1).into(),
        };
        match self.signs & 9 {
            9 => value.clamp(-1 << (bits - 1), (1 << (bits - 1)) - 1),
            8 => value.clamp(0, (1 << bits) - 1),
            _ => value,
        }
    }
}

fn part(word: u64, index: u64, bits: u32, signed: u32) -> i64 {
    let top = word << (64 - bits - index as u32 * bits);
    if signed & 1 == 1 { top as i64 >> (64 - bits) } else { (top >> (64 - bits)) as i64 }
}

/// A register, and the `.b1` or `.h10` after its name: the width that the letter stands for, and the digits.
fn selected<'a>(d: &mut Decoder<'a>, index: usize) -> Lowered<(Value, Option<(u32, &'a str)>)> {
    let Some((name, selector)) = d.source[d.operand(index)?.span].split_once('.') else {
        return Ok((d.input(index, B32)?, None));
    };
    let bits = if selector.starts_with('b') { 8 } else { 16 };
    match (d.names.find(name), selector.strip_prefix(['b', 'h'])) {
        (Some(Binding::Register(value)), Some(digits)) if d.graph.class(value) == Narrow => {
            Ok((value, Some((bits, digits))))
        }
        _ => Err(Limit::Instruction),
    }
}

pub fn lower(d: &mut Decoder, name: &str) -> Lowered {
    let (stem, parts) = match name.split_at(name.len() - 1) {
        (stem, "2") => (stem, 2),
        (stem, "4") => (stem, 4),
        _ => (name, 1),
    };
    let operation = OPERATIONS.iter().position(|&each| each == stem).ok_or(Limit::Instruction)? as u32;
    let mut signs = u32::from(d.has("sat")) << 3;
    for bit in u32::from(stem == "vset")..3 {
        signs |= u32::from(d.ty_among(&[U32, S32])? == S32) << bit;
    }
    let detail = match stem {
        "vset" => d.required(&COMPARISONS)? + 1,
        "vshl" | "vshr" => d.required(&["clamp", "wrap"])?,
        _ => 0,
    } as u32;
    let secondary = d.choice(&["add", "min", "max"]).map_or(0, |index| index as u32 + 1);
    let [(_, written), (a, from_a), (b, from_b)] = [selected(d, 0)?, selected(d, 1)?, selected(d, 2)?];
    let c = if d.operands.len() > 3 { d.input(3, B32)? } else { d.narrow(0) };
    let mut form = Form { operation, signs, parts, detail, secondary, mask: 15 };
    let number = |digits: &str, limit: u32| {
        let valid =
            digits.len() <= 4 && digits.chars().all(|digit| digit.to_digit(10).is_some_and(|digit| digit < limit));
        u32::from_str_radix(digits, 16).ok().filter(|_| valid).ok_or(Limit::Instruction)
    };
    let (formula, selectors) = if parts == 1 {
        // On these two, which no compiler emits, an H100 and the manual disagree.
        require(written != Some((16, "1")) && (stem != "vadd" || signs & 9 != 8))?;
        let mut selectors = 0;
        for (bits, digits) in [from_b, from_a, written].map(|selector| selector.unwrap_or((32, "0"))) {
            selectors = selectors << 8 | bits | number(digits, 32 / bits)? & 3;
        }
        (scalar(Narrow, whole), selectors)
    } else {
        if let Some((_, digits)) = written {
            number(digits, parts)?;
            form.mask = digits.bytes().fold(0, |mask, digit| mask | 1 << (digit - b'0'));
        }
        let [own_a, own_b] = if parts == 2 { ["10", "32"] } else { ["3210", "7654"] };
        let pick = |selector: Option<(u32, &str)>, own| number(selector.map_or(own, |(_, digits)| digits), 2 * parts);
        (scalar(Narrow, packed), pick(from_a, own_a)? | pick(from_b, own_b)? << 16)
    };
    let selectors = d.narrow(selectors);
    let value = d.apply(formula.mode(form.pack()), &[a, b, c, selectors]);
    d.assign(d.output_names()?.0.split('.').next().unwrap_or_default(), value, B32)
}

/// Each byte of `selectors` is a width plus an index: for the result, `a` and `b`.
fn whole([a, b, c, selectors]: [u64; 4], mode: u32) -> u64 {
    let form = Form::unpack(mode);
    let [(bits, index), from_a, from_b] =
        [0, 8, 16].map(|shift| ((selectors >> shift) as u32 & 0xfc, selectors >> shift & 3));
    let (a, b) = (part(a, from_a.1, from_a.0, form.signs >> 1), part(b, from_b.1, from_b.0, form.signs >> 2));
    let (value, other) = (form.compute(a, b, bits), part(c, 0, 32, form.signs));
    let value = [value, value + other, value.min(other), value.max(other)][form.secondary as usize] as u64;
    let field = ((1 << bits) - 1) << (index as u32 * bits);
    c & !field | value << (index as u32 * bits) & field
}

/// Each nibble of `selectors` picks a part of `a` and `b` together: four for the first input, then four for the second.
fn packed([a, b, c, selectors]: [u64; 4], mode: u32) -> u64 {
    let form = Form::unpack(mode);
    let bits = 32 / form.parts;
    (0..form.parts).filter(|index| form.mask >> index & 1 == 1).fold(c, |result, index| {
        let input =
            |which: u32| part(a | b << 32, selectors >> (16 * which + 4 * index) & 15, bits, form.signs >> (1 + which));
        let (value, field) = (form.compute(input(0), input(1), bits) as u64, ((1 << bits) - 1) << (index * bits));
        if form.secondary == 0 { result & !field | value << (index * bits) & field } else { result.wrapping_add(value) }
    })
}
