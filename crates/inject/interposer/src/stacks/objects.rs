//! The loaded executable and libraries, with their unwind tables, as the loader lists them.

use culprit_journal::event::Object;
use framehop::{ExplicitModuleSectionInfo, Module, MustNotAllocateDuringUnwind, Unwinder, UnwinderNative};
use libc::{Elf64_Phdr, dl_phdr_info};
use std::ffi::{CStr, OsStr, c_int, c_void};
use std::ops::Range;
use std::os::unix::ffi::{OsStrExt, OsStringExt};

/// `.eh_frame_hdr`'s version, then the encoding that every linker gives its pointer: four bytes, relative.
const EH_FRAME_HEADER: [u8; 2] = [1, 0x1b];

#[derive(Default)]
pub struct Loaded {
    pub generation: u64,
    pub objects: Vec<Object>,
    /// The tables are borrowed from the libraries, and are valid only while the generation is current.
    pub unwinder: UnwinderNative<&'static [u8], MustNotAllocateDuringUnwind>,
    pub own_code: Range<u64>,
}

/// Grows whenever a library is loaded or unloaded.
pub fn generation() -> u64 {
    let mut generation = 0;
    visit_objects(&mut |info| {
        generation = info.dlpi_adds + info.dlpi_subs;
        false
    });
    generation
}

impl Loaded {
    pub fn now() -> Self {
        let mut loaded = Self::default();
        visit_objects(&mut |info| {
            loaded.generation = info.dlpi_adds + info.dlpi_subs;
            loaded.add(info);
            true
        });
        loaded
    }

    fn add(&mut self, info: &dl_phdr_info) -> Option<()> {
        let bias = info.dlpi_addr;
        // SAFETY: the loader gives that many headers, and a name that ends in a null.
        let (headers, name) = unsafe {
            (std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()), CStr::from_ptr(info.dlpi_name))
        };
        let extent = |header: &Elf64_Phdr| header.p_vaddr..header.p_vaddr + header.p_memsz;
        let segments = || headers.iter().filter(|header| header.p_type == libc::PT_LOAD);
        let code = || segments().filter(|header| header.p_flags & libc::PF_X != 0).map(extent);
        let start = bias.wrapping_add(code().map(|range| range.start).min()?);
        let end = bias.wrapping_add(code().map(|range| range.end).max()?);
        if (start..end).contains(&(generation as fn() -> u64 as usize as u64)) {
            self.own_code = start..end;
        }
        let path = match name.to_bytes() {
            [] => std::env::current_exe(),
            name => std::path::absolute(OsStr::from_bytes(name)),
        };
        self.objects.push(Object { path: path.unwrap_or_default().into_os_string().into_vec(), bias, start, end });

        // SAFETY: each range lies in a loaded segment. See `unwinder` for the lifetime.
        let bytes = |range: &Range<u64>| unsafe {
            std::slice::from_raw_parts(bias.wrapping_add(range.start) as *const u8, (range.end - range.start) as usize)
        };
        let index = extent(headers.iter().find(|header| header.p_type == libc::PT_GNU_EH_FRAME)?);
        let offset = bytes(&index).strip_prefix(&EH_FRAME_HEADER)?.get(2..6)?.try_into().ok()?;
        let frames_start = (index.start + 4).checked_add_signed(i32::from_ne_bytes(offset).into())?;
        // Only section headers, which are not loaded, give the table's end. Its segment's end is as good.
        let frames = frames_start..segments().map(extent).find(|range| range.contains(&frames_start))?.end;
        let sections = ExplicitModuleSectionInfo {
            eh_frame: Some(bytes(&frames)),
            eh_frame_svma: Some(frames),
            eh_frame_hdr: Some(bytes(&index)),
            eh_frame_hdr_svma: Some(index),
            ..Default::default()
        };
        self.unwinder.add_module(Module::new(String::new(), start..end, bias, sections));
        Some(())
    }
}

/// Calls `visit` on each object for as long as it returns true.
fn visit_objects(mut visit: &mut dyn FnMut(&dl_phdr_info) -> bool) {
    unsafe extern "C" fn callback(info: *mut dl_phdr_info, _: usize, visit: *mut c_void) -> c_int {
        // SAFETY: `visit` is the pointer passed below, and the loader passes a valid `info`.
        c_int::from(!unsafe { (*visit.cast::<&mut dyn FnMut(&dl_phdr_info) -> bool>())(&*info) })
    }
    // SAFETY: the callback matches its argument.
    unsafe { libc::dl_iterate_phdr(Some(callback), (&raw mut visit).cast()) };
}
