//! Tells the supervisor of a process that it cannot follow, with a line of JSON in its inbox.

use crate::environment::setting;
use crate::text::{Text, bytes};
use core::ffi::{c_char, c_int, c_void};
use core::fmt::{Arguments, Write};

unsafe extern "C" {
    static program_invocation_short_name: *const c_char;
}

fn post(kind: &str, text: Arguments) {
    let (mut path, mut line) = (Text::<256>::new(), Text::<256>::new());
    // SAFETY: the path is terminated, and the line has that length.
    unsafe {
        let errno = libc::__errno_location().read();
        let inbox = setting(b"CULPRIT_INBOX").and_then(|inbox| path.string([inbox]));
        let inbox = inbox.map_or(-1, |path| libc::open(path, libc::O_WRONLY | libc::O_APPEND | libc::O_CLOEXEC));
        if inbox >= 0 {
            let _ = writeln!(line, r#"[{},{{"{kind}":"{text}"}}]"#, libc::getpid());
            libc::write(inbox, line.as_bytes().as_ptr().cast(), line.as_bytes().len());
            libc::close(inbox);
        }
        libc::__errno_location().write(errno);
    }
}

pub fn report_unrecorded(why: Arguments) {
    post("unrecorded", why);
}

/// The supervisor looks for such a process too, but a short one can end between two looks.
#[used]
#[unsafe(link_section = ".fini_array")]
static AT_EXIT: extern "C" fn() = {
    extern "C" fn look_for_driver() {
        // SAFETY: the walk takes no data, and the C library keeps the name.
        unsafe {
            if libc::dl_iterate_phdr(Some(is_foreign_driver), core::ptr::null_mut()) != 0 {
                let mut name = Text::<64>::new();
                let is_plain = |byte: &&u8| byte.is_ascii_alphanumeric() || b"._-+".contains(byte);
                bytes(program_invocation_short_name).iter().filter(is_plain).for_each(|byte| _ = name.push(&[*byte]));
                post("bypassed", format_args!("{}", core::str::from_utf8(name.as_bytes()).unwrap_or_default()));
            }
        }
    }
    look_for_driver
};

/// Behind the interposer, the driver goes by another name.
unsafe extern "C" fn is_foreign_driver(object: *mut libc::dl_phdr_info, _: usize, _: *mut c_void) -> c_int {
    // SAFETY: the loader passes a valid description.
    let path = unsafe { bytes((*object).dlpi_name) };
    let mut parts = path.rsplitn(2, |byte| *byte == b'/');
    let (name, folder) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
    let is_ours = setting(b"CULPRIT_LIBRARY").is_none_or(|ours| ours.strip_prefix(folder) == Some(b"/libcuda.so.1"));
    (name.starts_with(b"libcuda.so") && !is_ours).into()
}
