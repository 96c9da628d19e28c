//! Whether a process can have GPU core dumps. The interposer acts on the answer, and `culprit doctor` reports it.

use crate::event::NoDump;
use crate::link::NO_DUMP_VARIABLE;
use culprit_os::library::Library;
use culprit_os::{machine, names, shared_memory};
use std::ffi::CStr;

/// A limit on file size below this could cut a dump short, which raises SIGXFSZ in the program.
const LARGEST_DUMP: u64 = 1 << 30;

/// The drivers that export this are the ones that need [`names::DEBUGGER`].
const DEBUGGER_ENTRY: &CStr = c"cudbgGetAPI";

/// Why there would be no dump for culprit, although the driver accepts the settings.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Obstacle {
    UsersOwn,
    /// The driver's variable of this name wins over our settings, and could make it abort or write elsewhere.
    Overridden(&'static str),
    /// The variable of this name attaches a debugger or a profiler, for which the driver gives up dumps.
    OtherTool(&'static str),
    NoBackEnd,
    /// Dumps need the debugger's access to the GPU, which gVisor does not pass on.
    Sandbox,
    /// Jetson keeps that access for a privileged group.
    Jetson,
    FileSizeLimit,
}

pub fn lacks_back_end(driver: Library) -> bool {
    !driver.symbol(DEBUGGER_ENTRY).is_null() && Library::open(names::DEBUGGER).is_err()
}

/// `lacks_back_end` is asked last, since it loads a library.
pub fn obstacle(lacks_back_end: impl FnOnce() -> bool) -> Option<Obstacle> {
    let is_set = |name: &&str| std::env::var_os(name).is_some();
    let is_on = |name: &&str| std::env::var_os(name).is_some_and(|value| !value.is_empty() && value != "0");
    let overrides = ["CUDA_ENABLE_COREDUMP_ON_EXCEPTION", "CUDA_COREDUMP_FILE", "CUDA_COREDUMP_GENERATION_FLAGS"];
    let tools = ["CUDA_DEVICE_WAITS_ON_EXCEPTION", "CUDA_INJECTION64_PATH", "CUDBG_INJECTION_PATH"];

    (is_on(&overrides[0]).then_some(Obstacle::UsersOwn))
        .or(overrides.into_iter().find(is_set).map(Obstacle::Overridden))
        .or(tools.into_iter().find(is_on).map(Obstacle::OtherTool))
        .or(machine::is_gvisor().then_some(Obstacle::Sandbox))
        .or(machine::is_jetson().then_some(Obstacle::Jetson))
        .or((shared_memory::largest_file() < LARGEST_DUMP).then_some(Obstacle::FileSizeLimit))
        .or_else(|| lacks_back_end().then_some(Obstacle::NoBackEnd))
}

/// Whether this process should ask for dumps.
pub fn check_possible(lacks_back_end: impl FnOnce() -> bool) -> Result<(), NoDump> {
    let is_wanted = std::env::var_os(NO_DUMP_VARIABLE).is_none();
    match obstacle(|| is_wanted && lacks_back_end()) {
        Some(Obstacle::UsersOwn) => Err(NoDump::UsersOwn),
        _ if !is_wanted => Err(NoDump::SwitchedOff),
        Some(Obstacle::Overridden(_)) => Err(NoDump::SwitchedOff),
        Some(_) => Err(NoDump::Unsupported),
        None => Ok(()),
    }
}
