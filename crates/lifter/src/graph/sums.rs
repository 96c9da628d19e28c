//! Integer arithmetic, simplified as it is built.

use super::{Graph, Op, Type, Value};

/// A block's rank in its cluster. Shared addresses hold it in their top byte, and the variable's own address has it here.
pub const RANK: &str = "%cluster_ctarank";

impl Graph {
    /// A value as a part that is not constant, if it has one, and a constant.
    pub fn split(&self, value: Value) -> (Option<Value>, u64) {
        let node = self.node(value);
        match (&node.op, &node.arguments[..]) {
            (Op::Constant(constant), _) => (None, *constant),
            (Op::Add(constant), [only]) => (Some(*only), *constant),
            _ => (Some(value), 0),
        }
    }

    /// Constants move to the outermost sum, so that addresses which differ by one have the same base.
    pub fn sum(&self, ty: Type, terms: &[Value], mut constant: u64) -> Value {
        let mut variable = Vec::new();
        for (part, more) in terms.iter().map(|term| self.split(*term)) {
            variable.extend(part);
            constant = constant.wrapping_add(more);
        }
        variable.sort_unstable();
        match (&variable[..], constant & ty.mask()) {
            ([], constant) => self.constant(ty, constant),
            ([only], 0) => *only,
            ([only], constant) => self.make(Op::Add(constant), ty, &[*only]),
            (_, constant) => self.sum(ty, &[self.make(Op::Add(0), ty, &variable)], constant),
        }
    }

    /// A value as the terms of a sum, and its constant.
    pub fn terms(&self, value: Value) -> (Vec<Value>, u64) {
        let (part, constant) = self.split(value);
        let sum = part.map(|part| self.node(part)).filter(|node| node.op == Op::Add(0));
        (sum.map_or(Vec::from_iter(part), |sum| sum.arguments.clone()), constant)
    }

    pub fn add(&self, a: Value, b: Value) -> Value {
        self.sum(self.ty(a), &[a, b], 0)
    }

    pub fn offset(&self, value: Value, by: i64) -> Value {
        self.sum(self.ty(value), &[value], by as u64)
    }

    pub fn negate(&self, value: Value) -> Value {
        match (self.known(value), self.made_by(value, Op::Negate)) {
            (Some(known), _) => self.constant(self.ty(value), known.wrapping_neg()),
            (_, Some([inner])) => inner,
            _ => self.make(Op::Negate, self.ty(value), &[value]),
        }
    }

    /// The sum of 32-bit terms, each with whether it is subtracted.
    pub fn signed_sum(&self, terms: &[(Value, bool)], constant: u64) -> Value {
        let terms = terms.iter().map(|&(term, is_negated)| if is_negated { self.negate(term) } else { term });
        self.sum(Type::B32, &Vec::from_iter(terms), constant)
    }

    /// Whether that sum carries more than `above` times. To subtract is to add the complement and one.
    pub fn carry(&self, terms: &[(Value, bool)], above: u8) -> Value {
        let (mut constant, mut negated, mut variable) = (0, 0, Vec::new());
        for &(term, is_negated) in terms {
            match self.known(term) {
                Some(known) => constant += if is_negated { (1 << 32) - known } else { known },
                None => {
                    negated |= u8::from(is_negated) << variable.len();
                    variable.push(term);
                }
            }
        }
        match variable[..] {
            [] => self.truth(constant >> 32 > above.into()),
            _ => self.make(Op::Carry { constant, negated, above }, Type::Predicate, &variable),
        }
    }

    pub fn multiply(&self, a: Value, b: Value) -> Value {
        match (self.known(a), self.known(b)) {
            (Some(a), Some(b)) => self.word(a.wrapping_mul(b) as u32),
            (Some(_), None) => self.multiply(b, a),
            (_, Some(0)) => b,
            (_, Some(0xffff_ffff)) => self.negate(a),
            (_, Some(power)) if power.is_power_of_two() => self.shift_left(a, self.word(power.ilog2())),
            _ => self.make(Op::Multiply, Type::B32, &[a, b]),
        }
    }

    pub fn multiply_wide(&self, a: Value, b: Value, is_signed: bool) -> Value {
        let wide = |value| self.known(self.extend(value, is_signed)).unwrap_or_default();
        match (self.known(a), self.known(b)) {
            (Some(_), Some(_)) => self.constant(Type::B64, wide(a).wrapping_mul(wide(b))),
            (Some(_), None) => self.multiply_wide(b, a, is_signed),
            (_, Some(0)) => self.constant(Type::B64, 0),
            (_, Some(1)) => self.extend(a, is_signed),
            _ => self.make(Op::MultiplyWide { is_signed }, Type::B64, &[a, b]),
        }
    }

