//! What a fatbin holds.

use std::fmt;

/// The form that an entry's code takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// PTX text, which the driver compiles for its own architecture or a later one.
    Ptx,
    /// Machine code.
    Cubin,
}

/// A target such as `sm_90a`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Architecture {
    /// Ten times the major version plus the minor: 90, 120.
    pub sm: u32,
    /// `a` for code tied to this exact architecture, `f` for code tied to its family.
    pub suffix: Option<char>,
}

impl fmt::Display for Architecture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sm_{}", self.sm)?;
        self.suffix.map_or(Ok(()), |suffix| write!(f, "{suffix}"))
    }
}

/// How an entry is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compression {
    /// As it is.
    None,
    /// One LZ4 block.
    Lz4,
    /// A Zstandard frame.
    Zstd,
}

/// One PTX text or cubin, not yet decompressed.
#[derive(Clone, Copy)]
pub struct Entry<'a> {
    /// PTX or cubin.
    pub kind: Kind,
    /// What it was compiled for.
    pub architecture: Architecture,
    /// The major and minor PTX ISA version of a PTX entry.
    pub ptx_version: Option<(u32, u32)>,
    /// How it is stored.
    pub compression: Compression,
    pub(super) stored: &'a [u8],
    pub(super) plain_size: u64,
    /// Its offset and size in what is stored, when it shares that with others.
    pub(super) part: Option<(u64, u64)>,
}

impl fmt::Debug for Entry<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} for {} ({} bytes, {:?})", self.kind, self.architecture, self.stored.len(), self.compression)
    }
}
