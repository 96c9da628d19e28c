//! Collects an array whose elements are not row by row in memory, or whose type NumPy lacks.

use anyhow::{Context, Result};
use culprit_diagnose::Layout;
use culprit_os::sync::Mutex;
use std::ops::Range;
use std::sync::Arc;

/// An array that is spread over no more than this is read once, whole. Transposed, each piece would need all of it.
const WHOLE_BYTES: u64 = 1 << 30;
/// Beyond that, a piece reads windows of this size, and only those that hold some of its elements.
const WINDOW_BYTES: u64 = 8 << 20;

/// Reads the program's memory at an address.
pub type Read<'a> = &'a dyn Fn(u64, &mut [u8]) -> Result<()>;

pub struct Gather<'a> {
    layout: &'a Layout,
    span: Range<u64>,
    whole_bytes: u64,
    whole: Mutex<Option<Arc<Vec<u8>>>>,
}

impl<'a> Gather<'a> {
    pub fn new(layout: &'a Layout) -> Result<Self> {
        let span = layout.span().context("its layout is impossible")?;
        Ok(Self { layout, span, whole_bytes: WHOLE_BYTES, whole: Mutex::default() })
    }

    /// Fills `piece` with the saved array's bytes from `offset` on. Both are whole elements.
    pub fn fill(&self, read: Read, offset: u64, piece: &mut [u8]) -> Result<()> {
        let Layout { stored, lanes } = self.layout;
        if self.layout.is_verbatim() {
            return read(self.span.start + offset, piece);
        }
        let (from, to) = (stored.bytes() as usize, stored.saved_as().bytes() as usize);
        let (first, count) = (offset / to as u64, lanes.len() as u64);
        let locate = |index: usize| {
            let element = first + index as u64;
            lanes[(element % count) as usize].locate(element / count)
        };
        if self.span.end - self.span.start <= self.whole_bytes {
            let whole = self.whole(read)?;
            for (index, saved) in piece.chunks_exact_mut(to).enumerate() {
                stored.convert(&whole[(locate(index) - self.span.start) as usize..][..from], saved);
            }
            return Ok(());
        }
        let mut order: Vec<(u64, usize)> = (0..piece.len() / to).map(|index| (locate(index), index)).collect();
        order.sort_unstable();
        let mut window = Vec::new();
        for near in order.chunk_by(|a, b| a.0 / WINDOW_BYTES == b.0 / WINDOW_BYTES) {
            let start = near[0].0;
            window.resize((near[near.len() - 1].0 - start) as usize + from, 0);
            read(start, &mut window)?;
            for &(address, index) in near {
                stored.convert(&window[(address - start) as usize..][..from], &mut piece[index * to..][..to]);
            }
        }
        Ok(())
    }

    fn whole(&self, read: Read) -> Result<Arc<Vec<u8>>> {
        let mut whole = self.whole.lock();
        if whole.is_none() {
            let mut bytes = vec![0; (self.span.end - self.span.start) as usize];
            let addresses = self.span.clone().step_by(WINDOW_BYTES as usize);
            for (part, address) in bytes.chunks_mut(WINDOW_BYTES as usize).zip(addresses) {
                read(address, part)?;
            }
            *whole = Some(bytes.into());
        }
        Ok(whole.clone().unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use culprit_diagnose::Lane;
    use culprit_report::{Dtype, Stored};

    #[test]
    fn windows_give_what_one_read_does() {
        // Two lanes, transposed, with rows that are windows apart. Each byte of memory is its address's remainder.
        let lane = |address| Lane { address, axes: vec![(3, 2), (2, WINDOW_BYTES as i64 + 1)] };
        let layout = Layout { stored: Stored::Plain(Dtype::U8), lanes: vec![lane(10), lane(100)] };
        let read = |address: u64, bytes: &mut [u8]| {
            bytes.iter_mut().zip(address..).for_each(|(byte, at)| *byte = at as u8);
            Ok(())
        };
        for whole_bytes in [WHOLE_BYTES, 0] {
            let mut piece = [0; 7];
            Gather { whole_bytes, ..Gather::new(&layout).unwrap() }.fill(&read, 3, &mut piece).unwrap();
            assert_eq!(piece, [101, 12, 102, 13, 103, 14, 104]);
        }
    }
}
