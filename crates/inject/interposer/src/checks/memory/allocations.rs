//! Pads allocations, and keeps the padding and the quarantine from changing what the program's other calls do.
//!
//! Only the end is padded, so that the program has the driver's own address. The padding of the buffer below serves as
//! the padding in front.

use crate::checks::{CheckedCall, Checker};
use crate::driver;
use crate::record::hooks::transfers;
use culprit_check_abi::ZONE;
use culprit_cuda_abi::types::{Address, Handle};
use culprit_cuda_abi::{Code, Role};

const PADDING: u64 = 2 * ZONE;
/// The driver gives each allocation above half of this whole pages of this size.
const PAGE: u64 = 2 << 20;
/// Beyond this, an allocation goes unpadded if its padding would start a new page.
const PADDING_BUDGET: u64 = 24 << 20;

/// How much of the GPU's memory the driver sets aside for a plain allocation.
pub(super) fn taken_by(bytes: u64) -> u64 {
    bytes.next_multiple_of(if bytes > PAGE / 2 { PAGE } else { 1 })
}

impl Checker {
    /// The bytes that these pools count as used only because of the checks.
    pub fn overhead_in(&self, pools: &[Handle]) -> u64 {
        self.regions.lock().overhead_in(pools)
    }
}

impl CheckedCall<'_> {
    pub(crate) fn allocate(self) -> Code {
        let (role, [_, bytes, width, rows, ..]) = (self.invocation.call.role(), self.words);
        let cost = |bytes: u64| match role {
            Role::AllocHost => 0,
            Role::AllocAsync | Role::AllocFromPool => PADDING,
            _ if bytes + PADDING <= PAGE / 2 => PADDING,
            _ => taken_by(bytes + PADDING) - taken_by(bytes),
        };
        // A pitch is at least as long as the padding.
        let (index, asked, padded) = match role {
            Role::AllocPitch => (3, width.saturating_mul(rows), rows.saturating_add(1)),
            // It could share a page with a small buffer in quarantine, and Taichi counts on its being aligned.
            Role::Alloc if (PAGE / 2 + 1..PAGE - PADDING).contains(&bytes) => (1, bytes, PAGE),
            _ => (1, bytes, bytes.saturating_add(PADDING)),
        };
        if !(1..1 << 60).contains(&asked) {
            return self.forward();
        }
        let cost = cost(asked);
        let is_affordable = cost <= PADDING || self.checker.regions.lock().padding_bytes + cost <= PADDING_BUDGET;
        // SAFETY: it is only a larger size.
        match is_affordable.then(|| unsafe { self.forward_with(&[(index, padded)]) }) {
            Some(Code::SUCCESS) => {
                self.checker.regions.lock().padded.insert(self.invocation.output(), cost);
                Code::SUCCESS
            }
            None | Some(Code::OUT_OF_MEMORY) => self.forward(),
            Some(code) => code,
        }
    }

    /// Gives memory back to the driver at once.
    pub(crate) fn release(self) -> Code {
        let (mailbox, [start, bytes, ..]) = (self.process.mailbox(), self.words);
        let mut regions = self.checker.regions.lock();
        // First, because another thread may be given the address before the call has returned.
        let removed = match self.invocation.call.role() {
            Role::Unmap => regions.give_back(start..start.saturating_add(bytes), mailbox),
            _ if regions.at(start).is_some() => regions.give_back(start..start + 1, mailbox),
            _ => Vec::new(),
        };
        drop(regions);
        let code = self.forward();
        if !code.is_ok() {
            self.checker.regions.lock().restore(removed, mailbox);
        }
        code
    }

    /// A copy into padding or freed memory fails, as it would without them. Any other call passes.
    pub(crate) fn copy(self) -> Code {
        let transfer = transfers::describe(self.invocation).filter(|transfer| transfer.bytes > 0);
        let sides = transfer.into_iter().flat_map(|transfer| [transfer.destination, transfer.source]).flatten();
        let is_wrong = |side: culprit_journal::event::Region| {
            self.checker.regions.lock().around(side.address).is_some_and(|(_, region)| {
                region.died != 0 || (region.padding.is_some() && side.address.saturating_add(side.span) > region.end)
            })
        };
        if sides.into_iter().any(is_wrong) { Code::INVALID_VALUE } else { self.forward() }
    }

    /// The length of the padded buffer that starts at `start`.
    fn unpadded(&self, start: Address) -> Option<u64> {
        self.checker.regions.lock().at(start).filter(|region| region.padding.is_some()).map(|region| region.end - start)
    }

    pub(crate) fn report_range(self) -> Code {
        let [_, out, address, ..] = self.words;
        let around = self.checker.regions.lock().around(address).map(|(start, _)| start);
        if self.checker.hides(address) {
            return Code::NOT_FOUND;
        }
        let code = self.forward();
        if let Some(bytes) = around.and_then(|start| self.unpadded(start)).filter(|_| code.is_ok() && out != 0) {
            // SAFETY: the driver has just written a size there.
            unsafe { (out as *mut u64).write_unaligned(bytes) };
        }
        code
    }

    /// The length must be the whole allocation's, or zero.
    pub(crate) fn attach(self) -> Code {
        let [_, start, bytes, ..] = self.words;
        // SAFETY: zero stands for the whole allocation.
        if self.unpadded(start) == Some(bytes) { unsafe { self.forward_with(&[(2, 0)]) } } else { self.forward() }
    }

    /// What is in quarantine is free, since it gives way.
    pub(crate) fn report_free_memory(self) -> Code {
        let code = self.forward();
        let (free, device) = (self.invocation.pointee::<u64>(0), driver::current_device());
        if let (true, Some(free), Some(device)) = (code.is_ok(), free, device) {
            // SAFETY: the driver has just written a size there.
            unsafe { (self.words[0] as *mut u64).write_unaligned(free + self.checker.quarantine.bytes_on(device)) };
        }
        code
    }
}
