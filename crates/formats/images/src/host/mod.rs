//! Names and source lines for addresses in host executables and shared libraries.

mod calls;
mod debug_file;
mod dwarf;
mod mapping;
mod symbols;

use crate::{Error, signature};
pub use calls::CallOrdinal;
use dwarf::DebugInfo;
use mapping::Mapping;
use std::cell::OnceCell;
use std::path::{Path, PathBuf};
use symbols::SymbolTable;

/// One level of a host call stack.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct HostFrame {
    /// The name as the linker sees it. Empty when only the line is known.
    pub raw_name: String,
    /// The demangled name.
    pub name: String,
    /// The source file, if there is debug information.
    pub file: Option<String>,
    /// The line in that file.
    pub line: Option<u32>,
    /// Whether this function was inlined into the next frame.
    pub inlined: bool,
}

/// An executable or shared library. Addresses are virtual addresses in the file: run-time address minus load bias.
///
/// The file is mapped, and its symbols and debug information are read on first use.
pub struct HostObject {
    path: PathBuf,
    file: Mapping,
    debug_file: OnceCell<Option<Mapping>>,
    debug_info: OnceCell<Option<DebugInfo>>,
    symbols: OnceCell<SymbolTable>,
}

impl HostObject {
    /// Maps a 64-bit ELF file.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref().to_owned();
        let file =
            Mapping::open(&path).map_err(|error| Error::Io(format!("cannot read {}: {error}", path.display())))?;
        file.elf().ok_or(Error::WrongFormat { expected: "a 64-bit ELF file" })?;
        Ok(Self { path, file, debug_file: OnceCell::new(), debug_info: OnceCell::new(), symbols: OnceCell::new() })
    }

    /// The whole file, for [`fatbin::in_host_file`](crate::fatbin::in_host_file).
    pub fn bytes(&self) -> &[u8] {
        &self.file
    }

    /// Whether it has DWARF, in itself or in a separate file.
    pub fn has_debug_info(&self) -> bool {
        self.debug_info().is_some()
    }

    /// The frames at an address, innermost first. For a return address, pass the address minus one.
    ///
    /// Empty if no debug information or symbol covers the address: the nearest symbol is usually some other function's.
    pub fn frames(&self, address: u64) -> Vec<HostFrame> {
        let mut frames = self.debug_info().map(|info| info.frames(address)).unwrap_or_default();
        // DWARF has only the bare name of a function with internal linkage.
        if frames.last().is_none_or(|frame| !frame.raw_name.starts_with('_'))
            && let Some(symbol) = self.symbols().containing(address)
        {
            let mut outermost = frames.pop().unwrap_or_default();
            if outermost.raw_name.is_empty() || symbol.name.starts_with("_Z") {
                outermost.raw_name = symbol.name.to_owned();
            }
            frames.push(outermost);
        }
        let count = frames.len();
        for (depth, frame) in frames.iter_mut().enumerate() {
            frame.name = demangle(&frame.raw_name);
            frame.inlined = depth + 1 < count;
        }
        frames
    }

    /// The demangled name of the variable, or table of virtual functions, that holds an address.
    pub fn variable_at(&self, address: u64) -> Option<String> {
        use object::{Object, ObjectSymbol, SymbolKind};
        [&self.file].into_iter().chain(self.debug_file()).filter_map(Mapping::elf).find_map(|elf| {
            let holds = |it: &_| address.wrapping_sub(ObjectSymbol::address(it)) < ObjectSymbol::size(it);
            Some(demangle(elf.symbols().find(|it| it.kind() == SymbolKind::Data && holds(it))?.name().ok()?))
        })
    }

    /// Return addresses for the functions that ran between the call that returns here and the function with the symbol
    /// `callee`, innermost first. An optimiser turns a function's last call into a jump, which leaves no frame.
    pub fn tail_calls(&self, return_address: u64, callee: &str) -> Vec<u64> {
        let between = |elf| calls::TailCalls { elf: &elf, symbols: self.symbols(), callee }.after(return_address);
        self.file.elf().and_then(between).unwrap_or_default()
    }

    /// Of the call that returns here.
    pub fn call_ordinal(&self, return_address: u64) -> Option<CallOrdinal> {
        let function = self.symbols().containing(return_address.checked_sub(1)?)?;
        // Half of a function that was split into hot and cold parts has only some of its calls.
        if function.name.contains(".cold") || self.symbols().has(&format!("{}.cold", function.name)) {
            return None;
        }
        calls::ordinal(&self.file.elf()?, function.range, return_address)
    }

    fn debug_file(&self) -> Option<&Mapping> {
        self.debug_file.get_or_init(|| debug_file::find(&self.path, &self.file)).as_ref()
    }

    fn debug_info(&self) -> Option<&DebugInfo> {
        self.debug_info.get_or_init(|| DebugInfo::load(self.debug_file().unwrap_or(&self.file))).as_ref()
    }

    fn symbols(&self) -> &SymbolTable {
        self.symbols.get_or_init(|| SymbolTable::new([&self.file].into_iter().chain(self.debug_file())))
    }
}

fn demangle(name: &str) -> String {
    // Rust's older names are valid C++ names too, and end in a hash.
    let has_hash = name.rfind("17h").is_some_and(|at| name.as_bytes().get(at + 19) == Some(&b'E'));
    match rustc_demangle::try_demangle(name) {
        Ok(rust) if has_hash || name.starts_with("_R") => format!("{rust:#}"),
        _ => signature::demangle(name),
    }
}
