//! The images that a program hands over, and the PTX in them.

use crate::Result;
use crate::boundary::In;
use crate::device::ARCHITECTURE;
use culprit_cuda_abi::Code;
use culprit_images::fatbin::{Entry, Kind};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

const FILE_NOT_FOUND: Code = Code(301);
const WRAPPER_MAGIC: [u8; 4] = 0x4662_43b1_u32.to_le_bytes();
pub(crate) const FATBIN_MAGIC: [u8; 4] = 0xba55_ed50_u32.to_le_bytes();

/// The linker's output is its inputs with this between them, so that the program can keep it like any other image.
pub(crate) const UNIT_SEPARATOR: &str = "\n// culprit: next linked unit\n";

/// The PTX of an image, as one text for each unit that was linked into it, and the architecture that it is for.
///
/// It is the newest that the device could run. PTX for a later device mostly runs here too, so that is the fallback.
pub fn ptx_units(entries: &[Entry]) -> Result<Option<(Vec<String>, u32)>> {
    let all = || entries.iter().filter(|entry| entry.kind == Kind::Ptx);
    let newest = all().filter(|entry| entry.architecture.sm <= ARCHITECTURE).max_by_key(|entry| entry.architecture);
    let Some(entry) = newest.or_else(|| all().min_by_key(|entry| entry.architecture)) else { return Ok(None) };
    let contents = entry.contents().map_err(|_| Code::INVALID_IMAGE)?;
    let text = String::from_utf8_lossy(&contents);
    let text = text.split('\0').next().unwrap_or_default();
    Ok(Some((text.split(UNIT_SEPARATOR).map(str::to_owned).collect(), entry.architecture.sm)))
}

pub(crate) fn read_file(path: In<u8>) -> Result<Vec<u8>> {
    std::fs::read(OsStr::from_bytes(path.text()?.to_bytes())).map_err(|_| FILE_NOT_FOUND)
}

/// Copies the image at a pointer, which comes with no length.
pub(crate) fn read_image(image: In<u8>) -> Result<Vec<u8>> {
    let short = |offset: usize| image.cast::<u16>().at(offset / 2).map(usize::from);
    let long = |offset: usize| image.cast::<usize>().at(offset / 8);
    // One byte at a time, because text may be shorter than a magic number.
    let starts_with = |magic: [u8; 4]| (0..4).all(|index| image.at(index) == Ok(magic[index]));
    let bytes = if starts_with(WRAPPER_MAGIC) {
        // nvcc's wrapper, which points to the fatbin.
        return read_image(image.cast::<In<u8>>().at(1)?);
    } else if starts_with(FATBIN_MAGIC) {
        long(8)?.checked_add(short(6)?)
    } else if starts_with(*b"\x7fELF") {
        // The segment and section tables come last, in either order.
        let segments = long(32)?.checked_add(short(54)? * short(56)?);
        segments.zip(long(40)?.checked_add(short(58)? * short(60)?)).map(|(one, other)| one.max(other))
    } else {
        Some(image.text()?.count_bytes())
    };
    Ok(image.bytes(bytes.filter(|&bytes| bytes <= u32::MAX as usize).ok_or(Code::INVALID_IMAGE)?)?.to_vec())
}
