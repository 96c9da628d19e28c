//! A warp's local memory.
//!
//! As on a GPU, the lanes' words are interleaved, so when all use the same address an access is a copy of one row.
//! Rows count down from the end of the window, and exist only as deep as they have been touched.

use crate::address::WINDOW_BYTES;
use crate::code::{Lanes, Row};

#[derive(Default)]
pub struct Local(Vec<Row>);

impl Local {
    /// Every lane's word around an address, which is inside the window.
    #[inline(always)]
    fn words(&mut self, address: u32) -> &mut Lanes<u32> {
        let index = (WINDOW_BYTES as usize - 1 - address as usize) / 4;
        if index >= self.0.len() {
            self.grow(index);
        }
        &mut self.0[index].0
    }

    /// Whether [`Local::words`] has to allocate nothing for this address or any above it.
    #[inline(always)]
    pub fn reaches(&self, address: u64) -> bool {
        (WINDOW_BYTES - 1).wrapping_sub(address) / 4 < self.0.len() as u64
    }

    /// [`Local::words`], for an address that the rows reach.
    #[inline(always)]
    pub fn row(&mut self, address: u32) -> &mut Lanes<u32> {
        &mut self.0[(WINDOW_BYTES as usize - 1 - address as usize) / 4].0
    }

    #[cold]
    fn grow(&mut self, index: usize) {
        self.0.resize(index + 8, Row::default());
    }

    /// An aligned value of up to 16 bytes. Bytes past its end are arbitrary.
    #[inline]
    pub fn read(&mut self, lane: usize, address: u32, bytes: u32) -> u128 {
        if bytes <= 4 {
            return (self.words(address)[lane] >> (address % 4 * 8)).into();
        }
        (0..bytes / 4).fold(0, |value, word| value | u128::from(self.words(address + 4 * word)[lane]) << (32 * word))
    }

    #[inline]
    pub fn write(&mut self, lane: usize, address: u32, bytes: u32, value: u128) {
        if bytes < 4 {
            let (word, shift) = (&mut self.words(address)[lane], address % 4 * 8);
            let field = ((1 << (8 * bytes)) - 1) << shift;
            *word = *word & !field | (value as u32) << shift & field;
        }
        for word in 0..bytes / 4 {
            self.words(address + 4 * word)[lane] = (value >> (32 * word)) as u32;
        }
    }
}
