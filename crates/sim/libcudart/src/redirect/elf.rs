//! The function symbols of a 64-bit ELF file. Only the pages that are read are brought in.

use libc::{Elf64_Ehdr, Elf64_Shdr, Elf64_Sym};
use std::ffi::CStr;
use std::os::fd::AsRawFd;
use std::path::Path;

const SYMBOL_FUNCTION: u8 = 2;

/// By section type.
#[derive(Clone, Copy)]
pub enum Table {
    Full = 2,
    Dynamic = 11,
}

#[derive(Clone, Copy)]
pub struct Function<'a> {
    pub name: &'a CStr,
    /// Before the load bias is added.
    pub address: usize,
    pub bytes: usize,
    section: usize,
}

pub struct File {
    start: *mut libc::c_void,
    bytes: usize,
}

/// A struct of integers, for which any bytes are valid.
trait Record: Copy {
    fn read(bytes: &[u8], index: usize) -> Option<Self> {
        let bytes = bytes.get(index.checked_mul(size_of::<Self>())?..)?.get(..size_of::<Self>())?;
        // SAFETY: there are enough bytes, and the trait is implemented only for structs of integers.
        Some(unsafe { bytes.as_ptr().cast::<Self>().read_unaligned() })
    }
}

impl Record for Elf64_Ehdr {}
impl Record for Elf64_Shdr {}
impl Record for Elf64_Sym {}

impl File {
    pub fn open(path: &Path) -> Option<Self> {
        let file = std::fs::File::open(path).ok()?;
        let bytes = file.metadata().ok()?.len() as usize;
        // SAFETY: a new private mapping disturbs nothing.
        let start =
            unsafe { libc::mmap(std::ptr::null_mut(), bytes, libc::PROT_READ, libc::MAP_PRIVATE, file.as_raw_fd(), 0) };
        (start != libc::MAP_FAILED).then(|| Self { start, bytes })
    }

    fn all(&self) -> &[u8] {
        // SAFETY: the mapping lasts as long as `self`. The process is running this file, so it is not being rewritten.
        unsafe { std::slice::from_raw_parts(self.start.cast(), self.bytes) }
    }

    fn section(&self, index: usize) -> Option<Elf64_Shdr> {
        let header = Elf64_Ehdr::read(self.all(), 0).filter(|header| index < header.e_shnum.into())?;
        Elf64_Shdr::read(self.all().get(header.e_shoff as usize..)?, index)
    }

    fn data(&self, section: Elf64_Shdr) -> Option<&[u8]> {
        self.all().get(section.sh_offset as usize..)?.get(..section.sh_size as usize)
    }

    /// The symbols and their names.
    fn table(&self, table: Table) -> Option<(&[u8], &[u8])> {
        let symbols = (0..).map_while(|index| self.section(index)).find(|section| section.sh_type == table as u32)?;
        Some((self.data(symbols)?, self.data(self.section(symbols.sh_link as usize)?)?))
    }

    /// Whether any of the table's names holds this text. It is much quicker than reading the symbols.
    pub fn mentions(&self, table: Table, text: &str) -> bool {
        self.table(table).is_some_and(|(_, names)| {
            // SAFETY: both pointers come with their slices' lengths.
            !unsafe { libc::memmem(names.as_ptr().cast(), names.len(), text.as_ptr().cast(), text.len()) }.is_null()
        })
    }

    /// The functions that the file defines.
    pub fn functions(&self, table: Table) -> impl Iterator<Item = Function<'_>> {
        let (symbols, names) = self.table(table).unwrap_or_default();
        let all = (0..).map_while(move |index| Elf64_Sym::read(symbols, index));
        all.filter(|symbol| symbol.st_info & 0xf == SYMBOL_FUNCTION && symbol.st_shndx != 0).filter_map(move |symbol| {
            Some(Function {
                name: CStr::from_bytes_until_nul(names.get(symbol.st_name as usize..)?).ok()?,
                address: symbol.st_value as usize,
                bytes: symbol.st_size as usize,
                section: symbol.st_shndx.into(),
            })
        })
    }

    /// The bytes at a function's start.
    pub fn contents(&self, function: &Function, bytes: usize) -> Option<&[u8]> {
        let section = self.section(function.section)?;
        self.data(section)?.get(function.address.checked_sub(section.sh_addr as usize)?..)?.get(..bytes)
    }
}

impl Drop for File {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and nothing borrowed from it outlives `self`.
        unsafe { libc::munmap(self.start, self.bytes) };
    }
}
