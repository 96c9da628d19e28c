//! Debug information that was split off into a file of its own.

use super::mapping::Mapping;
use object::Object;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

const SYSTEM_FOLDER: &str = "/usr/lib/debug";

/// Looks where GDB does. A file counts only if its build id matches, or failing one its checksum.
pub(super) fn find(path: &Path, file: &Mapping) -> Option<Mapping> {
    let elf = file.elf().filter(|elf| !elf.has_debug_symbols())?;
    let build_id = elf.build_id().ok().flatten();
    let link = elf.gnu_debuglink().ok().flatten();
    let mut places: Vec<PathBuf> = Vec::new();
    if let Some([first, rest @ ..]) = build_id {
        let rest: String = rest.iter().map(|byte| format!("{byte:02x}")).collect();
        places.push(format!("{SYSTEM_FOLDER}/.build-id/{first:02x}/{rest}.debug").into());
    }
    let name: Option<&OsStr> = link.and_then(|(name, _)| Path::new(str::from_utf8(name).ok()?).file_name());
    if let (Some(name), Some(folder)) = (name, path.canonicalize().ok().as_deref().and_then(Path::parent)) {
        let mirrored = Path::new(SYSTEM_FOLDER).join(folder.strip_prefix("/").unwrap_or(folder));
        places.extend([folder.join(name), folder.join(".debug").join(name), mirrored.join(name)]);
    }
    places.iter().filter_map(|place| Mapping::open(place).ok()).find(|candidate| {
        candidate.elf().filter(|other| other.has_debug_symbols()).is_some_and(|other| match build_id {
            Some(id) => other.build_id() == Ok(Some(id)),
            None => link.is_some_and(|(_, checksum)| crc32fast::hash(candidate) == checksum),
        })
    })
}
