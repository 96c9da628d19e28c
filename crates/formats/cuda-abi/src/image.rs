//! The images that a program gives the driver: a fatbin, nvcc's wrapper around one, a cubin, or PTX text.

/// How a `__fatBinC_Wrapper_t` begins. Its second word points to the fatbin.
pub const WRAPPER_MAGIC: [u8; 4] = 0x4662_43b1_u32.to_le_bytes();
pub const FATBIN_MAGIC: [u8; 4] = 0xba55_ed50_u32.to_le_bytes();
pub const ELF_MAGIC: [u8; 4] = *b"\x7fELF";
pub const ELF_HEADER_BYTES: usize = 64;

/// `byte` gives the image's byte at an offset. It is asked for one at a time, since a text may be shorter than this.
pub fn starts_with(byte: impl Fn(usize) -> Option<u8>, magic: [u8; 4]) -> bool {
    (0..magic.len()).all(|at| byte(at) == Some(magic[at]))
}

/// An image comes with no length, but its header says. Absent for a text, which ends in a null, and for a wrapper.
pub fn length(byte: impl Fn(usize) -> Option<u8>) -> Option<usize> {
    let number =
        |at: usize, bytes| (at..at + bytes).rev().try_fold(0, |all, at| Some(all << 8 | usize::from(byte(at)?)));
    let table_end = |start, sizes| Some(number(start, 8)?.saturating_add(number(sizes, 2)? * number(sizes + 2, 2)?));
    if starts_with(&byte, FATBIN_MAGIC) {
        Some(number(8, 8)?.saturating_add(number(6, 2)?))
    } else {
        // The segment and section tables come last, in either order.
        starts_with(&byte, ELF_MAGIC).then(|| table_end(32, 54).max(table_end(40, 58)))?
    }
}
