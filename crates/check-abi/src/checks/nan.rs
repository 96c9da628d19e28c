//! `--for nan`: how it describes the instruction that made a NaN or an Inf.

/// A thread remembers this many.
pub const NAN_ORIGINS: usize = 4;

/// Set in the id of a launch that may overflow by design, as a backward pass does under loss scaling.
pub const SCALED_LAUNCH: u32 = 1 << 30;
/// The same for one whose NaNs and Infs are all by design.
pub const QUIET_LAUNCH: u32 = 1 << 29;
pub const LAUNCH_FLAGS: u32 = SCALED_LAUNCH | QUIET_LAUNCH;

/// An instruction at which a thread has made a NaN or an Inf.
#[repr(C)]
pub struct NanOrigin {
    pub site: u32,
    pub caller: u32,
    /// An [`Arithmetic::code`], and flags.
    pub form: u32,
    pub operands: [u64; 3],
}

/// One of some instructions that share a test.
#[repr(C)]
pub struct NanStep {
    pub site: u32,
    /// An [`Arithmetic::code`].
    pub code: u32,
    pub flags: u32,
    /// Where its result and its operands are among the values that go with them.
    pub places: [u8; 4],
}

impl NanStep {
    pub fn words(&self) -> [i64; 2] {
        [(self.site, self.code), (self.flags, u32::from_le_bytes(self.places))]
            .map(|(low, high)| i64::from(high) << 32 | i64::from(low))
    }
}

pub mod nan_step {
    /// An Inf does no harm here, so only a NaN counts.
    pub const IS_ABSORBED: u32 = 1;
    /// The library's power, whose result counts only if its base is negative.
    pub const IS_POWER: u32 = 2;
    /// It is not on a line of the user's own.
    pub const HAS_CALLER: u32 = 4;
    pub const ENDS_LINE: u32 = 8;
    pub const IS_LAST: u32 = 16;
    /// The ending of the library's logarithm. Machine code may compute it for any argument, and keep it for a bad one only.
    pub const IS_LOGARITHM: u32 = 32;
}

/// A NaN or an Inf that was stored. `form` and `operands` are its origin's.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct NonFinite {
    pub store_site: u32,
    /// The store's type, and flags.
    pub stored: u32,
    pub form: u32,
    pub operands: [u64; 3],
}

/// The flags above an [`Arithmetic::code`], and above the type of a store.
pub mod nan_origin {
    pub const MADE_NAN: u32 = 1 << 16;
    /// It made that NaN out of an Inf.
    pub const FROM_INF: u32 = 1 << 17;
    /// Something on the way to the store may have made it harmless.
    pub const MAY_BE_LOST: u32 = 1 << 18;

    /// Where the instructions that can divide by zero start and end among the opcodes, and the conversion.
    pub const FIRST_DIVISION: u32 = 5;
    pub const LAST_DIVISION: u32 = 8;
    pub const CONVERSION: u32 = 13;

    pub const STORES_NAN: u32 = 1 << 8;
    /// The value may have come from another thread.
    pub const MAY_BE_RELAYED: u32 = 1 << 9;
    /// It may be a constant, such as a mask's `-inf`.
    pub const MAY_BE_MEANT: u32 = 1 << 10;
    /// Its type is a guess.
    pub const MAY_BE_NO_FLOAT: u32 = 1 << 11;
    /// It may have come through a call or local memory, where the way back is lost.
    pub const FROM_ANY_SITE: u32 = 1 << 12;
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Real {
    F16,
    F16Pair,
    Bf16,
    Bf16Pair,
    F32,
    F64,
}

const REALS: [(&str, Real); 6] = [
    ("f16", Real::F16),
    ("f16x2", Real::F16Pair),
    ("bf16", Real::Bf16),
    ("bf16x2", Real::Bf16Pair),
    ("f32", Real::F32),
    ("f64", Real::F64),
];
/// Instructions, and then functions of the maths library.
const OPCODES: [&str; 17] = [
    "add", "sub", "mul", "fma", "mad", "div", "rcp", "sqrt", "rsqrt", "lg2", "ex2", "sin", "cos", "cvt", "log", "exp",
    "pow",
];

impl Real {
    /// As PTX spells it.
    pub fn named(modifier: &str) -> Option<Self> {
        REALS.iter().find(|(name, _)| *name == modifier).map(|(_, real)| *real)
    }

    pub fn numbered(number: u32) -> Option<Self> {
        REALS.get(number as usize).map(|(_, real)| *real)
    }

    pub fn name(self) -> &'static str {
        REALS[self as usize].0
    }

    pub fn is_pair(self) -> bool {
        matches!(self, Self::F16Pair | Self::Bf16Pair)
    }

    /// The bits of its register, and of a 16-bit type also the pattern of an Inf.
    pub fn layout(self) -> (u32, u32) {
        let bits = if self.is_pair() { 32 } else { 16 };
        match self {
            Self::F16 | Self::F16Pair => (bits, 0x7c00),
            Self::Bf16 | Self::Bf16Pair => (bits, 0x7f80),
            Self::F32 => (32, 0),
            Self::F64 => (64, 0),
        }
    }

    /// Orders the types by their largest values.
    pub fn range(self) -> u32 {
        self as u32 / 2 + u32::from(self == Self::F64)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Arithmetic {
    pub opcode: &'static str,
    pub result: Real,
    pub operands: Real,
    pub count: usize,
}

impl Arithmetic {
    /// Absent for an instruction that cannot make a NaN or an Inf.
    pub fn new(opcode: &str, result: Real, operands: Real, count: usize) -> Option<Self> {
        let opcode = OPCODES.into_iter().find(|known| *known == opcode)?;
        (1..=3).contains(&count).then_some(Self { opcode, result, operands, count })
    }

    pub fn code(self) -> u32 {
        let opcode = OPCODES.iter().position(|known| *known == self.opcode).unwrap_or_default();
        self.result as u32 | (self.operands as u32) << 4 | (self.count as u32) << 8 | (opcode as u32) << 10
    }

    pub fn decode(code: u32) -> Option<Self> {
        let opcode = OPCODES.get((code >> 10 & 63) as usize)?;
        Self::new(opcode, Real::numbered(code & 15)?, Real::numbered(code >> 4 & 15)?, (code >> 8 & 3) as usize)
    }
}
