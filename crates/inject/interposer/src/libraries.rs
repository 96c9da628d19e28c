//! Which modules NVIDIA's libraries have loaded.

use crate::process::Process;
use culprit_cuda_abi::types::{Address, Handle};
use culprit_journal::nvidia;
use std::collections::HashMap;
use std::ffi::CStr;
use std::sync::{Mutex, MutexGuard, PoisonError};

#[derive(Default)]
pub struct Libraries(Mutex<HashMap<Handle, &'static str>>);

impl Libraries {
    fn lock(&self) -> MutexGuard<'_, HashMap<Handle, &'static str>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The library that loaded this module.
    pub fn of(&self, module: Handle) -> Option<&'static str> {
        self.lock().get(&module).copied()
    }

    pub fn note_load(&self, process: &Process, module: Handle, image: Address) {
        match loader_of(process, image) {
            Some(library) => self.lock().insert(module, library),
            None => self.lock().remove(&module),
        };
    }
}

/// The library that holds the image which this thread is loading. One that was unpacked or compiled just now is the caller's.
pub fn loader_of(process: &Process, image: Address) -> Option<&'static str> {
    if let Some(file) = file_at(image) {
        return nvidia::of_file(&file);
    }
    let mut caller = None;
    process.recorder.unwinder.capture(|stack| {
        let is_cuda = |file: &str| ["/libcuda", "/libculprit"].iter().any(|name| file.contains(name));
        caller = stack.frames().iter().filter_map(|frame| file_at(*frame)).find(|file| !is_cuda(file));
    });
    nvidia::of_file(&caller?)
}

/// The loaded file that holds an address. Unlike `dladdr`, this neither searches symbols nor waits for a `dlopen`.
fn file_at(address: Address) -> Option<String> {
    unsafe extern "C" fn visit(object: *mut libc::dl_phdr_info, _: usize, search: *mut libc::c_void) -> libc::c_int {
        // SAFETY: the loader passes a valid description, and `search` is our pair.
        unsafe {
            let (object, (address, found)) = (&*object, &mut *search.cast::<(Address, Option<String>)>());
            let mut segments = std::slice::from_raw_parts(object.dlpi_phdr, object.dlpi_phnum.into()).iter();
            let offset = address.wrapping_sub(object.dlpi_addr);
            if segments.any(|it| it.p_type == libc::PT_LOAD && offset.wrapping_sub(it.p_vaddr) < it.p_memsz) {
                *found = Some(CStr::from_ptr(object.dlpi_name).to_string_lossy().into_owned());
            }
            found.is_some().into()
        }
    }
    let mut search: (Address, Option<String>) = (address, None);
    // SAFETY: the pair outlives the walk.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut search).cast()) };
    search.1
}
