//! The table of texture and surface objects that kernels must not use. It lies in a context's state, before the regions.
//!
//! An entry is a handle, the epoch at which it died or else zero, and four spare bytes. Drivers hand out small numbers, so
//! a handle's low bits choose its entry.

pub const TEXTURES_AT: usize = 384 << 10;
pub const TEXTURE_ENTRIES: u64 = 4096;
pub const TEXTURE_ENTRY_BYTES: u64 = 16;
