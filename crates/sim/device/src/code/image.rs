//! The images that a program hands over, and the PTX in them.

use crate::Result;
use crate::boundary::In;
use crate::device::ARCHITECTURE;
use culprit_cuda_abi::Code;
use culprit_cuda_abi::image::{self, WRAPPER_MAGIC};
use culprit_images::fatbin::{Entry, Kind};

const FILE_NOT_FOUND: Code = Code(301);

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
    std::fs::read(culprit_os::files::path_from(path.text()?.to_bytes())).map_err(|_| FILE_NOT_FOUND)
}

/// Copies the image at a pointer, which comes with no length.
pub(crate) fn read_image(image: In<u8>) -> Result<Vec<u8>> {
    let byte = |at| image.at(at).ok();
    if image::starts_with(byte, WRAPPER_MAGIC) {
        return read_image(image.cast::<In<u8>>().at(1)?);
    }
    let bytes = image::length(byte).map_or_else(|| image.text().map(|text| text.count_bytes()), Ok)?;
    Ok(image.bytes(u32::try_from(bytes).or(Err(Code::INVALID_IMAGE))? as usize)?.to_vec())
}
