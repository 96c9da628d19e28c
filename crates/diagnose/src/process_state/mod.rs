//! What one process has allocated, launched and finished. Every part is bounded, however long the process runs.

mod blocks;
mod copies;
mod log;
mod memory;
mod resources;
mod work;

use crate::annotations::Annotations;
use culprit_cuda_abi::types::{Ordinal, STREAM_LEGACY};
use culprit_cuda_abi::{Call, Code, Role};
use culprit_journal::STACK_SLOTS;
use culprit_journal::annotation::{Annotation, PythonFrame};
use culprit_journal::coverage::Note;
use culprit_journal::event::*;
pub use log::Effect;
pub use memory::{Buffer, Buffers};
use std::collections::{BTreeMap, HashSet, VecDeque};
use std::rc::Rc;
pub use work::{Kernel, Node, Queued, Task, Work};

/// How many calls other than launches are kept, for a host crash's "recent activity".
const RECENT_CALLS: usize = 32;

/// A host stack, with the objects that were loaded when it was taken.
#[derive(Debug)]
pub struct Stack {
    pub id: StackId,
    pub frames: Vec<u64>,
    pub objects: Rc<[Object]>,
    /// Innermost first.
    pub python: Vec<Rc<PythonFrame>>,
}

impl Stack {
    pub(crate) fn new(id: StackId, frames: Vec<u64>, python: &[PythonFrame], objects: Rc<[Object]>) -> Self {
        Self { id, frames, objects, python: python.iter().cloned().map(Rc::new).collect() }
    }
}

/// The latest stack in each of the journal's slots.
pub(crate) struct Stacks(pub Vec<Option<Rc<Stack>>>);

impl Default for Stacks {
    fn default() -> Self {
        Self(vec![None; STACK_SLOTS])
    }
}

/// Appends to a queue that holds at most `most` items, and gives the oldest if that had to go.
pub(crate) fn push_bounded<T>(queue: &mut VecDeque<T>, most: usize, item: T) -> Option<T> {
    let oldest = if queue.len() == most { queue.pop_front() } else { None };
    queue.push_back(item);
    oldest
}

/// Who made a call, and when.
#[derive(Clone, Debug)]
pub struct Origin {
    pub position: Position,
    pub call: Option<Call>,
    pub thread: u32,
    pub stack: Option<Rc<Stack>>,
    /// Only in a process that has PyTorch.
    pub scope: Option<Rc<crate::frameworks::torch::scopes::Scope>>,
}

impl Origin {
    pub(crate) fn stack_id(&self) -> StackId {
        self.stack.as_ref().map(|stack| stack.id).unwrap_or_default()
    }
}

/// A failure, to be diagnosed before the process state moves on.
pub struct FailedCall {
    pub(crate) origin: Origin,
    pub(crate) failure: Failure,
}

impl FailedCall {
    /// Equal for repeats of one failure.
    pub fn identity(&self) -> (StackId, Option<Call>, Option<Code>) {
        (self.origin.stack_id(), self.origin.call, self.failure.code)
    }
}

/// What the process has used at any time, of the things that limit the checks.
#[derive(Clone, Copy, Default)]
pub struct Seen {
    /// A custom allocator's.
    pub blocks: bool,
    pub graphs: bool,
    /// Managed or pinned.
    pub host_memory: bool,
    pub device_copies: bool,
    pub most_threads: u64,
    pub largest_block: u64,
    /// Any but the legacy default stream.
    pub streams: bool,
}

impl Seen {
    fn note(&mut self, event: &Event) {
        match event {
            Event::Annotation(Annotation::BlockAllocated { .. }) => self.blocks = true,
            Event::GraphLaunched { .. } => self.graphs = true,
            Event::Allocated(it) => self.host_memory |= matches!(it.memory, Memory::Managed | Memory::Pinned),
            Event::Copied(it) => {
                let may_be_on_device = |end: Option<Region>| end.is_some_and(|end| end.declared != Some(Side::Host));
                self.device_copies |= may_be_on_device(it.source) && may_be_on_device(it.destination);
            }
            Event::Launched { launch, queue } => {
                let [blocks, threads] = [launch.shape.grid, launch.shape.block]
                    .map(|it| it.map(u64::from).into_iter().fold(1, u64::saturating_mul));
                self.most_threads = self.most_threads.max(blocks.saturating_mul(threads));
                self.largest_block = self.largest_block.max(threads);
                self.streams |= queue.stream.handle != STREAM_LEGACY;
            }
            _ => {}
        }
    }
}

