//! Puts together everything that is known about one site.

use super::sections::{Kind, Sections};
use super::sites::{Place, Site};
use super::tables::{self, Thread};
use super::{Access, Assertion, Dump, Exception, Fault, Gpu, Grid, backtrace, threads};
use crate::cubin::Frame;
use crate::sass::{MemoryAccess, Space};

pub(super) fn fault(dump: &Dump<'_>, gpu: &Gpu<'_, '_>, site: &Site<'_>) -> Fault {
    let Gpu { sections, modules, grids } = gpu;
    let Place { pc, is_exact, exception, .. } = site.place;
    let first_warp = site.warps.first();
    let first_thread = first_warp.and_then(|hit| hit.threads.first());

    let entry = site.place.kernel.or_else(|| Some(modules.cubin_at(pc?)?.only_kernel_reaching(pc?)?.address));
    let kernel = entry.and_then(|entry| modules.cubin_at(entry)?.outermost_at(entry)).filter(|kernel| kernel.is_kernel);
    let layout =
        kernel.and_then(|kernel| modules.cubin_at(kernel.address)?.parameters(kernel.name)).unwrap_or_default();
    // With no warp left, a running launch of the same kernel may well be the next one.
    let grid = first_warp.and_then(|hit| grids.iter().find(|grid| grid.id == hit.warp.grid));

    let returns = first_thread.map(|thread| tables::return_addresses(sections, thread)).unwrap_or_default();
    let stack =
        pc.map(|pc| backtrace::frames(modules, entry, pc, first_thread.map_or(pc, |thread| thread.pc), &returns));
    let (mut frames, inside_driver_call) = stack.unwrap_or_default();

    let exact = pc.filter(|_| is_exact).and_then(|pc| Some((pc, modules.code_at(pc)?)));
    let code = exact.as_ref().map(|(_, code)| code);
    let decoded = exact.as_ref().and_then(|(pc, code)| code.access(*pc)).filter(|access| can_raise(access, exception));
    let candidates = threads::find(sections, site, code.filter(|_| decoded.is_some()), grid.map(|grid| grid.block_dim));
    let access = decoded.map(|MemoryAccess { kind, space, bytes, .. }| {
        let in_user_code = exact.as_ref().filter(|_| inside_driver_call.is_none());
        let origin = in_user_code.and_then(|(pc, code)| code.origin(*pc, &layout));
        Access { kind, space, bytes, addresses: candidates.addresses, origin }
    });
    let memory = |address, len| Some(dump.read(address, usize::try_from(len).ok()?)?.into_owned());
    let assertion =
        exact.as_ref().filter(|_| exception == Exception::Assertion).and_then(|(pc, code)| code.assertion(*pc, memory));
    if exception == Exception::Assertion {
        drop_assert_routines(&mut frames, assertion.as_ref());
    }
    let out_of_stack = decoded.zip(first_thread).is_some_and(|(access, thread)| {
        exception != Exception::Misaligned && is_out_of_stack(sections, thread, &access, !returns.is_empty())
    });

    Fault {
        device: 0,
        exception,
        code: site.code,
        pc,
        pc_is_exact: is_exact,
        kernel: kernel.map(|kernel| kernel.name.to_owned()),
        parameters: layout.parameters,
        frames,
        inside_driver_call,
        block: first_warp.map(|hit| hit.warp.block),
        thread: candidates.certain,
        candidate_threads: candidates.threads,
        warps: site.warps.len(),
        threads: candidates.count,
        grid: grid.map(|grid| Grid {
            id: grid.id,
            grid_dim: grid.grid_dim,
            block_dim: grid.block_dim,
            parameter_bytes: grid.parameters.map(<[u8]>::to_vec),
        }),
        access,
        assertion,
        stack_overflow: exception == Exception::StackOverflow || out_of_stack,
        observed: false,
    }
}

/// An asynchronous copy from global memory also writes shared memory, and only that half can be out of range.
fn can_raise(access: &MemoryAccess, exception: Exception) -> bool {
    match exception {
        Exception::OutOfRange => access.space != Space::Global,
        Exception::Assertion | Exception::Trap | Exception::IllegalInstruction | Exception::InvalidPc => false,
        _ => true,
    }
}

/// Removes inlined wrappers of the driver's reporter, and prefers the assertion's own line to the line table's.
fn drop_assert_routines(frames: &mut Vec<Frame>, assertion: Option<&Assertion>) {
    frames.retain(|frame| !crate::sass::is_assert_routine(&frame.function));
    if let (Some(frame), Some(Assertion { file: Some(file), line: Some(line), .. })) = (frames.first_mut(), assertion)
        && frame.file.as_ref().is_some_and(|path| path.ends_with(file))
    {
        frame.line = Some(*line);
    }
}

/// A wild index into a local array faults too, but leaves the stack pointer where it belongs.
fn is_out_of_stack(sections: &Sections<'_>, thread: &Thread<'_>, access: &MemoryAccess, is_in_call: bool) -> bool {
    let stack_pointer = sections.words(thread.entry, Kind::Registers).get(1).copied();
    // The dumped local memory starts at the lowest address that the thread may use.
    let limit = sections.child(thread.entry, Kind::LocalMemory).map(|memory| memory.address);
    match stack_pointer.zip(limit) {
        Some((pointer, limit)) => matches!(access.space, Space::Local | Space::Generic) && u64::from(pointer) < limit,
        None => is_in_call && access.is_in_stack_frame(),
    }
}
