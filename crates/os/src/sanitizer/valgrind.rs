//! valgrind's client requests.

use crate::arch::valgrind_request as request;
use crate::shared_memory;
use std::ffi::CString;
use std::io::Write;

const IS_RUNNING: usize = 0x1001;
const CHANGE_OPTION: usize = 0x1203;

pub fn is_running() -> bool {
    request(IS_RUNNING, 0) != 0
}

/// Keeps culprit's own memory out of the program's leak report. valgrind reads the file at once.
pub(super) fn add_suppressions() -> Option<()> {
    is_running().then_some(())?;
    let mut file = shared_memory::new("culprit-suppressions").ok()?;
    file.write_all(include_bytes!("valgrind.supp")).ok()?;
    let option = CString::new(format!("--suppressions={}", shared_memory::path_of(&file))).ok()?;
    request(CHANGE_OPTION, option.as_ptr() as usize);
    Some(())
}
