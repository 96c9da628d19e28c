//! The host's own accesses, for `--for race`: pinned and managed memory is closed to the host while unfinished work has
//! a claim on it.
//!
//! This only picks the accesses that are worth a look, and errs towards more. The supervisor judges them.

mod accesses;
mod claim;
mod edges;

use super::protection::{self, Client, Watched, pages_around, pages_within};
use super::streams::{self, Proceed};
use crate::invocation::Invocation;
use crate::process::Process;
use crate::record::hooks::unknown;
use accesses::Allowance;
use claim::{Claim, Kernel, Work};
use culprit_check_abi::{Check, Checks};
use culprit_cuda_abi::types::{Address, HOST_REGISTER_IO_MEMORY, HOST_REGISTER_READ_ONLY, Handle};
use culprit_cuda_abi::{Code, Role};
use culprit_journal::event::{Event, Launch};
use culprit_journal::host_checks::{HostAccess, HostEvent, NamedVariable};
use culprit_os::pages::own_mapping;
use culprit_os::signals::page_faults;
use culprit_os::sync::Mutex;
use culprit_stream_order::{Movement, NodeWork, Outline, Stamp, Step, StreamOrder, Usage, WorkQueue};
use edges::Edges;
use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

/// Past this, the oldest are forgotten.
const MOST_CLAIMS: usize = 512;

pub struct Claims {
    /// Absent unless the check is on.
    state: Option<Mutex<State>>,
}

#[derive(Default)]
struct State {
    order: StreamOrder,
    /// Oldest first.
    claims: Vec<Claim>,
    /// What each thread's last launch will claim, once the driver has taken it.
    launched: HashMap<u32, Wanted>,
    graphs: HashMap<Handle, Graph>,
    /// Graphs with host nodes. Those run unseen, on a thread that could not be let in.
    blind_until: Vec<Stamp>,
    /// A correct program might not survive a trap, so only the pages that it has no right to at all are closed.
    is_cautious: bool,
    is_lost: bool,
    allowance: Allowance,
    /// The latest first, each with its buffer.
    outlines: VecDeque<(Arc<Kernel>, Range<Address>, Outline)>,
    /// By kernel, the `__managed__` variables that it names.
    variables: HashMap<Handle, Vec<NamedVariable>>,
    /// These two are yet to be recorded.
    gaps: Vec<Gap>,
    rewritten: Vec<HostAccess>,
}

/// Each with an address in the buffer.
type Wanted = Vec<(Address, Work)>;

#[derive(Default)]
struct Graph {
    /// By node.
    kernels: HashMap<Handle, Wanted>,
    moves: HashMap<Handle, Wanted>,
    has_host_node: bool,
}

enum Gap {
    Neighbours,
    Kernels,
    Many,
    HostNode,
    Cautious,
    Edges,
}

impl Gap {
    fn words(&self) -> (&'static str, &'static str) {
        match self {
            Self::Neighbours => ("on some pages", "the host worked next to the GPU's bytes, so they were left open"),
            Self::Kernels => ("during some launches", "watching their buffers would have made the program slow"),
            Self::Many => ("during some work", "more than 512 copies and launches had not been waited for"),
            Self::HostNode => ("while a graph with a host node runs", "culprit cannot see when that node runs"),
            Self::Cautious => (
                "to a kernel's memory, or to a page that a copy uses only in part",
                "a thread blocks SIGSEGV, or a library such as MPI gives buffers to the system unseen",
            ),
            Self::Edges => (
                "at the ends of registered memory",
                "other data shares those pages, so only a rewritten source shows there",
            ),
        }
    }
}

impl Claims {
    /// Call this before the driver has started threads of its own.
    pub fn new(checks: Checks) -> Self {
        // valgrind cannot resume an instruction that has faulted.
        let is_on = checks.has(Check::Race) && !culprit_os::sanitizer::valgrind::is_running();
        let start = || {
            protection::keep_catchable();
            page_faults::unblock();
            Mutex::new(State { is_cautious: page_faults::is_blocked_somewhere(), ..State::default() })
        };
        Self { state: is_on.then(start) }
    }

