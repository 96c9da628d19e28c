//! The symbol and relocation tables.

use super::{Cubin, Function};
use crate::bytes::Bytes;
use crate::elf::{Elf, Section};
use std::collections::HashMap;

const SYMBOL_TABLE: u32 = 2;
const RELOCATIONS_WITH_ADDENDS: u32 = 4;
const RELOCATIONS: u32 = 9;
const SYMBOL_SIZE: u64 = 24;
const FUNCTION: u8 = 2;
const KERNEL_FLAG: u8 = 0x10;

pub(super) struct Symbols<'a> {
    table: &'a [u8],
    names: &'a [u8],
}

pub(super) struct Symbol<'a> {
    pub index: u32,
    pub name: &'a str,
    pub kind: u8,
    flags: u8,
    pub section: u32,
    pub value: u64,
    pub size: u64,
}

/// A place that the loader fills in from a symbol.
#[derive(Clone, Copy)]
pub(crate) struct Relocation {
    /// What is written there: an `R_CUDA_*` number.
    pub kind: u32,
    pub symbol: u32,
    /// `None` when the addend is kept in the place itself.
    pub addend: Option<u64>,
}

impl<'a> Symbols<'a> {
    pub fn new(elf: &Elf<'a>) -> Self {
        let table = elf.sections().find(|section| section.kind == SYMBOL_TABLE);
        let names = table.and_then(|table| elf.section(table.link));
        Self { table: table.map_or(&[], |table| table.data), names: names.map_or(&[], |names| names.data) }
    }

    pub fn get(&self, index: u32) -> Option<Symbol<'a>> {
        let entry = self.table.range(u64::from(index) * SYMBOL_SIZE, SYMBOL_SIZE)?;
        let [info, flags] = entry.array(4)?;
        Some(Symbol {
            index,
            name: self.names.str_at(entry.u32_at(0)?.into()).unwrap_or_default(),
            kind: info & 15,
            flags,
            section: entry.u16_at(6)?.into(),
            value: entry.u64_at(8)?,
            size: entry.u64_at(16)?,
        })
    }

    pub fn iter(&self) -> impl Iterator<Item = Symbol<'a>> {
        (0..=u32::MAX).map_while(|index| self.get(index))
    }
}

impl<'a> Symbol<'a> {
    /// Where a symbol in code is. The loader makes a symbol's value absolute when it gives the section an address.
    pub fn address(&self, section: &Section<'_>) -> Option<u64> {
        if section.address == 0 { section.offset.checked_add(self.value) } else { Some(self.value) }
    }

    pub fn function(&self, elf: &Elf<'a>) -> Option<Function<'a>> {
        let section = elf.section(self.section).filter(|section| self.kind == FUNCTION && section.is_code())?;
        // A device function that was compiled into a kernel's section is named `$kernel$function`.
        let private_name = self.name.strip_prefix('$').and_then(|name| name.split_once('$'));
        Some(Function {
            name: private_name.map_or(self.name, |(_, function)| function),
            address: self.address(&section)?,
            code: section.data.range(self.value.checked_sub(section.address)?, self.size)?,
            is_kernel: self.flags & KERNEL_FLAG != 0,
            section: self.section,
            symbol: self.index,
        })
    }
}

impl<'a> Cubin<'a> {
    /// The relocations that apply to a section, by offset.
    pub(crate) fn relocations(&self, section: u32) -> HashMap<u64, Relocation> {
        let applies =
            |table: &Section<'_>| matches!(table.kind, RELOCATIONS | RELOCATIONS_WITH_ADDENDS) && table.info == section;
        let read = |entry: &[u8]| {
            let relocation = Relocation { kind: entry.u32_at(8)?, symbol: entry.u32_at(12)?, addend: entry.u64_at(16) };
            Some((entry.u64_at(0)?, relocation))
        };
        // A section has at most one table of each kind.
        self.elf.sections().filter(applies).take(2).flat_map(|table| table.entries()).filter_map(read).collect()
    }

    /// The relocations of constant bank 4, which holds the addresses of variables and external functions.
    pub(crate) fn address_bank(&self) -> HashMap<u64, Relocation> {
        self.elf.named(".nv.constant4").map(|bank| self.relocations(bank.index)).unwrap_or_default()
    }

    pub(crate) fn is_loaded(&self, function: &Function<'_>) -> bool {
        self.elf.section(function.section).is_some_and(|section| section.address != 0)
    }
}
