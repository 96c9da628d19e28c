//! Finds the buffers that kernels have written in full, since a launch needs no shadow for those.
//!
//! A buffer's bits are scanned after its first launch, and then ever more seldom. Nothing waits for the answer.

use super::{Change, mark};
use crate::checks::launches::Prepared;
use crate::checks::{CheckedCall, Checker};
use crate::driver::{self, cuda};
use crate::process::Process;
use culprit_check_abi::{SCANS, Scan};
use culprit_cuda_abi::types::{Address, Handle};
use culprit_os::sync::Mutex;
use std::collections::VecDeque;
use std::mem::offset_of;
use std::sync::atomic::Ordering::Acquire;

#[derive(Default)]
pub struct Scans(Mutex<State>);

#[derive(Default)]
struct State {
    last: u32,
    /// Each one's number, and its buffer's start and epoch of birth.
    pending: VecDeque<(u32, Address, u32)>,
}

impl Checker {
    /// Takes in the answers that have come.
    pub(in crate::checks) fn collect_scans(&self, process: &Process) {
        self.scans.0.lock().pending.retain(|&(number, start, born)| {
            let Scan { has_unwritten, is_over } = &process.mailbox().scans[number as usize % SCANS];
            let is_over = is_over.load(Acquire) == number;
            if is_over && has_unwritten.load(Acquire) != number {
                self.regions.lock().confirm_filled(start, born);
            }
            !is_over
        });
    }
}

impl CheckedCall<'_> {
    /// After a launch.
    pub(in crate::checks) fn scan_arguments(&self, Prepared { state, pointers, .. }: &Prepared, stream: Handle) {
        for &pointer in pointers {
            let Some((range, born)) = self.checker.regions.lock().count_use(pointer, state.context.device) else {
                continue;
            };
            let mut scans = self.checker.scans.0.lock();
            let Some(number) = scans.last.checked_add(1) else { return };
            // An answer's place is free only once the question that had it has been answered.
            if scans.pending.front().is_some_and(|(oldest, ..)| (number - oldest) as usize >= SCANS) {
                return;
            }
            scans.last = number;
            scans.pending.push_back((number, range.start, born));
            drop(scans);
            let at = offset_of!(culprit_check_abi::Mailbox, scans) + number as usize % SCANS * size_of::<Scan>();
            let place = state.mailbox.load(Acquire) + at as u64;
            let scan = Change::None { answer: place + offset_of!(Scan, has_unwritten) as u64, number };
            // SAFETY: the place is ours, and the program has named the stream.
            let end =
                || unsafe { cuda().cuMemsetD32Async(place + offset_of!(Scan, is_over) as u64, number, 1, stream) };
            if mark(self.process, state, range, scan, stream).and_then(|()| driver::relaxed(end)).is_err() {
                self.checker.scans.0.lock().pending.retain(|(own, ..)| *own != number);
            }
        }
    }
}
