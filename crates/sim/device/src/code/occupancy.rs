//! How much of a kernel fits on a multiprocessor.

use crate::boundary::Out;
use crate::device::*;
use crate::{Kernel, require};
use culprit_cuda_abi::types::Handle;

/// A multiprocessor has four register files, and gives each warp a multiple of 256 registers from one of them.
fn warps_by_registers(kernel: &Kernel) -> u32 {
    REGISTERS / 4 / (kernel.resources.registers.clamp(1, 255) * WARP).next_multiple_of(256) * 4
}

pub fn max_threads(kernel: &Kernel) -> u32 {
    (warps_by_registers(kernel) * WARP).min(kernel.max_threads.unwrap_or(MAX_THREADS)).min(MAX_THREADS)
}

pub fn resident_blocks(kernel: &Kernel, threads: u32, dynamic_shared_bytes: usize) -> u32 {
    if threads > max_threads(kernel) || dynamic_shared_bytes > SHARED_BYTES_OPT_IN as usize {
        return 0;
    }
    let shared = dynamic_shared_bytes + kernel.resources.static_shared_bytes as usize + SHARED_BYTES_RESERVED as usize;
    let by_shared = SHARED_BYTES_PER_MULTIPROCESSOR as usize / shared.next_multiple_of(128);
    let by_warps = warps_by_registers(kernel).min(THREADS_PER_MULTIPROCESSOR / WARP) / threads.div_ceil(WARP);
    by_warps.min(by_shared as u32).min(BLOCKS_PER_MULTIPROCESSOR)
}

exports! {
    // The flags of the `WithFlags` calls come last, and only concern caching.
    fn [cuOccupancyMaxActiveBlocksPerMultiprocessor cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags](
        sim, out: Out<u32>, function: Handle, threads: i32, shared: usize,
    ) {
        let context = sim.current();
        let (_, function) = sim.function_in(context, function)?;
        require(threads > 0)?;
        out.set(resident_blocks(function.kernel(), threads as u32, shared))
    }

    fn [cuOccupancyMaxPotentialBlockSize cuOccupancyMaxPotentialBlockSizeWithFlags](
        sim, grid: Out<u32>, block: Out<u32>, function: Handle, shared_for: Option<extern "C" fn(u32) -> usize>,
        shared: usize, limit: u32,
    ) {
        let context = sim.current();
        let (_, function) = sim.function_in(context, function)?;
        let (program, index) = (function.program.clone(), function.index);
        let kernel = &program.kernels[index];
        let most = max_threads(kernel).min(if limit == 0 { MAX_THREADS } else { limit });
        let fit = |threads| (resident_blocks(kernel, threads, shared_for.map_or(shared, |ask| ask(threads))), threads);
        let sizes = (WARP..most).step_by(WARP as usize).chain([most]);
        let best = sim.unlocked(|| sizes.map(fit).max_by_key(|(blocks, threads)| blocks * threads));
        let (blocks, threads) = best.unwrap_or_default();
        grid.set(blocks * MULTIPROCESSORS)?;
        block.set(threads)
    }

    fn [cuOccupancyAvailableDynamicSMemPerBlock](sim, out: Out<usize>, function: Handle, blocks: u32, threads: u32) {
        let context = sim.current();
        let (_, function) = sim.function_in(context, function)?;
        require(blocks > 0 && threads > 0 && resident_blocks(function.kernel(), threads, 0) >= blocks)?;
        let taken = SHARED_BYTES_RESERVED + function.kernel().resources.static_shared_bytes;
        let left = (SHARED_BYTES_PER_MULTIPROCESSOR / blocks / 128 * 128).saturating_sub(taken);
        out.set(left.min(function.max_dynamic_shared_bytes()) as usize)
    }
}
