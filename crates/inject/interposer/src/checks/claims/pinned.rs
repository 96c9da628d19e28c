//! Follows the pinned memory that the program has.

use crate::checks::protection::{Watched, pages_around, pages_within};
use crate::checks::streams::Proceed;
use crate::invocation::Invocation;
use crate::process::Process;
use culprit_cuda_abi::types::{Address, HOST_REGISTER_IO_MEMORY, HOST_REGISTER_READ_ONLY};
use culprit_cuda_abi::{Code, Role};
use culprit_os::pages::own_mapping;
use std::ops::Range;

fn closable_of_registered(bytes: &Range<Address>) -> Range<Address> {
    // If the function returned too early, the thread would have no stack on which to take the signal.
    if culprit_os::threads::stack().contains(&bytes.start) {
        return bytes.end..bytes.end;
    }
    own_mapping(bytes).unwrap_or_else(|| pages_within(bytes))
}

pub fn intercept(process: &Process, invocation: &Invocation, proceed: Proceed) -> Code {
    let (claims, [first, bytes, flags, ..]) = (&process.claims, invocation.words);
    let watch = |start: Address, pages: fn(&Range<Address>) -> Range<Address>| {
        let bytes = start..start.saturating_add(bytes);
        claims.watch(process, Watched { pages: pages(&bytes), bytes, context: crate::driver::current_context() });
    };
    let freed = (invocation.call.role() == Role::FreeHost && !process.managed.holds(first))
        .then(|| claims.unwatch(process, first));
    let code = proceed(invocation);
    match invocation.call.role() {
        _ if !code.is_ok() => freed.flatten().into_iter().for_each(|buffer| claims.watch(process, buffer)),
        Role::AllocHost if bytes != 0 && claims.are_on() => watch(invocation.output(), pages_around),
        // Pages that were not open to begin with could not be put back as they were.
        Role::RegisterHost
            if claims.are_on() && flags as u32 & (HOST_REGISTER_IO_MEMORY | HOST_REGISTER_READ_ONLY) == 0 =>
        {
            watch(first, closable_of_registered);
        }
        _ => {}
    }
    code
}
