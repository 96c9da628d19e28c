//! Unpacking an entry.

use super::{Compression, Entry, Kind};
use crate::Error;
use crate::bytes::Bytes;
use std::borrow::Cow;
use std::io::Read;

/// The most that one entry may unpack to.
pub const MAX_PLAIN_BYTES: u64 = 1 << 30;
/// No LZ4 block grows by more than this factor.
const LZ4_MAX_RATIO: u64 = 255;
const DAMAGED: Error = Error::Malformed("a compressed entry does not unpack to its stated size");

impl<'a> Entry<'a> {
    /// The cubin, or the PTX text without its trailing NULs.
    pub fn contents(&self) -> Result<Cow<'a, [u8]>, Error> {
        let own = |all: &[u8]| {
            let (start, bytes) = self.part.unwrap_or((0, all.len() as u64));
            let plain = all.range(start, bytes).ok_or(DAMAGED)?;
            let length = match self.kind {
                Kind::Ptx => plain.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1),
                Kind::Cubin => plain.len(),
            };
            Ok::<_, Error>(start as usize..start as usize + length)
        };
        let mut plain = match self.compression {
            Compression::None => return Ok(Cow::Borrowed(&self.stored[own(self.stored)?])),
            _ if self.plain_size > MAX_PLAIN_BYTES => {
                return Err(Error::TooLarge { bytes: self.plain_size, limit: MAX_PLAIN_BYTES });
            }
            Compression::Lz4 => lz4(self.stored, self.plain_size),
            Compression::Zstd => zstd(self.stored, self.plain_size),
        }
        .filter(|plain| plain.len() as u64 == self.plain_size)
        .ok_or(DAMAGED)?;
        let own = own(&plain)?;
        plain.truncate(own.end);
        plain.drain(..own.start);
        Ok(Cow::Owned(plain))
    }
}

fn lz4(stored: &[u8], size: u64) -> Option<Vec<u8>> {
    if size / LZ4_MAX_RATIO > stored.len() as u64 {
        return None;
    }
    lz4_flex::block::decompress(stored, usize::try_from(size).ok()?).ok()
}

fn zstd(stored: &[u8], size: u64) -> Option<Vec<u8>> {
    let mut plain = Vec::new();
    // One byte more than promised is enough to show that the promise was false.
    ruzstd::decoding::StreamingDecoder::new(stored).ok()?.take(size + 1).read_to_end(&mut plain).ok()?;
    Some(plain)
}
