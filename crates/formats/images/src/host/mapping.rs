//! Shared ownership of a mapped file, so that what is parsed from it can be kept beside it.

use memmap2::Mmap;
use std::fs::File;
use std::io;
use std::ops::Deref;
use std::path::Path;
use std::sync::Arc;

pub(super) type ElfFile<'a> = object::read::elf::ElfFile64<'a, object::LittleEndian>;

/// A mapped file, or a section that was unpacked from one.
#[derive(Clone, Debug)]
pub(super) enum Mapping {
    File(Arc<Mmap>),
    Unpacked(Arc<[u8]>),
}

impl Mapping {
    pub fn open(path: &Path) -> io::Result<Self> {
        // Opening a FIFO would wait for a writer.
        if !path.metadata()?.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        // SAFETY: The map is only read. It is unsound if the file is rewritten in place meanwhile, which would equally
        // break a program running from it; linkers and installers replace the file instead.
        Ok(Self::File(Arc::new(unsafe { Mmap::map(&File::open(path)?)? })))
    }

    pub fn elf(&self) -> Option<ElfFile<'_>> {
        ElfFile::parse(&**self).ok()
    }
}

impl Deref for Mapping {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::File(map) => map,
            Self::Unpacked(bytes) => bytes,
        }
    }
}

// SAFETY: The bytes are behind an `Arc`, so they stay where they are when a `Mapping` moves.
unsafe impl gimli::StableDeref for Mapping {}
// SAFETY: A clone shares that `Arc`, and so the same bytes.
unsafe impl gimli::CloneStableDeref for Mapping {}
