//! A process of another user can neither read culprit's libraries nor reach it, so it is reported while it still can.

use crate::Next;
use crate::notices::report_unrecorded;
use crate::text::bytes;
use core::ffi::{c_char, c_int};

static SETUID: Next = Next::new(c"setuid");
static SETREUID: Next = Next::new(c"setreuid");
static SETRESUID: Next = Next::new(c"setresuid");
pub static HOOKED: [&Next; 3] = [&SETUID, &SETREUID, &SETRESUID];

/// The loader preloads nothing into these, and they start their command with a new environment.
const LAUNCHERS: [&str; 6] = ["sudo", "su", "doas", "pkexec", "run0", "gosu"];
/// Leaves an id as it is.
const SAME: u32 = u32::MAX;

/// # Safety
/// `program` is null or the name or path of one that is about to be started.
pub unsafe fn look_at(program: *const c_char) {
    // SAFETY: the caller's promise.
    let path = if program.is_null() { &[] } else { unsafe { bytes(program) } };
    let name = path.rsplit(|byte| *byte == b'/').next();
    if let Some(launcher) = LAUNCHERS.iter().find(|launcher| Some(launcher.as_bytes()) == name) {
        report_unrecorded(format_args!("it started a program through `{launcher}`"));
    }
}

fn change(function: &Next, ids: [u32; 3]) -> c_int {
    // SAFETY: none of these takes a pointer.
    unsafe {
        // Only root can take any id. A change of the effective one alone is for a moment, and starts nothing.
        if ids[0] != SAME && ids[0] != libc::getuid() && libc::geteuid() == 0 {
            report_unrecorded(format_args!("it became a process of user {}", ids[0]));
        }
        function.call([ids[0] as usize, ids[1] as usize, ids[2] as usize, 0, 0, 0]) as c_int
    }
}

#[unsafe(no_mangle)]
extern "C" fn setuid(user: u32) -> c_int {
    change(&SETUID, [user, SAME, SAME])
}

#[unsafe(no_mangle)]
extern "C" fn setreuid(real: u32, effective: u32) -> c_int {
    change(&SETREUID, [real, effective, SAME])
}

#[unsafe(no_mangle)]
extern "C" fn setresuid(real: u32, effective: u32, saved: u32) -> c_int {
    change(&SETRESUID, [real, effective, saved])
}
