//! The executable and the libraries that are loaded in this process, as the loader lists them.

use super::files::path_from;
use framehop::ExplicitModuleSectionInfo;
use libc::{Elf64_Phdr, PF_R, PF_W, PF_X, PROT_EXEC, PROT_READ, PROT_WRITE, dl_phdr_info};
use std::ffi::{CStr, c_int, c_void};
use std::ops::Range;
use std::path::{Path, PathBuf};

/// `.eh_frame_hdr`'s version, then the encoding that every linker gives its pointer: four bytes, relative.
const EH_FRAME_HEADER: [u8; 2] = [1, 0x1b];

/// Valid for as long as the object stays loaded.
#[derive(Clone, Copy)]
pub struct Object {
    /// A path at which it can be opened.
    pub file: &'static Path,
    /// What the loader has added to its addresses.
    pub bias: u64,
    /// How many objects the process had loaded, and unloaded, when this was read.
    pub loads: u64,
    pub unloads: u64,
    headers: &'static [Elf64_Phdr],
}

/// Visits the objects until one gives an answer. Unlike `dladdr`, this neither searches symbols nor waits for a
/// `dlopen`. No object is unloaded meanwhile.
#[inline]
pub fn find_map<T>(mut visit: impl FnMut(Object) -> Option<T>) -> Option<T> {
    type Visit<'a> = &'a mut dyn FnMut(&dl_phdr_info) -> bool;
    unsafe extern "C" fn callback(info: *mut dl_phdr_info, _: usize, visit: *mut c_void) -> c_int {
        // SAFETY: `visit` is the pointer passed below, and the loader passes a valid `info`.
        unsafe { (*visit.cast::<Visit>())(&*info).into() }
    }
    let mut answer = None;
    let mut each: Visit = &mut |info| {
        // SAFETY: the loader gives that many headers, and a name that ends in a null.
        let (headers, name) = unsafe {
            (std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()), CStr::from_ptr(info.dlpi_name))
        };
        let file = if name.is_empty() { super::process::own_executable() } else { path_from(name.to_bytes()) };
        answer = visit(Object { file, bias: info.dlpi_addr, loads: info.dlpi_adds, unloads: info.dlpi_subs, headers });
        answer.is_some()
    };
    // SAFETY: the callback matches its argument.
    unsafe { libc::dl_iterate_phdr(Some(callback), (&raw mut each).cast()) };
    answer
}

pub fn for_each(mut visit: impl FnMut(Object)) {
    find_map(|object| {
        visit(object);
        None::<()>
    });
}

/// Whether a library is loaded that gives the program's buffers to the kernel in ways that culprit cannot see.
pub fn has_direct_io() -> bool {
    let is_such = |object: Object| {
        let file = object.file.file_name()?.to_str()?;
        super::names::DIRECT_IO_LIBRARIES.iter().any(|start| file.starts_with(start)).then_some(())
    };
    find_map(is_such).is_some()
}

fn extent(header: &Elf64_Phdr) -> Range<u64> {
    header.p_vaddr..header.p_vaddr + header.p_memsz
}

impl Object {
    /// A path that means the same to other processes.
    pub fn full_path(&self) -> PathBuf {
        let is_program = self.file == super::process::own_executable();
        if is_program { std::env::current_exe() } else { std::path::absolute(self.file) }.unwrap_or_default()
    }

    /// Without the bias.
    fn segments(&self, has: impl Fn(u32) -> bool) -> impl Iterator<Item = Range<u64>> {
        self.headers.iter().filter(move |header| header.p_type == libc::PT_LOAD && has(header.p_flags)).map(extent)
    }

    fn covers(&self, has: impl Fn(u32) -> bool, address: u64, bytes: u64) -> bool {
        let offset = address.wrapping_sub(self.bias);
        self.segments(has).any(|range| range.contains(&offset) && bytes <= range.end - offset)
    }

    /// The address of the loader's table of tags and values.
    pub(super) fn dynamic_section(&self) -> Option<u64> {
        let header = self.headers.iter().find(|header| header.p_type == libc::PT_DYNAMIC)?;
        Some(self.bias.wrapping_add(header.p_vaddr))
    }

    pub fn holds(&self, address: u64) -> bool {
        self.covers(|_| true, address, 1)
    }

    /// Whether the address is in a part that nothing can write to.
    pub fn holds_constant(&self, address: u64) -> bool {
        self.covers(|flags| flags & PF_W == 0, address, 1)
    }

    /// From the start of its code to the end.
    pub fn code_range(&self) -> Option<Range<u64>> {
        let code = || self.segments(|flags| flags & PF_X != 0);
        let (start, end) = (code().map(|range| range.start).min()?, code().map(|range| range.end).max()?);
        Some(self.bias.wrapping_add(start)..self.bias.wrapping_add(end))
    }

    pub fn code(&self, address: u64, bytes: usize) -> Option<&[u8]> {
        // SAFETY: the bytes are in a readable segment.
        let read = || unsafe { std::slice::from_raw_parts(address as *const u8, bytes) };
        self.covers(|flags| flags == PF_R | PF_X, address, bytes as u64).then(read)
    }

    /// Writes each piece of code at its address.
    ///
    /// # Safety
    /// Nothing has run there yet, and the pieces do what the code that they replace would.
    pub unsafe fn overwrite(&self, patches: &[(u64, Vec<u8>)]) -> Option<()> {
        let first = patches.iter().map(|(address, _)| *address).min()?;
        let end = patches.iter().map(|(address, code)| address + code.len() as u64).max()?;
        self.code(first, (end - first) as usize)?;
        let start = first - first % super::pages::page_bytes();
        // SAFETY: the pages lie in one code segment, and stay executable for whatever else shares them.
        unsafe {
            let protect = |extra| libc::mprotect(start as _, (end - start) as _, PROT_READ | PROT_EXEC | extra);
            (protect(PROT_WRITE) == 0).then_some(())?;
            patches.iter().for_each(|(address, code)| (*address as *mut u8).copy_from(code.as_ptr(), code.len()));
            protect(0);
        }
        Some(())
    }

    pub fn unwind_tables(&self) -> Option<ExplicitModuleSectionInfo<&'static [u8]>> {
        // SAFETY: each range lies in a loaded segment.
        let bytes = |range: &Range<u64>| unsafe {
            std::slice::from_raw_parts(self.bias.wrapping_add(range.start) as _, (range.end - range.start) as usize)
        };
        let index = extent(self.headers.iter().find(|header| header.p_type == libc::PT_GNU_EH_FRAME)?);
        let offset = bytes(&index).strip_prefix(&EH_FRAME_HEADER)?.get(2..6)?.try_into().ok()?;
        let start = (index.start + 4).checked_add_signed(i32::from_ne_bytes(offset).into())?;
        // Only section headers, which are not loaded, give the table's end. Its segment's end is as good.
        let frames = start..self.segments(|_| true).find(|range| range.contains(&start))?.end;
        Some(ExplicitModuleSectionInfo {
            eh_frame: Some(bytes(&frames)),
            eh_frame_svma: Some(frames),
            eh_frame_hdr: Some(bytes(&index)),
            eh_frame_hdr_svma: Some(index),
            ..Default::default()
        })
    }
}
