//! Keeps track of free address ranges.

use std::collections::{BTreeMap, BTreeSet};

/// The free ranges. Like the real driver, it gives a freed address out again at once.
#[derive(Default)]
pub struct Gaps {
    by_offset: BTreeMap<usize, usize>,
    by_size: BTreeSet<(usize, usize)>,
}

impl Gaps {
    pub fn insert(&mut self, offset: usize, bytes: usize) {
        if bytes > 0 {
            self.by_offset.insert(offset, bytes);
            self.by_size.insert((bytes, offset));
        }
    }

    /// The size of the gap that was at `offset`, or zero.
    pub fn remove(&mut self, offset: usize) -> usize {
        let bytes = self.by_offset.remove(&offset).unwrap_or(0);
        self.by_size.remove(&(bytes, offset));
        bytes
    }

    pub fn take(&mut self, bytes: usize) -> Option<usize> {
        let &(size, offset) = self.by_size.range((bytes, 0)..).next()?;
        self.remove(offset);
        self.insert(offset + bytes, size - bytes);
        Some(offset)
    }

    pub fn give_back(&mut self, mut offset: usize, mut bytes: usize) {
        bytes += self.remove(offset + bytes);
        if let Some((&before, &size)) = self.by_offset.range(..offset).next_back()
            && before + size == offset
        {
            (offset, bytes) = (before, bytes + self.remove(before));
        }
        self.insert(offset, bytes);
    }
}

#[cfg(test)]
mod tests {
    use super::Gaps;

    #[test]
    fn neighbouring_gaps_merge() {
        let mut gaps = Gaps::default();
        gaps.insert(0, 30);
        assert_eq!([10, 10, 10, 10].map(|bytes| gaps.take(bytes)), [Some(0), Some(10), Some(20), None]);
        gaps.give_back(0, 10);
        gaps.give_back(20, 10);
        assert_eq!(gaps.take(20), None);
        gaps.give_back(10, 10);
        assert_eq!(gaps.take(30), Some(0));
    }
}
