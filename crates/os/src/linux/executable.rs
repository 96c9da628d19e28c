//! Executables and libraries on disk: their functions, and the libraries that they need.

use super::names::SEARCH_VARIABLE;
use object::elf::{DT_NEEDED, DT_RPATH, DT_RUNPATH, DynamicTag};
use object::read::elf::{Dyn, ElfFile64, SectionHeader, Sym, SymbolTable};
use object::{Endianness, Object, ObjectSection, elf};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;

/// Only the pages that are read are brought in.
pub struct Executable<'a>(ElfFile64<'a>);

#[derive(Clone, Copy)]
pub enum Symbols {
    /// Absent from a stripped file.
    All,
    /// What it exports and imports.
    Dynamic,
}

#[derive(Clone, Copy)]
pub struct Function<'a> {
    pub name: &'a [u8],
    /// Before the load bias is added.
    pub address: u64,
    pub bytes: u64,
}

fn search(variable: &str) -> impl Iterator<Item = PathBuf> + use<> {
    std::env::var_os(variable).map_or(Vec::new(), |list| std::env::split_paths(&list).collect()).into_iter()
}

/// The file that a shell would run.
pub fn locate(program: &OsStr) -> Option<PathBuf> {
    match program.as_encoded_bytes().contains(&b'/') {
        true => Some(PathBuf::from(program)),
        false => search("PATH").map(|folder| folder.join(program)).find(|path| path.is_file()),
    }
}

/// The places where one of the CUDA toolkit's programs may be, on a machine whose files start at `root`.
pub fn in_toolkits(program: &str, root: &Path) -> Vec<PathBuf> {
    let homes = ["CUDA_HOME", "CUDA_PATH"].into_iter().filter_map(std::env::var_os).map(PathBuf::from);
    let homes = homes.chain([root.join("usr/local/cuda")]).map(|home| home.join("bin").join(program));
    locate(program.as_ref()).into_iter().chain(homes).collect()
}

/// The folders of packages of the Python environment that this program is installed in.
pub fn own_python_packages() -> Vec<PathBuf> {
    let libraries = std::env::current_exe().ok().and_then(|own| own.parent()?.with_file_name("lib").read_dir().ok());
    let pythons =
        libraries.into_iter().flatten().flatten().filter(|it| it.file_name().as_encoded_bytes().starts_with(b"python"));
    pythons.flat_map(|python| ["site-packages", "dist-packages"].map(|name| python.path().join(name))).collect()
}

/// Each library that the loader would load, and where it finds it. `output` runs a command.
pub fn all_libraries(path: &Path, output: fn(&mut Command) -> Option<String>) -> Vec<(String, Option<PathBuf>)> {
    let library = |line: &str| {
        let (name, place) = line.trim().split_once(" => ")?;
        Some((name.to_owned(), place.rsplit_once(" (0x").map(|(path, _)| path.into())))
    };
    output(Command::new("ldd").env("LC_ALL", "C").arg(path)).unwrap_or_default().lines().filter_map(library).collect()
}

impl<'a> Executable<'a> {
    pub fn parse(file: &'a [u8]) -> Option<Self> {
        ElfFile64::parse(file).ok().map(Self)
    }

    fn table(&self, symbols: Symbols) -> &SymbolTable<'a, elf::FileHeader64<Endianness>> {
        match symbols {
            Symbols::All => self.0.elf_symbol_table(),
            Symbols::Dynamic => self.0.elf_dynamic_symbol_table(),
        }
    }

    /// Whether any of the names holds this text. It is much quicker than reading the symbols.
    pub fn mentions(&self, symbols: Symbols, text: &str) -> bool {
        let names = self.0.elf_section_table().section(self.table(symbols).string_section());
        let names = names.and_then(|names| names.data(self.0.endian(), self.0.data()));
        names.is_ok_and(|names| memchr::memmem::find(names, text.as_bytes()).is_some())
    }

    /// The functions that it defines.
    pub fn functions(&self, symbols: Symbols) -> impl Iterator<Item = Function<'a>> {
        let (table, endian) = (self.table(symbols), self.0.endian());
        let is_code = move |symbol: &&elf::Sym64<Endianness>| {
            matches!(symbol.st_type(), elf::STT_FUNC | elf::STT_GNU_IFUNC) && !symbol.is_undefined(endian)
        };
        table.iter().filter(is_code).filter_map(move |symbol| {
            let name = table.symbol_name(endian, symbol).ok()?;
            Some(Function { name, address: symbol.st_value(endian), bytes: symbol.st_size(endian) })
        })
    }

    pub fn bytes_at(&self, address: u64, bytes: usize) -> Option<&'a [u8]> {
        let mut loaded = self.0.sections().filter(|section| section.address() != 0);
        loaded.find_map(|section| section.data_range(address, bytes as u64).ok()?)
    }

    /// The strings of the dynamic entries that have this tag.
    fn dynamic_strings(&self, tag: DynamicTag) -> Option<Vec<String>> {
        let (endian, file, sections) = (self.0.endian(), self.0.data(), self.0.elf_section_table());
        let (entries, strings) = sections.dynamic(endian, file).ok()??;
        let strings = sections.strings(endian, file, strings).ok()?;
        let tagged = entries.iter().filter(|entry| entry.tag(endian) == tag);
        let texts = tagged.filter_map(|entry| entry.string(endian, strings).ok());
        Some(texts.map(|text| String::from_utf8_lossy(text).into_owned()).collect())
    }
}

/// Where the loader looks for a program's libraries before the system's folders, in its order.
fn search_path(path: &Path, file: &[u8]) -> Vec<PathBuf> {
    let (origin, program) = (path.parent().unwrap_or(path).to_string_lossy(), Executable::parse(file));
    let listed = |tag| {
        let lists = program.as_ref().and_then(|it| it.dynamic_strings(tag)).unwrap_or_default().into_iter();
        let lists = lists.map(|list| list.replace("${ORIGIN}", &origin).replace("$ORIGIN", &origin));
        lists.flat_map(|list| std::env::split_paths(&list).collect::<Vec<_>>())
    };
    listed(DT_RPATH).chain(search(SEARCH_VARIABLE)).chain(listed(DT_RUNPATH)).collect()
}

/// The needed libraries that the program's own search path or the user's finds.
pub fn own_libraries(path: &Path, file: &[u8]) -> Vec<PathBuf> {
    let folders = search_path(path, file);
    let find = |name: &String| match name.contains('/') {
        true => Some(PathBuf::from(name)),
        false => folders.iter().map(|folder| folder.join(name)).find(|path| path.is_file()),
    };
    Executable::parse(file).and_then(|it| it.dynamic_strings(DT_NEEDED)).iter().flatten().filter_map(find).collect()
}
