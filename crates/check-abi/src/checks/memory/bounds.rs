//! The bounds that travel with a pointer.

use culprit_cuda_abi::types::Address;
use std::ops::Range;

/// What a pointer was made from.
#[repr(u32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::FromRepr)]
pub enum Owner {
    /// Each access is judged by where it lands.
    Unknown,
    /// Memory whose extent culprit cannot know. Every access passes.
    Unbounded,
    /// An allocation, a custom allocator's block or a variable.
    Buffer,
    Shared,
    /// A function's frame.
    Local,
    HeapBlock,
    FreedBuffer,
    /// Another device's memory, which this one cannot reach.
    ForeignBuffer,
    FreedHeapBlock,
    /// The null that an in-kernel `malloc` returned.
    FailedMalloc,
}

/// A tag is an [`Owner`] and these flags.
pub mod tag {
    pub const OWNER: u32 = 0xf;
    /// An access past the end is wrong wherever it lands. Without this, one that lands in a live buffer passes, since
    /// the pointer may be that buffer's, biased.
    pub const SURE_ABOVE: u32 = 0x10;
    /// The same for an access before the start. A buffer's start may also be the end of the one below it.
    pub const SURE_BELOW: u32 = 0x20;
    pub const SURE: u32 = SURE_ABOVE | SURE_BELOW;
    /// Of a region in the table: it also owns the [`ZONE`](super::ZONE) on either side.
    pub const PADDED: u32 = 0x40;
    /// Of a region in the table: `--for init` knows which of its bytes have been written.
    pub const TRACKED: u32 = 0x80;
    /// Of an argument: `--for init` has nothing to find or to note through it.
    pub const FILLED: u32 = 0x100;
}

/// How far outside a padded buffer a pointer still belongs to it.
pub const ZONE: u64 = 256;
/// Nothing is ever mapped below this.
pub const NULL_PAGES: u64 = 64 << 10;
/// Beyond any address, yet far enough from overflowing that an offset can be added.
pub const FAR: i64 = 1 << 62;

/// The quick test is `low <= address && address + bytes <= high`, in signed numbers. An owner that no access may use has
/// its ends swapped, and a pointer with no owner has its own value as `low`, so that both always fail it.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bounds {
    pub low: i64,
    pub high: i64,
    pub tag: u32,
}

impl Owner {
    pub fn of(tag: u32) -> Self {
        Self::from_repr(tag & tag::OWNER).unwrap_or(Self::Unknown)
    }

    fn is_swapped(self) -> bool {
        matches!(self, Self::FreedBuffer | Self::ForeignBuffer | Self::FreedHeapBlock)
    }
}

impl Bounds {
    pub const UNBOUNDED: Self = Self { low: -FAR, high: FAR, tag: Owner::Unbounded as u32 };

    pub fn ownerless(pointer: Address) -> Self {
        Self { low: pointer as i64, high: -FAR, tag: Owner::Unknown as u32 }
    }

    pub fn new(owner: Owner, Range { start, end }: Range<Address>, flags: u32) -> Self {
        let (low, high) = if owner.is_swapped() { (end, start) } else { (start, end) };
        Self { low: low as i64, high: high as i64, tag: owner as u32 | flags }
    }

    pub fn owner(self) -> Owner {
        Owner::of(self.tag)
    }

    /// The owner's extent, if it has one.
    pub fn range(self) -> Option<Range<Address>> {
        let (low, high) = (self.low as u64, self.high as u64);
        match self.owner() {
            Owner::Unknown | Owner::Unbounded | Owner::FailedMalloc => None,
            owner if owner.is_swapped() => Some(high..low),
            _ => Some(low..high),
        }
    }

    pub fn words(self) -> [u64; 3] {
        [self.low as u64, self.high as u64, self.tag.into()]
    }
}
