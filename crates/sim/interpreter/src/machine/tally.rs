//! Sums a worker's atomic additions privately while nobody can tell.
//!
//! A histogram's bins would otherwise bounce between cores at every addition. An addition whose result is unread may
//! be delayed until its thread fences or looks at that memory. So cached regions are kept clear of the tallied range,
//! and the first fence, other atomic or look-up inside the range ends tallying for the launch.

use super::Region;
use std::sync::atomic::{AtomicU32, Ordering};

/// Allocations start on such boundaries, so a range that is rounded to them stays out of its neighbours.
const GRANULE: u64 = 256;
const MAX_BYTES: u64 = 256 << 10;

/// A kernel that makes fewer additions is not worth the bother, and one whose range keeps growing is no histogram.
const WARM_UP: u32 = 16;
const MAX_ATTEMPTS: u32 = WARM_UP + 32;

#[derive(Default)]
pub struct Tally {
    /// Writable, and aligned to words.
    pub range: Region,
    /// One for each word of the range.
    pub sums: Vec<u32>,
    attempts: u32,
}

impl Tally {
    pub fn is_closed(&self) -> bool {
        self.attempts >= MAX_ATTEMPTS
    }

    /// Makes the delayed additions.
    pub fn flush(&mut self) {
        for (index, sum) in self.sums.iter_mut().enumerate().filter(|(_, sum)| **sum != 0) {
            // SAFETY: the word is inside the range, which is good until the launch ends.
            let word = unsafe { AtomicU32::from_ptr(self.range.host.cast::<u32>().add(index)) };
            word.fetch_add(std::mem::take(sum), Ordering::SeqCst);
        }
    }

    /// Flushes, and gives up the range.
    pub fn release(&mut self) -> Region {
        self.flush();
        self.sums.clear();
        std::mem::replace(&mut self.range, Region::EMPTY)
    }

    #[inline]
    pub fn close(&mut self) {
        if !self.sums.is_empty() {
            self.release();
        }
        self.attempts = MAX_ATTEMPTS;
    }

    /// After [`Tally::release`], takes a range of `span` that holds `old` and the words from `low` to `high`.
    /// Returns whether it did.
    pub fn cover(&mut self, span: Region, old: Region, mut low: u64, mut high: u64) -> bool {
        self.attempts += 1;
        if old.bytes > 0 {
            (low, high) = (low.min(old.start), high.max(old.start + old.bytes - 4));
        }
        let is_inside = span.writable && span.holds(low) && span.locate(high, 4).is_some();
        if self.is_closed() || !is_inside || high - low > MAX_BYTES {
            self.close();
        } else if self.attempts > WARM_UP {
            let start = (low / GRANULE * GRANULE).max(span.start.next_multiple_of(4));
            let bytes = ((high / GRANULE + 1) * GRANULE).min(span.start + span.bytes).saturating_sub(start) / 4 * 4;
            self.range =
                Region { start, bytes, host: span.host.wrapping_add((start - span.start) as usize), writable: true };
            self.sums.resize(bytes as usize / 4, 0);
        }
        !self.sums.is_empty()
    }

    /// The part of a region that holds `address` and none of the range. If there is none, tallying ends.
    pub fn avoid(&mut self, region: Region, address: u64) -> Region {
        let (start, end) = (self.range.start, self.range.start + self.range.bytes);
        if self.range.holds(address) {
            self.close();
        }
        match self.range.bytes {
            0 => region,
            _ if address < start => Region { bytes: region.bytes.min(start - region.start), ..region },
            _ => {
                let skipped = end.saturating_sub(region.start);
                let host = region.host.wrapping_add(skipped as usize);
                Region { start: region.start + skipped, bytes: region.bytes - skipped, host, ..region }
            }
        }
    }
}
