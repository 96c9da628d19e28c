//! A `.npy` file, written in pieces by any number of threads.

use culprit_os::files::{self, write_at};
use culprit_os::partial::Partial;
use culprit_report::{Dtype, npy};
use std::fs::File;
use std::io;
use std::io::ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
use std::path::Path;

/// What direct writes must be aligned to, in memory and in the file.
pub const BLOCK_BYTES: usize = 4096;
/// Arrays from this size go straight to the disk. Through the page cache they are slower, and can push a job that is
/// near its memory limit over it.
const DIRECT_FROM: u64 = 32 << 20;

pub struct ArrayFile {
    file: File,
    /// Absent for a file in memory.
    partial: Option<Partial>,
    direct: Option<File>,
    header_bytes: u64,
}

impl ArrayFile {
    pub fn create(path: &Path, dtype: Dtype, shape: &[u64], bytes: u64) -> io::Result<Self> {
        let (partial, large) = (Partial::create(path)?, bytes >= DIRECT_FROM);
        let header = npy::header(dtype, shape, if large { BLOCK_BYTES } else { 64 });
        write_at(&partial.file, &header, 0)?;
        let header_bytes = header.len() as u64;
        let direct = if large { open_direct(&partial.file, header_bytes + bytes)? } else { None };
        Ok(Self { direct, file: partial.file.try_clone()?, partial: Some(partial), header_bytes })
    }

    /// Fills a file in memory that is there already.
    pub fn in_memory(path: &Path, dtype: Dtype, shape: &[u64], _: u64) -> io::Result<Self> {
        let (file, header) = (File::options().write(true).open(path)?, npy::header(dtype, shape, 64));
        write_at(&file, &header, 0)?;
        Ok(Self { file, partial: None, direct: None, header_bytes: header.len() as u64 })
    }

    /// Writes `bytes` at `offset` in the array.
    pub fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let at = self.header_bytes + offset;
        let aligned = [bytes.as_ptr() as usize, bytes.len(), at as usize].iter().all(|n| n.is_multiple_of(BLOCK_BYTES));
        // File systems refuse direct writes for reasons of their own, and a real failure comes again below.
        if aligned && self.direct.as_ref().is_some_and(|direct| write_at(direct, bytes, at).is_ok()) {
            return Ok(());
        }
        write_at(&self.file, bytes, at)
    }

    pub fn finish(self) -> io::Result<()> {
        self.partial.map_or(Ok(()), Partial::finish)
    }
}

/// Makes room for `bytes` in `file`, and opens it again for direct writes if its file system has them.
fn open_direct(file: &File, bytes: u64) -> io::Result<Option<File>> {
    // Finds a full disk at once, and lets the file system take writes side by side.
    match files::allocate(file, bytes) {
        Err(error) if matches!(error.kind(), StorageFull | QuotaExceeded | FileTooLarge) => Err(error),
        _ => Ok(files::open_direct(file)),
    }
}
