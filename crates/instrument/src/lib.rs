//! Rewrites a kernel's PTX into an instrumented kernel that checks what it does.
//!
//! The passes, in order:
//!
//! 1. [`program`] reads the module, and [`gather`] picks out the functions that the kernel reaches, as [`code`].
//! 2. [`trace`] follows each address back to the pointer that it came from, within functions and across [`demand`]s.
//! 3. [`write`] prints the instrumented kernel, in which bounds travel beside those pointers and each access is tested.
//!
//! The slow paths are CUDA C++, in `device/`.

#![forbid(unsafe_code)]

mod access;
mod blocks;
mod code;
mod demand;
mod footprint;
mod gather;
mod limits;
mod live;
mod matrix;
mod program;
mod read;
mod sites;
mod sources;
mod strides;
mod taichi;
mod trace;
mod write;

use culprit_check_abi::{Checks, InstrumentedKernel, MARK, SiteTable, Variant};
pub use footprint::KernelSlice;
pub use program::Program;
pub use taichi::mend_taichi;

/// Why a kernel cannot be rewritten, in words that follow its name in a report.
#[derive(Debug)]
pub struct Unsupported(pub String);

type Result<T> = std::result::Result<T, Unsupported>;

impl From<culprit_ptx::Error> for Unsupported {
    fn from(error: culprit_ptx::Error) -> Self {
        Self(format!("culprit cannot read its PTX: {error}"))
    }
}

pub struct Options<'a> {
    pub variant: &'a Variant,
    pub checks: Checks,
    /// Tells a library's headers from the user's source files.
    pub is_header: fn(&str) -> bool,
}

/// PTX that holds the kernel [`MARK`].
pub fn marker() -> Result<String> {
    Ok(write::runtime_kernel(&Program::parse(Vec::new())?, MARK))
}

impl Program {
    pub fn instrumented(&self, options: &Options) -> Result<(InstrumentedKernel, SiteTable)> {
        let code = gather::gather(self, &options.variant.kernel)?;
        let traces = demand::settle(self, &code);
        write::instrumented(self, &code, &traces, options)
    }

    /// Whether the kernel can call `malloc` or `free`.
    pub fn uses_heap(&self, kernel: &str) -> bool {
        match gather::gather(self, kernel) {
            Ok(code) => code.uses_heap(),
            Err(_) => self.declares("malloc") || self.declares("free"),
        }
    }
}
