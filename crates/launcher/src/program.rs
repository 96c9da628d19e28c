//! Whether a program is an executable with kernels that the simulator can run.

use culprit_images::fatbin::{self, Kind};
use culprit_os::executable::{locate, own_libraries};
use culprit_os::files::map;
use object::Object;
use std::ffi::OsStr;
use std::path::Path;

/// How a kernel begins in PTX text, as a program on the driver API embeds it.
const PTX_KERNEL: &[u8] = b".visible .entry ";

/// Looks in the executable, and in the libraries of its own that it is linked to.
pub fn holds_ptx(program: &OsStr) -> bool {
    let Some(path) = locate(program).and_then(|path| path.canonicalize().ok()) else { return false };
    let Some(file) = map(&path) else { return false };
    has_ptx(&file) || own_libraries(&path, &file).iter().filter_map(|path| map(path)).any(|file| has_ptx(&file))
}

/// Whether an executable, or a library of its own, has kernels or names the driver or one of CUDA's libraries.
pub fn holds_cuda(path: &Path) -> bool {
    const SIGNS: [&[u8]; 8] =
        [b".nv_fatbin", PTX_KERNEL, b"cuInit", b"libcuda", b"libcublas", b"libcudnn", b"libcufft", b"libtorch"];
    let Some(file) = map(path) else { return true };
    let has_sign = |file: &[u8]| SIGNS.iter().any(|sign| memchr::memmem::find(file, sign).is_some());
    has_sign(&file) || own_libraries(path, &file).iter().filter_map(|path| map(path)).any(|file| has_sign(&file))
}

/// Whether this is one of Cargo's test binaries with nothing for `check` to do. Cargo gives them all to its runner.
pub fn is_idle_cargo_test(command: &[std::ffi::OsString]) -> bool {
    let Some(path) = locate(&command[0]) else { return false };
    let Some(file) = map(&path) else { return false };
    let has = |text: &[u8]| memchr::memmem::find(&file, text).is_some();
    // A documentation test, or one with a harness of its own, lacks the standard harness's variable.
    let is_test = has(b"RUST_TEST_THREADS") || (std::env::var_os("CARGO_MANIFEST_DIR").is_some() && has(b"/rustc/"));
    is_test && (command.iter().any(|word| word == "--list") || !holds_cuda(&path))
}

fn has_ptx(file: &[u8]) -> bool {
    let Ok(object) = object::File::parse(file) else { return false };
    fatbin::in_host_file(file).is_ok_and(|fatbins| fatbins.iter().flatten().any(|entry| entry.kind == Kind::Ptx))
        // Separate compilation leaves PTX only here.
        || object.section_by_name("__nv_relfatbin").is_some()
        || memchr::memmem::find(file, PTX_KERNEL).is_some()
}
