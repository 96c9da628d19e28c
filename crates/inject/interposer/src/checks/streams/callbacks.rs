//! Host functions in streams. One that runs shows that the work before it has finished.

use super::Proceed;
use crate::checks::protection;
use crate::invocation::Invocation;
use crate::process::Process;
use culprit_cuda_abi::Code;
use culprit_stream_order::Step;
use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU64, Ordering};

struct Callback {
    process: &'static Process,
    number: u64,
    function: u64,
    user: u64,
}

thread_local! {
    static IN_CALLBACK: Cell<bool> = const { Cell::new(false) };
}

pub fn is_in_callback() -> bool {
    IN_CALLBACK.get()
}

/// `cuLaunchHostFunc` and `cuStreamAddCallback`.
pub fn queue(process: &'static Process, invocation: &Invocation, proceed: Proceed) -> Code {
    static LAST: AtomicU64 = AtomicU64::new(0);
    let [stream, function, user, ..] = invocation.words;
    let Some(queue) = super::queue(process, invocation, stream).filter(|_| function != 0) else {
        return proceed(invocation);
    };
    let number = LAST.fetch_add(1, Ordering::Relaxed);
    // Before the call, since the function may have run by the time that returns.
    super::take(process, Some(invocation.call), Step::CallbackQueued { queue, callback: number });
    let ours = match invocation.call.name() {
        "cuLaunchHostFunc" => host_function as *const (),
        _ => stream_callback as *const (),
    };
    let callback = Box::into_raw(Box::new(Callback { process, number, function, user }));
    let mut words = invocation.words;
    (words[1], words[2]) = (ours as u64, callback as u64);
    // SAFETY: our function has the signature that this call takes, and owns the box from here on.
    let amended = unsafe { Invocation::new(invocation.call, words, [0.0; 2]) };
    let code = proceed(&amended);
    invocation.log.swap(&amended.log);
    if !code.is_ok() {
        // SAFETY: the driver will not call it.
        drop(unsafe { Box::from_raw(callback) });
        super::take(process, None, Step::CallbackEnded(number));
    }
    code
}

extern "C" fn host_function(callback: Box<Callback>) {
    // SAFETY: the program gave this as a `CUhostFn`.
    let function: extern "C" fn(u64) = unsafe { std::mem::transmute(callback.function) };
    callback.around(|| function(callback.user));
}

extern "C" fn stream_callback(stream: u64, status: Code, callback: Box<Callback>) {
    // SAFETY: the program gave this as a `CUstreamCallback`.
    let function: extern "C" fn(u64, Code, u64) = unsafe { std::mem::transmute(callback.function) };
    callback.around(|| function(stream, status, callback.user));
}

impl Callback {
    fn around(&self, call: impl FnOnce()) {
        let take = |step| {
            let _hidden = culprit_os::sanitizer::hide();
            let _ = catch_unwind(AssertUnwindSafe(|| super::take(self.process, None, step)));
        };
        take(Step::CallbackBegan(self.number));
        IN_CALLBACK.set(true);
        protection::outside_driver(call);
        IN_CALLBACK.set(false);
        take(Step::CallbackEnded(self.number));
    }
}
