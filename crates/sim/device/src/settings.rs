//! A context's limits and preferences.

use crate::boundary::Out;
use crate::state::State;
use crate::{Result, require};
use culprit_cuda_abi::Code;

const UNSUPPORTED_LIMIT: Code = Code(215);

/// Values of `CUlimit`.
const STACK: usize = 0;
const PRINTF: usize = 1;
const HEAP: usize = 2;

/// A thread's local memory, less what the system keeps.
const LARGEST_STACK: usize = 523_712;
const FOUR_BYTE_BANKS: u32 = 1;

#[derive(Clone, Copy)]
pub struct Limits {
    /// By `CUlimit`: stack, printf buffer, heap, sync depth, pending launches, L2 fetch size, persisting L2.
    values: [usize; 7],
    /// A `CUfunc_cache`. There is no cache, so it is only remembered.
    cache_preference: u32,
}

impl Default for Limits {
    fn default() -> Self {
        Self { values: [1024, 8_650_752, 8 << 20, 2, 2048, 64, 0], cache_preference: 0 }
    }
}

impl Limits {
    pub fn stack_bytes(&self) -> usize {
        self.values[STACK]
    }

    pub fn printf_bytes(&self) -> usize {
        self.values[PRINTF]
    }

    pub fn heap_bytes(&self) -> usize {
        self.values[HEAP]
    }
}

impl State {
    fn limits(&mut self) -> Result<&mut Limits> {
        let handle = self.current();
        Ok(&mut self.usable(handle)?.limits)
    }
}

exports! {
    fn [cuCtxGetLimit](sim, out: Out<usize>, limit: u32) {
        out.set(*sim.limits()?.values.get(limit as usize).ok_or(UNSUPPORTED_LIMIT)?)
    }

    fn [cuCtxSetLimit](sim, limit: u32, value: usize) {
        let (context, _) = sim.working()?;
        let value = match limit as usize {
            STACK => require(value <= LARGEST_STACK).map(|()| value.next_multiple_of(16))?,
            HEAP => {
                // A kernel still in the queue may be the one that fixes the heap's size.
                sim.wait_for_context(context)?;
                let context = sim.context(context)?;
                require(context.heap_bytes == 0 || value == context.limits.heap_bytes()).map(|()| value)?
            }
            _ => value,
        };
        *sim.limits()?.values.get_mut(limit as usize).ok_or(UNSUPPORTED_LIMIT)? = value;
        Ok(())
    }

    fn [cuCtxGetCacheConfig](sim, out: Out<u32>) {
        out.set(sim.limits()?.cache_preference)
    }

    fn [cuCtxSetCacheConfig](sim, preference: u32) {
        require(preference <= 3)?;
        sim.limits()?.cache_preference = preference;
        Ok(())
    }

    fn [cuCtxGetSharedMemConfig](sim, out: Out<u32>) {
        sim.working()?;
        out.set(FOUR_BYTE_BANKS)
    }

    fn [cuCtxSetSharedMemConfig](sim, banks: u32) {
        sim.working()?;
        require(banks <= 2)
    }

    fn [cuCtxSetFlags](sim, flags: u32) {
        let handle = sim.current();
        require(flags <= 0xff)?;
        sim.usable(handle)?.flags = flags;
        Ok(())
    }

    // There is no cache to reset, and no profiler to tell.
    fn [cuCtxResetPersistingL2Cache cuProfilerStart cuProfilerStop](sim) {
        sim.working().map(drop)
    }
}
