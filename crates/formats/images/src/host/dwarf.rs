//! Source lines and inlined calls from DWARF.

use super::HostFrame;
use super::mapping::{ElfFile, Mapping};
use crate::bytes::Bytes;
use gimli::{EndianReader, LittleEndian};
use object::{CompressionFormat, Object, ObjectSection};
use std::borrow::Cow;

/// The most that one compressed section may unpack to, in bytes and as a multiple of its stored size.
const MAX_SECTION_BYTES: u64 = 1 << 31;
const MAX_SECTION_RATIO: u64 = 1024;

type Reader = EndianReader<LittleEndian, Mapping>;

pub(super) struct DebugInfo(addr2line::Context<Reader>);

fn section(file: &Mapping, elf: &ElfFile<'_>, name: &str) -> Option<Reader> {
    let section = elf.section_by_name(name)?;
    let stored = section.compressed_file_range().ok()?;
    let len = file.range(stored.offset, stored.compressed_size)?.len();
    if stored.format == CompressionFormat::None {
        let start = stored.offset as usize;
        return Some(Reader::new(file.clone(), LittleEndian).range(start..start + len));
    }
    if stored.uncompressed_size > MAX_SECTION_BYTES.min(stored.compressed_size.saturating_mul(MAX_SECTION_RATIO)) {
        return None;
    }
    Some(Reader::new(Mapping::Unpacked(section.uncompressed_data().ok()?.into()), LittleEndian))
}

impl DebugInfo {
    pub fn load(file: &Mapping) -> Option<Self> {
        let elf = file.elf().filter(|elf| elf.has_debug_symbols())?;
        let empty = Reader::new(Mapping::Unpacked([].into()), LittleEndian);
        let load = |id: gimli::SectionId| {
            // Where variables live is of no use here, and can be a third of it all.
            let is_needed = !matches!(id, gimli::SectionId::DebugLoc | gimli::SectionId::DebugLocLists);
            Ok::<_, gimli::Error>(is_needed.then(|| section(file, &elf, id.name())).flatten().unwrap_or(empty.clone()))
        };
        addr2line::Context::from_dwarf(gimli::Dwarf::load(load).ok()?).ok().map(Self)
    }

    /// The raw name, file and line of each frame, innermost first.
    pub fn frames(&self, address: u64) -> Vec<HostFrame> {
        let Ok(mut found) = self.0.find_frames(address).skip_all_loads() else { return Vec::new() };
        let mut frames = Vec::new();
        while let Ok(Some(frame)) = found.next() {
            let raw_name = frame.function.and_then(|function| function.raw_name().ok().map(Cow::into_owned));
            let file = frame.location.as_ref().and_then(|location| location.file).map(str::to_owned);
            let line = frame.location.and_then(|location| location.line).filter(|&line| line != 0);
            frames.push(HostFrame { raw_name: raw_name.unwrap_or_default(), file, line, ..HostFrame::default() });
        }
        frames
    }
}
