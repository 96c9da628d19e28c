//! The host does what it can of a test beforehand, so that little more than one comparison is left to each thread.

use crate::Bounds;
use culprit_cuda_abi::types::Address;
use serde::{Deserialize, Serialize};

/// The accesses of an instrumented kernel that lie at one offset from a base which was made from one argument.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct PrecomputedRange {
    /// The argument, by its place among the instrumented kernel's [`Slot`](super::Slot)s.
    pub slot: u32,
    pub offset: i32,
    pub bytes: u32,
    /// They are aligned if the argument plus `aligned_at` is a multiple of this.
    pub alignment: u32,
    pub aligned_at: u32,
    /// If the base is just the argument plus a multiple of an index.
    pub index: Option<Index>,
}

/// It has 32 bits.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Index {
    pub scale: u32,
    pub is_signed: bool,
}

impl PrecomputedRange {
    /// How much of the instrumented kernel's argument it takes.
    pub fn size(&self) -> usize {
        if self.index.is_some() { 8 } else { 16 }
    }

    /// The first and the last base that is good, as signed numbers. Or with an index, in one word, the first one that
    /// is good and above that how many are.
    pub fn words(&self, pointer: Address, bounds: Bounds) -> impl Iterator<Item = u64> {
        let is_aligned = pointer.wrapping_add(self.aligned_at.into()).is_multiple_of(self.alignment.into());
        let first = i128::from(bounds.low) - i128::from(self.offset);
        let last = i128::from(bounds.high) - i128::from(self.offset) - i128::from(self.bytes);
        let words = match self.index {
            None if is_aligned && (i64::MIN.into()..=last).contains(&first) => [first as u64, last as u64],
            None => [1, 0],
            Some(Index { scale, is_signed }) => {
                let (pointer, scale) = (i128::from(pointer as i64), i128::from(scale.max(1)));
                let least = if is_signed { i32::MIN.into() } else { 0 };
                let first = (first - pointer + scale - 1).div_euclid(scale).max(least);
                let last = (last - pointer).div_euclid(scale).min(least + i128::from(u32::MAX));
                let count = if is_aligned { (last + 1 - first).clamp(0, u32::MAX.into()) } else { 0 };
                [(count as u64) << 32 | u64::from(first as u32), 0]
            }
        };
        words.into_iter().take(self.size() / 8)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Owner;

    const START: u64 = 0x7f00_0000_0000;

    fn precomputed_ranges() -> impl Iterator<Item = PrecomputedRange> {
        let indices =
            [1, 4, 12].into_iter().flat_map(|scale| [false, true].map(|is_signed| Index { scale, is_signed }));
        let shapes = [(0, 4, 4), (-4, 12, 4), (1, 1, 1), (40, 8, 1)];
        indices.map(Some).chain([None]).flat_map(move |index| {
            shapes.map(|(offset, bytes, alignment)| PrecomputedRange {
                slot: 0,
                offset,
                bytes,
                alignment,
                aligned_at: 0,
                index,
            })
        })
    }

    /// What an instrumented kernel makes of the words, and the address that it would then use.
    fn passes(precomputed_range: PrecomputedRange, pointer: u64, bounds: Bounds, index: i32) -> (bool, i64) {
        let words: Vec<u64> = precomputed_range.words(pointer, bounds).collect();
        let Index { scale, is_signed } = precomputed_range.index.unwrap_or(Index { scale: 4, is_signed: true });
        let wide = if is_signed { i64::from(index) } else { i64::from(index as u32) };
        let base = (pointer as i64).wrapping_add(wide * i64::from(scale));
        let passes = match words[..] {
            [word] => (index as u32).wrapping_sub(word as u32) < (word >> 32) as u32,
            _ => (words[0] as i64..=words[1] as i64).contains(&base),
        };
        (passes, base.wrapping_add(precomputed_range.offset.into()))
    }

    #[test]
    fn it_passes_exactly_what_the_bounds_allow() {
        let buffers = [(Owner::Buffer, 0), (Owner::Buffer, 100), (Owner::Buffer, 5 << 30), (Owner::FreedBuffer, 100)];
        let buffers = buffers.map(|(owner, bytes)| Bounds::new(owner, START..START + bytes, 0));
        let pointers = [START, START + 2, START + 48, START + 100, START - 16, 0, 1 << 63, u64::MAX - 3];
        let indices = || (-60..60).chain([i32::MIN, i32::MIN + 1, i32::MAX - 1, 5 << 28, (5 << 28) - 1]);
        for (precomputed_range, pointer) in
            precomputed_ranges().flat_map(|precomputed_range| pointers.map(|pointer| (precomputed_range, pointer)))
        {
            for bounds in buffers.into_iter().chain([Bounds::UNBOUNDED, Bounds::ownerless(pointer)]) {
                for index in indices() {
                    let (passes, address) = passes(precomputed_range, pointer, bounds, index);
                    let is_inside =
                        bounds.low <= address && address <= bounds.high - i64::from(precomputed_range.bytes);
                    let is_good = is_inside && pointer.is_multiple_of(precomputed_range.alignment.into());
                    // A count has no room for all 2³² indices, so the last may be left to the slow path.
                    let is_last = index == -1 && precomputed_range.index.is_some_and(|it| !it.is_signed);
                    let may_be_left = is_last || pointer == 1 << 63;
                    assert!(
                        passes == is_good || (is_good && may_be_left),
                        "{precomputed_range:?} {pointer:#x} {bounds:?} {index}"
                    );
                }
            }
        }
    }
}