    pub fn are_on(&self) -> bool {
        self.state.is_some()
    }

    /// Runs `work`, and then closes and opens what that calls for.
    fn change<T>(&self, process: &Process, work: impl FnOnce(&mut State) -> T) -> Option<T> {
        let mut state = self.state.as_ref()?.lock();
        let result = work(&mut state);
        let State { order, claims, blind_until, is_lost, rewritten, .. } = &mut *state;
        let ended = claims.extract_if(.., |claim| *is_lost || order.is_finished(claim.stamp));
        rewritten.extend(ended.filter_map(|claim| claim.edges.rewritten()));
        blind_until.retain(|stamp| !order.is_finished(*stamp));
        let counted = claims.iter().filter(|claim| claim.is_active && blind_until.is_empty());
        process.protection.want(Client::Claims, counted.flat_map(|claim| claim.limits.iter().cloned()).collect());
        let (gaps, rewritten) = (std::mem::take(&mut state.gaps), std::mem::take(&mut state.rewritten));
        drop(state);
        rewritten.into_iter().for_each(|access| process.note_host_event(HostEvent::Accessed(access)));
        for (when, why) in gaps.iter().map(Gap::words) {
            unknown::leave_out(process, format!("races with the host's accesses {when}"), why.into());
        }
        Some(result)
    }

    pub fn watch(&self, process: &Process, buffer: Watched) {
        if let Some(state) = &self.state {
            protection::keep_catchable();
            let has_direct_io = culprit_os::objects::has_direct_io();
            state.lock().is_cautious |= has_direct_io;
        }
        process.protection.watch(buffer);
    }

    /// Call this before the buffer is freed, since anything may get its pages next.
    pub fn unwatch(&self, process: &Process, start: Address) -> Option<Watched> {
        let buffer = process.protection.unwatch(start)?;
        self.change(process, |state| state.claims.retain(|claim| claim.buffer != buffer));
        Some(buffer)
    }

    /// Learns from what the hooks record.
    pub fn observe(&self, process: &Process, event: &Event) {
        let Some(state) = &self.state else { return };
        match event {
            Event::Launched { launch, .. } => {
                let (wanted, thread) = (of_launch(process, state, launch), culprit_os::threads::id());
                let launched = &mut state.lock().launched;
                _ = if wanted.is_empty() { launched.remove(&thread) } else { launched.insert(thread, wanted) };
            }
            Event::GraphKernel { graph, node, launch } => {
                let wanted = of_launch(process, state, launch);
                state.lock().graphs.entry(*graph).or_default().kernels.insert(*node, wanted);
            }
            Event::HostEvent(HostEvent::Variables { kernel, variables, .. }) => {
                let watched = variables.iter().filter(|it| process.protection.buffer_at(it.address).is_some());
                let watched = watched.cloned().collect();
                state.lock().variables.insert(*kernel, watched);
            }
            Event::GraphDefined { graph } | Event::GraphDestroyed { graph } => _ = state.lock().graphs.remove(graph),
            Event::ContextEnded { context, .. } => {
                process.protection.buffers_of(*context).into_iter().for_each(|start| _ = self.unwatch(process, start));
            }
            _ => {}
        }
    }

    pub fn take(&self, process: &Process, step: &Step) {
        let wanted = match step {
            _ if !self.are_on() => return,
            Step::Move { movement, waits: false, .. } => of_move(process, movement),
            Step::GraphNode { node, .. } if let NodeWork::Move(movement) = &node.work => of_move(process, movement),
            Step::Product(_, product) => {
                product.matrices.iter().map(|&(_, extent, usage)| (extent.start, Work::Bytes(extent, usage))).collect()
            }
            _ => Wanted::new(),
        };
        self.change(process, |state| state.take(process, step, wanted));
    }

