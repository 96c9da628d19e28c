//! The numbers that a register can hold, and what an instruction makes of them.

use crate::ir::code::{Instruction, Name, Operand};

/// The register's bits are those of some number from `low` to `high`, plus the address of `root` if it has one. The
/// numbers fit the register as signed ones.
#[derive(Clone, Debug, PartialEq)]
pub struct Interval {
    pub root: Option<Name>,
    pub low: i128,
    pub high: i128,
}

/// An integer type.
#[derive(Clone, Copy)]
pub struct Type {
    bits: u32,
    is_signed: bool,
}

impl Type {
    pub fn all_of(instruction: &Instruction) -> impl Iterator<Item = Self> {
        instruction.modifiers().filter_map(|name| {
            let bits =
                name.strip_prefix(['b', 'u', 's'])?.parse().ok().filter(|bits| [8, 16, 32, 64].contains(bits))?;
            Some(Self { bits, is_signed: name.starts_with('s') })
        })
    }

    fn whole(self) -> Interval {
        let low = if self.is_signed { -(1 << (self.bits - 1)) } else { 0 };
        Interval::new(low, low + (1 << self.bits) - 1)
    }

    /// The numbers that an instruction of this type takes a register for. Nothing is known of one that has none.
    pub fn read(self, held: Option<Interval>) -> Interval {
        let whole = self.whole();
        match held.filter(|it| it.root.is_none()) {
            Some(it) if it.is_within(&whole) => it,
            Some(it) if it.low == it.high => Interval::of((it.low - whole.low).rem_euclid(1 << self.bits) + whole.low),
            _ => whole,
        }
    }
}

impl Interval {
    pub fn new(low: i128, high: i128) -> Self {
        Self { root: None, low, high }
    }

    pub fn of(number: i128) -> Self {
        Self::new(number, number)
    }

    fn around(numbers: [i128; 4]) -> Option<Self> {
        Some(Self::new(numbers.into_iter().min()?, numbers.into_iter().max()?))
    }

    fn is_within(&self, other: &Self) -> bool {
        other.low <= self.low && self.high <= other.high
    }

    /// Nothing if the numbers would wrap in a register of this many bits.
    pub fn fit(self, bits: u32) -> Option<Self> {
        (bits >= 32 && self.is_within(&Type { bits, is_signed: true }.whole())).then_some(self)
    }

    pub fn or(&self, other: &Self) -> Option<Self> {
        let (low, high) = (self.low.min(other.low), self.high.max(other.high));
        (self.root == other.root).then(|| Self { root: self.root.clone(), low, high })
    }

    /// What is left if both hold. Where that is nothing the code is never reached, and any answer is right.
    pub fn and(self, other: &Self) -> Self {
        let (low, high) = (self.low.max(other.low), self.high.min(other.high));
        if self.root == other.root && low <= high { Self { low, high, ..self } } else { self }
    }

    pub fn plus(self, other: Self) -> Option<Self> {
        let (low, high) = (self.low + other.low, self.high + other.high);
        (self.root.is_none() || other.root.is_none()).then(|| Self { root: self.root.or(other.root), low, high })
    }

    fn with(&self, other: &Self, apply: impl Fn(i128, i128) -> Option<i128>) -> Option<Self> {
        let [a, b, c, d] =
            [(self.low, other.low), (self.low, other.high), (self.high, other.low), (self.high, other.high)];
        Self::around([apply(a.0, a.1)?, apply(b.0, b.1)?, apply(c.0, c.1)?, apply(d.0, d.1)?])
    }
}

