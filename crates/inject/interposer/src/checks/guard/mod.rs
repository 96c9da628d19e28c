//! `--guard`: each `cuMemAlloc` gets pages of its own, and ends where they do, so that any kernel faults just past it.
//!
//! That takes virtual memory, which the driver treats differently in frees, peer access, IPC and queries. Those calls
//! are answered here as they would have been.

mod mapping;
mod sharing;

use super::{CheckedCall, Checker};
use crate::driver::{self, cuda};
use crate::process::Process;
use crate::record::hooks::transfers;
use culprit_check_abi::{Check, Guarded};
use culprit_cuda_abi::types::*;
use culprit_cuda_abi::{Code, Role, answer};
use culprit_journal::host_checks::HostEvent;
use culprit_os::sync::Mutex;
use mapping::{ALIGNMENT, Mapping};
use sharing::Sharing;
use std::collections::{BTreeMap, HashSet, VecDeque};
use std::ops::Range;

/// Guards take at most one part in this many of the memory that would be free without them.
const SHARE: u64 = 8;
/// How many freed buffers keep their addresses.
const DEAD_KEPT: usize = 1024;

#[derive(Default)]
pub struct Guards {
    /// Never held across a driver call.
    state: Mutex<State>,
    sharing: Sharing,
}

#[derive(Default)]
struct State {
    /// With those that are borrowed from other processes.
    live: BTreeMap<Address, Mapping>,
    /// Oldest first, each with whether it is still mapped, because the GPU could not be waited for.
    dead: VecDeque<(Mapping, bool)>,
    /// Each device that may reach a context's memory.
    peers: HashSet<(Ordinal, Handle)>,
    reported: HashSet<&'static str>,
}

impl State {
    /// The live buffer whose reservation holds `address`.
    fn around(&self, address: Address) -> Option<Mapping> {
        let near = self.live.range(..=address).next_back().into_iter().chain(self.live.range(address..).next());
        near.map(|(_, mapping)| *mapping).find(|mapping| mapping.place.reservation().contains(&address))
    }

    fn own(&self) -> impl Iterator<Item = &Mapping> {
        self.live.values().filter(|mapping| mapping.place.exporter == 0)
    }

    fn extra_bytes(&self, device: Ordinal) -> u64 {
        self.own().filter(|mapping| mapping.device == device).map(|mapping| Mapping::extra_bytes(mapping.place)).sum()
    }
}

impl Guards {
    pub fn at(&self, address: Address) -> Option<Guarded> {
        self.state.lock().live.get(&address).map(|mapping| mapping.place)
    }

    /// Those of the buffer at `address`, if it has any.
    pub fn canaries(&self, address: Address) -> Vec<Range<Address>> {
        let own = self.state.lock().around(address).filter(|mapping| mapping.place.exporter == 0);
        own.iter().flat_map(Mapping::canaries).collect()
    }

    /// Looks at the canaries of a context that has finished its work for good.
    pub fn inspect(&self, process: &Process, context: Handle) {
        let all: Vec<Mapping> = self.state.lock().own().filter(|mapping| mapping.context == context).copied().collect();
        all.iter().for_each(|mapping| inspect(process, mapping));
    }

    /// Virtual memory outlives its context, and what it stands in for does not.
    pub fn end_context(&self, context: Handle) {
        let mut state = self.state.lock();
        state.peers.retain(|(_, owner)| *owner != context);
        let ended: Vec<_> = state.live.extract_if(.., |_, mapping| mapping.context == context).collect();
        drop(state);
        for (address, mapping) in ended {
            self.sharing.withdraw(address);
            mapping.destroy();
        }
    }
}

/// Runs `work` with `context` current, and away from any capture.
fn within<T>(context: Handle, work: impl FnOnce() -> Result<T, Code>) -> Result<T, Code> {
    driver::relaxed(|| driver::in_context(context, work)?)
}

fn own_stream(process: &Process) -> Result<Handle, Code> {
    process.contexts.enter().and_then(|context| context.own_stream()).ok_or(Code::INVALID_CONTEXT)
}

fn inspect(process: &Process, mapping: &Mapping) {
    let changed = within(mapping.context, || Ok(Vec::from_iter(mapping.changed_canaries(own_stream(process)?))));
    for address in changed.unwrap_or_default() {
        process.note_host_event(HostEvent::CanaryChanged { address, launch: None, is_after: false });
    }
}

impl Checker {
    fn unmap_dead(&self, process: &Process, context: Handle) {
        let mut state = self.guards.state.lock();
        let waiting = state.dead.iter_mut().filter(|(mapping, is_mapped)| *is_mapped && mapping.context == context);
        let mut due = Vec::new();
        for (mapping, is_mapped) in waiting {
            *is_mapped = false;
            due.push(*mapping);
        }
        let is_full = state.dead.len() > DEAD_KEPT;
        let oldest = state.dead.pop_front_if(|(_, is_mapped)| is_full && !*is_mapped);
        drop(state);
        due.iter().for_each(Mapping::unmap);
        if let Some((mapping, _)) = oldest {
            let address = mapping.place.address;
            self.regions.lock().give_back(address..address + 1, process.mailbox());
            mapping.free_addresses();
        }
    }
}

