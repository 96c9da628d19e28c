//! Tells Triton's kernels from others.

use crate::Program;
use crate::ir::code::Body;
use culprit_ptx::StateSpace;

/// The PTX in a cubin has lost its comments and the name of its producer. But only Triton compiles Python into a kernel
/// that requires its number of threads, and that has all its shared memory in one dynamic array of this name.
pub fn has_compiled(program: &Program, kernel: &Body) -> bool {
    let unit = &program.units[kernel.symbol.unit()];
    let requires_threads = program.function(kernel.symbol).tuning.iter().any(|it| &unit.text[it.name] == ".reqntid");
    let mut shared = unit.module.variables.iter().chain(&kernel.locals).filter(|it| it.space == StateSpace::Shared);
    let mut files = kernel.steps.iter().flat_map(|step| &step.frames[..]).filter_map(|frame| frame.file.as_deref());
    let is_cuda = |file: &str| [".cu", ".cuh", ".h", ".hpp", ".cpp"].iter().any(|ending| file.ends_with(ending));
    requires_threads && shared.all(|it| &unit.text[it.name] == "global_smem" && it.bytes() == 0) && !files.any(is_cuda)
}
