//! What the analysis knows of a register, and the integer operations on that.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value {
    Known(u64),
    /// This address plus something unknown.
    Near(u64),
    Unknown,
}

use Value::*;

#[derive(Clone, Copy, Debug)]
pub struct Type {
    pub bits: u32,
    pub signed: bool,
}

#[derive(Clone, Copy, Debug)]
pub enum Operator {
    Move,
    /// Makes 64 bits of two halves, or the reverse.
    Join,
    Split,
    /// To this type.
    Convert(Type),
    Add,
    Subtract,
    /// With a third operand, if there is one, added.
    Multiply(Half),
    Divide,
    Remainder,
    Minimum,
    Maximum,
    Negate,
    Absolute,
    ExtractBits,
    ShiftLeft,
    ShiftRight,
    And,
    Or,
    Xor,
    Not,
    Select,
    /// What it gives for less, equal and greater.
    Compare([bool; 3]),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Half {
    Low,
    High,
    Both,
}

impl Value {
    /// What is left of it once something unknown may have been done to it.
    pub fn widened(self) -> Self {
        match self {
            Known(address) | Near(address) if (1 << 32..1 << 62).contains(&address) => Near(address),
            _ => Unknown,
        }
    }

    /// One of the two.
    pub fn either(self, other: Self) -> Self {
        match (self.widened(), other.widened()) {
            _ if self == other => self,
            (Unknown, widened) | (widened, _) => widened,
        }
    }
}

impl Type {
    pub fn read(self, bits: u64) -> i128 {
        let unused = 64 - self.bits;
        if self.signed { ((bits << unused) as i64 >> unused).into() } else { (bits << unused >> unused).into() }
    }
}

impl Operator {
    /// A result may have junk above its type's bits, which whatever reads it leaves out.
    pub fn apply(self, of: Type, [first, second, third]: [Value; 3]) -> Value {
        use Operator::*;
        let is_address = of.bits == 64 || matches!(self, Multiply(Half::Both));
        let (a, b) = match (self, first, second, third) {
            (Move, ..) => return first,
            (Select, _, _, Known(choice)) => return if choice & 1 != 0 { first } else { second },
            (Select, ..) => return first.either(second),
            // Predicates that are joined without a branch, of which one settles it.
            (And, Known(0), ..) | (And, _, Known(0), _) => return Known(0),
            (Or, Known(bit), ..) | (Or, _, Known(bit), _) if of.bits == 1 && bit & 1 == 1 => return Known(1),
            (_, Known(a), Known(b), Known(_)) => (of.read(a), of.read(b)),
            (Add, ..) if is_address => return first.widened().either(second.widened()),
            (Subtract, ..) if is_address && second.widened() == Unknown => return first.widened(),
            (Multiply(_), ..) if is_address => return third.widened(),
            _ => return Unknown,
        };
        let (count, addend) = ((b as u32).min(64), if let Known(bits) = third { bits.into() } else { 0 });
        let result = match self {
            Move | Select | Split => a,
            Join => a & 0xffff_ffff | b << 32,
            Convert(to) => to.read(a as u64),
            Add => a + b,
            Subtract => a - b,
            Multiply(Half::High) => (a.wrapping_mul(b) >> of.bits).wrapping_add(addend),
            Multiply(_) => a.wrapping_mul(b).wrapping_add(addend),
            Divide | Remainder if b == 0 => return Unknown,
            Divide => a / b,
            Remainder => a % b,
            Minimum => a.min(b),
            Maximum => a.max(b),
            Negate => -a,
            Absolute => a.abs(),
            ExtractBits if addend & 0xff == 0 => 0,
            ExtractBits => Type { bits: (addend as u32 & 0xff).min(64), ..of }.read((a >> count) as u64),
            ShiftLeft => a << count,
            ShiftRight => a >> count,
            And => a & b,
            Or => a | b,
            Xor => a ^ b,
            Not => of.read(!a as u64),
            Compare(answers) => answers[(a.cmp(&b) as i8 + 1) as usize].into(),
        };
        Known(result as u64)
    }
}
