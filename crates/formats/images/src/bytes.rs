//! The bounds-checked layer that all input goes through. Everything is little-endian.

use std::ffi::CStr;

/// Any number of symbols and lines may share one string, and each of them gets a copy.
const MAX_STRING_BYTES: usize = 128 << 10;

fn string_in(bytes: &[u8]) -> Option<&CStr> {
    CStr::from_bytes_until_nul(bytes.get(..=MAX_STRING_BYTES).unwrap_or(bytes)).ok()
}

/// Reads at an offset. A read that does not fit gives `None`.
pub(crate) trait Bytes {
    fn range(&self, offset: u64, len: u64) -> Option<&[u8]>;
    fn array<const N: usize>(&self, offset: usize) -> Option<[u8; N]>;
    /// The NUL-terminated UTF-8 string at `offset`.
    fn str_at(&self, offset: u64) -> Option<&str>;

    fn u16_at(&self, offset: usize) -> Option<u16> {
        self.array(offset).map(u16::from_le_bytes)
    }

    fn u32_at(&self, offset: usize) -> Option<u32> {
        self.array(offset).map(u32::from_le_bytes)
    }

    fn u64_at(&self, offset: usize) -> Option<u64> {
        self.array(offset).map(u64::from_le_bytes)
    }
}

impl Bytes for [u8] {
    fn range(&self, offset: u64, len: u64) -> Option<&[u8]> {
        self.get(usize::try_from(offset).ok()?..)?.get(..usize::try_from(len).ok()?)
    }

    fn array<const N: usize>(&self, offset: usize) -> Option<[u8; N]> {
        self.get(offset..)?.first_chunk().copied()
    }

    fn str_at(&self, offset: u64) -> Option<&str> {
        string_in(self.get(usize::try_from(offset).ok()?..)?)?.to_str().ok()
    }
}

/// Reads in sequence.
#[derive(Clone, Copy)]
pub(crate) struct Cursor<'a> {
    data: &'a [u8],
    position: usize,
}

impl<'a> Cursor<'a> {
    pub fn new(data: &'a [u8]) -> Self {
        Self { data, position: 0 }
    }

    /// The offset from the start of the data given to [`Self::new`].
    pub fn position(&self) -> usize {
        self.position
    }

    pub fn is_empty(&self) -> bool {
        self.position == self.data.len()
    }

    pub fn take(&mut self, len: u64) -> Option<&'a [u8]> {
        let taken = self.data.range(self.position as u64, len)?;
        self.position += taken.len();
        Some(taken)
    }

    /// Takes `len` bytes as a cursor of their own, whose positions keep the same origin.
    pub fn split(&mut self, len: u64) -> Option<Self> {
        let position = self.position;
        self.take(len)?;
        Some(Self { data: self.data.get(..self.position)?, position })
    }

    pub fn u8(&mut self) -> Option<u8> {
        self.take(1)?.first().copied()
    }

    pub fn u16(&mut self) -> Option<u16> {
        self.take(2)?.u16_at(0)
    }

    pub fn u32(&mut self) -> Option<u32> {
        self.take(4)?.u32_at(0)
    }

    pub fn u64(&mut self) -> Option<u64> {
        self.take(8)?.u64_at(0)
    }

    /// A NUL-terminated string, without the NUL.
    pub fn string(&mut self) -> Option<&'a [u8]> {
        let text = string_in(self.data.get(self.position..)?)?.to_bytes();
        self.position += text.len() + 1;
        Some(text)
    }

    /// A LEB128 number and how many bits it had.
    fn leb(&mut self) -> Option<(u64, u32)> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.u8()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some((value, shift + 7));
            }
        }
        None
    }

    pub fn uleb(&mut self) -> Option<u64> {
        self.leb().map(|(value, _)| value)
    }

    pub fn sleb(&mut self) -> Option<i64> {
        let (value, bits) = self.leb()?;
        let spare = 64u32.saturating_sub(bits);
        Some((value << spare) as i64 >> spare)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_past_the_end_fail() {
        let data = [1u8, 2, 3, 4];
        assert_eq!(data.u32_at(0), Some(0x0403_0201));
        assert_eq!(data.u32_at(1), None);
        assert_eq!(data.range(1, u64::MAX), None);
        assert_eq!(data.str_at(0), None);
    }

    #[test]
    fn a_string_has_a_limit() {
        let data = [vec![b'a'; MAX_STRING_BYTES + 1], vec![0]].concat();
        assert_eq!((data.str_at(0), data.str_at(1).map(str::len)), (None, Some(MAX_STRING_BYTES)));
    }

    #[test]
    fn leb128() {
        assert_eq!(Cursor::new(&[0xa0, 0x01]).uleb(), Some(160));
        assert_eq!(Cursor::new(&[0x7b]).sleb(), Some(-5));
        assert_eq!(Cursor::new(&[0xff; 11]).uleb(), None);
    }
}