/// What an instruction gives, before it is made to fit. `held` says what an operand holds.
pub fn result(instruction: &Instruction, held: impl Fn(&Operand) -> Option<Interval>) -> Option<Interval> {
    let (name, inputs, mut types) = (instruction.name(), instruction.operands.get(1..)?, Type::all_of(instruction));
    let first = types.next()?;
    if name == "ld" {
        return (first.bits < 32).then(|| first.whole());
    }
    let (of, is_wide) = (types.next().unwrap_or(first), instruction.has("wide"));
    let usual =
        Type::all_of(instruction).count() + ["lo", "hi", "wide"].iter().filter(|it| instruction.has(it)).count();
    (instruction.modifiers().count() == usual && (of.bits >= 32 || name == "cvt")).then_some(())?;
    let number = |operand| of.read(held(operand));
    // Sums and the low half of a product are the same whatever the sign.
    let signed = |operand| Type { is_signed: true, ..of }.read(held(operand));
    let term = |operand| held(operand).filter(|it| it.root.is_some()).unwrap_or_else(|| signed(operand));
    let count = |operand| Some(Type { bits: 32, is_signed: false }.read(held(operand))).filter(|it| it.high < 64);
    let product = |a, b| match (is_wide, instruction.has("hi")) {
        (false, false) => signed(a).with(&signed(b), i128::checked_mul),
        (_, is_high) => number(a).with(&number(b), |a, b| Some(a.checked_mul(b)? >> if is_high { of.bits } else { 0 })),
    };
    let natural = |operand| Some(signed(operand)).filter(|it| it.low >= 0);
    let positive = |operand| Some(number(operand)).filter(|it| it.low > 0);
    match (name, inputs) {
        ("mov", [a]) => Some(term(a)),
        // Only the low 32 bits of a shared or local address count.
        ("cvt", [a]) if first.bits >= 32 && of.bits >= 32 && term(a).root.is_some() => Some(term(a)),
        ("cvt", [a]) => Some(first.read(Some(number(a)))),
        ("add", [a, b]) => term(a).plus(term(b)),
        ("sub", [a, b]) => term(a).plus(Interval::new(-signed(b).high, -signed(b).low)),
        ("neg", [a]) => Some(Interval::new(-signed(a).high, -signed(a).low)),
        ("mul", [a, b]) => product(a, b),
        ("mad", [a, b, c]) => product(a, b)?.plus(if is_wide { held(c)? } else { term(c) }),
        ("shl", [a, by]) => signed(a).with(&count(by)?, |a, by| a.checked_mul(1 << by)),
        ("shr", [a, by]) => number(a).with(&count(by).unwrap_or(Interval::new(0, 64)), |a, by| Some(a >> by)),
        ("div", [a, b]) => number(a).with(&positive(b)?, i128::checked_div),
        ("rem", [a, b]) if number(a).low >= 0 => Some(Interval::new(0, number(a).high.min(positive(b)?.high - 1))),
        ("min", [a, b]) => number(a).with(&number(b), |a, b| Some(a.min(b))),
        ("max", [a, b]) => number(a).with(&number(b), |a, b| Some(a.max(b))),
        ("and", [a, b]) => Some(Interval::new(0, natural(a).into_iter().chain(natural(b)).map(|it| it.high).min()?)),
        ("or" | "xor", [a, b]) => {
            let (a, b) = (natural(a)?.high, natural(b)?.high);
            Some(Interval::new(0, (a + b).min((a.max(b) as u128 + 1).next_power_of_two() as i128 - 1)))
        }
        ("bfe", [_, _, length]) if !of.is_signed => Some(Interval::new(0, (1 << count(length)?.high) - 1)),
        ("popc" | "clz", [_]) => Some(Interval::new(0, of.bits.into())),
        ("selp", [a, b, _]) => term(a).or(&term(b)),
        _ => None,
    }
}

/// What is left of two numbers if a comparison, given as its answers for less, equal and greater, comes out true.
pub fn compared(answers: [bool; 3], first: &Interval, second: &Interval) -> Interval {
    let [less, equal, greater] = answers;
    let (step, Interval { mut low, mut high, .. }) = (i128::from(!equal), first.clone());
    if !greater || (!equal && second.low == second.high && high == second.high) {
        high = high.min(second.high - step);
    }
    if !less || (!equal && second.low == second.high && low == second.low) {
        low = low.max(second.low + step);
    }
    first.clone().and(&Interval::new(low, high))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_comparison_never_rules_out_a_number_that_passes_it() {
        let intervals = || (-3..4).flat_map(|low| (low..4).map(move |high| Interval::new(low, high)));
        for bits in 1..7 {
            let answers = [1, 2, 4].map(|bit| bits & bit != 0);
            for (first, second) in intervals().flat_map(|first| intervals().map(move |second| (first.clone(), second)))
            {
                let left = compared(answers, &first, &second);
                let passes = |a: &i128| (second.low..=second.high).any(|b| answers[(a.cmp(&b) as i8 + 1) as usize]);
                assert!((first.low..=first.high).filter(passes).all(|a| (left.low..=left.high).contains(&a)));
            }
        }
    }
}
