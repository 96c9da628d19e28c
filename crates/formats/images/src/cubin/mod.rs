//! Cubins: the functions, source lines and parameter layouts of compiled device code.
//!
//! In a cubin from a core dump, addresses are those that the code ran at. Code that was never loaded has no address, so
//! its offset in the file stands in for one.

mod attributes;
mod call_graph;
mod line_program;
mod lines;
mod model;
mod stack;
mod strings;
mod symbols;

use crate::Error;
use crate::bytes::Bytes;
use crate::elf::{self, Elf};
use crate::fatbin::Architecture;
use lines::LineTable;
pub use model::{Frame, Function, Parameter, ParameterLayout};
use std::sync::OnceLock;
pub(crate) use symbols::Relocation;
use symbols::Symbols;

/// A parsed cubin.
pub struct Cubin<'a> {
    elf: Elf<'a>,
    architecture: Architecture,
    symbols: Symbols<'a>,
    /// In address order, with a kernel before the functions inside it.
    functions: Vec<Function<'a>>,
    lines: OnceLock<LineTable<'a>>,
}

impl<'a> Cubin<'a> {
    /// Reads the sections and symbols. Line tables are read on first use.
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Error> {
        if !elf::is_cubin(bytes) {
            return Err(Error::WrongFormat { expected: "a cubin" });
        }
        let elf = Elf::parse(bytes)?;
        let symbols = Symbols::new(&elf);
        let mut functions: Vec<_> = symbols.iter().filter_map(|symbol| symbol.function(&elf)).collect();
        functions.sort_by_key(|function| (function.address, !function.is_kernel));
        Ok(Self { architecture: architecture(bytes), elf, symbols, functions, lines: OnceLock::new() })
    }

    /// What the code was compiled for.
    pub fn architecture(&self) -> Architecture {
        self.architecture
    }

    /// Every function with code, in address order.
    pub fn functions(&self) -> &[Function<'a>] {
        &self.functions
    }

    /// The function with this mangled name.
    pub fn function(&self, name: &str) -> Option<&Function<'a>> {
        self.functions.iter().find(|function| function.name == name)
    }

    /// The innermost function whose code holds an address.
    pub fn function_at(&self, address: u64) -> Option<&Function<'a>> {
        self.enclosing(address).next()
    }

    /// The function that starts the section which holds an address: the kernel, for a device function inside one.
    pub(crate) fn outermost_at(&self, address: u64) -> Option<&Function<'a>> {
        self.enclosing(address).last()
    }

    fn enclosing(&self, address: u64) -> impl Iterator<Item = &Function<'a>> {
        let before = &self.functions[..self.functions.partition_point(|function| function.address <= address)];
        let section = before.last().map(|function| function.section);
        let neighbours = before.iter().rev().take_while(move |function| Some(function.section) == section);
        neighbours.filter(move |function| function.contains(address))
    }

    /// The inline chain at an address, innermost first. Without line tables it is the function alone.
    pub fn frames(&self, address: u64) -> Vec<Frame> {
        let Some(function) = self.function_at(address) else { return Vec::new() };
        let mut frames = self.lines.get_or_init(|| LineTable::new(self)).frames(address);
        if frames.last().is_none_or(|frame| frame.inlined) {
            frames.push(Frame::default());
        }
        if let Some(outermost) = frames.last_mut() {
            outermost.function = function.name.to_owned();
        }
        frames
    }
}

/// Reads a cubin's target from its ELF header. Code for a family (`f`) is not marked there.
pub(crate) fn architecture(cubin: &[u8]) -> Architecture {
    const OLD_ABI_SPECIFIC_FLAG: u32 = 0x800;
    const NEW_ABI_SPECIFIC_FLAG: u32 = 0x8;
    let flags = cubin.u32_at(48).unwrap_or(0);
    let (sm, specific) = if cubin.get(8).is_some_and(|&abi| abi >= 8) {
        let marked = Elf::parse(cubin).is_ok_and(|elf| attributes::is_architecture_specific(&elf));
        (flags >> 8 & 0xff, marked || flags & NEW_ABI_SPECIFIC_FLAG != 0)
    } else {
        (flags & 0xff, flags & OLD_ABI_SPECIFIC_FLAG != 0)
    };
    Architecture { sm, suffix: specific.then_some('a') }
}
