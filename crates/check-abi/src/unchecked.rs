//! What both sides know of the two checks for kernels that cannot be rewritten: guards, and scans for NaN.

use culprit_cuda_abi::types::Address;
use serde::{Deserialize, Serialize};
use std::ops::Range;

const GUARDED: u64 = u64::from_le_bytes(*b"culprit!");

/// An allocation that ends at the end of its mapping, but for its alignment. The driver has no IPC handle for such
/// memory, so this takes the handle's place.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Guarded {
    pub address: Address,
    pub bytes: u64,
    /// Of `address` in the mapping.
    pub offset: u64,
    pub mapped_bytes: u64,
    /// The addresses on either side of the mapping that stay unmapped.
    pub guard_gap_bytes: u64,
    /// Names the socket at which its process hands out its physical memory, or is zero.
    pub exporter: u64,
}

impl Guarded {
    pub fn token(self) -> [u64; 8] {
        [GUARDED, self.address, self.bytes, self.offset, self.mapped_bytes, self.guard_gap_bytes, self.exporter, 0]
    }

    pub fn from_token(
        [mark, address, bytes, offset, mapped_bytes, guard_gap_bytes, exporter, _]: [u64; 8],
    ) -> Option<Self> {
        let is_sound = offset.checked_add(bytes).is_some_and(|end| end <= mapped_bytes)
            && mapped_bytes.max(guard_gap_bytes) < 1 << 48;
        (mark == GUARDED && is_sound).then_some(Self {
            address,
            bytes,
            offset,
            mapped_bytes,
            guard_gap_bytes,
            exporter,
        })
    }

    pub fn end(self) -> Address {
        self.address + self.bytes
    }

    pub fn mapping(self) -> Range<Address> {
        self.address - self.offset..self.address - self.offset + self.mapped_bytes
    }

    /// The mapping with its guard gaps. No other memory is there.
    pub fn reservation(self) -> Range<Address> {
        self.mapping().start - self.guard_gap_bytes..self.mapping().end + self.guard_gap_bytes
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Float {
    F16,
    Bf16,
    F32,
    F64,
}

/// What a kernel's signature says of a parameter.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Declared {
    /// To a known type, which may be no float.
    Pointer {
        float: Option<Float>,
        is_const: bool,
    },
    Integer,
    /// A float, a struct, `void*`, or a parameter of a kernel with no signature.
    Unknown,
}

impl Float {
    pub const ALL: [Self; 4] = [Self::F16, Self::Bf16, Self::F32, Self::F64];

    pub fn bytes(self) -> u64 {
        [2, 2, 4, 8][self as usize]
    }

    pub fn infinity(self) -> u64 {
        [0x7c00, 0x7f80, 0x7f80_0000, 0x7ff0 << 48][self as usize]
    }

    pub fn sign(self) -> u64 {
        1 << (8 * self.bytes() - 1)
    }

    /// The NaN that a GPU's arithmetic gives. The usual constants are another.
    pub fn computed_nan(self) -> u64 {
        if self == Self::F64 { 0xfff8 << 48 } else { self.sign() - 1 }
    }

    fn quiet_nan(self) -> u64 {
        self.infinity() | (self.infinity() >> 1)
    }

    /// Whether the usual NaN, and whether an Inf, is among these arguments. Halves count only at the start of a word,
    /// since the top of any address looks like one.
    pub fn special_values_in(arguments: &[u8]) -> [bool; 2] {
        let holds = |wanted: fn(Self) -> u64| {
            Self::ALL.into_iter().any(|float| {
                arguments.chunks(float.bytes().max(4) as usize).any(|word| {
                    word.iter().rev().fold(0, |bits, byte| bits << 8 | u64::from(*byte)) & !float.sign()
                        == wanted(float)
                })
            })
        };
        [holds(Self::quiet_nan), holds(Self::infinity)]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn special_values_are_found_among_arguments() {
        let find = |parts: &[&[u8]]| Float::special_values_in(&parts.concat());
        assert_eq!(find(&[&1.5f32.to_le_bytes(), &f32::NEG_INFINITY.to_le_bytes()]), [false, true]);
        assert_eq!(find(&[&f64::NAN.to_le_bytes(), &f32::NAN.to_le_bytes()]), [true, false]);
        assert_eq!(find(&[&0xfc00u16.to_le_bytes()]), [false, true]);
        assert_eq!(find(&[&(-1i64).to_le_bytes(), &f32::MAX.to_le_bytes()]), [false, false]);
    }
}
