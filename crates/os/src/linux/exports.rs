//! Edits what a library exports, in its file. It must be linked with the SysV sort of hash table.

use object::elf::{self, Sym64};
use object::read::elf::{ElfFile64, Sym};
use object::{Endianness, Object, ObjectSection, ObjectSymbol};
use std::collections::HashSet;

type Symbol = Sym64<Endianness>;

/// Where a section starts in the file.
fn start_of(library: &ElfFile64<Endianness>, name: &str) -> Option<usize> {
    Some(library.section_by_name(name)?.file_range()?.0 as usize)
}

/// Hides functions, also from a program that probes for one by its name.
pub fn hide(library: &[u8], names: &HashSet<&str>) -> Option<Vec<u8>> {
    let elf = ElfFile64::<Endianness>::parse(library).ok()?;
    let (table, mut patched) = (start_of(&elf, ".dynsym")?, library.to_vec());
    for symbol in elf.dynamic_symbols().filter(|symbol| symbol.name().is_ok_and(|name| names.contains(name))) {
        // The loader passes over a symbol whose value is zero.
        let value = table + symbol.index().0 * size_of::<Symbol>() + std::mem::offset_of!(Symbol, st_value);
        patched[value..value + size_of::<u64>()].fill(0);
    }
    Some(patched)
}

/// Gives these names to the functions whose own start with `prefix`, in the order of those. A name must not grow.
pub fn rename(library: &[u8], prefix: &str, names: &[String]) -> Option<Vec<u8>> {
    let elf = ElfFile64::<Endianness>::parse(library).ok()?;
    let (strings, hashes, mut patched) = (start_of(&elf, ".dynstr")?, start_of(&elf, ".hash")?, library.to_vec());
    let mut symbols = Vec::new();
    for symbol in elf.dynamic_symbols() {
        let name_at = strings + symbol.elf_symbol().st_name(elf.endian()) as usize;
        symbols.push((symbol.name().ok()?, symbol.index().0, name_at));
    }

    symbols.sort_unstable();
    let mut names = names.iter();
    for (name, _, at) in symbols.iter_mut().filter(|(name, ..)| name.starts_with(prefix)) {
        let Some(new) = names.find(|new| new.len() <= name.len()) else { break };
        patched[*at..=*at + new.len()].copy_from_slice(&[new.as_bytes(), &[0]].concat());
        *name = new;
    }

    // The hash table has its two lengths, then each bucket's first symbol, then the next symbol after each.
    let words = patched[hashes..].as_chunks_mut::<4>().0;
    let [buckets, count] = [0, 1].map(|index| u32::from_ne_bytes(words[index]) as usize);
    let (firsts, nexts) = words[2..2 + buckets + count].split_at_mut(buckets);
    firsts.fill([0; 4]);
    for (name, index, _) in symbols {
        let first = &mut firsts[elf::hash(name.as_bytes()) as usize % buckets];
        nexts[index] = std::mem::replace(first, (index as u32).to_ne_bytes());
    }
    Some(patched)
}
