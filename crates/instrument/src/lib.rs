//! Rewrites a kernel's PTX into an instrumented kernel that checks what it does.
//!
//! The passes, in order:
//!
//! 1. [`ir`] reads the module, and [`analysis::gather`] picks out the functions that the kernel reaches.
//! 2. [`analysis::trace`] follows each address back to the pointer that it came from, within functions and across calls.
//! 3. [`emit`] prints the instrumented kernel, in which bounds travel beside those pointers and each access is tested.
//!    It shows each instruction to the [`checks`] that `--for` adds.
//!
//! The slow paths are CUDA C++, in `device/`.

#![forbid(unsafe_code)]

#[macro_use]
mod emit;

mod analysis;
mod checks;
mod ir;
mod sites;
mod taichi;
mod triton;

pub use analysis::needs::KernelNeeds;
pub use analysis::provenance::{Goal, Load, Provenance};
pub use analysis::slice::KernelSlice;
use culprit_check_abi::{Check, Checks, InstrumentedKernel, MARK, SiteTable, Variant};
pub use ir::program::Program;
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
    Ok(emit::runtime_kernel(&Program::parse(Vec::new())?, MARK))
}

impl Program {
    pub fn instrumented(&self, options: &Options) -> Result<(InstrumentedKernel, SiteTable)> {
        let mut code = analysis::gather::gather(self, &options.variant.kernel)?;
        code.bodies.iter_mut().for_each(|body| body.split_frame(self));
        let traces = analysis::demand::settle(self, &code);
        emit::instrumented(self, &code, &traces, options)
    }

    /// The variant whose text is quick to compile, and depends only on the PTX.
    pub fn first_variant(&self, variant: &Variant, checks: Checks) -> Variant {
        /// With no more than this, most of the compiler's time goes to the runtime, whatever the form. That is not so of
        /// the two checks that add most to an access. A program waits for its lifted kernels one after another, by the dozen,
        /// so for those the smallest gain counts.
        const FEW_ACCESSES: usize = 64;
        let Ok(code) = analysis::gather::gather(self, &variant.kernel) else { return variant.clone() };
        let accesses = code.bodies.iter().flat_map(|body| body.instructions().flat_map(|(_, it)| body.accesses(it)));
        let is_compact =
            self.is_lifted() || accesses.count() > FEW_ACCESSES || checks.has(Check::Init) || checks.has(Check::Race);
        let original_registers = analysis::live::Liveness::new(&code.bodies[0]).estimate_registers();
        Variant { is_compact, original_registers, ..variant.clone() }
    }

    /// Whether the kernel can call `malloc` or `free`.
    pub fn uses_heap(&self, kernel: &str) -> bool {
        match analysis::gather::gather(self, kernel) {
            Ok(code) => code.uses_heap(),
            Err(_) => self.declares("malloc") || self.declares("free"),
        }
    }
}