#[derive(Default)]
pub struct ProcessState {
    /// Absent until `cuInit` has succeeded.
    pub session: Option<Session>,
    /// Records were lost, so an absence proves nothing.
    pub incomplete: bool,
    /// The program exited with work still running on the GPU.
    pub abandoned: bool,
    /// What the last record observed, until it is taken to be judged.
    pub host_finding: Option<crate::HostFinding>,
    /// What the checks have noted, until it is taken.
    pub notes: Vec<(Origin, Note)>,
    pub seen: Seen,
    /// Since the last array scan.
    pub has_new_arrays: bool,
    pub(crate) resources: resources::Resources,
    /// The kernel whose instrumented kernel each thread is having compiled.
    pub compiling: BTreeMap<u32, String>,
    pub(crate) buffers: Buffers,
    pub(crate) work: Work,
    pub(crate) log: log::Log,
    pub(crate) objects: Rc<[Object]>,
    pub(crate) stacks: Stacks,
    pub(crate) annotations: Annotations,
    /// Devices that can reach another device's memory.
    pub(crate) peers: HashSet<Ordinal>,
    /// With the bytes that each moved, if any.
    pub(crate) recent_calls: VecDeque<(Origin, Option<u64>)>,
    pub(crate) failed_allocation: Option<Origin>,
    /// The first line that the driver printed for a failed assert.
    pub(crate) assertion: Option<String>,
    /// The first call that met a sticky error.
    pub(crate) surfaced: Option<(Origin, Code)>,
    /// A sticky error that was found before any call met it.
    noticed: Option<Code>,
    pub(crate) copies: copies::Copies,
    /// The parent that forked this process, as it was when it started CUDA.
    pub(crate) forked: Option<HostThread>,
    /// A call has been refused during a capture. The capture's later calls only echo that.
    has_spoilt_capture: bool,
    pub(crate) threads: Vec<HostThread>,
    pub(crate) pauses: Vec<crate::Pause>,
}

impl ProcessState {
    pub fn apply(&mut self, position: Position, record: Record) -> Option<FailedCall> {
        let stack = self.stacks.0[record.stack.slot()].clone().filter(|stack| stack.id == record.stack);
        let scope = stack.as_ref().and_then(|_| self.annotations.scopes.of(record.thread));
        let is_backward = scope.as_ref().is_some_and(|scope| scope.is_backward || scope.forward.is_some());
        let stack = stack.map(|stack| self.annotations.delegation.complete(stack, record.thread, is_backward));
        let origin = Origin { position, call: record.call, thread: record.thread, stack, scope };
        if matches!(
            record.event,
            Event::Launched { .. } | Event::Captured(_) | Event::GraphLaunched { .. } | Event::Copied(_)
        ) {
            self.annotations.scopes.note_work(&origin);
        }
        self.log.note(&origin, &record.event);
        self.seen.note(&record.event);
        match record.event {
            Event::Objects(objects) => self.objects = objects.into(),
            Event::Stack(id, frames) => {
                self.stacks.0[id.slot()] = Some(Rc::new(Stack::new(id, frames, &[], self.objects.clone())));
            }
            Event::Started(session) => self.session = Some(session),
            Event::PeerEnabled { device } => _ = self.peers.insert(device),
            Event::ModuleLoaded { .. } => self.remember(origin, None),
            Event::Copied(transfer) => {
                transfer.destination.into_iter().for_each(|to| self.copies.add(to, origin.clone(), &self.buffers));
                self.remember(origin, Some(transfer.bytes));
            }
            Event::Uploaded { address, bytes } => self.copies.add_upload(position, address, bytes),
            Event::Forked(parent) => self.forked = Some(parent),
            Event::Threads(threads) => self.threads = threads,
            Event::Paused { launch, number, after } => self.pause(launch, number, after, origin),
            Event::Asserted(line) => self.assertion = Some(line),
            Event::HostEvent(event) => self.host_finding = Some(crate::HostFinding(origin, event)),
            Event::Checked(Note::Compiling(Some(kernel))) => _ = self.compiling.insert(origin.thread, kernel),
            Event::Checked(Note::Compiling(None)) => _ = self.compiling.remove(&origin.thread),
            Event::Checked(note) => self.notes.push((origin, note)),
            Event::Log(_) => {}
            Event::Abandoned => self.abandoned = true,
            Event::Annotation(annotation) => self.apply_annotation(annotation, origin),

            Event::Allocated(allocation) => {
                self.remember(origin.clone(), Some(allocation.bytes));
                self.has_new_arrays |= !self.annotations.labels.is_in_call(origin.thread);
                let scratch = self.annotations.labels.scratch(origin.thread, &allocation);
                self.buffers.allocate(allocation, origin);
                if let Some(address) = scratch {
                    self.buffers.mark_internal(address, "a call's arguments".into());
                }
            }
            Event::LimitSet { limit, value } => self.resources.set_limit(limit, value),
            Event::TextureCreated { handle, memory } => self.resources.create_texture(handle, memory, origin),
            Event::TextureDestroyed { handle } => self.resources.destroy_texture(handle, origin),
            Event::Mirrored(mirror) => self.resources.note_mirror(mirror, position),
            Event::Freed { address, bytes, since, stream } => {
                self.buffers.free(address, bytes, since, &origin, stream);
                self.remember(origin, None);
            }
            Event::ContextEnded { context, since } => {
                self.buffers.end_context(context, since, &origin);
                self.work.finish(Scope::Context(context), since);
                self.remember(origin, None);
            }

            Event::Kernel(kernel) => self.work.define_kernel(kernel),
            Event::Launched { launch, queue } => {
                let mut node = self.work.node(launch, origin.clone());
                self.annotations.labels.apply(&mut node, origin.thread);
                self.buffers.learn_types(&node);
                self.work.launch(node, origin, queue);
            }
            Event::MarkerLost(marker) => self.work.forget_marker(marker),
            Event::Captured(launch) => self.work.capture(&launch, origin),
            Event::GraphDefined { graph } | Event::GraphDestroyed { graph } => self.work.forget_graph(graph),
            Event::GraphKernel { graph, node: handle, launch } => {
                let node = self.work.node(launch, origin);
                self.buffers.learn_types(&node);
                self.work.set_graph_node(graph, handle, node);
            }
            Event::GraphLaunched { graph, queue } => self.work.launch_graph(graph, origin, queue),
            Event::EventRecorded { event, stream, since } => self.work.record_event(event, stream, since),
            Event::Waited { scope, since } => {
                self.work.finish(scope, since);
                self.remember(origin, None);
            }

            Event::Faulted { code, refused } => {
                if refused {
                    self.work.withdraw(&origin);
                }
                self.surfaced.get_or_insert((origin, code));
            }
            Event::Noticed(code) => self.noticed = Some(code),
            Event::Failed(failure) => return self.fail(origin, *failure),
        }
        None
    }

