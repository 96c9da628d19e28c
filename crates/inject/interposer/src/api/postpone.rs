//! Puts off `cuMemFree`, which a stream capture forbids.
//!
//! Under `--guard` PyTorch's tensors are each an allocation of their own. A program may drop one while it captures a
//! graph, since with the cache on that makes no call.

use crate::dispatch;
use crate::invocation::Invocation;
use culprit_cuda_abi::Call;
use culprit_cuda_abi::types::Address;
use culprit_os::sync::Mutex;
use std::ffi::c_int;

/// How many callers have asked for it, and what has been freed since the first did.
static POSTPONED: Mutex<(u32, Vec<Address>)> = Mutex::new((0, Vec::new()));

/// Says whether the free has been put off.
pub fn postpone_free(address: Address) -> bool {
    let (callers, freed) = &mut *POSTPONED.lock();
    freed.extend((*callers > 0).then_some(address));
    *callers > 0
}

#[unsafe(no_mangle)]
extern "C" fn culprit_postpone_frees(on: c_int) {
    let due = {
        let (callers, freed) = &mut *POSTPONED.lock();
        *callers = callers.saturating_add_signed(if on != 0 { 1 } else { -1 });
        if *callers == 0 { std::mem::take(freed) } else { Vec::new() }
    };
    for address in due {
        let words = std::array::from_fn(|index| if index == 0 { address } else { 0 });
        // SAFETY: the program made this call.
        let _ = dispatch::intercept(&unsafe { Invocation::new(Call::cuMemFree_v2, words, [0.0; 2]) });
    }
}
