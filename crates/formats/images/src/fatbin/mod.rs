//! The code that a program hands to the driver: fatbins, and bare cubins or PTX.

mod container;
mod decompress;
mod fit;
mod model;
mod ptx_header;

use crate::elf::{self, Elf};
use crate::{Error, cubin};
pub use decompress::MAX_PLAIN_BYTES;
pub use fit::Build;
pub use model::{Architecture, Compression, Entry, Kind};

/// Lists the code in a fatbin, cubin or PTX text, without decompressing any of it.
///
/// Bytes after the end of a fatbin, or after the NUL that ends PTX, are ignored. So are entries of other kinds, such as
/// the intermediate code for link-time optimisation.
pub fn entries(image: &[u8]) -> Result<Vec<Entry<'_>>, Error> {
    if image.starts_with(&container::MAGIC) {
        return container::parse(image).map(|(entries, _)| entries);
    }
    let (kind, architecture, ptx_version, stored) = if elf::is_cubin(image) {
        (Kind::Cubin, cubin::architecture(image), None, image)
    } else {
        let text = image.split(|&byte| byte == 0).next().unwrap_or_default();
        let (version, architecture) =
            ptx_header::parse(text).ok_or(Error::WrongFormat { expected: "a fatbin, a cubin or PTX" })?;
        (Kind::Ptx, architecture, Some(version), text)
    };
    let compression = Compression::None;
    Ok(vec![Entry { kind, architecture, ptx_version, compression, stored, plain_size: 0, part: None }])
}

/// Lists the entries of each fatbin in a host executable or library. It is empty for a file with no device code.
///
/// The driver needs a usable entry in each fatbin that it loads, so they are kept apart.
pub fn in_host_file(file: &[u8]) -> Result<Vec<Vec<Entry<'_>>>, Error> {
    in_section(file, ".nv_fatbin")
}

/// The fatbin of each object that was compiled with `-rdc=true`. What nvcc links from them holds no PTX, but the driver
/// links their PTX again for a GPU that the machine code does not suit.
pub fn relocatable_in_host_file(file: &[u8]) -> Result<Vec<Vec<Entry<'_>>>, Error> {
    in_section(file, "__nv_relfatbin")
}

/// The same fatbins as [`in_host_file`], as the program hands them to the driver.
pub fn images_in_host_file(file: &[u8]) -> Result<Vec<&[u8]>, Error> {
    images_in(file, ".nv_fatbin")
}

fn in_section<'a>(file: &'a [u8], name: &str) -> Result<Vec<Vec<Entry<'a>>>, Error> {
    images_in(file, name)?.into_iter().map(entries).collect()
}

fn images_in<'a>(file: &'a [u8], name: &str) -> Result<Vec<&'a [u8]>, Error> {
    let elf = Elf::parse(file)?;
    let mut rest = elf.named(name).map_or(&[][..], |section| section.data);
    let mut fatbins = Vec::new();
    // The linker pads between one object's fatbin and the next.
    while let Some(start) = rest.iter().position(|&byte| byte != 0) {
        let (_, after) = container::parse(&rest[start..])?;
        fatbins.push(&rest[start..rest.len() - after.len()]);
        rest = after;
    }
    Ok(fatbins)
}