    /// Whether a thread of the driver's may use a closed page as soon as this call has queued its work.
    pub fn would_block_driver(&self, process: &Process, invocation: &Invocation) -> bool {
        let Some(state) = self.state.as_ref().filter(|_| process.protection.is_in_use()) else { return false };
        let is_by_processor = |wanted: &Wanted| wanted.iter().any(|(_, work)| matches!(work, Work::ByProcessor(_)));
        match invocation.call.role() {
            Role::LaunchGraph => (state.lock().graphs.get(&invocation.executable()))
                .is_some_and(|graph| graph.has_host_node || graph.moves.values().any(is_by_processor)),
            _ => streams::movement(invocation).is_some_and(|movement| is_by_processor(&of_move(process, &movement))),
        }
    }
}

fn of_launch(process: &Process, state: &Mutex<State>, launch: &Launch) -> Wanted {
    let variables = state.lock().variables.get(&launch.kernel).cloned().unwrap_or_default();
    let starts = launch
        .words()
        .chain(variables.iter().map(|it| it.address))
        .filter_map(|word| Some(process.protection.buffer_at(word)?.bytes.start));
    let (starts, name): (Vec<Address>, _) = (starts.collect(), || process.kernels.name(launch.kernel));
    let kernel = (!starts.is_empty()).then(|| Arc::new(Kernel { name: name(), launch: launch.clone(), variables }));
    starts.into_iter().filter_map(|start| Some((start, Work::Kernel(kernel.clone()?)))).collect()
}

fn of_move(process: &Process, movement: &Movement) -> Wanted {
    let watched = movement.sides().filter(|(extent, _)| process.protection.buffer_at(extent.start).is_some());
    let work = |extent, usage| match streams::is_within_host(movement) {
        true => Work::ByProcessor(extent),
        false => Work::Bytes(extent, usage),
    };
    watched.map(|(extent, usage)| (extent.start, work(extent, usage))).collect()
}

impl State {
    fn take(&mut self, process: &Process, step: &Step, wanted: Wanted) {
        // Once the GPU may have written a source, a change in it is no longer sure to be the host's.
        match step {
            Step::Move { movement: Movement { written: Some(to), .. }, .. } => {
                self.forget_edges(|it| it.contains(&to.start))
            }
            Step::Move { movement: Movement { read: None, .. }, .. } | Step::Graph { .. } => {
                self.forget_edges(|_| true)
            }
            Step::CallbackEnded(_) => self.claims.iter_mut().for_each(|claim| claim.is_active = true),
            _ => {}
        }
        match *step {
            Step::Kernel(queue) => {
                let wanted = self.launched.remove(&culprit_os::threads::id()).unwrap_or_default();
                self.queue(process, queue, wanted);
            }
            Step::Move { queue, waits: true, .. } | Step::Signal(queue) => {
                self.order.apply(&Step::StreamFinished(queue))
            }
            Step::Move { queue, .. } | Step::Product(queue, _) | Step::Free { queue, .. } => {
                self.queue(process, queue, wanted);
            }
            Step::Drained => self.order.finish(&self.order.joined(|_| true)),
            Step::GraphNode { graph, ref node } => {
                let graph = self.graphs.entry(graph).or_default();
                graph.has_host_node |= node.work == NodeWork::Host;
                graph.moves.extend((!wanted.is_empty()).then_some((node.handle, wanted)));
            }
            Step::Graph { queue, graph } => {
                let Some(graph) = self.graphs.get(&graph) else { return self.order.apply(&Step::Pass(queue)) };
                let wanted = graph.kernels.values().chain(graph.moves.values()).flatten().cloned().collect();
                let (is_blind, stamp) = (graph.has_host_node, self.queue(process, queue, wanted));
                if is_blind {
                    self.blind_until.retain(|earlier| earlier.track != stamp.track);
                    self.blind_until.push(stamp);
                    self.forget_edges(|_| true);
                    self.gaps.extend((!self.claims.is_empty()).then_some(Gap::HostNode));
                }
            }
            Step::Unfollowable(_) => self.is_lost = true,
            _ => self.order.apply(step),
        }
    }

