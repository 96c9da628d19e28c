//! For work that runs unchecked: a small kernel of ours looks at its buffers before and after it, in its stream.

mod prober;

use super::launches::LOWEST_MEMORY;
use super::{CheckedCall, Checker, products};
use crate::driver;
use crate::process::Process;
use crate::record::hooks::launches;
use culprit_check_abi::{Check, Declared, Float, Owner, PROBE_CANARY, ProbeRange};
use culprit_cuda_abi::Code;
use culprit_cuda_abi::launch::Parameter;
use culprit_cuda_abi::types::{Address, Handle, KernelNode};
use culprit_journal::event::Memory;
use culprit_journal::host_checks::{HostEvent, LaunchMark};
use culprit_journal::instrumenter::{Answer, RequestKind};

use culprit_os::sync::Mutex;
use culprit_stream_order::Extent;
use prober::{ProbedLaunch, Prober};
use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, OnceLock};

type Loaded = Arc<OnceLock<Result<Prober, Code>>>;

#[derive(Default)]
pub struct Probes {
    probers: Mutex<HashMap<Handle, Loaded>>,
    is_used: AtomicBool,
    last_launch_id: AtomicU32,
    /// By mangled name.
    signatures: Mutex<HashMap<String, Arc<[Declared]>>>,
}

/// Eight bytes of a launch's arguments that point into a live buffer.
struct Pointer {
    address: Address,
    buffer: std::ops::Range<Address>,
    declared: Declared,
}

/// Work that has had its first look.
pub struct Probing {
    prober: Loaded,
    probed: ProbedLaunch,
}

impl Probing {
    /// # Safety
    /// As for [`Probes::before`].
    pub unsafe fn after(self, ranges: &[ProbeRange]) {
        if let Some(Ok(prober)) = self.prober.get() {
            // SAFETY: the caller's promise.
            let _ = unsafe { prober.queue(self.probed, ranges, true) };
        }
    }
}

/// A scan cannot tell the NaNs and Infs that are by design from the others.
pub fn scans_floats(process: &Process) -> bool {
    process.selected.has(Check::Nan) && crate::torch::quiet::launch_flags() == 0
}

pub fn range(Extent { start, width, rows, layers }: Extent, holds: u32) -> ProbeRange {
    let (row_pitch, layer_pitch) = (rows.pitch, layers.pitch);
    ProbeRange { start, width, rows: rows.count, row_pitch, layers: layers.count, layer_pitch, holds }
}

impl Probes {
    /// Records what the probes have found so far.
    pub fn collect(&self, process: &Process) {
        if self.is_used.load(Relaxed) {
            let probers = self.probers.lock();
            let found: Vec<_> = probers.values().flat_map(|it| it.get()).flatten().flat_map(Prober::collect).collect();
            drop(probers);
            found.into_iter().for_each(|event| process.note_host_event(event));
        }
    }

    pub fn end_context(&self, process: &Process, context: Handle) {
        self.collect(process);
        self.probers.lock().remove(&context);
    }

    /// Queues the first look. `given` says whether the work has a NaN, and an Inf, as an argument.
    ///
    /// # Safety
    /// The context's kernels can read each range, and write each canary.
    pub(super) unsafe fn before(
        &self,
        process: &Process,
        stream: Handle,
        ranges: &[ProbeRange],
        given: [bool; 2],
        shadow: Address,
    ) -> Option<Probing> {
        let prober = Arc::clone(self.probers.lock().entry(driver::current_context()).or_default());
        let is_first = prober.get().is_none();
        let loaded = prober.get_or_init(|| driver::relaxed(Prober::load)).as_ref();
        if let Some(code) = loaded.err().filter(|_| is_first) {
            let what = "what unchecked kernels leave in their buffers".into();
            process
                .note_host_event(HostEvent::Unchecked { what, why: format!("culprit's probe did not load ({code})") });
        }
        self.is_used.store(true, Relaxed);
        let launch = LaunchMark { thread: culprit_os::threads::id(), before: process.recorder.position() };
        let launch_id = self.last_launch_id.fetch_add(1, Relaxed).wrapping_add(1).max(1);
        // It goes with the context that registered it.
        let mailbox =
            driver::relaxed(|| driver::mapped(process.mailbox()).or_else(|_| driver::map_journal(process.mailbox())));
        let mailbox = mailbox.unwrap_or_default();
        let probed = ProbedLaunch { stream, launch, launch_id, given, shadow, mailbox };
        // SAFETY: the caller's promise.
        unsafe { loaded.ok()?.queue(probed, ranges, false) }.ok()?;
        Some(Probing { prober, probed })
    }
}

