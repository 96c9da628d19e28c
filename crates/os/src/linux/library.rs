//! Shared libraries, loaded at run time. No failure of ours shows in the program's next `dlerror`.

use super::files::path_from;
use std::ffi::{CStr, CString, OsStr, c_void};
use std::io;
use std::path::Path;

/// Never unloaded: NVIDIA's libraries leave threads and exit handlers behind.
#[derive(Clone, Copy)]
pub struct Library(pub(super) usize);

impl Library {
    /// Stands for the program and all the libraries whose symbols it can use.
    pub const GLOBAL: Self = Self(0);

    /// Finds `name` as the loader would for any program.
    pub fn open(name: impl AsRef<OsStr>) -> io::Result<Self> {
        Self::load(name.as_ref(), 0)
    }

    /// One that is loaded already. The empty name is the program's.
    pub fn loaded(name: &str) -> Option<Self> {
        Self::load(name.as_ref(), libc::RTLD_NOLOAD).ok()
    }

    fn load(name: &OsStr, flags: i32) -> io::Result<Self> {
        let name = CString::new(name.as_encoded_bytes())?;
        // SAFETY: the name ends in a null, and so does the loader's message, if it has one.
        let (handle, message) = unsafe {
            let handle = libc::dlopen(name.as_ptr(), libc::RTLD_LAZY | flags);
            (handle, libc::dlerror().as_ref().map(|message| CStr::from_ptr(message).to_string_lossy()))
        };
        let message = message.unwrap_or_default();
        let is_absent =
            message.strip_prefix(&*name.to_string_lossy()).is_some_and(|it| it.starts_with(": cannot open"));
        let kind = if is_absent { io::ErrorKind::NotFound } else { io::ErrorKind::Other };
        if handle.is_null() { Err(io::Error::new(kind, message)) } else { Ok(Self(handle as usize)) }
    }

    /// Undoes [`Self::loaded`], for a library that the program may want to unload.
    pub(super) fn close(self) {
        // SAFETY: the handle is live, and whoever loaded the library has one of their own.
        unsafe { libc::dlclose(self.0 as _) };
    }

    /// Null when the library has no such symbol.
    pub fn symbol(self, name: &CStr) -> *mut c_void {
        // SAFETY: the handle is live, and the name ends in a null.
        unsafe {
            let address = libc::dlsym(self.0 as _, name.as_ptr());
            libc::dlerror();
            address
        }
    }

    /// # Safety
    /// `F` is the type of a pointer to that function.
    pub unsafe fn function<F>(self, name: &CStr) -> Option<F> {
        // SAFETY: the caller's promise.
        Some(self.symbol(name)).filter(|it| !it.is_null()).map(|address| unsafe { std::mem::transmute_copy(&address) })
    }

    /// The file that defines `symbol`.
    pub fn file_of(self, symbol: &CStr) -> Option<&'static Path> {
        file_at(self.symbol(symbol) as usize)
    }
}

fn describe(address: usize, pick: fn(libc::Dl_info) -> *const std::ffi::c_char) -> Option<&'static CStr> {
    // SAFETY: zeroes are a valid `Dl_info`, and the names in it last as long as their library.
    unsafe {
        let mut info = std::mem::zeroed();
        (libc::dladdr(address as _, &mut info) != 0).then(|| pick(info).as_ref())?.map(|name| CStr::from_ptr(name))
    }
}

pub fn file_at(address: usize) -> Option<&'static Path> {
    describe(address, |info| info.dli_fname).map(|name| path_from(name.to_bytes()))
}

/// The name under which the function at this address is exported.
pub fn export_at(address: usize) -> Option<&'static CStr> {
    describe(address, |info| info.dli_sname)
}

/// The files of this thread's innermost few frames.
#[inline(always)]
pub fn callers() -> impl Iterator<Item = &'static Path> {
    let mut frames = [std::ptr::null_mut(); 4];
    // SAFETY: there is room for that many frames.
    let count = unsafe { libc::backtrace(frames.as_mut_ptr(), frames.len() as i32) };
    frames.into_iter().take(count as usize).filter_map(|frame| file_at(frame as usize))
}

/// Runs the statement when the loader has loaded this library or program, before `main`.
#[macro_export]
macro_rules! at_load {
    ($statement:expr) => {
        const _: () = {
            extern "C" fn at_load() {
                $statement;
            }
            #[used]
            #[unsafe(link_section = ".init_array")]
            static AT_LOAD: extern "C" fn() = at_load;
        };
    };
}
