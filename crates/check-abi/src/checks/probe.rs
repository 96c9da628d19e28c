//! The probe: a kernel that looks at memory before and after work that culprit cannot rewrite, for a changed canary, a new
//! NaN or an unwritten byte.

use serde::{Deserialize, Serialize};

use std::sync::atomic::{AtomicU32, AtomicU64};

pub const PROBE_RANGES: usize = 16;
pub const PROBE_SLOTS: usize = 1024;

/// What a range is looked at for, if it is not for a [`Float`]'s special values.
pub const PROBE_CANARY: u32 = 0;
pub const PROBE_UNWRITTEN: u32 = 5;

/// Layers of rows of bytes.
#[repr(C)]
#[derive(Clone, Copy, Default, PartialEq)]
pub struct ProbeRange {
    pub start: u64,
    pub width: u64,
    pub rows: u64,
    pub row_pitch: u64,
    pub layers: u64,
    pub layer_pitch: u64,
    pub holds: u32,
}

/// The probe's one argument.
#[repr(C)]
pub struct ProbeJob {
    pub results: *mut ProbeResults,
    pub mailbox: *mut crate::Mailbox,
    /// The table of `--for init`'s shadow, if a range needs it.
    pub shadow: *const u64,
    /// In nanoseconds: how long it may wait for the supervisor.
    pub longest_wait: u64,
    pub position: u64,
    /// The same before and after one launch, and never zero.
    pub launch_id: u32,
    pub thread: u32,
    pub is_after: u32,
    pub count: u32,
    /// A bit each for a NaN and an Inf that the launch was given as an argument.
    pub given: u32,
    pub ranges: [ProbeRange; PROBE_RANGES],
}

/// In host memory.
#[repr(C)]
pub struct ProbeResults {
    pub has_news: AtomicU32,
    pub slots: [ProbeSlot; PROBE_SLOTS],
}

#[repr(C)]
pub struct ProbeSlot {
    pub full: AtomicU32,
    pub holds: AtomicU32,
    pub thread: AtomicU32,
    pub is_after: AtomicU32,
    pub position: AtomicU64,
    pub address: AtomicU64,
    pub bits: AtomicU64,
}

#[repr(u32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, strum::FromRepr)]
pub enum Float {
    F16 = 1,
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
        [2, 2, 4, 8][self as usize - 1]
    }

    pub fn infinity(self) -> u64 {
        [0x7c00, 0x7f80, 0x7f80_0000, 0x7ff0 << 48][self as usize - 1]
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