impl CheckedCall<'_> {
    /// Answers the call, if guarded memory makes a difference to it.
    pub(super) fn guard(self) -> Option<Code> {
        if !self.process.selected.has(Check::Guard) {
            return None;
        }
        let [first, second, third, fourth, ..] = self.words;
        let around = |address| self.checker.guards.state.lock().around(address);
        let inside = |address| around(address).filter(|it| (it.place.address..it.place.end()).contains(&address));
        let code = |result: Result<(), Code>| result.err().unwrap_or(Code::SUCCESS);
        Some(match (self.invocation.call.role(), self.invocation.call.name()) {
            (Role::Alloc | Role::AllocPitch, _) => return self.allocate_guarded(),
            (Role::AllocAsync | Role::AllocFromPool, _) => return self.leave_unguarded("they come from a memory pool"),
            (Role::AllocManaged, _) => return self.leave_unguarded("they are managed memory"),
            (Role::Free | Role::FreeAsync, _) => match around(first)? {
                mapping if mapping.place.address == first && mapping.place.exporter == 0 => self.free_guarded(mapping),
                _ => Code::INVALID_VALUE,
            },
            (Role::CloseImport, _) => self.give_back_borrowed(around(first)?),
            (_, "cuIpcOpenMemHandle") => code(self.borrow(self.handle_to_borrow()?)),
            (_, "cuIpcGetMemHandle") => code(self.export(inside(second).filter(|it| it.place.exporter == 0)?)),
            (_, "cuCtxEnablePeerAccess") => self.set_peer(first, true),
            (_, "cuCtxDisablePeerAccess") => self.set_peer(first, false),
            // The one attribute that can be set matters only to other hardware that reads the memory.
            (_, "cuPointerSetAttribute") if second as i32 == pointer_attribute::SYNC_MEMOPS => {
                inside(third).map(|_| Code::SUCCESS)?
            }
            (_, "cuMemGetAddressRange") => match (around(third)?, inside(third)) {
                (_, None) => Code::NOT_FOUND,
                (Mapping { place, .. }, _) => self.answer(&[(first, place.address), (second, place.bytes)]),
            },
            (_, "cuPointerGetAttribute") => self.describe(inside(third)?, 1, &raw const second as _, &raw const first),
            (_, "cuPointerGetAttributes") => self.describe(inside(fourth)?, first as u32, second as _, third as _),
            _ => {
                let transfer = transfers::describe(self.invocation).filter(|transfer| transfer.bytes > 0)?;
                let mut sides = [transfer.destination, transfer.source].into_iter().flatten();
                sides.find(|side| {
                    around(side.address).is_some_and(|Mapping { place, .. }| {
                        side.address < place.address || side.address.saturating_add(side.span) > place.end()
                    })
                })?;
                Code::INVALID_VALUE
            }
        })
    }

    fn leave_unguarded(self, why: &'static str) -> Option<Code> {
        if self.checker.guards.state.lock().reported.insert(why) {
            let what = "unchecked kernels' overflows of some buffers".into();
            let why = format!("--guard left them alone, because {why}");
            self.process.note_host_event(HostEvent::Unchecked { what, why });
        }
        None
    }

    /// Writes each value through its pointer, unless that is null.
    fn answer(self, answers: &[(u64, u64)]) -> Code {
        for &(out, value) in answers.iter().filter(|(out, _)| *out != 0) {
            // SAFETY: the program gave the pointer for an answer of this size.
            unsafe { (out as *mut u64).write_unaligned(value) };
        }
        Code::SUCCESS
    }

    fn allocate_guarded(self) -> Option<Code> {
        let (Self { process, checker, .. }, [out, second, width, rows, element, ..]) = (self, self.words);
        let pitch = width.checked_next_multiple_of(ALIGNMENT).unwrap_or_default();
        let (bytes, pitch_out) = match self.invocation.call.role() {
            Role::Alloc => (second, 0),
            _ if second != 0 && matches!(element as u32, 4 | 8 | 16) => (pitch.checked_mul(rows)?, second),
            _ => return None,
        };
        let (context, device) = (driver::current_context(), driver::current_device()?);
        if out == 0 || !(1..1 << 47).contains(&bytes) {
            return None;
        }
        // The driver may refuse an allocation during a capture, and must then be the one to say so.
        if process.captures.while_none(|| ()).is_none() {
            return self.leave_unguarded("they were allocated during a stream capture");
        }
        // SAFETY: the pointers are to locals.
        let free = answer(|free| unsafe { cuda().cuMemGetInfo_v2(free, &mut 0) }).ok()? as u64;
        let Ok(plan) = mapping::plan(device, bytes) else {
            return self.leave_unguarded("the device has no virtual memory");
        };
        let (taken, wanted) = (checker.guards.state.lock().extra_bytes(device), Mapping::extra_bytes(plan));
        let left = (free + checker.quarantine.bytes_on(device) + taken).saturating_sub(bytes);
        if bytes > free && bytes <= free + taken {
            let hint = "an allocation did not fit that would have without --guard";
            process.note_host_event(HostEvent::Hint(hint.into()));
        }
        if wanted != 0 && taken + wanted > left / SHARE {
            return self.leave_unguarded("the GPU was short of memory");
        }
        let create = || checker.retry_without_quarantine(|| Mapping::create(plan, context, device));
        let prepare = |mapping: Mapping| {
            let peers = checker.guards.state.lock().peers.clone();
            let mut own_peers = peers.iter().filter(|(_, owner)| *owner == context);
            let granted = own_peers.try_for_each(|(peer, _)| mapping.set_access(*peer, true));
            let prepared = granted.and_then(|()| mapping.set_canaries(own_stream(process)?));
            prepared.map(|()| mapping).inspect_err(|_| mapping.destroy())
        };
        let mapping = match driver::relaxed(|| create().and_then(prepare)) {
            Ok(mapping) => mapping,
            // The driver's own allocation will fail too.
            Err(code) if code.is_sticky() || bytes > free => return None,
            Err(_) => return self.leave_unguarded("the driver would not map them"),
        };
        checker.guards.state.lock().live.insert(mapping.place.address, mapping);
        // Nothing else lies near it, as if it were padded.
        checker.regions.lock().padded.insert(mapping.place.address, 0);
        process.note_host_event(HostEvent::Guarded { extra_bytes: taken + wanted });
        Some(self.answer(&[(out, mapping.place.address), (pitch_out, pitch)]))
    }

    /// Frees the buffer. Like the free that it stands for, this waits for the GPU.
    fn free_guarded(self, mapping: Mapping) -> Code {
        let (Self { process, checker, .. }, address) = (self, mapping.place.address);
        let contexts = HashSet::from([driver::current_context(), mapping.context]);
        // SAFETY: no arguments.
        let wait = |context: &Handle| within(*context, || unsafe { cuda().cuCtxSynchronize() });
        // A stream-ordered free must not wait, so its memory goes at the next one that does.
        let may_wait = self.invocation.call.role() != Role::FreeAsync;
        let waited =
            may_wait.then(|| process.captures.while_none(|| contexts.iter().filter(|it| **it != 0).try_for_each(wait)));
        if let Some(Some(Err(code))) = waited {
            return code;
        }
        let has_waited = waited.flatten().is_some();
        checker.probes.collect(process);
        if has_waited && mapping.place.exporter == 0 {
            inspect(process, &mapping);
        }
        let mut state = checker.guards.state.lock();
        if state.live.remove(&address).is_none() {
            return Code::INVALID_VALUE;
        }
        state.dead.push_back((mapping, true));
        drop(state);
        checker.guards.sharing.withdraw(address);
        checker.regions.lock().mark_freed(address, process.mailbox());
        if has_waited {
            driver::relaxed(|| checker.unmap_dead(process, mapping.context));
        }
        Code::SUCCESS
    }

    /// Peer access covers no virtual memory, so each buffer is granted apart.
    fn set_peer(self, owner: Handle, is_granted: bool) -> Code {
        let code = self.forward();
        if let (true, Some(device)) = (code.is_ok(), driver::current_device()) {
            let mut state = self.checker.guards.state.lock();
            _ = if is_granted { state.peers.insert((device, owner)) } else { state.peers.remove(&(device, owner)) };
            let theirs: Vec<Mapping> =
                state.own().filter(|it| it.context == owner && it.device != device).copied().collect();
            drop(state);
            return theirs.iter().try_for_each(|mapping| mapping.set_access(device, is_granted)).err().unwrap_or(code);
        }
        code
    }

    /// Lets the driver answer a query for `count` attributes, and corrects what gives the mapping away.
    fn describe(self, mapping: Mapping, count: u32, attributes: *const i32, outs: *const u64) -> Code {
        use pointer_attribute::*;
        let code = self.forward();
        for index in 0..if code.is_ok() { count as usize } else { 0 } {
            // SAFETY: the driver has just read both lists, and written an answer of this size through each pointer.
            unsafe {
                let out = outs.add(index).read();
                match attributes.add(index).read() {
                    CONTEXT => _ = self.answer(&[(out, mapping.context)]),
                    RANGE_START => _ = self.answer(&[(out, mapping.place.address)]),
                    RANGE_SIZE => _ = self.answer(&[(out, mapping.place.bytes)]),
                    IS_IPC_CAPABLE if out != 0 => (out as *mut u8).write(1),
                    _ => {}
                }
            }
        }
        code
    }
}
