//! The allocator behind in-kernel `malloc` and `free`.

use culprit_os::sync::Mutex;
use std::collections::{BTreeMap, BTreeSet, HashMap};

const GRANULE: u64 = 16;

/// One region of device memory, handed out in pieces that outlive launches.
///
/// The bookkeeping is outside the region, where a kernel that overruns a piece cannot damage it.
pub struct Heap(Mutex<Pieces>);

#[derive(Default)]
struct Pieces {
    live: HashMap<u64, u64>,
    free_by_start: BTreeMap<u64, u64>,
    free_by_size: BTreeSet<(u64, u64)>,
}

impl Heap {
    /// The size of the region unless the program sets a limit.
    pub const DEFAULT_BYTES: u64 = 8 << 20;

    /// A heap over the device addresses from `start`, which is a multiple of 16.
    pub fn new(start: u64, bytes: u64) -> Self {
        let mut pieces = Pieces::default();
        pieces.add_free(start, bytes / GRANULE * GRANULE);
        Self(Mutex::new(pieces))
    }

    /// `alignment` is a power of two.
    pub(crate) fn allocate(&self, bytes: u64, alignment: u64) -> Option<u64> {
        let bytes = bytes.max(1).checked_next_multiple_of(GRANULE)?;
        let alignment = alignment.max(GRANULE);
        let mut pieces = self.0.lock();
        let &(size, start) = pieces.free_by_size.range((bytes.checked_add(alignment - GRANULE)?, 0)..).next()?;
        let address = start.next_multiple_of(alignment);
        pieces.remove_free(start, size);
        pieces.add_free(start, address - start);
        pieces.add_free(address + bytes, start + size - address - bytes);
        pieces.live.insert(address, bytes);
        Some(address)
    }

    /// An address that is not a live piece is ignored, since a GPU does not reliably report it either.
    pub(crate) fn free(&self, mut start: u64) {
        let mut pieces = self.0.lock();
        let Some(mut bytes) = pieces.live.remove(&start) else { return };
        if let Some(&after) = pieces.free_by_start.get(&(start + bytes)) {
            pieces.remove_free(start + bytes, after);
            bytes += after;
        }
        if let Some((&before, &size)) = pieces.free_by_start.range(..start).next_back()
            && before + size == start
        {
            pieces.remove_free(before, size);
            (start, bytes) = (before, bytes + size);
        }
        pieces.add_free(start, bytes);
    }
}

impl Pieces {
    fn add_free(&mut self, start: u64, bytes: u64) {
        if bytes > 0 {
            self.free_by_start.insert(start, bytes);
            self.free_by_size.insert((bytes, start));
        }
    }

    fn remove_free(&mut self, start: u64, bytes: u64) {
        self.free_by_start.remove(&start);
        self.free_by_size.remove(&(bytes, start));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_dry_and_joins_freed_neighbours() {
        let heap = Heap::new(0x1000, 96);
        let pieces: Vec<_> = std::iter::from_fn(|| heap.allocate(20, 1)).collect();
        assert_eq!(pieces, [0x1000, 0x1020, 0x1040]);
        for index in [0, 2, 1] {
            assert_eq!(heap.allocate(96, 1), None);
            heap.free(pieces[index]);
        }
        assert_eq!(heap.allocate(96, 1), Some(0x1000));
        assert_eq!(heap.allocate(u64::MAX, 1), None);
    }
}
