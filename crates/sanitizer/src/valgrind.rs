//! valgrind's client requests.

use std::ffi::CString;
use std::fs::File;
use std::io::Write;
use std::os::fd::{AsRawFd, FromRawFd};

const IS_RUNNING: usize = 0x1001;
const CHANGE_OPTION: usize = 0x1203;

/// Gives zero on a real processor, where these instructions change nothing.
#[cfg(target_arch = "x86_64")]
fn request(code: usize, argument: usize) -> usize {
    let (words, mut answer) = ([code, argument, 0, 0, 0, 0], 0);
    // SAFETY: the rotations add up to whole turns, and valgrind only reads the words.
    unsafe {
        std::arch::asm!(
            "rol rdi, 3", "rol rdi, 13", "rol rdi, 61", "rol rdi, 51", "xchg rbx, rbx",
            in("rax") words.as_ptr(), inout("rdx") answer, options(nostack),
        );
    }
    answer
}

#[cfg(not(target_arch = "x86_64"))]
fn request(_code: usize, _argument: usize) -> usize {
    0
}

pub fn is_running() -> bool {
    request(IS_RUNNING, 0) != 0
}

/// Keeps culprit's own memory out of the program's leak report. valgrind reads the file at once.
pub(super) fn add_suppressions() -> Option<()> {
    is_running().then_some(())?;
    // SAFETY: the name ends in a null, and a new descriptor is ours.
    let mut file = unsafe {
        let descriptor = libc::memfd_create(c"culprit-suppressions".as_ptr(), libc::MFD_CLOEXEC);
        (descriptor >= 0).then(|| File::from_raw_fd(descriptor))?
    };
    file.write_all(include_bytes!("valgrind.supp")).ok()?;
    let option = CString::new(format!("--suppressions=/proc/self/fd/{}", file.as_raw_fd())).ok()?;
    request(CHANGE_OPTION, option.as_ptr() as usize);
    Some(())
}
