//! Logic on bits and on predicates, simplified as it is built.

use super::{Graph, Op, Type, Value};

impl Graph {
    pub fn not(&self, value: Value) -> Value {
        match (self.known(value), self.made_by(value, Op::Not)) {
            (Some(known), _) => self.constant(self.ty(value), !known),
            (_, Some([inner])) => inner,
            _ => self.make(Op::Not, self.ty(value), &[value]),
        }
    }

    pub fn and(&self, a: Value, b: Value) -> Value {
        self.bitwise(Op::And, a, b)
    }

    pub fn or(&self, a: Value, b: Value) -> Value {
        self.bitwise(Op::Or, a, b)
    }

    pub fn xor(&self, a: Value, b: Value) -> Value {
        self.bitwise(Op::Xor, a, b)
    }

    /// A constant comes second.
    pub fn bitwise(&self, op: Op, a: Value, b: Value) -> Value {
        let ty = self.ty(a);
        match (&op, self.known(a), self.known(b).map(|known| (known, known == ty.mask()))) {
            (Op::And, Some(a), Some((b, _))) => self.constant(ty, a & b),
            (Op::Or, Some(a), Some((b, _))) => self.constant(ty, a | b),
            (_, Some(a), Some((b, _))) => self.constant(ty, a ^ b),
            (_, Some(_), None) => self.bitwise(op, b, a),
            (Op::And, _, Some((0, _))) | (Op::Or, _, Some((_, true))) => b,
            (Op::And, _, Some((_, true))) | (_, _, Some((0, _))) => a,
            (_, _, Some((_, true))) => self.not(a),
            _ => self.make(op, ty, &[a, b]),
        }
    }

    /// The function of three inputs whose truth table this is. The first input is the highest bit of a row's number.
    pub fn truth_table(&self, inputs: [Value; 3], mut table: u8) -> Value {
        const ROWS_WITH: [u8; 3] = [0xf0, 0xcc, 0xaa];
        let ty = self.ty(inputs[0]);
        let given = |table: u8, input: usize, is_set: bool| {
            let (rows, distance) = (if is_set { ROWS_WITH[input] } else { !ROWS_WITH[input] }, 4 >> input);
            let kept = table & rows;
            kept | if is_set { kept >> distance } else { kept << distance }
        };
        for (index, input) in inputs.into_iter().enumerate() {
            if let Some(known) = self.known(input).filter(|known| [0, ty.mask()].contains(known)) {
                table = given(table, index, known != 0);
            }
        }
        if matches!(table, 0 | 0xff) {
            return self.constant(ty, if table == 0 { 0 } else { u64::MAX });
        }
        let rest = |table| self.truth_table(inputs, table);
        let cases = [0, 1, 2].map(|index| (inputs[index], given(table, index, false), given(table, index, true)));
        for (input, clear, set) in cases {
            match (clear, set) {
                _ if clear == set => {}
                (0, _) => return self.and(input, rest(set)),
                (_, 0) => return self.and(self.not(input), rest(clear)),
                (_, 0xff) => return self.or(input, rest(clear)),
                (0xff, _) => return self.or(self.not(input), rest(set)),
                _ if clear == !set => return self.xor(input, rest(clear)),
                _ => {}
            }
        }
        match (ty, cases[0]) {
            (Type::Predicate, (input, clear, set)) => self.select(input, rest(set), rest(clear)),
            _ => self.ptx("lop3.b32", ty, &[inputs[0], inputs[1], inputs[2], self.word(table.into())]),
        }
    }

    /// What a value is where a predicate holds.
    pub fn given(&self, mut value: Value, holds: Value) -> Value {
        let (predicate, arm) = self.made_by(holds, Op::Not).map_or((holds, 1), |[inner]| (inner, 2));
        while let Some(parts) = self.made_by::<3>(value, Op::Select).filter(|parts| parts[0] == predicate) {
            value = parts[arm];
        }
        value
    }

    pub fn select(&self, condition: Value, a: Value, b: Value) -> Value {
        if let Some([inner]) = self.made_by(condition, Op::Not) {
            return self.select(inner, b, a);
        }
        let (a, b) = (self.given(a, condition), self.given(b, self.not(condition)));
        match (self.known(condition), &self.node(a).op, &self.node(b).op) {
            (Some(0), ..) | (None, Op::Undefined, _) => b,
            (Some(_), ..) | (_, _, Op::Undefined) => a,
            _ if a == b => a,
            _ => self.make(Op::Select, self.ty(a), &[condition, a, b]),
        }
    }

    pub fn bit(&self, predicate: Value) -> Value {
        self.known(predicate).map_or_else(|| self.make(Op::Bit, Type::B32, &[predicate]), |it| self.word(it as u32))
    }

    pub fn compare(&self, test: &'static str, is_signed: bool, a: Value, b: Value) -> Value {
        self.make(Op::Compare { test, is_signed: is_signed && !matches!(test, "eq" | "ne") }, Type::Predicate, &[a, b])
    }

    pub fn is_nonzero(&self, value: Value) -> Value {
        self.compare("ne", false, value, self.constant(self.ty(value), 0))
    }

    /// So many bits of a word, from this one up.
    pub fn field(&self, value: Value, start: u32, bits: u32, is_signed: bool) -> Value {
        match is_signed && start + bits < 32 {
            true => self.shift_right(self.shift_left(value, self.word(32 - start - bits)), self.word(32 - bits), true),
            false if start + bits == 32 => self.shift_right(value, self.word(start), is_signed),
            false => self.and(self.shift_right(value, self.word(start), false), self.word((1 << bits) - 1)),
        }
    }

    /// The lower half of a word.
    pub fn narrow(&self, value: Value) -> Value {
        match (self.known(value), self.made_by(value, Op::Ptx("cvt.u32.u16".into()))) {
            (Some(known), _) => self.constant(Type::B16, known),
            (_, Some([half])) => half,
            _ => self.ptx("cvt.u16.u32", Type::B16, &[value]),
        }
    }

    pub fn widen(&self, half: Value) -> Value {
        self.ptx("cvt.u32.u16", Type::B32, &[half])
    }
}
