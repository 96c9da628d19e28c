//! The host's half of the memory checks.
//!
//! It is a layer between the hooks and the driver. The hooks record the program's calls as they were made, and then
//! this pads allocations, holds freed ones back, and launches each kernel's instrumented form in its place. Whenever
//! an instrumented kernel cannot be had, the original runs, and the journal says so.

pub mod claims;
pub mod console;
mod extents;
mod graphs;
mod guard;
mod init;
mod instrumenter;
mod kernels;
mod launches;
pub mod managed;
mod memory;
mod probe;
pub mod products;
pub mod protection;
mod race;
mod repeats;
mod shadows;
mod state;
pub mod streams;

use crate::invocation::{Invocation, Words};
use crate::process::Process;
use culprit_cuda_abi::types::{Address, Handle};
use culprit_cuda_abi::{Call, Code, Role};
use culprit_journal::coverage::Refusal;
use culprit_journal::event::Event;
use culprit_journal::host_checks::HostEvent;
use culprit_os::sync::Mutex;
use culprit_stream_order::{GraphNode, NodeWork, Step};
use graphs::Graphs;
pub use instrumenter::Instrumenter;
use kernels::InstrumentedKernels;
pub use kernels::architecture;
use memory::quarantine::Quarantine;
use memory::regions::Regions;
use state::CheckStates;

#[derive(Default)]
pub struct Checker {
    /// Never held across a driver call.
    regions: Mutex<Regions>,
    quarantine: Quarantine,
    states: CheckStates,
    kernels: InstrumentedKernels,
    graphs: Graphs,
    pub guards: guard::Guards,
    probes: probe::Probes,
    scans: init::Scans,
}

/// Deprecated calls, which do not carry the kernel's arguments.
const OLD_LAUNCHES: [Call; 4] =
    [Call::cuLaunch, Call::cuLaunchGrid, Call::cuLaunchGridAsync, Call::cuLaunchCooperativeKernelMultiDevice];

/// One call on its way through the layer.
#[derive(Clone, Copy)]
struct CheckedCall<'a> {
    process: &'a Process,
    checker: &'a Checker,
    invocation: &'a Invocation,
    words: Words,
}

impl CheckedCall<'_> {
    fn forward(&self) -> Code {
        // SAFETY: these are the words that the hook gave.
        unsafe { self.invocation.direct(self.words) }
    }

    /// # Safety
    /// Each value is valid for the argument with that index.
    unsafe fn forward_with(&self, changes: &[(usize, u64)]) -> Code {
        let mut words = self.words;
        changes.iter().for_each(|&(index, value)| words[index] = value);
        // SAFETY: the caller's promise.
        unsafe { self.invocation.direct(words) }
    }

    /// Records that a kernel runs unchecked. An empty name stands for all that have this reason.
    fn record_unchecked(&self, kernel: &str, why: &str) {
        self.checker.record_unchecked(self.process, kernel, &Refusal::new(why, false));
    }

    fn route(self) -> Code {
        use Role::*;
        if self.tracks_writes() {
            self.note_writes();
        }
        if let Some(code) = self.guard() {
            return code;
        }
        match (self.invocation.call.role(), self.invocation.call) {
            (Alloc | AllocPitch | AllocManaged | AllocHost | AllocAsync | AllocFromPool, _) => {
                let code = self.allocate();
                if code.is_ok() && self.tracks_writes() {
                    self.track();
                }
                code
            }
            (Free | FreeAsync, _) | (_, Call::cuMemFreeHost) => self.free(),
            (FreeHost | Unmap | CloseImport, _) => self.release(),
            (Launch | LaunchCooperative | LaunchEx, _) => self.launch(),
            (Instantiate | UpdateGraph, _) => self.define_graph(),
            (UpdateKernelNode, _) => self.update_node(),
            (LaunchGraph, _) => self.launch_graph(),
            (DestroyGraph, _) => self.destroy_graph(),
            (LoadImage, _) => self.load(),
            (Unload, _) => self.unload(),
            (_, Call::cuMemGetInfo_v2) => self.report_free_memory(),
            (_, Call::cuMemGetAddressRange_v2) => self.report_range(),
            (_, Call::cuStreamAttachMemAsync | Call::cuStreamAttachMemAsync_ptsz) => self.attach(),
            (_, Call::cuTensorMapEncodeTiled) => self.encode_tensor_map(),
            (_, Call::cuGraphNodeSetEnabled) => {
                repeats::forget_all();
                self.forward()
            }
            (_, Call::cuCtxGetLimit) => self.report_limit(),
            (_, call) if OLD_LAUNCHES.contains(&call) => self.launch_by_old_call(),
            (_, call) if maps_unseen_memory(call) => {
                self.checker.regions.lock().forget_gone();
                self.forward()
            }
            _ => self.copy(),
        }
    }
}

