//! A short cut for the questions that PyTorch has the runtime ask many times for each launch.
//!
//! No hook wants their answers, and asking twice does no harm. So only one that fails takes the way of other calls.

use crate::api::array_scan;
use crate::invocation::Function;
use crate::process::Process;
use crate::record::driver_log;
use crate::{driver, fault};
use culprit_cuda_abi::{Call, Code};

type Question = unsafe extern "C" fn(u64, u64, u64) -> Code;

pub const fn is_trivial(call: Call) -> bool {
    matches!(
        call,
        Call::cuCtxGetCurrent | Call::cuCtxGetDevice | Call::cuCtxGetDevice_v2 | Call::cuDevicePrimaryCtxGetState
    )
}

/// # Safety
/// The call is trivial, and these are the arguments that the program passed to it.
#[inline(always)]
pub unsafe fn succeeds_at_once(call: Call, [a, b, c]: [u64; 3]) -> bool {
    let is_calm = Process::existing().is_some_and(|process| !fault::is_dumping(process));
    let Some(function) = driver::function(call).filter(|_| is_calm) else { return false };
    // SAFETY: the caller's promise. None of these takes more than three words.
    let ask = || unsafe { std::mem::transmute::<Function, Question>(function)(a, b, c) };
    driver_log::discard(|| array_scan::while_waiting(ask)).is_ok()
}
