//! The host's own accesses, for `--for race`: pinned and managed memory is closed to the host while unfinished work has
//! a claim on it.
//!
//! This only picks the accesses that are worth a look, and errs towards more. The supervisor judges them.

mod accesses;
mod claim;
mod edges;
mod gaps;
mod pinned;

use super::protection::{self, Client, Watched};
use super::streams;
use crate::invocation::Invocation;
use crate::process::Process;
use crate::record::hooks::unknown;
use accesses::Allowance;
use claim::{Claim, Kernel, Work};
use culprit_check_abi::{Check, Checks};
use culprit_cuda_abi::Role;
use culprit_cuda_abi::types::{Address, Handle};
use culprit_journal::event::{Event, Launch};
use culprit_journal::host_checks::{HostAccess, HostEvent, NamedVariable};
use culprit_os::signals::page_faults;
use culprit_os::sync::Mutex;
use culprit_stream_order::{Movement, NodeWork, Outline, Stamp, Step, StreamOrder, Usage, WorkQueue};
use edges::Edges;
use gaps::Gap;
pub use pinned::intercept;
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
    has_started: bool,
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

impl Claims {
    pub fn new(checks: Checks) -> Self {
        // valgrind cannot resume an instruction that has faulted.
        let is_on = checks.has(Check::Race) && !culprit_os::sanitizer::valgrind::is_running();
        Self { state: is_on.then(Mutex::default) }
    }

    /// Call this before the driver has started threads of its own, which block signals and never trap.
    pub fn start(&self) {
        let is_first = |state: &&Mutex<State>| !std::mem::replace(&mut state.lock().has_started, true);
        if let Some(state) = self.state.as_ref().filter(is_first) {
            protection::keep_catchable();
            page_faults::unblock();
            let is_blocked = page_faults::is_blocked_somewhere();
            state.lock().is_cautious |= is_blocked;
        }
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
