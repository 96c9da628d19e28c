//! For a kernel that runs unchecked: a small kernel of ours looks at its buffers before and after it, in its stream.

mod prober;

use super::{CheckedCall, Checker};
use crate::driver;
use crate::process::Process;
use crate::record::hooks::launches;
use culprit_check_abi::{Check, Declared, Float, Owner, ProbeRange};
use culprit_cuda_abi::Code;
use culprit_cuda_abi::launch::Parameter;
use culprit_cuda_abi::types::{Address, Handle, KernelNode};
use culprit_journal::event::Memory;
use culprit_journal::host_checks::{HostEvent, LaunchMark};
use culprit_journal::instrumenter::{Answer, RequestKind};
use culprit_journal::nvidia;
use culprit_os::sync::Mutex;
use prober::{ProbedLaunch, Prober};
use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, OnceLock};

/// The buffers' types are forgotten when there are this many.
const TYPES_KEPT: usize = 1 << 16;

type Loaded = Arc<OnceLock<Result<Prober, Code>>>;

#[derive(Default)]
pub struct Probes {
    probers: Mutex<HashMap<Handle, Loaded>>,
    is_used: AtomicBool,
    last_launch_id: AtomicU32,
    /// By mangled name.
    signatures: Mutex<HashMap<String, Arc<[Declared]>>>,
    /// What kernels have declared each buffer to hold, by its bounds. `None` unless they agree on one float type.
    types: Mutex<HashMap<std::ops::Range<Address>, Option<Float>>>,
}

/// Eight bytes of a launch's arguments that point into a live buffer.
struct Pointer {
    address: Address,
    buffer: std::ops::Range<Address>,
    declared: Declared,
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

    /// A new buffer may have an old one's bounds.
    pub fn forget_type(&self, address: Address, bytes: u64) {
        self.types.lock().remove(&(address..address.saturating_add(bytes)));
    }
}

impl Checker {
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
        let device = driver::current_device().unwrap_or_default();
        let regions = checker.regions.lock();
        let pointer = |(index, word): (usize, &[u8; 8])| {
            let (address, declared) = (Address::from_ne_bytes(*word), declared(index * 8));
            // A word may only look like a pointer, so nothing is probed that this device is not sure to reach.
            let (_, region) = regions.around(address).filter(|_| declared != Declared::Integer)?;
            let is_reachable = region.memory == Memory::Managed
                || (region.device == device && !matches!(region.memory, Memory::Imported));
            let bounds =
                regions.bounds(address, device, true).filter(|it| is_reachable && it.owner() == Owner::Buffer)?;
            Some(Pointer { address, buffer: bounds.range().filter(|it| it.contains(&address))?, declared })
        };
        let pointers = bytes.as_chunks().0.iter().enumerate().filter_map(pointer).collect();
        let keep = |(offset, byte): (usize, &u8)| if declared(offset) == Declared::Unknown { *byte } else { 0 };
        (pointers, bytes.iter().enumerate().map(keep).collect())
    }

    /// Every launch teaches types, so that a library's kernel with no signature can have its buffers scanned. NVIDIA's own
    /// teach none: they put one type after another into the same workspace.
    pub(super) fn learn_types(&self, node: &KernelNode) {
        if !self.process.selected.has(Check::Nan) || nvidia::is_kernel(&self.process.kernels.name(node.function)) {
            return;
        }
        let (pointers, _) = self.read_arguments(node);
        let mut types = self.checker.probes.types.lock();
        if types.len() > TYPES_KEPT {
            types.clear();
        }
        for Pointer { buffer, declared, .. } in pointers {
            if let Declared::Pointer { float, .. } = declared {
                types.entry(buffer).and_modify(|known| *known = known.filter(|_| *known == float)).or_insert(float);
            }
        }
    }

    /// Each range of floats that the launch was given, and whether it may write there.
    fn floats(&self, pointers: &[Pointer]) -> Vec<(ProbeRange, bool)> {
        let types = self.checker.probes.types.lock();
        let range = |pointer: &Pointer| {
            let (float, writes) = match pointer.declared {
                Declared::Pointer { float, is_const } => (float?, !is_const),
                _ => ((*types.get(&pointer.buffer)?)?, true),
            };
            // Where arguments share a buffer, each has the part up to the next.
            let later = pointers.iter().map(|other| other.address).filter(|other| *other > pointer.address);
            let end = later.fold(pointer.buffer.end, Address::min);
            let is_aligned = pointer.address.is_multiple_of(float.bytes());
            is_aligned.then(|| (ProbeRange::new(pointer.address..end, Some(float)), writes))
        };
        pointers.iter().filter_map(range).collect()
    }

    pub(super) fn launch_unchecked(self, node: &KernelNode, stream: Handle) -> Code {
        let Self { process, checker, .. } = self;
        let scans = process.selected.has(Check::Nan);
        if !scans && !process.selected.has(Check::Guard) {
            return self.forward();
        }
        let (pointers, scalars) = self.read_arguments(node);
        let canaries = pointers.iter().flat_map(|pointer| checker.guards.canaries(pointer.address));
        let mut ranges: Vec<(ProbeRange, bool)> = Vec::new();
        let floats = if scans { self.floats(&pointers) } else { Vec::new() };
        for range in canaries.map(|canary| (ProbeRange::new(canary, None), true)).chain(floats) {
            if !ranges.contains(&range) {
                ranges.push(range);
            }
        }
        let after: Vec<ProbeRange> = ranges.iter().filter(|(_, writes)| *writes).map(|(range, _)| *range).collect();
        if after.is_empty() {
            return self.forward();
        }
        let before: Vec<ProbeRange> = ranges.iter().map(|(range, _)| *range).collect();

        let probes = &checker.probes;
        let prober = Arc::clone(probes.probers.lock().entry(driver::current_context()).or_default());
        let (is_first, prober) = (prober.get().is_none(), prober.get_or_init(|| driver::relaxed(Prober::load)));
        let prober = match prober {
            Ok(prober) => prober,
            Err(code) => {
                let what = "what unchecked kernels leave in their buffers".into();
                let why = format!("culprit's probe did not load ({code})");
                is_first.then(|| process.note_host_event(HostEvent::Unchecked { what, why }));
                return self.forward();
            }
        };
        probes.is_used.store(true, Relaxed);
        let launch = LaunchMark { thread: culprit_os::threads::id(), before: process.recorder.position() };
        let launch_id = probes.last_launch_id.fetch_add(1, Relaxed).wrapping_add(1).max(1);
        let probed = ProbedLaunch { stream, launch, launch_id, given: Float::special_values_in(&scalars) };
        // SAFETY: the ranges lie in live buffers that this device reaches, or in their slack.
        unsafe {
            let is_prepared = prober.queue(probed, &before, false).is_ok();
            let code = self.forward();
            if is_prepared && code.is_ok() {
                let _ = prober.queue(probed, &after, true);
            }
            code
        }
    }
}
