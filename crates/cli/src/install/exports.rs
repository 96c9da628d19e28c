//! Gives the interposer the exports of the real driver.

use anyhow::{Context, Result};
use culprit_cuda_abi::Call;
use culprit_cuda_abi::unknown::SPARE_PREFIX;
use object::elf::{self, Sym64};
use object::read::elf::{ElfFile64, Sym};
use object::{Endianness, Object, ObjectSection, ObjectSymbol};
use std::collections::HashSet;

/// Where a section starts in the file.
fn start_of(library: &ElfFile64<Endianness>, name: &str) -> Result<usize> {
    let range = library.section_by_name(name).and_then(|section| section.file_range());
    Ok(range.with_context(|| format!("the interposer has no {name}"))?.0 as usize)
}

/// Hides calls, so that a program that probes for one with `dlsym` gets the answer that it would get without culprit.
pub fn hide(library: &[u8], calls: &[Call]) -> Result<Vec<u8>> {
    let names: HashSet<&str> = calls.iter().map(|call| call.symbol()).collect();
    let elf = ElfFile64::<Endianness>::parse(library)?;
    let (table, mut patched) = (start_of(&elf, ".dynsym")?, library.to_vec());
    for symbol in elf.dynamic_symbols().filter(|symbol| symbol.name().is_ok_and(|name| names.contains(name))) {
        // The loader passes over a symbol whose value is zero.
        let value = table
            + symbol.index().0 * size_of::<Sym64<Endianness>>()
            + std::mem::offset_of!(Sym64<Endianness>, st_value);
        patched[value..value + size_of::<u64>()].fill(0);
    }
    Ok(patched)
}

/// Gives these names to spare functions, so that the interposer learns when a program calls them.
pub fn name_spares(library: &[u8], names: &[String]) -> Result<Vec<u8>> {
    let elf = ElfFile64::<Endianness>::parse(library)?;
    let (strings, hashes, mut patched) = (start_of(&elf, ".dynstr")?, start_of(&elf, ".hash")?, library.to_vec());
    let mut symbols = Vec::new();
    for symbol in elf.dynamic_symbols() {
        symbols.push((symbol.name()?, symbol.index().0, strings + symbol.elf_symbol().st_name(elf.endian()) as usize));
    }
    // The interposer counts on the first spares being the ones with names.
    symbols.sort_unstable();
    let mut names = names.iter();
    for (name, _, at) in symbols.iter_mut().filter(|(name, ..)| name.starts_with(SPARE_PREFIX)) {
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
    Ok(patched)
}
