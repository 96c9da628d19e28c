//! A launch that fits without checks must fit with them, and one that does not must fail as it would have.

use super::{Loaded, Original, attribute};
use crate::checks::state::CheckState;
use crate::driver::{self, cuda};
use crate::process::Process;
use culprit_check_abi::{SharedNeed, SharedPlan};
use culprit_cuda_abi::answer;
use culprit_cuda_abi::launch::Shape;
use culprit_cuda_abi::types::{Handle, function_attribute};
use culprit_journal::coverage::Refusal;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// A multiprocessor's registers are in four equal parts, and a warp takes its own from one of them, eight a thread at a
/// time.
const REGISTERS_PER_PART: u64 = 16_384;
const MOST_REGISTERS: u64 = 255;

/// How many blocks fit on one multiprocessor.
fn resident(function: Handle, threads: u32, shared_bytes: u32) -> u64 {
    if attribute(function, function_attribute::MAX_THREADS_PER_BLOCK).is_none_or(|most| (most as u32) < threads) {
        return 0;
    }
    // SAFETY: the function is live, and the pointer is to a local.
    let blocks = answer(|out| unsafe {
        cuda().cuOccupancyMaxActiveBlocksPerMultiprocessor(out, function, threads as i32, shared_bytes as usize)
    });
    blocks.map_or(1, |blocks| blocks as u64)
}

impl Original {
    /// `load` gives the instrumented kernel with this cap on its registers. None is chosen for a block that the driver
    /// will refuse.
    pub(super) fn choose(
        &self,
        load: impl Fn(Option<u32>) -> Result<Arc<Loaded>, Refusal>,
        state: &CheckState,
        shape: Shape,
    ) -> Result<Option<(Arc<Loaded>, SharedPlan)>, Refusal> {
        let (threads, blocks) = (shape.threads_per_block(), shape.blocks());
        if threads == 0 || threads > self.max_threads.into() {
            return Ok(None);
        }
        let uncapped = load(None)?;
        let mut chosen = uncapped.clone();
        let uses_heap = chosen.kernel.uses_heap;
        let allowed = self.allow_shared(&chosen, shape.shared_bytes);
        // Blocks that wait for each other must all run at once, if they would have. More than 32 never do.
        let together = if chosen.kernel.may_wait { blocks.div_ceil(state.multiprocessors).clamp(1, 33) } else { 1 };
        let key = (threads as u32, allowed, together);
        let fits = |loaded: &Loaded| {
            let wanted = if together <= resident(self.function, key.0, key.1) { together } else { 1 };
            (resident(loaded.function, key.0, key.1) >= wanted).then_some(()).ok_or(wanted)
        };
        let known = uncapped.caps.lock().get(&key).copied();
        let cap = known.unwrap_or_else(|| {
            let warps = driver::relaxed(|| fits(&chosen)).err()? * threads.div_ceil(32);
            Some((REGISTERS_PER_PART / 32 / warps.div_ceil(4) / 8 * 8).min(MOST_REGISTERS) as u32)
        });
        if cap.is_some() {
            chosen = load(cap)?;
            if self.allow_shared(&chosen, shape.shared_bytes) < allowed
                || (known.is_none() && driver::relaxed(|| fits(&chosen)).is_err())
            {
                return Err(Refusal::new("with checks, a launch of it does not fit", uses_heap));
            }
        }
        if known.is_none() {
            uncapped.caps.lock().insert(key, cap);
        }
        if chosen.kernel.recurses {
            let no_stack = |_| Refusal::new("it recurses, and its stack could not be enlarged", uses_heap);
            driver::relaxed(|| state.deepen_stack(chosen.kernel.smallest_frame)).map_err(no_stack)?;
        }
        let plan = match allowed == shape.shared_bytes {
            true => self.plan_shared(&chosen, key),
            // An attribute of the launch may allow more. The instrumented kernel gets the same request, for the driver
            // to judge.
            false => SharedNeed::default().plan(0, shape.shared_bytes),
        };
        Ok(Some((chosen, plan)))
    }

    /// Gives the checks their shared memory, if the launch fits with it.
    fn plan_shared(&self, loaded: &Loaded, (threads, own, together): (u32, u32, u64)) -> SharedPlan {
        use function_attribute::{MAX_DYNAMIC_SHARED_BYTES as LIMIT, STATIC_SHARED_BYTES};
        let plain = SharedNeed::default().plan(0, own);
        if loaded.kernel.shared == SharedNeed::default() {
            return plain;
        }
        driver::relaxed(|| {
            let static_bytes = attribute(loaded.function, STATIC_SHARED_BYTES).unwrap_or_default();
            let plan = loaded.kernel.shared.plan(static_bytes as u32, own);
            // SAFETY: the function is live.
            let raise = || unsafe { cuda().cuFuncSetAttribute(loaded.function, LIMIT, plan.total as i32) }.is_ok();
            let is_allowed =
                attribute(loaded.function, LIMIT).is_some_and(|limit| limit as u32 >= plan.total) || raise();
            let wanted = if together <= resident(self.function, threads, own) { together } else { 1 };
            // It would not make up for losing more than half of the blocks.
            let half = loaded.kernel.can_spare_shared.then(|| resident(loaded.function, threads, own).div_ceil(2));
            let wanted = wanted.max(half.unwrap_or_default());
            if is_allowed && resident(loaded.function, threads, plan.total) >= wanted { plan } else { plain }
        })
    }

    /// Gives the instrumented kernel the original's limits on dynamic shared memory, and says how many of these bytes
    /// they allow.
    fn allow_shared(&self, loaded: &Loaded, bytes: u32) -> u32 {
        use function_attribute::{MAX_DYNAMIC_SHARED_BYTES as LIMIT, SHARED_MEMORY_MODE as MODE};
        if bytes > loaded.shared_bytes.load(Relaxed) {
            driver::relaxed(|| {
                // SAFETY: the function is live.
                let set = |which, value| unsafe { cuda().cuFuncSetAttribute(loaded.function, which, value) }.is_ok();
                let (limit, own) =
                    (attribute(self.function, LIMIT).unwrap_or_default(), attribute(loaded.function, LIMIT));
                // The instrumented kernel may have a higher limit, for its checks. That must not let a launch through.
                let is_enough = own == Some(limit) || (own > Some(limit) && bytes <= limit as u32);
                if is_enough || set(LIMIT, limit) {
                    loaded.shared_bytes.store(limit as u32, Relaxed);
                }
                if bytes > limit as u32
                    && let Some(mode) = self.shared_mode()
                    && set(MODE, mode)
                    && resident(self.function, 1, bytes) > 0
                {
                    loaded.shared_bytes.store(bytes, Relaxed);
                }
            });
        }
        bytes.min(loaded.shared_bytes.load(Relaxed))
    }

    fn shared_mode(&self) -> Option<i32> {
        let remembered = || Process::existing()?.kernels.shared_mode(self.function);
        attribute(self.function, function_attribute::SHARED_MEMORY_MODE).filter(|mode| *mode != 0).or_else(remembered)
    }
}