    /// As in PTX, a count of the width or more leaves nothing.
    pub fn shift_left(&self, value: Value, count: Value) -> Value {
        let ty = self.ty(value);
        match (self.known(value), self.known(count)) {
            (_, Some(0)) | (Some(0), _) => value,
            (_, Some(count)) if count >= ty.bits().into() => self.constant(ty, 0),
            (Some(known), Some(count)) => self.constant(ty, known << count),
            (_, Some(24)) if self.is_rank(value) => self.word(0),
            _ => self.make(Op::ShiftLeft, ty, &[value, count]),
        }
    }

    pub fn is_rank(&self, value: Value) -> bool {
        matches!(&self.node(value).op, Op::Name(name) if &**name == RANK)
    }

    pub fn shift_right(&self, value: Value, count: Value, is_signed: bool) -> Value {
        let ty = self.ty(value);
        match (self.known(value), self.known(count)) {
            (_, Some(0)) | (Some(0), _) => value,
            (Some(known), Some(count)) if is_signed => self.constant(ty, (ty.signed(known) >> count.min(63)) as u64),
            (Some(known), Some(count)) => self.constant(ty, known.checked_shr(count.min(64) as u32).unwrap_or(0)),
            _ => self.make(Op::ShiftRight { is_signed }, ty, &[value, count]),
        }
    }

    /// All ones if a word is negative, and else zero.
    pub fn sign(&self, value: Value) -> Value {
        self.shift_right(value, self.word(31), true)
    }

    pub fn extend(&self, value: Value, is_signed: bool) -> Value {
        match self.known(value) {
            Some(known) => self.constant(Type::B64, if is_signed { Type::B32.signed(known) as u64 } else { known }),
            None => self.make(Op::Extend { is_signed }, Type::B64, &[value]),
        }
    }

    pub fn low(&self, value: Value) -> Value {
        let node = self.node(value);
        match node.op {
            Op::Constant(known) => self.word(known as u32),
            Op::Undefined => self.undefined(Type::B32),
            Op::Pack { .. } | Op::Extend { .. } => node.arguments[0],
            Op::Parameter(offset) => self.make(Op::Parameter(offset), Type::B32, &[]),
            _ => self.make(Op::Low, Type::B32, &[value]),
        }
    }

    pub fn high(&self, value: Value) -> Value {
        let node = self.node(value);
        match (&node.op, &node.arguments[..]) {
            (Op::Constant(known), _) => self.word((known >> 32) as u32),
            (Op::Undefined, _) => self.undefined(Type::B32),
            (Op::Pack { .. }, [_, high]) => *high,
            (Op::Extend { is_signed: true }, [low]) => self.sign(*low),
            (Op::Extend { is_signed: false }, _) => self.word(0),
            (Op::Parameter(offset), _) => self.make(Op::Parameter(offset + 4), Type::B32, &[]),
            (Op::ShiftLeft, &[wide, count])
                if let (Op::Extend { is_signed }, Some(count @ 1..32)) = (&self.node(wide).op, self.known(count)) =>
            {
                self.shift_right(self.low(wide), self.word(32 - count as u32), *is_signed)
            }
            _ => self.make(Op::High, Type::B32, &[value]),
        }
    }

    /// The 64-bit value that two words plainly are.
    pub fn whole(&self, low: Value, high: Value) -> Option<Value> {
        let (lower, upper) = (self.node(low), self.node(high));
        match (&lower.op, &upper.op) {
            (Op::Constant(low), Op::Constant(high)) => Some(self.constant(Type::B64, high << 32 | low)),
            (Op::Low, Op::High) if lower.arguments == upper.arguments => Some(lower.arguments[0]),
            (&Op::Parameter(first), &Op::Parameter(second)) if first % 8 == 0 && second == first + 4 => {
                Some(self.make(Op::Parameter(first), Type::B64, &[]))
            }
            (_, Op::ShiftRight { is_signed: true }) if high == self.sign(low) => Some(self.extend(low, true)),
            _ => None,
        }
    }

    pub fn pack(&self, low: Value, high: Value, is_float: bool) -> Value {
        self.whole(low, high).unwrap_or_else(|| match self.known(high) {
            Some(0) => self.extend(low, false),
            _ => self.make(Op::Pack { is_float }, Type::B64, &[low, high]),
        })
    }
}
