//! The driver that a program would load without culprit.

use anyhow::{Context, Result, bail};
use culprit_cuda_abi::{Call, Code, answer, unknown};
use culprit_os::executable::{Executable, Symbols};
use culprit_os::files::map;
use culprit_os::library::Library;
use culprit_os::names::{DRIVER, DRIVER_ALIAS, SEARCH_VARIABLE};
use std::collections::HashSet;
use std::ffi::CString;
use std::path::{Path, PathBuf};

pub struct Driver {
    pub path: PathBuf,
    /// The calls that it is too old to have.
    pub missing: Vec<Call>,
    /// The calls that it exports, that the table lacks, and that matter.
    pub unknown: Vec<String>,
}

impl Driver {
    /// Loading the library starts nothing and takes none of the GPU's memory.
    pub fn find() -> Result<Self> {
        let library = Library::open(DRIVER)?;
        let found = library.file_of(c"cuInit").with_context(|| format!("{DRIVER} has no cuInit"))?;
        if is_stub(&library) {
            let found = found.display();
            bail!("{found} is the toolkit's stub, which is only for linking: take its folder off {SEARCH_VARIABLE}");
        }
        // Under another culprit the loader finds that one's interposer, with the real driver beside it.
        let alias = found.with_file_name(DRIVER_ALIAS);
        Self::at(if alias.exists() { &alias } else { found })
    }

    pub fn at(path: &Path) -> Result<Self> {
        let path = path.canonicalize().with_context(|| format!("cannot find {}", path.display()))?;
        let library = Library::open(&path)?;
        let lacks = |call: &Call| CString::new(call.symbol()).is_ok_and(|name| library.symbol(&name).is_null());
        let missing = Call::all().filter(lacks).collect();
        Ok(Self { missing, unknown: unknown_calls(&path).unwrap_or_default(), path })
    }
}

/// The stub gives every call this answer. A driver answers this one without starting.
fn is_stub(library: &Library) -> bool {
    // SAFETY: the library is a CUDA driver, and is never unloaded. The pointer is to a local.
    let version =
        answer(|out| unsafe { culprit_cuda_abi::Driver::new(|name| library.symbol(name)).cuDriverGetVersion(out) });
    version == Err(Code::STUB_LIBRARY)
}

fn unknown_calls(path: &Path) -> Option<Vec<String>> {
    let (file, known) = (map(path)?, HashSet::<_>::from_iter(Call::all().map(Call::symbol)));
    let library = Executable::parse(&file)?;
    let names = library.functions(Symbols::Dynamic).filter_map(|function| str::from_utf8(function.name).ok());
    Some(names.filter(|name| !known.contains(name) && unknown::matters(name)).map(str::to_owned).collect())
}
