//! Holds back the calls that could change a buffer.

use crate::process::Process;
use culprit_cuda_abi::Role;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};
use std::time::Duration;

const PAUSE: Duration = Duration::from_micros(200);
/// How many pauses may pass with no word from the supervisor: about five seconds.
const PATIENCE: u32 = 20_000;

#[derive(Default)]
pub struct Gate {
    closed: AtomicBool,
    /// Calls that are under way.
    inside: AtomicUsize,
    /// Counts the supervisor's requests.
    renewals: AtomicU32,
}

pub fn holds_back(role: Role) -> bool {
    use Role::*;
    let waits = matches!(role, WaitContext | WaitGivenContext | WaitStream | WaitEvent | RecordEvent);
    !waits && !matches!(role, Init | Query | Other | LoadFile | LoadImage | GetFunction | EndCapture)
}

impl Gate {
    pub fn pass<T>(&self, process: &Process, call: impl FnOnce() -> T) -> T {
        struct Inside<'a>(&'a AtomicUsize);
        impl Drop for Inside<'_> {
            fn drop(&mut self) {
                self.0.fetch_sub(1, SeqCst);
            }
        }
        loop {
            self.inside.fetch_add(1, SeqCst);
            let inside = Inside(&self.inside);
            if !self.is_closed() {
                return call();
            }
            drop(inside);
            self.wait_until_open(process);
        }
    }

    fn wait_until_open(&self, process: &Process) {
        let (mut seen, mut silence) = (0, 0);
        while self.is_closed() {
            let renewals = self.renewals.load(SeqCst);
            silence = if renewals == seen { silence + 1 } else { 0 };
            seen = renewals;
            if silence > PATIENCE || process.recorder.supervisor.closes_within(PAUSE) {
                self.open();
            }
        }
    }

    /// False if the gate opens first.
    pub fn wait_until_empty(&self) -> bool {
        while self.is_closed() && self.inside.load(SeqCst) != 0 {
            std::thread::sleep(PAUSE);
        }
        self.is_closed()
    }

    pub fn is_closed(&self) -> bool {
        self.closed.load(SeqCst)
    }

    pub fn close(&self) {
        self.closed.store(true, SeqCst);
    }

    /// Whether it was closed.
    pub fn open(&self) -> bool {
        self.closed.swap(false, SeqCst)
    }

    pub fn renew(&self) {
        self.renewals.fetch_add(1, SeqCst);
    }
}
