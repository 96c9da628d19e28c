//! Points a loaded library's imports, or its exports, at functions of ours.

use super::library::Library;
use super::pages::OwnMemory;
use libc::{Elf64_Sym, c_char, c_void};
use std::ffi::CStr;

/// Has `dladdr1` give the entry of the symbol table.
const RTLD_DL_SYMENT: i32 = 1;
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

/// The name of each function that an object imports, and where the loader keeps its address.
///
/// # Safety
/// These are the bias and the dynamic section of an object that stays loaded.
unsafe fn slots(bias: u64, dynamic: *const [u64; 2]) -> Option<impl Iterator<Item = (&'static CStr, u64)>> {
    // SAFETY: these are the tables that the loader itself has used.
    unsafe {
        let entries = move || (0..).map(move |index| *dynamic.add(index)).take_while(|[tag, _]| *tag != DT_NULL);
        let value = move |wanted| entries().find(|[tag, _]| *tag == wanted).map(|[_, value]| value);
        // The loader has added the bias to these, unless the section is read-only.
        let address = move |tag| value(tag).map(|value| if value < bias { value + bias } else { value });
        let (names, symbols) = (address(DT_STRTAB)? as *const c_char, address(DT_SYMTAB)? as *const Elf64_Sym);
        let tables = TABLES.into_iter().filter_map(move |(table, size)| address(table).zip(value(size)));
        let relocations = tables.filter(|(_, bytes)| *bytes > 0).flat_map(|(start, bytes)| {
            std::slice::from_raw_parts(start as *const Relocation, bytes as usize / size_of::<Relocation>())
        });
        let imports = relocations.filter(|relocation| crate::arch::IMPORT_RELOCATIONS.contains(&relocation.kind));
        let name = move |symbol: u32| CStr::from_ptr(names.add((*symbols.add(symbol as usize)).st_name as usize));
        Some(imports.map(move |import| (name(import.symbol), bias + import.offset)))
    }
}

/// Does what it can: `library` works as before if it does not import a name, or its memory cannot be written.
pub(super) fn redirect(library: Library, replacements: &[(&CStr, *const c_void)]) -> Option<()> {
    // The tables are usually read-only by now.
    let memory = OwnMemory::open()?;
    let mut map: *const LinkMap = std::ptr::null();
    // SAFETY: the library is loaded and stays so.
    let slots = unsafe {
        (libc::dlinfo(library.0 as _, libc::RTLD_DI_LINKMAP, (&raw mut map).cast()) == 0).then_some(())?;
        slots((*map).bias, (*map).dynamic)?
    };
    for (name, slot) in slots {
        if let Some((_, ours)) = replacements.iter().find(|(wanted, _)| *wanted == name) {
            // SAFETY: the slot is for a function that does the same.
            unsafe { memory.write(slot, &(*ours as u64).to_ne_bytes()) }.then_some(())?;
        }
    }
    Some(())
}

/// Gives `ours` to all who have imported the exported function `theirs`, and to all who look it up from now on.
///
/// # Safety
/// In each pair, `ours` does what `theirs` would. The loader is running constructors, so that every object is
/// relocated and no other thread loads or unloads one.
pub unsafe fn replace_exports(pairs: &[(*const c_void, *const c_void)]) -> Option<()> {
    let memory = OwnMemory::open()?;
    for &(theirs, ours) in pairs {
        let mut symbol: *const Elf64_Sym = std::ptr::null();
        // SAFETY: zeroes are a valid `Dl_info`, and the loader gives null or an entry of a loaded table.
        let entry = unsafe {
            libc::dladdr1(theirs, &mut std::mem::zeroed(), (&raw mut symbol).cast(), RTLD_DL_SYMENT);
            symbol.as_ref()?
        };
        let value = entry.st_value.wrapping_add(ours as u64).wrapping_sub(theirs as u64);
        // SAFETY: the caller's promise.
        unsafe { memory.write(&raw const entry.st_value as u64, &value.to_ne_bytes()) }.then_some(())?;
    }
    super::objects::for_each(|object| {
        // SAFETY: the caller's promise keeps the object loaded.
        let slots = object.dynamic_section().and_then(|dynamic| unsafe { slots(object.bias, dynamic as _) });
        for (_, slot) in slots.into_iter().flatten() {
            // SAFETY: the loader has written an address there.
            let bound = unsafe { (slot as *const *const c_void).read_unaligned() };
            if let Some((_, ours)) = pairs.iter().find(|(theirs, _)| *theirs == bound) {
                // SAFETY: the caller's promise.
                unsafe { memory.write(slot, &(*ours as u64).to_ne_bytes()) };
            }
        }
    });
    Some(())
}
