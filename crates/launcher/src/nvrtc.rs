//! Puts our NVRTC in front of the real one, for a program that compiles kernels from strings.

use super::cache::{self, Entry};
use culprit_os::library::Library;
use culprit_os::{executable, files, names};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

static FRONT: &[u8] = include_bytes!(env!("NVRTC_LIBRARY"));

/// A folder to put first on the loader's search path. It has only the names that lead to that same NVRTC without it.
pub fn folder_for(program: &OsStr) -> Option<PathBuf> {
    let path = executable::locate(program)?;
    let file = files::map(&path)?;
    // Python's libraries find their own NVRTC, and their adapters do this job.
    let may_use_it = path.ends_with("cargo") || memchr::memmem::find(&file, b"nvrtcCompileProgram").is_some();
    may_use_it.then_some(())?;
    let own = executable::search_path(&path.canonicalize().ok()?, &file);
    let find = |name: &str| {
        let nearby = own.iter().map(|folder| folder.join(name)).find(|path| path.is_file());
        nearby.or_else(|| Library::open(name).ok()?.file_of(c"nvrtcVersion").map(PathBuf::from))?.canonicalize().ok()
    };
    let (found, front) = (names::NVRTC.map(find), names::library("culprit-nvrtc-front"));
    // Under another culprit the loader finds that one's, which serves as it is.
    let real = found.iter().flatten().next().filter(|real| !real.ends_with(&front))?;

    let mut entries = vec![(front.as_str(), Entry::File(FRONT)), (names::NVRTC_ALIAS, Entry::Link(real))];
    let names = names::NVRTC.iter().zip(&found).filter(|(_, path)| path.as_ref() == Some(real));
    entries.extend(names.map(|(name, _)| (*name, Entry::Link(Path::new(&front)))));
    // NVRTC looks for these beside itself, which through the alias is here.
    let beside = std::fs::read_dir(real.parent()?).ok()?.flatten().map(|entry| entry.path());
    let mut beside: Vec<PathBuf> = beside.collect();
    beside.sort();
    let named = beside.iter().filter_map(|path| Some((path.file_name()?.to_str()?, Entry::Link(path))));
    entries.extend(named.filter(|(name, _)| name.starts_with("libnvrtc-builtins")));
    cache::folder_with(&entries).ok()
}
