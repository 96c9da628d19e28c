//! The fields that all 128-bit instructions share.

pub(super) const INSTRUCTION_SIZE: usize = 16;

/// A register's number: R0 upwards, then UR0 upwards from [`UNIFORM`].
pub(super) type Register = u16;
pub(super) const UNIFORM: Register = 256;
pub(super) const REGISTER_COUNT: Register = 512;
pub(super) const ALWAYS: u32 = 7;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Operand {
    Register(Register),
    Number(u32),
    Constant { bank: u32, offset: u32 },
    Unknown,
}

pub(super) const ZERO: Operand = Operand::Number(0);

impl Operand {
    /// The upper half of the 64-bit operand that starts with this one.
    pub fn upper(self) -> Self {
        match self {
            Self::Register(register) => Self::Register(register + 1),
            Self::Number(number) => Self::Number((number as i32 >> 31) as u32),
            Self::Constant { bank, offset } => Self::Constant { bank, offset: offset + 4 },
            Self::Unknown => Self::Unknown,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Source {
    pub operand: Operand,
    pub negated: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Instruction {
    word: u128,
    pub sm: u32,
}

impl Instruction {
    pub fn new(bytes: [u8; INSTRUCTION_SIZE], sm: u32) -> Self {
        Self { word: u128::from_le_bytes(bytes), sm }
    }

    pub fn bits(self, start: u32, count: u32) -> u32 {
        (self.word >> start & ((1 << count) - 1)) as u32
    }

    pub fn signed_bits(self, start: u32, count: u32) -> i64 {
        ((self.word << (128 - start - count)) as i128 >> (128 - count)) as i64
    }

    pub fn bit(self, at: u32) -> bool {
        self.bits(at, 1) == 1
    }

    pub fn operation(self) -> u32 {
        self.bits(0, 9)
    }

    /// Which kinds of operand follow: see [`Self::sources`].
    pub fn form(self) -> u32 {
        self.bits(9, 3)
    }

    /// The predicate that the instruction runs under, with 8 added if it is negated.
    pub fn guard(self) -> u32 {
        self.bits(12, 4)
    }

    /// Whether it runs once for the warp, on uniform registers and under a uniform predicate.
    pub fn is_uniform(self) -> bool {
        matches!(self.operation(), 0x04a | 0x080..=0x0ff | 0x1ac | 0x1c3) && self.operation() != 0x0ca
    }

    pub fn register(self, at: u32) -> Operand {
        match self.bits(at, 8) {
            255 => ZERO,
            number => Operand::Register(number as Register),
        }
    }

    pub fn uniform_register(self, at: u32) -> Operand {
        let width = if self.sm >= 100 { 8 } else { 6 };
        match self.bits(at, width) {
            number if number == (1 << width) - 1 => ZERO,
            number => Operand::Register(UNIFORM + number as Register),
        }
    }

    /// The three inputs of an arithmetic instruction.
    ///
    /// There is one slot, at bit 32, for an input that is not a plain register. The form says what is in it, and whether
    /// it is the second input or the third.
    pub fn sources(self) -> [Source; 3] {
        let register = |at| if self.is_uniform() { self.uniform_register(at) } else { self.register(at) };
        let is_immediate = matches!(self.form(), 2 | 4);
        let operand = match self.form() {
            1 => register(32),
            2 | 4 => Operand::Number(self.bits(32, 32)),
            3 | 5 if self.sm < 100 && !self.bit(91) => {
                Operand::Constant { bank: self.bits(54, 5), offset: self.bits(38, 16) }
            }
            6 | 7 => self.uniform_register(32),
            _ => Operand::Unknown,
        };
        let first = Source { operand: register(24), negated: self.bit(72) };
        let slot = Source { operand, negated: !is_immediate && self.bit(63) };
        let other = Source { operand: register(64), negated: self.bit(75) };
        if matches!(self.form(), 2 | 3 | 7) { [first, other, slot] } else { [first, slot, other] }
    }
}
