//! `--guard`, for kernels that cannot be rewritten.

use culprit_cuda_abi::types::Address;
use std::ops::Range;

/// Fills what the alignment leaves between a buffer's end and its mapping's.
pub const CANARY_BYTE: u8 = 0xcb;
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
