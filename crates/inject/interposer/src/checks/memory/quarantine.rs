//! Holds freed buffers back from the driver for a while, so that a stale pointer does not become a good one.

use crate::checks::{CheckedCall, Checker};
use crate::driver::{self, cuda};
use crate::process::Process;
use culprit_cuda_abi::types::{Address, Handle, Ordinal};
use culprit_cuda_abi::{Code, Role, answer};
use culprit_journal::event::{Launch, Memory};
use culprit_os::sync::Mutex;
use std::collections::VecDeque;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

const MOST_BYTES: u64 = 1 << 30;
/// On a small card it takes one part in this many at most.
const SHARE: u64 = 16;
const MOST_BUFFERS: usize = 4096;
const EVENT_WITHOUT_TIMING: u32 = 2;

#[derive(Clone, Copy)]
struct Held {
    start: Address,
    bytes: u64,
    context: Handle,
    device: Ordinal,
    is_pooled: bool,
    is_pinned: bool,
    /// Happens when the stream reaches the program's free, or is zero.
    event: Handle,
}

#[derive(Default)]
pub struct Quarantine {
    /// Oldest first.
    held: Mutex<VecDeque<Held>>,
    /// Their sum.
    bytes: AtomicU64,
    budget: OnceLock<u64>,
}

impl Quarantine {
    pub fn bytes_on(&self, device: Ordinal) -> u64 {
        self.held.lock().iter().filter(|held| held.device == device && !held.is_pinned).map(|held| held.bytes).sum()
    }

    /// A context takes its buffers and events with it, but not a pool's memory.
    pub fn end_context(&self, context: Handle) {
        self.held.lock().retain_mut(|held| {
            held.event = if held.context == context { 0 } else { held.event };
            let stays = held.context != context || held.is_pooled;
            self.bytes.fetch_sub(if stays { 0 } else { held.bytes }, Relaxed);
            stays
        });
    }

    fn budget(&self) -> u64 {
        // SAFETY: the pointers are to locals.
        let total = || answer(|total| unsafe { cuda().cuMemGetInfo_v2(&mut 0, total) });
        *self.budget.get_or_init(|| (total().unwrap_or_default() as u64 / SHARE).min(MOST_BYTES))
    }
}

impl Checker {
    /// Says whether there was anything in it.
    pub(crate) fn empty_quarantine(&self) -> bool {
        let all = std::mem::take(&mut *self.quarantine.held.lock());
        all.iter().for_each(|held| self.let_go(held));
        !all.is_empty()
    }

    /// Tries once more if `allocate` runs out of memory while the quarantine holds some.
    pub(crate) fn retry_without_quarantine<T>(&self, allocate: impl Fn() -> Result<T, Code>) -> Result<T, Code> {
        match allocate() {
            Err(Code::OUT_OF_MEMORY) if self.empty_quarantine() => allocate(),
            result => result,
        }
    }

    /// An unchecked kernel that is given a freed buffer must be able to fault on it, as it would without the
    /// quarantine.
    pub(crate) fn let_go_of(&self, launch: impl FnOnce() -> Launch) {
        if self.quarantine.held.lock().is_empty() {
            return;
        }
        let (launch, regions) = (launch(), self.regions.lock());
        let given = launch.words().filter_map(|word| regions.around(word));
        let freed: Vec<_> = given.filter(|(_, region)| region.died != 0).map(|(start, _)| start).collect();
        drop(regions);
        for start in freed {
            let mut all = self.quarantine.held.lock();
            let held = all.iter().position(|held| held.start == start).and_then(|at| all.remove(at));
            drop(all);
            held.iter().for_each(|held| self.let_go(held));
        }
    }

    fn let_go(&self, held: &Held) {
        self.quarantine.bytes.fetch_sub(held.bytes, Relaxed);
        if let Some(process) = Process::existing() {
            self.regions.lock().give_back(held.start..held.start + 1, process.mailbox());
        }
        // SAFETY: the event and the memory are ours. Freeing a pool's memory this way waits for nothing.
        driver::relaxed(|| unsafe {
            if held.event != 0 {
                let _ = (cuda().cuEventSynchronize(held.event), cuda().cuEventDestroy_v2(held.event));
            }
            let free = |address| {
                let freed = if held.is_pinned { cuda().cuMemFreeHost(address) } else { cuda().cuMemFree_v2(address) };
                freed.err().unwrap_or(Code::SUCCESS)
            };
            Process::existing().map(|process| process.managed.free(held.start, free));
        });
    }

