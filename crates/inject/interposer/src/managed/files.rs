//! Reads and writes of files. A system call that is given a closed page fails instead of trapping, so the program's
//! and the C++ library's usual ones come here first.

use crate::imports;
use crate::process::Process;
use culprit_cuda_abi::types::Address;
use culprit_journal::event::Event;
use culprit_journal::host_checks::HostEvent;
use libc::c_void;
use std::ffi::CStr;
use std::sync::atomic::{AtomicPtr, Ordering};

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
                let _ = std::panic::catch_unwind(|| look([a, b, c]));
                // SAFETY: `watch` has found the function, and these are the program's arguments for it.
                unsafe { std::mem::transmute::<*mut c_void, Function>(REAL.load(Ordering::Acquire))(a, b, c, d, e) }
            }
            Watched { name: $name, real: &REAL, ours }
        }),+),+]
    };
}

pub fn watch() {
    let all = watched! {
        c"read" c"pread" c"pread64" c"__read_chk" => |[_, buffer, _]| look(buffer, true);
        c"write" c"pwrite" c"pwrite64" => |[_, buffer, _]| look(buffer, false);
        c"fread" c"__fread_chk" => |[buffer, ..]| look(buffer, true);
        c"fwrite" => |[buffer, ..]| look(buffer, false);
        c"writev" => |[_, parts, count]| {
            for index in 0..if parts == 0 { 0 } else { (count as i32).clamp(0, libc::UIO_MAXIOV) } {
                // SAFETY: the program passes this many.
                look(unsafe { (*(parts as *const libc::iovec).add(index as usize)).iov_base } as Address, false);
            }
        };
    };
    // SAFETY: the names end in a null, and nothing is loaded that was not already.
    unsafe {
        let found = all.iter().filter_map(|Watched { name, real, ours }| {
            real.store(
                Some(libc::dlsym(libc::RTLD_NEXT, name.as_ptr())).filter(|it| !it.is_null())?,
                Ordering::Release,
            );
            Some((*name, *ours as *const c_void))
        });
        let replacements: Vec<_> = found.collect();
        for library in [std::ptr::null(), c"libstdc++.so.6".as_ptr()] {
            imports::redirect(libc::dlopen(library, libc::RTLD_LAZY | libc::RTLD_NOLOAD), &replacements);
        }
        libc::dlerror();
    }
}

fn look(address: Address, writes: bool) {
    // A signal handler may make these calls, on a thread that holds the lock.
    let Some((process, Ok(mut state))) = Process::existing().map(|it| (it, it.managed.state.try_lock())) else {
        return;
    };
    if let Some(touch) = state.touch(address, writes)
        && state.excuse(address)
    {
        drop(state);
        process.recorder.record(None, Event::HostEvent(HostEvent::Touched(touch)));
    }
}
