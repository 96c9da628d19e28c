//! Operands, with constant expressions folded.

use crate::scanner::{MAX_DEPTH, Result, Scanner, Span, parse_integer};

#[derive(Clone, Debug, PartialEq)]
pub struct Operand {
    pub kind: OperandKind,
    pub span: Span,
}

#[derive(Clone, Debug, PartialEq)]
pub enum OperandKind {
    /// A register, variable, label or function, or the sink `_`. The offset is from `name+4`.
    Name {
        name: Span,
        offset: i64,
    },
    /// `name[3]`: an element of an array.
    Element {
        name: Span,
        index: i64,
    },
    /// `!p`.
    Not(Span),
    /// `d|p`.
    Pair(Span, Span),
    Integer(i64),
    /// The bits of a `0f` literal.
    F32(u32),
    /// The bits of a `0d` or decimal literal.
    F64(u64),
    /// `[base+offset]`.
    Address {
        base: Option<Span>,
        offset: i64,
    },
    /// Square brackets around several operands, as texture and tensor instructions take.
    Coordinates(Vec<Operand>),
    /// `{a, b}`.
    Vector(Vec<Operand>),
    /// `(a, b)`: a call's arguments or results.
    List(Vec<Operand>),
}

use OperandKind::*;

/// Binary operators, each with its precedence. A spelling comes before its prefixes.
const OPERATORS: [(&str, u8); 18] = [
    ("||", 1),
    ("&&", 2),
    ("==", 6),
    ("!=", 6),
    ("<<", 8),
    (">>", 8),
    ("<=", 7),
    (">=", 7),
    ("|", 3),
    ("^", 4),
    ("&", 5),
    ("<", 7),
    (">", 7),
    ("+", 9),
    ("-", 9),
    ("*", 10),
    ("/", 10),
    ("%", 10),
];

impl Scanner<'_> {
    /// Parentheses make a list in a call, and group an expression anywhere else.
    pub(crate) fn operand(&mut self, in_call: bool, depth: usize) -> Result<Operand> {
        let start = self.mark();
        let kind = match self.peek() {
            b'{' => Vector(self.enclosed(b'}', depth)?),
            b'(' if in_call => List(self.enclosed(b')', depth)?),
            b'[' => {
                let inside = self.enclosed(b']', depth)?;
                match inside[..] {
                    [Operand { kind: Name { name, offset }, .. }] => Address { base: Some(name), offset },
                    [Operand { kind: Integer(offset), .. }] => Address { base: None, offset },
                    _ => Coordinates(inside),
                }
            }
            _ => self.expression(0, depth)?,
        };
        Ok(Operand { kind, span: self.since(start) })
    }

    fn enclosed(&mut self, close: u8, depth: usize) -> Result<Vec<Operand>> {
        self.check_depth(depth)?;
        self.advance(1);
        if self.eat(close) {
            return Ok(Vec::new());
        }
        let inside = self.list(|scanner| scanner.operand(false, depth + 1))?;
        self.expect(close)?;
        Ok(inside)
    }

    pub(crate) fn check_depth(&self, depth: usize) -> Result<()> {
        if depth < MAX_DEPTH { Ok(()) } else { Err(self.error("an operand nests too deeply")) }
    }

    /// Reads operators that bind tighter than `floor`.
    pub(crate) fn expression(&mut self, floor: u8, depth: usize) -> Result<OperandKind> {
        let mut left = self.term(depth)?;
        while let Some((operator, precedence)) = self.attempt(|scanner| scanner.operator(floor)) {
            let right = self.expression(precedence, depth + 1)?;
            left = fold(left, operator, right).ok_or_else(|| self.error(format!("cannot apply `{operator}` here")))?;
        }
        if floor == 0 && self.eat(b'?') {
            let chosen = self.expression(0, depth + 1)?;
            self.expect(b':')?;
            let otherwise = self.expression(0, depth + 1)?;
            return Ok(if left == Integer(0) { otherwise } else { chosen });
        }
        Ok(left)
    }

    fn operator(&mut self, floor: u8) -> Option<(&'static str, u8)> {
        if matches!(self.peek(), b',' | b';' | b']') {
            return None;
        }
        let ahead = [self.byte(0), self.byte(1)];
        let &(operator, precedence) = OPERATORS.iter().find(|(spelling, _)| ahead.starts_with(spelling.as_bytes()))?;
        self.advance(operator.len());
        (precedence > floor).then_some((operator, precedence))
    }

    fn term(&mut self, depth: usize) -> Result<OperandKind> {
        self.check_depth(depth)?;
        match self.peek() {
            b'0'..=b'9' | b'.' => literal(self.numeral()).ok_or_else(|| self.error("a number is malformed")),
            b'(' => {
                self.advance(1);
                // A cast changes no bits.
                if self.attempt(|scanner| scanner.directive().filter(|cast| matches!(*cast, "s64" | "u64"))).is_some() {
                    self.expect(b')')?;
                    return self.term(depth + 1);
                }
                let inside = self.expression(0, depth + 1)?;
                self.expect(b')')?;
                Ok(inside)
            }
            sign @ (b'-' | b'+' | b'!' | b'~') => {
                self.advance(1);
                Ok(match (sign, self.term(depth + 1)?) {
                    (b'+', value) => value,
                    (b'-', Integer(value)) => Integer(value.wrapping_neg()),
                    (b'-', F32(bits)) => F32(bits ^ 1 << 31),
                    (b'-', F64(bits)) => F64(bits ^ 1 << 63),
                    (b'~', Integer(value)) => Integer(!value),
                    (b'!', Integer(value)) => Integer((value == 0).into()),
                    (b'!', Name { name, offset: 0 }) => Not(name),
                    _ => return Err(self.error(format!("cannot apply `{}` here", sign as char))),
                })
            }
            _ => {
                let name = self.name()?;
                if &self.text[name] == "WARP_SZ" {
                    return Ok(Integer(32));
                }
                if self.byte(0) != b'[' {
                    return Ok(Name { name, offset: 0 });
                }
                self.advance(1);
                let Integer(index) = self.expression(0, depth + 1)? else {
                    return Err(self.error("expected a constant index"));
                };
                self.expect(b']')?;
                Ok(Element { name, index })
            }
        }
    }
}

