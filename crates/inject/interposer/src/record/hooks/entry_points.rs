//! `cuGetProcAddress`, through which the runtime finds every other call.

use super::spares;
use crate::driver;
use crate::exports::WRAPPERS;
use crate::invocation::Invocation;
use culprit_cuda_abi::{Call, Code, unknown, variants};
use std::sync::atomic::{AtomicU32, Ordering};

/// Values of `CUdriverProcAddress_flags`.
const LEGACY_STREAM: u64 = 1;
const PER_THREAD_STREAM: u64 = 2;
/// The version of CUDA that brought look-ups.
const FIRST_VERSION: u32 = 11030;

static NEWEST_VERSION: AtomicU32 = AtomicU32::new(0);

/// The newest CUDA version that the program has asked for, which tells the age of its runtime.
pub fn newest_version() -> u32 {
    NEWEST_VERSION.load(Ordering::Relaxed)
}

/// Lets the driver choose the variant, and swaps its answer for our function of the same name.
pub fn look_up(invocation: &Invocation) -> Code {
    let (code, [_, out, version, ..]) = (invocation.forward(), invocation.words);
    if code.is_ok()
        && let Some(found) = invocation.pointee::<usize>(1).filter(|found| *found != 0)
        && let Some(name) = invocation.string(0)
    {
        NEWEST_VERSION.fetch_max(version as u32, Ordering::Relaxed);
        let is_found = |call: &Call| driver::function(*call).is_some_and(|function| function as usize == found);
        let wrapper = |call: Call| WRAPPERS[call.index()] as usize;
        let ours = (Call::all().find(is_found).map(wrapper))
            .or_else(|| spares::bound_to(found))
            .or_else(|| choose_by_name(invocation, &name, found).map(wrapper))
            .or_else(|| unknown::matters(&name).then(|| spares::bind(&name, found)).flatten());
        if let Some(ours) = ours {
            // SAFETY: the driver has just written there.
            unsafe { (out as *mut usize).write_unaligned(ours) };
        }
    }
    code
}

/// WSL's `libcuda` only loads the driver, whose answers are then none of the addresses that it exports.
///
/// The answer may be a variant that the table lacks, with other parameters. So the driver must give the same one for
/// the versions in which the name means the chosen variant.
fn choose_by_name(invocation: &Invocation, name: &str, found: usize) -> Option<Call> {
    let [_, _, version, flags, ..] = invocation.words;
    let (version, is_per_thread) = (version as u32, flags & PER_THREAD_STREAM != 0);
    let call = variants::choose(name, version, is_per_thread, |call| driver::function(call).is_some())?;
    let ask = |version: u32| {
        let (mut words, mut answer, mut status) = (invocation.words, 0usize, 0u32);
        let flags = if call.per_thread_stream() { PER_THREAD_STREAM } else { LEGACY_STREAM };
        words[1..5].copy_from_slice(&[(&raw mut answer) as u64, version.into(), flags, (&raw mut status) as u64]);
        // SAFETY: the name is the program's, and the other pointers are to locals.
        unsafe { invocation.direct(words) };
        answer
    };
    let last = call.until().min(version);
    // A call's first variant may be later than the first look-ups, and then there is no answer.
    (ask(last) == found && [found, 0].contains(&ask(call.since().max(FIRST_VERSION).min(last)))).then_some(call)
}
