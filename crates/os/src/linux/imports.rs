//! Points a loaded library's imports at functions of ours.

use super::library::Library;
use libc::{Elf64_Sym, c_char, c_void};
use std::ffi::CStr;
use std::os::unix::fs::FileExt;

const DT_NULL: u64 = 0;
const DT_STRTAB: u64 = 5;
const DT_SYMTAB: u64 = 6;
/// The tags of a relocation table and of its size: the lazy ones, then the rest.
const TABLES: [(u64, u64); 2] = [(23, 2), (7, 8)];

/// The public start of the loader's `link_map`.
#[repr(C)]
struct LinkMap {
    bias: u64,
    name: *const c_char,
    dynamic: *const [u64; 2],
}

#[repr(C)]
struct Relocation {
    offset: u64,
    kind: u32,
    symbol: u32,
    addend: i64,
}

/// Does what it can: `library` works as before if it does not import a name, or its memory cannot be written.
pub fn redirect(library: Library, replacements: &[(&CStr, *const c_void)]) -> Option<()> {
    // The slots are usually read-only by now, and this writes to them without changing that.
    let memory = std::fs::File::options().write(true).open("/proc/self/mem").ok()?;
    let mut map: *const LinkMap = std::ptr::null();
    // SAFETY: the library is loaded and stays so, and these are the tables that the loader itself has just used.
    unsafe {
        (libc::dlinfo(library.0 as _, libc::RTLD_DI_LINKMAP, (&raw mut map).cast()) == 0).then_some(())?;
        let LinkMap { bias, dynamic, .. } = *map;
        let entries = || (0..).map(|index| *dynamic.add(index)).take_while(|[tag, _]| *tag != DT_NULL);
        let value = |wanted| entries().find(|[tag, _]| *tag == wanted).map(|[_, value]| value);
        // The loader has added the bias to these, unless the section is read-only.
        let address = |tag| value(tag).map(|value| if value < bias { value + bias } else { value });
        let (names, symbols) = (address(DT_STRTAB)? as *const c_char, address(DT_SYMTAB)? as *const Elf64_Sym);
        for (start, bytes) in TABLES.into_iter().filter_map(|(table, size)| address(table).zip(value(size))) {
            let table =
                std::slice::from_raw_parts(start as *const Relocation, bytes as usize / size_of::<Relocation>());
            for import in table.iter().filter(|relocation| crate::arch::IMPORT_RELOCATIONS.contains(&relocation.kind)) {
                let name = CStr::from_ptr(names.add((*symbols.add(import.symbol as usize)).st_name as usize));
                if let Some((_, ours)) = replacements.iter().find(|(wanted, _)| *wanted == name) {
                    memory.write_all_at(&(*ours as u64).to_ne_bytes(), bias + import.offset).ok()?;
                }
            }
        }
    }
    Some(())
}
