//! Whether a program is an executable with kernels that the simulator can run.

use culprit_images::fatbin::{self, Kind};
use object::elf::{DT_NEEDED, DT_RPATH, DT_RUNPATH, DynamicTag};
use object::read::elf::{Dyn, ElfFile64};
use object::{Endianness, Object};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// How a kernel begins in PTX text, as a program on the driver API embeds it.
const PTX_KERNEL: &[u8] = b".visible .entry ";

/// Looks in the executable, and in the libraries of its own that it is linked to.
pub fn holds_ptx(program: &OsStr) -> bool {
    let Some(path) = locate(program).and_then(|path| path.canonicalize().ok()) else { return false };
    let Some(file) = map(&path) else { return false };
    has_ptx(&file)
        || own_libraries(&path, &file)
            .unwrap_or_default()
            .iter()
            .filter_map(|path| map(path))
            .any(|file| has_ptx(&file))
}

/// Whether an executable, or a library of its own, has kernels or names the driver or one of CUDA's libraries.
pub fn holds_cuda(path: &Path) -> bool {
    const SIGNS: [&[u8]; 8] =
        [b".nv_fatbin", PTX_KERNEL, b"cuInit", b"libcuda", b"libcublas", b"libcudnn", b"libcufft", b"libtorch"];
    let Some(file) = map(path) else { return true };
    let has_sign = |file: &[u8]| SIGNS.iter().any(|sign| memchr::memmem::find(file, sign).is_some());
    has_sign(&file)
        || own_libraries(path, &file)
            .unwrap_or_default()
            .iter()
            .filter_map(|path| map(path))
            .any(|file| has_sign(&file))
}

/// Whether this is one of Cargo's test binaries with nothing for `check` to do. Cargo gives them all to its runner.
pub fn is_idle_cargo_test(command: &[std::ffi::OsString]) -> bool {
    let Some((path, file)) = locate(&command[0]).and_then(|path| Some((path.clone(), map(&path)?))) else {
        return false;
    };
    let has = |text: &[u8]| memchr::memmem::find(&file, text).is_some();
    // A documentation test, or one with a harness of its own, lacks the standard harness's variable.
    let is_test = has(b"RUST_TEST_THREADS") || (std::env::var_os("CARGO_MANIFEST_DIR").is_some() && has(b"/rustc/"));
    is_test && (command.iter().any(|word| word == "--list") || !holds_cuda(&path))
}

/// The file that a shell would run.
pub fn locate(program: &OsStr) -> Option<PathBuf> {
    match program.as_bytes().contains(&b'/') {
        true => Some(PathBuf::from(program)),
        false => search("PATH").map(|folder| folder.join(program)).find(|path| path.is_file()),
    }
}

fn search(variable: &str) -> impl Iterator<Item = PathBuf> {
    std::env::var_os(variable).map_or(Vec::new(), |list| std::env::split_paths(&list).collect()).into_iter()
}

pub fn map(path: &Path) -> Option<memmap2::Mmap> {
    let file = std::fs::File::open(Some(path).filter(|path| path.is_file())?).ok()?;
    // SAFETY: nobody rewrites a program that is about to run.
    unsafe { memmap2::Mmap::map(&file) }.ok()
}

fn has_ptx(file: &[u8]) -> bool {
    let Ok(elf) = ElfFile64::<Endianness>::parse(file) else { return false };
    fatbin::in_host_file(file).is_ok_and(|fatbins| fatbins.iter().flatten().any(|entry| entry.kind == Kind::Ptx))
        // Separate compilation leaves PTX only here.
        || elf.section_by_name("__nv_relfatbin").is_some()
        || memchr::memmem::find(file, PTX_KERNEL).is_some()
}

/// The strings of an executable's dynamic entries that have this tag.
fn dynamic_strings(file: &[u8], tag: DynamicTag) -> Option<Vec<String>> {
    let elf = ElfFile64::<Endianness>::parse(file).ok()?;
    let (endian, sections) = (elf.endian(), elf.elf_section_table());
    let (entries, strings) = sections.dynamic(endian, file).ok()??;
    let strings = sections.strings(endian, file, strings).ok()?;
    let tagged = entries.iter().filter(|entry| entry.tag(endian) == tag);
    let texts = tagged.filter_map(|entry| entry.string(endian, strings).ok());
    Some(texts.map(|text| String::from_utf8_lossy(text).into_owned()).collect())
}

/// Where the loader looks for the program's libraries before the system's folders, in its order.
pub fn search_path(path: &Path, file: &[u8]) -> Option<Vec<PathBuf>> {
    let origin = path.parent()?.to_string_lossy();
    let listed = |tag| {
        let lists = dynamic_strings(file, tag).unwrap_or_default().into_iter();
        let lists = lists.map(|list| list.replace("${ORIGIN}", &origin).replace("$ORIGIN", &origin));
        lists.flat_map(|list| std::env::split_paths(&list).collect::<Vec<_>>())
    };
    Some(listed(DT_RPATH).chain(search("LD_LIBRARY_PATH")).chain(listed(DT_RUNPATH)).collect())
}

/// The needed libraries that the program's own search path or the user's finds.
fn own_libraries(path: &Path, file: &[u8]) -> Option<Vec<PathBuf>> {
    let folders = search_path(path, file)?;
    let find = |name: &str| match name.contains('/') {
        true => Some(PathBuf::from(name)),
        false => folders.iter().map(|folder| folder.join(name)).find(|path| path.is_file()),
    };
    Some(dynamic_strings(file, DT_NEEDED)?.iter().filter_map(|name| find(name)).collect())
}
