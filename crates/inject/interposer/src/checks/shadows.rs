//! Gives the program's buffers their shadow in each [`ShadowMap`] that a context uses.

use super::Checker;
use super::state::{CheckState, zeroed};
use crate::driver::{self, cuda};
use crate::process::Process;
use culprit_check_abi::{PAGE_SHIFT, SHADOW_ALIGNMENT, SHADOW_SLOTS, ShadowMap};
use culprit_cuda_abi::Code;
use culprit_cuda_abi::types::Address;
use culprit_journal::coverage::Note;
use culprit_journal::event::Event;
use std::collections::{BTreeMap, HashSet};
use std::ops::Range;

/// One shadow map of one context.
#[derive(Default)]
pub struct Shadow {
    pub table: Address,
    /// Each page's shadow, by its slot, with the page's number.
    pages: BTreeMap<u64, (u64, Address)>,
    /// What was allocated for them.
    pub chunks: Vec<Range<Address>>,
    /// The shadows of pages that no buffer is in any more.
    spare: Vec<Address>,
    /// How many buffers had arrived when all were last given a shadow, and how many had left when spare ones were last looked for.
    arrivals: Option<u64>,
    departures: u64,
    /// It has given way to the program for good.
    is_given_up: bool,
}

fn pages_of(range: &Range<Address>) -> Range<u64> {
    range.start >> PAGE_SHIFT..range.end.div_ceil(1 << PAGE_SHIFT)
}

fn left_out(process: &Process, map: ShadowMap, what: &str, why: &str) {
    let check = format!("{map:?}").to_lowercase();
    let (what, why) = (format!("{what}, for --for {check}"), why.into());
    process.recorder.note(None, Event::Checked(Note::Lost { what, why }));
}

impl CheckState {
    /// The shadow map's table. The context must be current.
    pub(super) fn shadow_table(&self, map: ShadowMap) -> Result<Address, Code> {
        let mut shadow = self.shadows[map as usize].lock();
        if shadow.is_none() {
            let allocate = || zeroed(SHADOW_SLOTS as usize * 8, self.stream).and_then(|it| self.wait().map(|()| it));
            *shadow = Some(Shadow { table: driver::relaxed(allocate)?, ..Shadow::default() });
        }
        Ok(shadow.as_ref().map_or(0, |shadow| shadow.table))
    }
}

impl Checker {
    /// Gives every buffer on the context's device a shadow.
    pub(super) fn shadow_all(&self, process: &Process, state: &CheckState, map: ShadowMap) {
        let new = |shadow: &mut Shadow| self.regions.lock().reachable(state.context.device, &mut shadow.arrivals);
        let ranges = state.shadows[map as usize].lock().as_mut().map(new).unwrap_or_default();
        if !ranges.is_empty() {
            self.shadow(process, state, map, &ranges);
        }
    }

    /// Gives these buffers a shadow where they have none, and says whether all have one.
    pub(super) fn shadow(
        &self,
        process: &Process,
        state: &CheckState,
        map: ShadowMap,
        ranges: &[Range<Address>],
    ) -> bool {
        let mut guard = state.shadows[map as usize].lock();
        let Some(shadow) = guard.as_mut().filter(|shadow| !shadow.is_given_up) else { return false };
        let has =
            |shadow: &Shadow, page: &u64| shadow.pages.get(&(page % SHADOW_SLOTS)).is_some_and(|(own, _)| own == page);
        let mut wanted: Vec<u64> = ranges.iter().flat_map(pages_of).filter(|page| !has(shadow, page)).collect();
        if wanted.is_empty() {
            return true;
        }
        wanted.sort_unstable();
        wanted.dedup();
        // A kernel that is still running may use the pages of buffers that were freed behind it.
        let mut entries = Vec::new();
        let departures = self.regions.lock().departures;
        if wanted.len() > shadow.spare.len()
            && !state.context.is_busy()
            && std::mem::replace(&mut shadow.departures, departures) != departures
        {
            let reachable = self.regions.lock().reachable(state.context.device, &mut None);
            let used: HashSet<u64> = reachable.iter().chain(ranges).flat_map(pages_of).collect();
            for (slot, (_, address)) in shadow.pages.extract_if(.., |_, (page, _)| !used.contains(page)) {
                entries.push((slot, 0));
                shadow.spare.push(address);
            }
        }
        let (bytes, count) = (map.bytes(), wanted.len());
        wanted.retain(|page| !shadow.pages.contains_key(&(page % SHADOW_SLOTS)));
        let made = driver::relaxed(|| {
            let reused = shadow.spare.split_off(shadow.spare.len().saturating_sub(wanted.len()));
            // SAFETY: the memory is ours.
            let clear = |it: &Address| unsafe { cuda().cuMemsetD32Async(*it, 0, bytes as usize / 4, state.stream) };
            reused.iter().try_for_each(clear)?;
            let more = (wanted.len() - reused.len()) as u64;
            let chunk_bytes = more * bytes + SHADOW_ALIGNMENT;
            let chunk = if more > 0 { zeroed(chunk_bytes as usize, state.stream).ok() } else { None };
            shadow.chunks.extend(chunk.map(|start| start..start + chunk_bytes));
            let first = chunk.map(|start| start.next_multiple_of(SHADOW_ALIGNMENT));
            let fresh = first.into_iter().flat_map(|first| (0..more).map(move |index| first + index * bytes));
            let before = entries.len();
            for (&page, address) in wanted.iter().zip(reused.into_iter().chain(fresh)) {
                shadow.pages.insert(page % SHADOW_SLOTS, (page, address));
                entries.push((page % SHADOW_SLOTS, ShadowMap::entry(page, address)));
            }
            let runs = entries.chunk_by(|a, b| a.0 + 1 == b.0);
            let runs: Vec<_> = runs.map(|run| (run[0].0, Vec::from_iter(run.iter().map(|it| it.1)))).collect();
            state.write(runs.iter().map(|(slot, words)| (shadow.table + 8 * slot, &words[..])))?;
            Ok::<_, Code>(entries.len() - before)
        });
        drop(guard);
        if made != Ok(count) {
            left_out(process, map, "some buffers", "their shadow memory did not fit on the GPU");
        }
        made == Ok(count)
    }

    /// Gives the current context's shadows back to the driver, and says whether there were any.
    pub(super) fn give_up_shadows(&self, process: &Process, why: &str) -> bool {
        let Some(state) = self.states.find(driver::current_context()) else { return false };
        let give_up = |map: &ShadowMap| {
            let mut guard = state.shadows[*map as usize].lock();
            let Some(shadow) = guard.as_mut().filter(|shadow| !shadow.is_given_up) else { return false };
            // SAFETY: the memory is ours, and no kernel is using it after the wait.
            let emptied = process.captures.while_none(|| unsafe {
                cuda().cuCtxSynchronize()?;
                cuda().cuMemsetD32Async(shadow.table, 0, SHADOW_SLOTS as usize * 2, state.stream).and(state.wait())?;
                shadow.chunks.drain(..).try_for_each(|chunk| cuda().cuMemFree_v2(chunk.start))
            });
            shadow.is_given_up = emptied.is_some();
            shadow.is_given_up
        };
        let maps: Vec<ShadowMap> = ShadowMap::ALL.into_iter().filter(give_up).collect();
        maps.iter().for_each(|map| left_out(process, *map, "global memory from then on", why));
        !maps.is_empty()
    }
}