/// Whether a call can give the program memory that the hooks do not record, perhaps where a freed buffer was.
fn maps_unseen_memory(call: Call) -> bool {
    let starts = ["cuGraphics", "cuGraphAddMemAllocNode", "cuGraphAddNode"];
    starts.iter().any(|start| call.name().starts_with(start))
}

impl Checker {
    /// Makes a call. The quarantine is never why one runs out of memory.
    pub fn pass(&self, process: &Process, invocation: &Invocation, words: Words) -> Code {
        let call = CheckedCall { process, checker: self, invocation, words };
        let code = match call.route() {
            Code::OUT_OF_MEMORY if self.empty_quarantine() => call.route(),
            code => code,
        };
        let code = match code {
            Code::OUT_OF_MEMORY if self.give_up_shadows(process, "the program needed the memory") => call.route(),
            code => code,
        };
        self.probes.collect(process);
        code
    }

    /// Learns from what the hooks record, which is how the program sees things.
    pub fn observe(&self, process: &Process, event: &Event) {
        use culprit_journal::annotation::Annotation;
        let mailbox = process.mailbox();
        match event {
            Event::Allocated(allocation) => {
                state::disown(allocation.address..allocation.address.saturating_add(allocation.bytes));
                self.regions.lock().add(allocation, mailbox);
            }
            Event::PeerEnabled { device } => self.regions.lock().enable_peers(*device, mailbox),
            Event::Annotation(Annotation::BlockAllocated { address, bytes }) => {
                self.regions.lock().blocks.hand_out(*address, *bytes);
            }
            Event::Annotation(Annotation::BlockFreed { address }) => self.regions.lock().blocks.take_back(*address),
            Event::TextureCreated { handle, memory } => {
                let context = crate::driver::current_context();
                self.regions.lock().create_texture(context, *handle, *memory);
            }
            Event::TextureDestroyed { handle } => {
                let context = crate::driver::current_context();
                self.regions.lock().destroy_texture(context, *handle);
            }
            Event::Captured(launch) | Event::GraphKernel { launch, .. } => {
                self.regions.lock().note_captured(launch.words());
            }
            Event::HostEvent(
                HostEvent::CapturedMove(movement)
                | HostEvent::Step(Step::GraphNode { node: GraphNode { work: NodeWork::Move(movement), .. }, .. }),
            ) => self.regions.lock().note_captured(movement.sides().map(|(extent, _)| extent.start)),
            Event::ContextEnded { context, .. } => self.end_context(process, *context),
            _ => {}
        }
    }

    /// For a block of a pool that PyTorch keeps for graphs. Without `bytes`, it has been freed.
    pub fn note_private_block(&self, address: Address, bytes: Option<u64>) {
        let mut regions = self.regions.lock();
        match bytes {
            Some(bytes) => {
                regions.blocks.forget(address..address.saturating_add(bytes));
                regions.private_blocks.hand_out(address, bytes);
            }
            None => regions.private_blocks.take_back(address),
        }
    }

    pub fn has_private_block(&self, address: Address) -> bool {
        self.regions.lock().private_blocks.around(address).is_some()
    }

    /// Whether the driver knows this address only because it is being held back, or is padding or our own.
    pub fn hides(&self, address: Address) -> bool {
        state::is_own(address)
            || self.regions.lock().around(address).is_some_and(|(_, region)| region.died != 0 || address >= region.end)
    }

    /// Records what kernels have left behind in a context that has finished its work for good.
    pub fn inspect(&self, process: &Process, context: Handle) {
        self.probes.collect(process);
        self.guards.inspect(process, context);
        self.record_heap(process, context);
    }

    fn end_context(&self, process: &Process, context: Handle) {
        self.probes.end_context(process, context);
        self.guards.end_context(context);
        self.quarantine.end_context(context);
        self.kernels.end_context(context);
        self.graphs.end_context(context);
        self.states.end_context(context);
        self.regions.lock().end_context(context, process.mailbox());
    }
}
