//! Shows the buffers that the program and the C++ library give to their usual reads and writes of files. A system call
//! that is given a closed page fails instead of trapping.

use super::imports;
use super::library::Library;
use libc::c_void;
use std::ffi::CStr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicPtr, Ordering};

static LOOK: OnceLock<fn(u64, bool)> = OnceLock::new();

/// None of these takes more than five words. A thread that is cancelled in one unwinds through it.
type Function = unsafe extern "C-unwind" fn(u64, u64, u64, u64, u64) -> i64;

struct Watched {
    name: &'static CStr,
    real: &'static AtomicPtr<c_void>,
    ours: Function,
}

/// `$look` is given the first three arguments.
macro_rules! watched {
    ($($($name:literal)+ => $look:expr;)+) => {
        [$($({
            static REAL: AtomicPtr<c_void> = AtomicPtr::new(std::ptr::null_mut());
            unsafe extern "C-unwind" fn ours(a: u64, b: u64, c: u64, d: u64, e: u64) -> i64 {
                let look: fn([u64; 3]) = $look;
                look([a, b, c]);
                // SAFETY: `watch` has found the function, and these are the program's arguments for it.
                unsafe { std::mem::transmute::<*mut c_void, Function>(REAL.load(Ordering::Acquire))(a, b, c, d, e) }
            }
            Watched { name: $name, real: &REAL, ours }
        }),+),+]
    };
}

/// `look` is given each buffer's address, and whether it is about to be written. It may be called in a signal handler.
pub fn watch(look: fn(u64, bool)) {
    LOOK.get_or_init(|| look);
    let all = watched! {
        c"read" c"pread" c"pread64" c"__read_chk" => |[_, buffer, _]| show(buffer, true);
        c"write" c"pwrite" c"pwrite64" => |[_, buffer, _]| show(buffer, false);
        c"fread" c"__fread_chk" => |[buffer, ..]| show(buffer, true);
        c"fwrite" => |[buffer, ..]| show(buffer, false);
        c"writev" => |[_, parts, count]| {
            for index in 0..if parts == 0 { 0 } else { (count as i32).clamp(0, libc::UIO_MAXIOV) } {
                // SAFETY: the program passes this many.
                show(unsafe { (*(parts as *const libc::iovec).add(index as usize)).iov_base } as u64, false);
            }
        };
    };
    let found = all.iter().filter_map(|Watched { name, real, ours }| {
        let next = Library(libc::RTLD_NEXT as usize).symbol(name);
        real.store(Some(next).filter(|it| !it.is_null())?, Ordering::Release);
        Some((*name, *ours as *const c_void))
    });
    let replacements: Vec<_> = found.collect();
    for library in ["", "libstdc++.so.6"].into_iter().filter_map(Library::loaded) {
        imports::redirect(library, &replacements);
    }
}

fn show(address: u64, is_written: bool) {
    LOOK.get().inspect(|look| look(address, is_written));
}
