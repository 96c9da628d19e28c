//! Keeps our own calls away from the program's stream captures, which many calls would invalidate.

use crate::driver::cuda;
use crate::invocation::Invocation;
use culprit_cuda_abi::types::Handle;
use culprit_cuda_abi::{Code, answer};
use culprit_os::sync::Mutex;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

#[derive(Default)]
pub struct Captures {
    /// Too high, never too low, when a capture ends in a way that we do not see.
    active: AtomicUsize,
    /// Threads that are inside [`Self::while_none`].
    own_calls: AtomicUsize,
    /// The program has made a call that we do not know, so only the driver can tell what is being captured.
    is_doubtful: AtomicBool,
    /// The streams whose work goes into a graphics API's command list.
    for_graphics: Mutex<Vec<Handle>>,
}

impl Captures {
    fn announce(&self) {
        self.active.fetch_add(1, SeqCst);
        while self.own_calls.load(SeqCst) != 0 {
            std::thread::sleep(Duration::from_micros(50));
        }
    }

    pub fn begin(&self, invocation: &Invocation) -> Code {
        self.announce();
        let code = invocation.forward();
        if !code.is_ok() {
            self.active.fetch_sub(1, SeqCst);
        }
        code
    }

    pub fn end(&self, invocation: &Invocation) -> Code {
        let code = invocation.forward();
        if matches!(code, Code::SUCCESS | Code::CAPTURE_INVALIDATED | Code::CAPTURE_UNJOINED) {
            let _ = self.active.fetch_update(SeqCst, SeqCst, |active| active.checked_sub(1));
        }
        code
    }

    /// Before a call that we do not know.
    pub fn doubt(&self, may_begin: bool) {
        self.is_doubtful.store(true, SeqCst);
        if may_begin {
            self.announce();
        }
    }

    pub fn begin_for_graphics(&self, invocation: &Invocation) -> Code {
        let code = self.begin(invocation);
        self.for_graphics.lock().extend(code.is_ok().then(|| invocation.own_stream()));
        code
    }

    pub fn end_for_graphics(&self, invocation: &Invocation) -> Code {
        let code = self.end(invocation);
        self.for_graphics.lock().retain(|stream| !code.is_ok() || *stream != invocation.own_stream());
        code
    }

    /// Whether work queued on `stream` would go into a graph.
    pub fn includes(&self, stream: Handle) -> bool {
        // SAFETY: the program is about to use this stream.
        let status = || answer(|status| unsafe { cuda().cuStreamIsCapturing(stream, status) });
        let may_be = self.active.load(SeqCst) != 0 || self.is_doubtful.load(SeqCst);
        let is_captured =
            may_be && (status().is_ok_and(|status| status != 0) || self.for_graphics.lock().contains(&stream));
        if is_captured && self.is_doubtful.load(SeqCst) {
            self.active.fetch_max(1, SeqCst);
        }
        is_captured
    }

    /// Runs `work` unless a capture is in progress, and keeps one from starting meanwhile.
    pub fn while_none<T>(&self, work: impl FnOnce() -> T) -> Option<T> {
        struct Leave<'a>(&'a AtomicUsize);
        impl Drop for Leave<'_> {
            fn drop(&mut self) {
                self.0.fetch_sub(1, SeqCst);
            }
        }
        self.own_calls.fetch_add(1, SeqCst);
        let _leave = Leave(&self.own_calls);
        (self.active.load(SeqCst) == 0).then(work)
    }
}
