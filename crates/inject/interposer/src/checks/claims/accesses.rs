//! Decides whether an access to a closed page is worth reporting, and how to let it go ahead.

use super::claim::{Claim, Work};
use super::{Claims, Gap, State};
use crate::checks::protection::overlap;
use crate::checks::streams;
use crate::process::Process;
use culprit_cuda_abi::types::Address;
use culprit_journal::event::Position;
use culprit_journal::host_checks::HostAccess;
use culprit_journal::instrumenter::{Answer, RequestKind};
use culprit_stream_order::Outline;
use std::ops::Range;

/// How many accesses to its neighbours one claim lets past one by one. That is a page of floats, read and written.
const MOST_STEPS: u32 = 2048;
/// Of the pages in which a kernel's outline is only rough.
const MOST_REPORTS: u32 = 8;
/// Working out what a kernel touches takes about as long as this many steps.
const OUTLINE_COST: u32 = 256;
/// Closing and opening this much takes about as long as one.
const BYTES_A_STEP: u64 = 2 << 20;
const OUTLINES_KEPT: usize = 64;

/// Keeps a correct program that works next to the GPU's bytes from getting slow. It counts in steps, each of which takes
/// two signals.
pub struct Allowance(u32);

impl Default for Allowance {
    fn default() -> Self {
        Self(Self::MOST)
    }
}

impl Allowance {
    const MOST: u32 = 16_384;

    /// For each new claim.
    pub fn earn(&mut self) {
        self.0 = Self::MOST.min(self.0 + 2);
    }

    /// Closing and opening takes time for each page, however little of the buffer a kernel uses.
    pub fn spend_on_closing(&mut self, buffer: &Range<Address>) -> bool {
        self.spend(((buffer.end - buffer.start) / BYTES_A_STEP).try_into().unwrap_or(u32::MAX))
    }

    fn spend(&mut self, steps: u32) -> bool {
        self.0.checked_sub(steps).map(|rest| self.0 = rest).is_some()
    }
}

impl Claims {
    /// `step` has the page opened for this one instruction, if it can. Otherwise the page is opened here.
    pub fn admit_instruction(
        &self,
        process: &Process,
        address: Address,
        wrote: bool,
        step: &mut dyn FnMut() -> bool,
    ) -> Option<HostAccess> {
        self.change(process, |state| {
            let closes = |claim: &Claim| claim.closes(address, wrote);
            let access = state.judge(process, address..address + 1, wrote, closes);
            let mut closers: Vec<_> = state.claims.iter_mut().filter(|claim| closes(claim)).collect();
            let can_afford = |claim: &&mut Claim| claim.steps < MOST_STEPS && claim.outline.is_some();
            if closers.iter().all(can_afford) && !closers.is_empty() && state.allowance.spend(1) && step() {
                closers.iter_mut().for_each(|claim| claim.steps += 1);
            } else if !closers.is_empty() {
                closers.iter_mut().for_each(|claim| claim.open_page(address));
                state.gaps.extend(access.is_none().then_some(Gap::Neighbours));
            }
            access
        })?
    }

    /// For a call that began at `began`. Later work may have been queued because of its result.
    pub fn admit_system_call(
        &self,
        process: &Process,
        bytes: Range<Address>,
        wrote: bool,
        began: Position,
    ) -> Option<HostAccess> {
        let is_near = |claim: &Claim| claim.is_active && claim.since < began && overlap(&claim.buffer.bytes, &bytes);
        self.change(process, |state| state.judge(process, bytes.clone(), wrote, is_near))?
    }
}

impl State {
    /// Holds the access against the chosen claims, the latest first, and opens those that it conflicts with.
    fn judge(
        &mut self,
        process: &Process,
        bytes: Range<Address>,
        wrote: bool,
        is_chosen: impl Fn(&Claim) -> bool,
    ) -> Option<HostAccess> {
        let (mut found, in_callback) = (None, streams::is_in_callback());
        for index in (0..self.claims.len()).rev() {
            if !is_chosen(&self.claims[index]) {
                continue;
            }
            if in_callback && self.order.is_behind_callback(&self.claims[index].clock) {
                self.claims[index].is_active = false;
                continue;
            }
            if self.claims[index].outline.is_none() {
                let outline = if found.is_some() { Outline::default() } else { self.outline(process, index) };
                self.claims[index].learn(outline);
            }
            let claim = &mut self.claims[index];
            let Some(shared) = claim.conflict(&bytes, wrote) else { continue };
            claim.reports += 1;
            match claim.outline.as_ref().is_some_and(|outline| outline.is_rough) && claim.reports < MOST_REPORTS {
                true => claim.open_page(shared.start),
                false => claim.excuse(),
            }
            found.get_or_insert(shared);
        }
        found.map(|Range { start, end }| HostAccess { address: start, bytes: end - start, wrote, in_callback })
    }

    fn outline(&mut self, process: &Process, claim: usize) -> Outline {
        let Claim { work: Work::Kernel(kernel), buffer, .. } = &self.claims[claim] else { return Outline::default() };
        let bytes = &buffer.bytes;
        if let Some((.., known)) = self.outlines.iter().find(|(own, within, _)| own == kernel && within == bytes) {
            return known.clone();
        }
        if !self.allowance.spend(OUTLINE_COST) {
            self.gaps.push(Gap::Kernels);
            return Outline::default();
        }
        let request =
            RequestKind::Outline(kernel.name.clone(), kernel.launch.clone(), kernel.variables.clone(), bytes.clone());
        let outline = match process.instrumenter.ask(&Vec::new(), 0, request) {
            Answer::Outline(outline) => outline,
            _ => Outline::whole(bytes),
        };
        self.outlines.truncate(OUTLINES_KEPT - 1);
        self.outlines.push_front((kernel.clone(), bytes.clone(), outline.clone()));
        outline
    }
}
