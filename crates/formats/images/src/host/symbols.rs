//! The functions in `.symtab` and `.dynsym`.

use super::mapping::Mapping;
use crate::bytes::Bytes;
use object::read::elf::Sym;
use object::{LittleEndian, elf};
use std::ops::Range;

/// Names are read only when asked for: a large library has hundreds of megabytes of them.
pub(super) struct SymbolTable {
    files: Vec<Mapping>,
    /// In address order, with the best of several aliases last.
    functions: Vec<Indexed>,
}

struct Indexed {
    range: Range<u64>,
    is_global: bool,
    file: usize,
    name_offset: u64,
}

pub(super) struct Symbol<'a> {
    pub name: &'a str,
    pub range: Range<u64>,
}

impl SymbolTable {
    pub fn new<'a>(files: impl Iterator<Item = &'a Mapping>) -> Self {
        let files: Vec<Mapping> = files.cloned().collect();
        let mut functions = Vec::new();
        for (file, parsed) in files.iter().enumerate().filter_map(|(index, file)| Some((index, file.elf()?))) {
            for table in [parsed.elf_symbol_table(), parsed.elf_dynamic_symbol_table()] {
                let Ok(names) = parsed.elf_section_table().section(table.string_section()) else { continue };
                let names_at = names.sh_offset.get(LittleEndian);
                for symbol in table.iter().filter(|symbol| symbol.st_type() == elf::STT_FUNC) {
                    let (start, size) = (symbol.st_value(LittleEndian), symbol.st_size(LittleEndian));
                    if size != 0 && !symbol.is_undefined(LittleEndian) {
                        let is_global = symbol.st_bind() == elf::STB_GLOBAL;
                        let name_offset = names_at.saturating_add(symbol.st_name(LittleEndian).into());
                        functions.push(Indexed {
                            range: start..start.saturating_add(size),
                            is_global,
                            file,
                            name_offset,
                        });
                    }
                }
            }
        }
        functions.sort_by_key(|function| (function.range.start, function.is_global));
        Self { files, functions }
    }

    fn name(&self, function: &Indexed) -> Option<&str> {
        self.files[function.file].str_at(function.name_offset)
    }

    pub fn containing(&self, address: u64) -> Option<Symbol<'_>> {
        let before = &self.functions[..self.functions.partition_point(|function| function.range.start <= address)];
        let function = before.last().filter(|function| function.range.contains(&address))?;
        Some(Symbol { name: self.name(function)?, range: function.range.clone() })
    }

    pub fn has(&self, name: &str) -> bool {
        let wanted = [name.as_bytes(), &[0]].concat();
        let is_named = |function: &Indexed| {
            self.files[function.file].range(function.name_offset, wanted.len() as u64) == Some(&wanted)
        };
        self.functions.iter().any(is_named)
    }
}
