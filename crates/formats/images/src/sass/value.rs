//! What is known about the contents of one 32-bit register.

/// No offset from a pointer reaches 2^40, so a larger upper half may itself be part of an address.
const LARGEST_UPPER_OFFSET: u32 = 0xff;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Value {
    Number(u32),
    /// A word of a constant bank, unchanged.
    Constant {
        bank: u8,
        offset: u32,
    },
    /// One half of a symbol's address.
    Symbol {
        index: u32,
        upper: bool,
    },
    /// The word at this offset in constant bank 0, plus [`Self::Offset`]s.
    Based(u32),
    /// A sign, a carry or part of a product: not the upper half of a pointer.
    Offset,
    Unknown,
}

impl Value {
    pub fn is_offset(self) -> bool {
        match self {
            Self::Number(number) => (number as i32).unsigned_abs() <= LARGEST_UPPER_OFFSET,
            other => other == Self::Offset,
        }
    }

    pub fn bank_zero_base(self) -> Option<u32> {
        match self {
            Self::Constant { bank: 0, offset } | Self::Based(offset) => Some(offset),
            _ => None,
        }
    }

    /// What is true of both.
    pub fn join(self, other: Self) -> Self {
        match self.bank_zero_base() {
            _ if self == other => self,
            Some(base) if other.bank_zero_base() == Some(base) => Self::Based(base),
            _ if self.is_offset() && other.is_offset() => Self::Offset,
            _ => Self::Unknown,
        }
    }

    pub fn plus(self, other: Self) -> Self {
        match (self, other) {
            (Self::Number(a), Self::Number(b)) => Self::Number(a.wrapping_add(b)),
            (value, Self::Number(0)) | (Self::Number(0), value) => value,
            _ if self.is_offset() && other.is_offset() => Self::Offset,
            (base, offset) | (offset, base) if offset.is_offset() => {
                base.bank_zero_base().map_or(Self::Unknown, Self::Based)
            }
            _ => Self::Unknown,
        }
    }

    /// Negated or complemented: the encoding is the same for both.
    pub fn negated(self) -> Self {
        if self.is_offset() { Self::Offset } else { Self::Unknown }
    }

    /// The lower word of a product.
    pub fn times(self, other: Self) -> Self {
        match (self, other) {
            (Self::Number(a), Self::Number(b)) => Self::Number(a.wrapping_mul(b)),
            (_, Self::Number(0)) | (Self::Number(0), _) => Self::Number(0),
            (value, Self::Number(1)) | (Self::Number(1), value) => value,
            (value, Self::Number(u32::MAX)) | (Self::Number(u32::MAX), value) => value.negated(),
            _ => Self::Offset,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Value::{self, *};

    const FIRST: Value = Constant { bank: 0, offset: 0x214 };
    const SECOND: Value = Constant { bank: 0, offset: 0x21c };

    #[test]
    fn a_base_survives_only_offsets() {
        assert_eq!(Offset.plus(FIRST).plus(Number(u32::MAX)), Based(0x214));
        for rival in [SECOND, Unknown, Number(0x7f00), Symbol { index: 1, upper: true }] {
            assert_eq!(FIRST.plus(rival), Unknown);
        }
    }

    #[test]
    fn paths_must_agree() {
        assert_eq!(FIRST.join(Based(0x214)), Based(0x214));
        assert_eq!(FIRST.join(SECOND), Unknown);
        assert_eq!(FIRST.join(Number(0)), Unknown);
    }
}
