//! Cubins: the functions, source lines and parameter layouts of compiled device code.
//!
//! In a cubin from a core dump, addresses are those that the code ran at. Code that was never loaded has no address, so
//! its offset in the file stands in for one.

mod attributes;
mod call_graph;
mod data;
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
pub use data::{Reference, Referent, Variable};
use lines::LineTable;
pub use model::{Frame, Function, Parameter, ParameterLayout};
use std::collections::HashMap;
use std::sync::OnceLock;
pub(crate) use symbols::Relocation;
use symbols::Symbols;

/// A parsed cubin.
pub struct Cubin<'a> {
    elf: Elf<'a>,
    architecture: Architecture,
    is_linked: bool,
    symbols: Symbols<'a>,
    /// In address order, with a kernel before the functions inside it.
    functions: Vec<Function<'a>>,
    lines: OnceLock<LineTable<'a>>,
    relocated_data: OnceLock<HashMap<u32, Vec<u64>>>,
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
        let (lines, relocated_data) = Default::default();
        let is_linked = elf::identify(bytes).is_some_and(|(kind, _)| kind == elf::TYPE_EXECUTABLE);
        Ok(Self { architecture: architecture(bytes), is_linked, elf, symbols, functions, lines, relocated_data })
    }

    /// What the code was compiled for.
    pub fn architecture(&self) -> Architecture {
        self.architecture
    }

    /// Whether it is ready to be loaded, and not one of the files of an `-rdc=true` build.
    pub fn is_linked(&self) -> bool {
        self.is_linked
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

    /// The inline chains of a function's code, each with the address from which it holds, in their order.
    pub fn all_frames(&self, function: &Function<'_>) -> Vec<(u64, Vec<Frame>)> {
        self.lines.get_or_init(|| LineTable::new(self)).all_frames(function.address)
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
