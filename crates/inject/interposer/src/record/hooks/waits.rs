//! Synchronisation, and the queries that stand in for it.

use crate::invocation::Invocation;
use crate::process::Process;
use crate::{contexts, driver, fault};
use culprit_cuda_abi::types::Handle;
use culprit_cuda_abi::{Argument, Code, Role};
use culprit_journal::event::{Event, Scope};
use std::sync::atomic::Ordering;

pub fn wait(process: &'static Process, invocation: &Invocation) -> Code {
    let (context, given) = (driver::current_context(), invocation.get(Argument::Context));
    let scope = match invocation.call.role() {
        Role::WaitStream => Scope::Stream(contexts::stream(context, invocation.own_stream())),
        Role::WaitEvent => Scope::Event(invocation.get(Argument::Event)),
        Role::WaitGivenContext if given != 0 => Scope::Context(given),
        _ => Scope::Context(context),
    };
    let whole = process.contexts.find(context).filter(|_| scope == Scope::Context(context));
    let launches = whole.map(|context| context.launches.load(Ordering::Relaxed));
    let since = process.recorder.position();
    if let Err(code) = invocation.forward().ok().and_then(|()| confirm(process, context, launches)) {
        return code;
    }
    process.recorder.record(Some(invocation.call), Event::Waited { scope, since });
    Code::SUCCESS
}

/// [`fault::confirm`] for a context that may never have run a kernel.
pub fn confirm(process: &Process, context: Handle, launches: Option<u64>) -> Result<(), Code> {
    process.contexts.find(context).map_or(Ok(()), |context| fault::confirm(process, &context, launches))
}

pub fn record_event(process: &'static Process, invocation: &Invocation) -> Code {
    let (event, stream) = (invocation.get(Argument::Event), invocation.own_stream());
    let since = process.recorder.position();
    let code = invocation.forward();
    if code.is_ok() && !process.captures.includes(stream) {
        let stream = contexts::stream(driver::current_context(), stream);
        process.recorder.note(Some(invocation.call), Event::EventRecorded { event, stream, since });
    }
    code
}
