//! The objects that the loader has mapped, and their code.
//!
//! This is used only while the loader runs constructors, when no other thread can unload anything.

use std::ffi::{CStr, OsStr, c_int, c_void};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

/// How many objects have been loaded and unloaded so far.
#[derive(Clone, Copy)]
pub struct Changes {
    loads: u64,
    pub unloads: u64,
}

impl Changes {
    pub const NONE: Self = Self { loads: 0, unloads: 0 };
}

pub struct Snapshot {
    pub changes: Changes,
    pub objects: Vec<Object>,
}

pub struct Object {
    pub path: PathBuf,
    pub bias: usize,
    code: Vec<Range<usize>>,
}

impl Snapshot {
    pub fn take_if_loaded_since(earlier: Changes) -> Option<Self> {
        unsafe extern "C" fn visit(info: *mut libc::dl_phdr_info, _: usize, snapshot: *mut c_void) -> c_int {
            // SAFETY: the loader passes a valid description, and the pointer given below.
            let (info, snapshot) = unsafe { (&*info, &mut *snapshot.cast::<Snapshot>()) };
            if snapshot.objects.is_empty() && info.dlpi_adds == snapshot.changes.loads {
                return 1;
            }
            // SAFETY: the description has a terminated name and this many segments.
            let (name, segments) = unsafe {
                (CStr::from_ptr(info.dlpi_name), std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()))
            };
            let name = if name.is_empty() { c"/proc/self/exe" } else { name };
            let bias = info.dlpi_addr as usize;
            let is_code = |segment: &&libc::Elf64_Phdr| {
                segment.p_type == libc::PT_LOAD && segment.p_flags == libc::PF_R | libc::PF_X
            };
            let range = |segment: &libc::Elf64_Phdr| {
                let start = bias.wrapping_add(segment.p_vaddr as usize);
                start..start + segment.p_memsz as usize
            };
            let code = segments.iter().filter(is_code).map(range).collect();
            snapshot.changes = Changes { loads: info.dlpi_adds, unloads: info.dlpi_subs };
            snapshot.objects.push(Object { path: OsStr::from_bytes(name.to_bytes()).into(), bias, code });
            0
        }
        let mut snapshot = Self { changes: earlier, objects: Vec::new() };
        // SAFETY: the callback takes the pointer for what it is.
        unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut snapshot).cast()) };
        (!snapshot.objects.is_empty()).then_some(snapshot)
    }
}

impl Object {
    pub fn holds_code(&self, address: usize, bytes: usize) -> bool {
        self.code.iter().any(|range| range.contains(&address) && bytes <= range.end - address)
    }

    pub fn code(&self, address: usize, bytes: usize) -> Option<&[u8]> {
        // SAFETY: the bytes are in a readable segment.
        self.holds_code(address, bytes).then(|| unsafe { std::slice::from_raw_parts(address as *const u8, bytes) })
    }

    /// Writes each piece of code at its address, where nothing has run yet.
    pub fn overwrite(&self, patches: &[(usize, Vec<u8>)]) -> Option<()> {
        let first = patches.iter().map(|(address, _)| *address).min()?;
        let end = patches.iter().map(|(address, code)| address + code.len()).max()?;
        self.holds_code(first, end - first).then_some(())?;
        // SAFETY: the pages lie in one code segment, and stay executable for whatever else shares them.
        unsafe {
            let start = first - first % libc::sysconf(libc::_SC_PAGESIZE) as usize;
            let protect = |extra| libc::mprotect(start as _, end - start, libc::PROT_READ | libc::PROT_EXEC | extra);
            (protect(libc::PROT_WRITE) == 0).then_some(())?;
            for (address, code) in patches {
                (*address as *mut u8).copy_from(code.as_ptr(), code.len());
            }
            protect(0);
        }
        Some(())
    }
}