    fn forget_edges(&mut self, is_written: impl Fn(&Range<Address>) -> bool) {
        self.claims.iter_mut().filter(|it| is_written(&it.buffer.bytes)).for_each(|it| it.edges = Edges::default());
    }

    fn queue(&mut self, process: &Process, queue: WorkQueue, wanted: Wanted) -> Stamp {
        let stamp = self.order.push(queue);
        for (address, work) in wanted {
            let Some(buffer) = process.protection.buffer_at(address) else { continue };
            let Watched { bytes, pages, .. } = &buffer;
            self.gaps.extend((bytes.start < pages.start || bytes.end > pages.end).then_some(Gap::Edges));
            self.gaps.extend(self.is_cautious.then_some(Gap::Cautious));
            // A change is reported before the new work is, which it could be taken to race with.
            for earlier in self.claims.iter_mut().filter(|it| it.buffer == buffer && it.work.may_meet(&work)) {
                self.rewritten.extend(earlier.edges.rewritten().inspect(|_| earlier.edges = Edges::default()));
            }
            self.allowance.earn();
            let is_kernel = |work: &Work| matches!(work, Work::Kernel(_));
            let is_closed = || self.claims.iter().any(|it| it.buffer == buffer && is_kernel(&it.work));
            let is_affordable = !is_kernel(&work) || is_closed() || self.allowance.spend_on_closing(bytes);
            // Whatever would race with an earlier, identical claim in this stream races with this one too.
            self.claims.retain(|it| it.stamp.track != stamp.track || it.buffer != buffer || it.work != work);
            if !work.only_reads() {
                self.forget_edges(|it| it == bytes);
            }
            if !is_affordable {
                self.gaps.push(Gap::Kernels);
                continue;
            } else if self.claims.len() == MOST_CLAIMS {
                self.claims.remove(0);
                self.gaps.push(Gap::Many);
            }
            let place = (stamp, self.order.clock(queue), process.recorder.position());
            let mut claim = Claim::new(buffer, work, place, self.is_cautious);
            let is_settled = !self.order.has_callbacks()
                && self.blind_until.is_empty()
                && self.claims.iter().all(|it| it.buffer != claim.buffer || it.work.only_reads());
            if let (Work::Bytes(source, Usage::Read), true) = (&claim.work, is_settled) {
                claim.edges = Edges::of(source.start..source.start + source.width, &claim.buffer.pages);
            }
            self.claims.push(claim);
        }
        stamp
    }
}

fn closable_of_registered(bytes: &Range<Address>) -> Range<Address> {
    // If the function returned too early, the thread would have no stack on which to take the signal.
    if culprit_os::threads::stack().contains(&bytes.start) {
        return bytes.end..bytes.end;
    }
    own_mapping(bytes).unwrap_or_else(|| pages_within(bytes))
}

/// Follows the pinned memory that the program has.
pub fn intercept(process: &Process, invocation: &Invocation, proceed: Proceed) -> Code {
    let (claims, [first, bytes, flags, ..]) = (&process.claims, invocation.words);
    let watch = |start: Address, pages: fn(&Range<Address>) -> Range<Address>| {
        let bytes = start..start.saturating_add(bytes);
        claims.watch(process, Watched { pages: pages(&bytes), bytes, context: crate::driver::current_context() });
    };
    let freed = (invocation.call.role() == Role::FreeHost && !process.managed.holds(first))
        .then(|| claims.unwatch(process, first));
    let code = proceed(invocation);
    match invocation.call.role() {
        _ if !code.is_ok() => freed.flatten().into_iter().for_each(|buffer| claims.watch(process, buffer)),
        Role::AllocHost if bytes != 0 && claims.are_on() => watch(invocation.output(), pages_around),
        // Pages that were not open to begin with could not be put back as they were.
        Role::RegisterHost
            if claims.are_on() && flags as u32 & (HOST_REGISTER_IO_MEMORY | HOST_REGISTER_READ_ONLY) == 0 =>
        {
            watch(first, closable_of_registered);
        }
        _ => {}
    }
    code
}