    fn fail(&mut self, origin: Origin, failure: Failure) -> Option<FailedCall> {
        if origin.call.is_some_and(|call| call.role().launches()) {
            self.work.withdraw(&origin);
        }
        if matches!(failure.detail, Detail::Allocation { .. }) {
            self.failed_allocation = Some(origin.clone());
        }
        // Whatever fails after a fault is its echo.
        self.has_spoilt_capture |= failure.code == Some(Code::CAPTURE_UNSUPPORTED);
        let is_echo = self.has_spoilt_capture && failure.code == Some(Code::CAPTURE_INVALIDATED);
        (self.surfaced.is_none() && !is_echo).then_some(FailedCall { origin, failure })
    }

    fn remember(&mut self, origin: Origin, bytes: Option<u64>) {
        if origin.call.is_some_and(|call| call.role() != Role::GetVariable) {
            push_bounded(&mut self.recent_calls, RECENT_CALLS, (origin, bytes));
        }
    }

    /// The sticky error that the program met, if it has met one.
    pub fn sticky_error(&self) -> Option<Code> {
        self.surfaced.as_ref().map(|(_, code)| *code).or(self.noticed)
    }

    /// Whether the driver should write a core dump for the sticky error. Only a kernel's own fault makes one.
    pub(crate) fn expects_dump(&self) -> bool {
        self.session.as_ref().is_some_and(|session| session.no_dump.is_none())
            && self.sticky_error().is_none_or(|code| !code.is_hardware() && code != Code::LAUNCH_TIMEOUT)
    }

    /// The text of a file that the program has given, such as a kernel's source string.
    pub fn annotated_source(&self, path: &str) -> Option<Rc<str>> {
        self.annotations.source(path)
    }

    /// The markers that follow the launches still remembered.
    pub fn markers(&self) -> impl Iterator<Item = u32> {
        self.work.queued().map(|work| work.queue.marker).filter(|marker| *marker != 0)
    }

    /// Where the program's own buffers are.
    pub fn live_ranges(&self) -> impl Iterator<Item = std::ops::Range<u64>> {
        self.buffers.live().map(|buffer| buffer.start()..buffer.end())
    }

    pub fn device(&self, ordinal: Ordinal) -> Option<&Device> {
        self.session.as_ref()?.devices.get(usize::try_from(ordinal).ok()?)
    }

    /// Of the program and its libraries.
    pub fn object_paths(&self) -> impl Iterator<Item = &str> {
        self.objects.iter().filter_map(|object| str::from_utf8(&object.path).ok())
    }

    /// The device that the process last used, or else its first.
    pub fn main_device(&self) -> Option<&Device> {
        self.device(self.work.queued().next_back().map_or(0, |work| work.queue.device))
    }
}