fn literal(numeral: &str) -> Option<OperandKind> {
    match numeral.as_bytes() {
        [b'0', b'f' | b'F', ..] => u32::from_str_radix(&numeral[2..], 16).ok().map(F32),
        [b'0', b'd' | b'D', ..] => u64::from_str_radix(&numeral[2..], 16).ok().map(F64),
        _ => match parse_integer(numeral) {
            Some(value) => Some(Integer(value as i64)),
            None if numeral.contains(['.', 'e', 'E']) => numeral.parse().ok().map(|value: f64| F64(value.to_bits())),
            None => None,
        },
    }
}

fn fold(left: OperandKind, operator: &str, right: OperandKind) -> Option<OperandKind> {
    Some(match (left, operator, right) {
        (Name { name, offset }, "+", Integer(more)) | (Integer(more), "+", Name { name, offset }) => {
            Name { name, offset: offset.wrapping_add(more) }
        }
        (Name { name, offset }, "-", Integer(less)) => Name { name, offset: offset.wrapping_sub(less) },
        (Name { name: first, offset: 0 }, "|", Name { name: second, offset: 0 }) => Pair(first, second),
        (Integer(a), _, Integer(b)) => Integer(match operator {
            "+" => a.wrapping_add(b),
            "-" => a.wrapping_sub(b),
            "*" => a.wrapping_mul(b),
            "/" => a.checked_div(b)?,
            "%" => a.checked_rem(b)?,
            "<<" => a.wrapping_shl(b as u32),
            ">>" => a.wrapping_shr(b as u32),
            "&" => a & b,
            "|" => a | b,
            "^" => a ^ b,
            "&&" => (a != 0 && b != 0).into(),
            "||" => (a != 0 || b != 0).into(),
            "==" => (a == b).into(),
            "!=" => (a != b).into(),
            "<" => (a < b).into(),
            ">" => (a > b).into(),
            "<=" => (a <= b).into(),
            _ => (a >= b).into(),
        }),
        (F64(a), _, F64(b)) => {
            let (a, b) = (f64::from_bits(a), f64::from_bits(b));
            let value = match operator {
                "+" => a + b,
                "-" => a - b,
                "*" => a * b,
                "/" => a / b,
                _ => return None,
            };
            F64(value.to_bits())
        }
        _ => return None,
    })
}
