//! The fatbin header and its entry headers.

use super::{Architecture, Compression, Entry, Kind};
use crate::Error;
use crate::bytes::Bytes;

pub(super) const MAGIC: [u8; 4] = 0xba55_ed50_u32.to_le_bytes();
const HEADER_SIZE: u64 = 16;
const SHORTEST_ENTRY_HEADER: u64 = 48;
/// The kind of an entry that `nvcc --concat` packs from several, whose headers follow its own.
const GROUP: u16 = 256;
const MEMBERS_AT: usize = 72;
const MEMBER_HEADER_SIZE: usize = 64;
const LZ4: u64 = 0x2000;
const ZSTD: u64 = 0x8000;
const ARCHITECTURE_SPECIFIC: u64 = 0x10_0000;
const FAMILY_SPECIFIC: u64 = 0x20_0000;

/// The entries of the fatbin that `bytes` starts with, and the bytes after it.
pub(super) fn parse(bytes: &[u8]) -> Result<(Vec<Entry<'_>>, &[u8]), Error> {
    let truncated = |need| Error::Truncated { have: bytes.len() as u64, need };
    let (header_size, size) = bytes.u16_at(6).zip(bytes.u64_at(8)).ok_or(truncated(HEADER_SIZE))?;
    if !bytes.starts_with(&MAGIC) || u64::from(header_size) < HEADER_SIZE {
        return Err(Error::Malformed("a fatbin has a bad header"));
    }
    let mut rest = bytes.range(header_size.into(), size).ok_or(truncated(size.saturating_add(header_size.into())))?;
    let after = &bytes[usize::from(header_size) + rest.len()..];
    let mut entries = Vec::new();
    while !rest.is_empty() {
        let (header, payload) = split(rest).ok_or(Error::Malformed("an entry does not fit in its fatbin"))?;
        match header.u16_at(0) {
            Some(GROUP) => entries.extend(members(header, payload)?),
            _ => entries.extend(entry(header, header, payload)),
        }
        rest = &rest[header.len() + payload.len()..];
    }
    Ok((entries, after))
}

fn split(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let header_size = Some(u64::from(bytes.u32_at(4)?)).filter(|&size| size >= SHORTEST_ENTRY_HEADER)?;
    bytes.range(0, header_size).zip(bytes.range(header_size, bytes.u64_at(8)?))
}

/// A member's header is an entry's, but has the offset of its contents in place of its own size. Names and options lie
/// between the headers, so the next is known by its contents starting where the last ended.
fn members<'a>(group: &[u8], payload: &'a [u8]) -> Result<Vec<Entry<'a>>, Error> {
    const DAMAGED: Error = Error::Malformed("a group of entries lacks some of their headers");
    let (mut entries, mut at, mut start) = (Vec::new(), MEMBERS_AT, 0u64);
    for _ in 0..group.u32_at(64).ok_or(DAMAGED)? {
        let is_next =
            |header: &&[u8]| header.u16_at(2) == group.u16_at(2) && header.u32_at(4).map(u64::from) == Some(start);
        let mut headers = group.get(at..).ok_or(DAMAGED)?.windows(MEMBER_HEADER_SIZE).enumerate().step_by(8);
        let (skipped, header) = headers.find(|(_, header)| is_next(header)).ok_or(DAMAGED)?;
        let bytes = header.u64_at(8).ok_or(DAMAGED)?;
        entries.extend(entry(header, group, payload).map(|entry| Entry { part: Some((start, bytes)), ..entry }));
        (at, start) = (at + skipped + MEMBER_HEADER_SIZE, start.saturating_add(bytes));
    }
    Ok(entries)
}

/// `storage` is the header that says how `payload` is packed.
fn entry<'a>(header: &[u8], storage: &[u8], payload: &'a [u8]) -> Option<Entry<'a>> {
    let kind = match header.u16_at(0)? {
        1 => Kind::Ptx,
        2 => Kind::Cubin,
        _ => return None,
    };
    let (flags, packing) = (header.u64_at(40)?, storage.u64_at(40)?);
    let suffix = [(ARCHITECTURE_SPECIFIC, 'a'), (FAMILY_SPECIFIC, 'f')].into_iter().find(|(flag, _)| flags & flag != 0);
    let (compression, stored) = if packing & (LZ4 | ZSTD) == 0 {
        (Compression::None, payload)
    } else {
        let unpadded = payload.range(0, storage.u32_at(16)?.into()).unwrap_or(payload);
        (if packing & ZSTD != 0 { Compression::Zstd } else { Compression::Lz4 }, unpadded)
    };
    let version = (header.u16_at(26)?.into(), header.u16_at(24)?.into());
    Some(Entry {
        kind,
        architecture: Architecture { sm: header.u32_at(28)?, suffix: suffix.map(|(_, letter)| letter) },
        ptx_version: (kind == Kind::Ptx && version != (0, 0)).then_some(version),
        compression,
        stored,
        plain_size: storage.u64_at(56).unwrap_or(0),
        part: None,
    })
}