    /// Makes room for `bytes` more, without making the program wait where it would not have. Only a plain free waits
    /// for the GPU, as letting go of plain memory does.
    fn make_room(&self, bytes: u64, may_wait: bool) -> bool {
        let budget = self.quarantine.budget();
        if bytes > budget {
            return false;
        }
        loop {
            let mut all = self.quarantine.held.lock();
            if all.len() < MOST_BUFFERS && self.quarantine.bytes.load(Relaxed) + bytes <= budget {
                return true;
            }
            let oldest = all.iter().position(|held| may_wait || held.is_pooled);
            let Some(held) = oldest.and_then(|oldest| all.remove(oldest)) else { return false };
            drop(all);
            // SAFETY: the event is ours.
            if held.event != 0 && driver::relaxed(|| unsafe { cuda().cuEventQuery(held.event) }) == Err(Code::NOT_READY)
            {
                self.quarantine.held.lock().push_front(held);
                return false;
            }
            self.let_go(&held);
        }
    }
}

impl CheckedCall<'_> {
    pub(crate) fn free(self) -> Code {
        let ([start, ..], role) = (self.words, self.invocation.call.role());
        let (is_async, is_pinned) = (role == Role::FreeAsync, role == Role::FreeHost);
        if role == Role::Free && crate::api::postpone_free(start) {
            return Code::SUCCESS;
        }
        let Some(region) = self.checker.regions.lock().at(start) else { return self.forward() };
        if region.died != 0 {
            return Code::INVALID_VALUE;
        }
        let stream = self.invocation.own_stream();
        // A graph frees it, each time that it runs.
        if is_async && self.process.captures.includes(stream) {
            return self.forward();
        }
        let suits = match region.memory {
            // No pointer to a call's arguments is kept, and holding them would cost more than the call.
            Memory::Pool { .. } => is_async && !crate::api::is_scratch(region.end - start),
            Memory::Device { .. } | Memory::Managed => role == Role::Free,
            // The driver crashes on a graph whose pinned memory has gone. Registered memory has no padding.
            Memory::Pinned => is_pinned && region.is_captured && region.padding.is_some(),
            _ => false,
        };
        // The wait that the free would have been.
        // SAFETY: no arguments.
        let wait = || self.process.captures.while_none(|| unsafe { cuda().cuCtxSynchronize() }) == Some(Ok(()));
        let own = if is_async { region.end - start } else { super::allocations::taken_by(region.end - start) };
        let (bytes, context) = (own + region.padding.unwrap_or_default(), driver::current_context());
        let is_held =
            suits && (is_async || (region.context == context && wait())) && self.checker.make_room(bytes, !is_async);
        let event = if is_held && is_async { mark(stream) } else { None };
        if !is_held || (is_async && event.is_none()) {
            return self.release();
        }
        self.checker.regions.lock().mark_freed(start, self.process.mailbox());
        let event = event.unwrap_or_default();
        let held = Held { start, bytes, context, device: region.device, is_pooled: is_async, is_pinned, event };
        self.checker.quarantine.bytes.fetch_add(bytes, Relaxed);
        self.checker.quarantine.held.lock().push_back(held);
        Code::SUCCESS
    }
}

/// An event that happens when `stream` has got this far.
fn mark(stream: Handle) -> Option<Handle> {
    // SAFETY: the pointer is to a local, and the program has named this stream.
    driver::relaxed(|| unsafe {
        let event = answer(|event| cuda().cuEventCreate(event, EVENT_WITHOUT_TIMING)).ok()?;
        cuda().cuEventRecord(event, stream).inspect_err(|_| _ = cuda().cuEventDestroy_v2(event)).ok().map(|()| event)
    })
}
