//! Finds each NVRTC in the process, and puts our functions in the place of some of its own.

use crate::calls::*;
use culprit_os::library::Library;
use culprit_os::{imports, names, objects};
use std::ffi::{CStr, c_void};
use std::sync::OnceLock;

type Wrappers = [(&'static CStr, *const c_void); 6];

/// A process may have several releases loaded, and each needs functions of its own. Any more are left as they are.
const WRAPPERS: [fn() -> Wrappers; 4] = [wrappers::<0>, wrappers::<1>, wrappers::<2>, wrappers::<3>];
static COPIES: [OnceLock<Nvrtc>; WRAPPERS.len()] = [const { OnceLock::new() }; WRAPPERS.len()];

fn wrappers<const COPY: usize>() -> Wrappers {
    [
        (c"nvrtcCreateProgram", nvrtcCreateProgram::<COPY> as _),
        (c"nvrtcDestroyProgram", nvrtcDestroyProgram::<COPY> as _),
        (c"nvrtcCompileProgram", nvrtcCompileProgram::<COPY> as _),
        (c"nvrtcGetCUBIN", nvrtcGetCUBIN::<COPY> as _),
        // The size comes last: a buffer for NVRTC's own log has room for ours.
        (c"nvrtcGetProgramLog", nvrtcGetProgramLog::<COPY> as _),
        (c"nvrtcGetProgramLogSize", nvrtcGetProgramLogSize::<COPY> as _),
    ]
}

pub struct Nvrtc {
    library: Library,
    bias: u64,
    /// The functions that looking up a name no longer gives.
    originals: Vec<(&'static CStr, usize)>,
}

impl Nvrtc {
    /// # Safety
    /// `F` is the type of a pointer to that function.
    pub unsafe fn function<F>(&self, name: &CStr) -> Option<F> {
        // SAFETY: the caller's promise.
        unsafe {
            match self.originals.iter().find(|(known, _)| *known == name) {
                Some((_, address)) => (*address != 0).then(|| std::mem::transmute_copy(address)),
                None => self.library.function(name),
            }
        }
    }
}

pub fn nvrtc(copy: usize) -> Option<&'static Nvrtc> {
    COPIES[copy].get()
}

/// # Safety
/// The loader is running constructors.
unsafe fn wrap(object: objects::Object) -> Option<()> {
    COPIES.iter().filter_map(OnceLock::get).all(|known| known.bias != object.bias).then_some(())?;
    let copy = COPIES.iter().position(|copy| copy.get().is_none())?;
    let (library, wrappers) = (Library::loaded(object.file.to_str()?)?, WRAPPERS[copy]());
    // Another library of such a name may be linked to NVRTC.
    object.holds(library.symbol(c"nvrtcCompileProgram") as u64).then_some(())?;
    let originals = wrappers.iter().map(|&(name, _)| (name, library.symbol(name) as usize)).collect();
    let nvrtc = COPIES[copy].get_or_init(|| Nvrtc { library, bias: object.bias, originals });
    let pairs = nvrtc.originals.iter().zip(wrappers).map(|(&(_, theirs), (_, ours))| (theirs as *const c_void, ours));
    // SAFETY: the caller's promise, and each of our functions calls the one that it replaces.
    unsafe { imports::replace_exports(&Vec::from_iter(pairs.filter(|(theirs, _)| !theirs.is_null()))) }
}

/// # Safety
/// The loader is running constructors.
#[unsafe(no_mangle)]
unsafe extern "C" fn culprit_wrap_nvrtc() {
    let mut found = Vec::new();
    objects::for_each(|object| {
        let name = object.file.file_name().and_then(|name| name.to_str());
        found.extend(name.is_some_and(|name| name.starts_with(names::NVRTC)).then_some(object));
    });
    for object in found {
        // SAFETY: the caller's promise.
        unsafe { wrap(object) };
    }
}
