//! Numbers the threads of each launch, for the race and sync checks.

use super::Checker;
use super::launches::LOWEST_MEMORY;
use super::state::CheckState;
use crate::driver::{self, cuda};
use crate::process::Process;
use culprit_check_abi::{
    Check, InstrumentedKernel, MARKS_BYTES, MOST_NUMBERED, NOTES_BYTES, Owner, ShadowMap, scratch_bytes,
};
use culprit_cuda_abi::types::{Address, Handle};
use culprit_cuda_abi::{Code, answer};
use culprit_journal::coverage::Note;
use culprit_journal::event::Event;
use std::ops::Range;

const EVENT_WITHOUT_TIMING: u32 = 2;

#[derive(Default)]
pub struct Serials {
    used: u64,
    /// No mark is older than this.
    wiped_at: u64,
    has_run_short: bool,
}

impl Checker {
    /// Only the buffers that are written can have a race. Leaving out the rest saves memory, and the time to wipe it.
    pub(super) fn shadow_for_races(
        &self,
        process: &Process,
        state: &CheckState,
        kernel: &InstrumentedKernel,
        pointers: &[Address],
    ) {
        if kernel.shadow_maps & 1 << ShadowMap::Race as u32 == 0 {
            return;
        }
        let regions = self.regions.lock();
        let buffer = |pointer| {
            let bounds =
                regions.bounds(pointer, state.context.device, false).filter(|it| it.owner() == Owner::Buffer)?;
            Some(bounds.low as u64..bounds.high as u64)
        };
        let written = kernel.slots.iter().zip(pointers).filter(|(slot, it)| slot.writes && **it >= LOWEST_MEMORY);
        // A pointer to the end of one buffer may be that to the start of the next.
        let buffers = written.flat_map(|(_, &it)| [Some(buffer(it)), buffer(it - 1).map(Some)]).flatten();
        let buffers: Option<Vec<_>> = buffers.collect();
        drop(regions);
        match buffers.filter(|_| kernel.writes_only_slots) {
            Some(buffers) => _ = self.shadow(process, state, ShadowMap::Race, &buffers),
            None => self.shadow_all(process, state, ShadowMap::Race),
        }
    }

    /// Gives the first serial number of each of these launches, which `stream` is about to get together. Each wants so
    /// many.
    pub(super) fn number(&self, process: &Process, state: &CheckState, wanted: &[u64], stream: Handle) -> Vec<u64> {
        if scratch_bytes(process.selected) == 0 {
            return vec![0; wanted.len()];
        }
        let mut serials = state.serials.lock();
        let (start, mut is_short) = (serials.used, false);
        let mut take = |&wanted: &u64| {
            let (first, count) = (serials.used, wanted.min(MOST_NUMBERED));
            let fits = first + count - start <= MOST_NUMBERED;
            is_short |= !fits || count < wanted;
            serials.used += if fits { count } else { 0 };
            // A warp's worth is left out at the start, since zero means none.
            if fits { first + 32 } else { 0 }
        };
        let mut firsts: Vec<u64> = wanted.iter().map(&mut take).collect();
        let must_wipe = serials.used - serials.wiped_at > MOST_NUMBERED && process.selected.has(Check::Race);
        serials.wiped_at = if must_wipe { start } else { serials.wiped_at };
        let is_news = is_short && !std::mem::replace(&mut serials.has_run_short, true);
        drop(serials);
        if is_news {
            let (what, why) = ("races among some threads".into(), "a launch or graph had more than 134 million".into());
            process.recorder.note(None, Event::Checked(Note::Lost { what, why }));
        }
        if must_wipe && driver::relaxed(|| wipe(state, stream)).is_err() {
            state.serials.lock().wiped_at = 0;
            firsts.fill(0);
        }
        firsts
    }
}

/// Kernels in other streams may be running, which only lose what they would have found.
fn wipe(state: &CheckState, stream: Handle) -> Result<(), Code> {
    let (marks, shadow) = (state.scratch() + NOTES_BYTES as u64, state.shadows[ShadowMap::Race as usize].lock());
    let mut ranges: Vec<Range<Address>> = shadow.iter().flat_map(|shadow| shadow.chunks.clone()).collect();
    ranges.push(marks..marks + MARKS_BYTES as u64);
    // SAFETY: the memory is ours, and is not freed while the lock is held.
    let zero = |range: Range<Address>| unsafe {
        cuda().cuMemsetD32Async(range.start, 0, (range.end - range.start) as usize / 4, stream)
    };
    ranges.into_iter().try_for_each(zero)
}

/// The end of a graph's latest launch. Its nodes' numbers must not change before that, and the next launch may be in
/// another stream.
pub struct Finish(Handle);

impl Finish {
    pub fn new() -> Option<Self> {
        // SAFETY: the pointer is to a local.
        driver::relaxed(|| answer(|out| unsafe { cuda().cuEventCreate(out, EVENT_WITHOUT_TIMING) })).ok().map(Self)
    }

    /// The driver makes a graph's launches wait for each other anyway.
    pub fn precede(&self, stream: Handle) {
        // SAFETY: the event is ours.
        let _ = driver::relaxed(|| unsafe { cuda().cuStreamWaitEvent(stream, self.0, 0) });
    }

    pub fn record(&self, stream: Handle) {
        // SAFETY: the event is ours.
        let _ = driver::relaxed(|| unsafe { cuda().cuEventRecord(self.0, stream) });
    }

    /// Only while its context lives.
    pub fn destroy(&self) {
        // SAFETY: the event is ours.
        let _ = driver::relaxed(|| unsafe { cuda().cuEventDestroy_v2(self.0) });
    }
}
