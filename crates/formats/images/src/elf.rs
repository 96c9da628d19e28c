//! The ELF64 section table, read leniently: a damaged section does not hide the others.

use crate::Error;
use crate::bytes::Bytes;

pub(crate) const MAGIC: &[u8] = b"\x7fELF\x02\x01";
pub(crate) const MACHINE_CUDA: u16 = 190;
pub(crate) const TYPE_EXECUTABLE: u16 = 2;
pub(crate) const TYPE_CORE: u16 = 4;
const HEADER_SIZE: usize = 64;
const NO_BITS: u32 = 8;
const EXECUTABLE: u64 = 4;

#[derive(Clone, Copy)]
pub(crate) struct Elf<'a> {
    bytes: &'a [u8],
    headers: &'a [[u8; HEADER_SIZE]],
    names: &'a [u8],
    /// How many section headers lie beyond the end of the file.
    pub lost_sections: u64,
}

#[derive(Clone, Copy)]
pub(crate) struct Section<'a> {
    pub index: u32,
    name: u32,
    pub kind: u32,
    flags: u64,
    pub address: u64,
    pub offset: u64,
    pub size: u64,
    pub link: u32,
    pub info: u32,
    pub entry_size: u64,
    /// As much of the contents as the file holds.
    pub data: &'a [u8],
}

impl<'a> Section<'a> {
    pub fn is_code(&self) -> bool {
        self.flags & EXECUTABLE != 0
    }

    pub fn is_cut_short(&self) -> bool {
        self.kind != 0 && self.kind != NO_BITS && (self.data.len() as u64) < self.size
    }

    /// The whole entries, each as long as this file says they are.
    pub fn entries(&self) -> std::slice::ChunksExact<'a, u8> {
        match usize::try_from(self.entry_size) {
            Ok(size @ 1..) => self.data.chunks_exact(size),
            _ => [].chunks_exact(1),
        }
    }
}

/// The file type and machine, which can be read even when the section table cannot.
pub(crate) fn identify(bytes: &[u8]) -> Option<(u16, u16)> {
    bytes.starts_with(MAGIC).then(|| bytes.u16_at(16).zip(bytes.u16_at(18)))?
}

pub(crate) fn is_cubin(bytes: &[u8]) -> bool {
    identify(bytes).is_some_and(|(kind, machine)| machine == MACHINE_CUDA && kind != TYPE_CORE)
}

impl<'a> Elf<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Error> {
        identify(bytes).ok_or(Error::WrongFormat { expected: "a 64-bit ELF file" })?;
        let truncated = |need| Error::Truncated { have: bytes.len() as u64, need };
        let fields = || Some((bytes.u64_at(40)?, bytes.u16_at(58)?, bytes.u16_at(60)?, bytes.u16_at(62)?));
        let (table, header_size, count, names) = fields().ok_or(truncated(HEADER_SIZE as u64))?;
        if table == 0 || usize::from(header_size) != HEADER_SIZE {
            return Err(Error::Malformed("it has no section table"));
        }
        let headers = tail(bytes, table).as_chunks().0;
        let mut elf = Self { bytes, headers, names: &[], lost_sections: 0 };
        let need = table.saturating_add(u64::from(count.max(1)) * HEADER_SIZE as u64);
        // Numbers too large for the file header are kept in the first section header.
        let first = elf.section(0).ok_or(truncated(need))?;
        let count = if count == 0 { first.size } else { count.into() };
        let names = if names == u16::MAX { first.link } else { names.into() };
        let present = count.min(headers.len() as u64);
        elf.headers = &headers[..present as usize];
        elf.lost_sections = count - present;
        elf.names = elf.section(names).map_or(&[], |section| section.data);
        Ok(elf)
    }

    pub fn file_size(&self) -> usize {
        self.bytes.len()
    }

    pub fn section(&self, index: u32) -> Option<Section<'a>> {
        let header = self.headers.get(index as usize)?;
        let (kind, offset, size) = (header.u32_at(4)?, header.u64_at(24)?, header.u64_at(32)?);
        let rest = if kind == NO_BITS { &[] } else { tail(self.bytes, offset) };
        Some(Section {
            index,
            name: header.u32_at(0)?,
            kind,
            flags: header.u64_at(8)?,
            address: header.u64_at(16)?,
            offset,
            size,
            link: header.u32_at(40)?,
            info: header.u32_at(44)?,
            entry_size: header.u64_at(56)?,
            data: rest.range(0, size).unwrap_or(rest),
        })
    }

    pub fn sections(&self) -> impl Iterator<Item = Section<'a>> + use<'a> {
        let elf = *self;
        (0..=u32::MAX).map_while(move |index| elf.section(index))
    }

    pub fn name_of(&self, section: &Section<'_>) -> Option<&'a str> {
        self.names.str_at(section.name.into())
    }

    pub fn named(&self, name: &str) -> Option<Section<'a>> {
        let wanted = [name.as_bytes(), &[0]].concat();
        self.sections().find(|section| tail(self.names, section.name.into()).starts_with(&wanted))
    }
}

fn tail(bytes: &[u8], offset: u64) -> &[u8] {
    usize::try_from(offset).ok().and_then(|offset| bytes.get(offset..)).unwrap_or_default()
}