impl Checker {
    /// The bounds of the live buffer that holds `address`, if the current device is sure to reach it.
    pub(super) fn probeable(&self, address: Address) -> Option<std::ops::Range<Address>> {
        let (device, regions) = (driver::current_device()?, self.regions.lock());
        let (_, region) = regions.around(address)?;
        let is_reachable =
            region.memory == Memory::Managed || (region.device == device && !matches!(region.memory, Memory::Imported));
        let bounds = regions.bounds(address, device, true).filter(|it| is_reachable && it.owner() == Owner::Buffer)?;
        bounds.range().filter(|it| it.contains(&address))
    }

    fn signature(&self, process: &Process, kernel: Handle) -> Arc<[Declared]> {
        let name = process.kernels.name(kernel);
        if let Some(known) = self.probes.signatures.lock().get(&name) {
            return known.clone();
        }
        let declared: Arc<[_]> = match process.instrumenter.ask(&Vec::new(), 0, RequestKind::Signature(name.clone())) {
            Answer::Signature(declared) => declared.into(),
            _ => Arc::default(),
        };
        self.probes.signatures.lock().insert(name, declared.clone());
        declared
    }
}

/// Each range that a kernel declares as floats, and whether it may write there.
fn floats(pointers: &[Pointer]) -> impl Iterator<Item = (ProbeRange, bool)> {
    pointers.iter().filter_map(|pointer| {
        let Declared::Pointer { float: Some(float), is_const } = pointer.declared else { return None };
        // Where arguments share a buffer, each has the part up to the next.
        let later = pointers.iter().map(|other| other.address).filter(|other| *other > pointer.address);
        let extent = Extent::linear(pointer.address, later.fold(pointer.buffer.end, Address::min) - pointer.address);
        pointer.address.is_multiple_of(float.bytes()).then(|| (range(extent, float as u32), !is_const))
    })
}

impl CheckedCall<'_> {
    /// The launch's pointers, and its arguments that are not numbers of a known type other than a float's.
    fn read_arguments(&self, node: &KernelNode) -> (Vec<Pointer>, Vec<u8>) {
        let Self { process, checker, .. } = *self;
        // SAFETY: the driver is about to read the same pointers.
        let (bytes, layout) =
            (unsafe { launches::read(process, node) }.arguments, process.kernels.layout(process, node.function));
        let signature = process.selected.has(Check::Nan).then(|| checker.signature(process, node.function));
        let signature = signature.filter(|signature| signature.len() == layout.len()).unwrap_or_default();
        let declared = |offset: usize| {
            let holds = |it: &Parameter| (it.offset..it.offset + it.bytes).contains(&(offset as u32));
            layout.iter().position(holds).and_then(|index| signature.get(index)).copied().unwrap_or(Declared::Unknown)
        };
        let pointer = |(index, word): (usize, &[u8; 8])| {
            let (address, declared) = (Address::from_ne_bytes(*word), declared(index * 8));
            // A word may only look like a pointer.
            (declared != Declared::Integer && address >= LOWEST_MEMORY).then_some(())?;
            Some(Pointer { address, buffer: checker.probeable(address)?, declared })
        };
        let pointers = bytes.as_chunks().0.iter().enumerate().filter_map(pointer).collect();
        let keep = |(offset, byte): (usize, &u8)| if declared(offset) == Declared::Unknown { *byte } else { 0 };
        (pointers, bytes.iter().enumerate().map(keep).collect())
    }

    pub(super) fn launch_unchecked(self, node: &KernelNode, stream: Handle) -> Code {
        let Self { process, checker, .. } = self;
        let scans = scans_floats(process) && !products::is_under_way();
        if !scans && !process.selected.has(Check::Guard) {
            return self.forward();
        }
        let (pointers, scalars) = self.read_arguments(node);
        let canaries = pointers.iter().flat_map(|pointer| checker.guards.canaries(pointer.address));
        let mut ranges: Vec<(ProbeRange, bool)> = Vec::new();
        let canary =
            |it: std::ops::Range<Address>| (range(Extent::linear(it.start, it.end - it.start), PROBE_CANARY), true);
        for range in canaries.map(canary).chain(floats(&pointers).filter(|_| scans)) {
            if !ranges.contains(&range) {
                ranges.push(range);
            }
        }
        let after: Vec<ProbeRange> = ranges.iter().filter(|(_, writes)| *writes).map(|(range, _)| *range).collect();
        if after.is_empty() {
            return self.forward();
        }
        let before: Vec<ProbeRange> = ranges.iter().map(|(range, _)| *range).collect();

        // SAFETY: the ranges lie in live buffers that this device reaches, or in their slack.
        unsafe {
            let probing = checker.probes.before(process, stream, &before, Float::special_values_in(&scalars), 0);
            let code = self.forward();
            probing.into_iter().filter(|_| code.is_ok()).for_each(|probing| probing.after(&after));
            code
        }
    }
}
