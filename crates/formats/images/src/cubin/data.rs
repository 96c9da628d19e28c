//! What a kernel's machine code refers to: variables, constant banks, shared memory and other functions.

use super::symbols::Symbol;
use super::{Cubin, Function};
use crate::bytes::Bytes;
use std::collections::HashMap;

const OBJECT: u8 = 1;
/// A relocatable cubin gives its variables a type of NVIDIA's own.
const CUDA_OBJECT: u8 = 13;
const USERS_BANK: &str = ".nv.constant3";

/// A `__device__` or `__constant__` variable, or one of the compiler's own such as a string.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Variable<'a> {
    pub name: &'a str,
    /// Linked files may each have a variable of one name, but not of one number.
    pub number: u32,
    pub is_constant: bool,
    /// In its section, which for a constant one is the bank.
    pub offset: u64,
    pub bytes: u64,
    /// Empty if it starts as zeros.
    pub initial: &'a [u8],
    /// The loader writes an address into it.
    pub holds_addresses: bool,
}

#[derive(Clone, Copy, Debug)]
pub enum Referent<'a> {
    Variable(Variable<'a>),
    Function(Function<'a>),
    /// The driver provides it.
    External(&'a str),
}

/// A place that the loader fills in with an address.
#[derive(Clone, Copy, Debug)]
pub struct Reference<'a> {
    /// An `R_CUDA_*` number.
    pub kind: u32,
    /// Absent if the symbol is of no known sort.
    pub to: Option<Referent<'a>>,
    /// Absent when the place itself holds it.
    pub addend: Option<u64>,
}

impl<'a> Cubin<'a> {
    /// All the code in a function's section, and the functions there with their offsets.
    pub fn section_of(&self, function: &Function<'_>) -> (&'a [u8], Vec<(usize, Function<'a>)>) {
        let Some(section) = self.elf.section(function.section) else { return Default::default() };
        let start = if section.address == 0 { section.offset } else { section.address };
        let own = self.functions.iter().filter(|other| other.section == function.section);
        (section.data, own.map(|other| (other.address.wrapping_sub(start) as usize, *other)).collect())
    }

    /// By their offsets in the function's section.
    pub fn references_in(&self, function: &Function<'_>) -> HashMap<u64, Reference<'a>> {
        self.references(function.section)
    }

    /// The addresses in constant bank 4, by their offsets.
    pub fn address_table(&self) -> HashMap<u64, Reference<'a>> {
        let Some(bank) = self.elf.named(".nv.constant4") else { return HashMap::new() };
        let mut all = self.references(bank.index);
        all.iter_mut().for_each(|(at, it)| it.addend = it.addend.or_else(|| bank.data.range(*at, 8)?.u64_at(0)));
        all
    }

    /// The `__device__` and `__constant__` variables.
    pub fn variables(&self) -> Vec<Variable<'a>> {
        let sections = [".nv.global", ".nv.global.init", USERS_BANK].map(|name| Some(self.elf.named(name)?.index));
        let own = self.symbols.iter().filter(|symbol| sections.contains(&Some(symbol.section)));
        own.filter_map(|symbol| self.describe(&symbol)).collect()
    }

    /// The variables in constant bank 3, in their order.
    pub fn constant_variables(&self) -> Vec<Variable<'a>> {
        let mut all = self.variables();
        all.retain(|variable| variable.is_constant);
        all.sort_by_key(|variable| variable.offset);
        all
    }

    /// Constant bank 2, in which the compiler keeps a kernel's literals and jump tables.
    pub fn literals(&self, kernel: &Function<'_>) -> &'a [u8] {
        self.elf.named(&format!(".nv.constant2.{}", kernel.name)).map_or(&[], |section| section.data)
    }

    /// Where a kernel's static shared memory ends, and its dynamic shared memory starts.
    pub fn shared_bytes(&self, kernel: &Function<'_>) -> u64 {
        self.elf.named(&format!(".nv.shared.{}", kernel.name)).map_or(0, |section| section.size)
    }

    fn references(&self, section: u32) -> HashMap<u64, Reference<'a>> {
        let referent = |symbol: Symbol<'a>| match symbol.section {
            0 => Some(Referent::External(symbol.name)),
            _ => symbol.function(&self.elf).map(Referent::Function).or(self.describe(&symbol).map(Referent::Variable)),
        };
        let all = self.relocations(section).into_iter();
        all.map(|(at, it)| {
            (at, Reference { kind: it.kind, to: self.symbols.get(it.symbol).and_then(referent), addend: it.addend })
        })
        .collect()
    }

    fn describe(&self, symbol: &Symbol<'a>) -> Option<Variable<'a>> {
        let section = self.elf.section(symbol.section).filter(|_| matches!(symbol.kind, OBJECT | CUDA_OBJECT))?;
        let initial = section.data.range(symbol.value, symbol.size).unwrap_or_default();
        let is_inside = |at: &u64| at.wrapping_sub(symbol.value) < symbol.size;
        Some(Variable {
            name: symbol.name,
            number: symbol.index,
            is_constant: self.elf.name_of(&section) == Some(USERS_BANK),
            offset: symbol.value,
            bytes: symbol.size,
            initial,
            holds_addresses: self.relocated_data().get(&section.index).is_some_and(|all| all.iter().any(is_inside)),
        })
    }

    /// The places that the loader fills in, in each section of variables.
    fn relocated_data(&self) -> &HashMap<u32, Vec<u64>> {
        self.relocated_data.get_or_init(|| {
            let sections = [USERS_BANK, ".nv.global.init"].into_iter().filter_map(|name| self.elf.named(name));
            sections.map(|it| (it.index, self.relocations(it.index).into_keys().collect())).collect()
        })
    }
}
