//! Follows every stream, and finds the pairs of operations on one buffer that nothing orders.

use super::graph_copies::GraphCopies;
use super::host_race::{Deed, HostRaces};
use super::operation::{Action, Operation};
use super::race::RaceFinder;
use super::variables::Variables;
use super::{Findings, NOW};
use crate::Diagnoser;
use crate::process_state::{Buffer, Origin};
use culprit_cuda_abi::launch::Stream;
use culprit_cuda_abi::types::{Address, Handle};
use culprit_journal::event::Memory;
use culprit_journal::host_checks::HostAccess;
use culprit_stream_order::{Clock, GraphNode, NodeWork, Stamp, Step, StreamOrder, WorkQueue};
use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

/// Of a buffer's unfinished uses, only this many of the latest are compared with a new one.
const USES_KEPT: usize = 256;
const SUBJECT: &str = "races between streams";

#[derive(Default)]
pub struct Timeline {
    order: StreamOrder,
    /// By the buffer's number.
    uses: HashMap<u64, Vec<Use>>,
    /// The end and the number of each of an allocator's blocks that has some, by its start.
    blocks: BTreeMap<Address, (Address, u64)>,
    graphs: HashMap<Handle, Graph>,
    /// The work whose end the host could have learnt of without a CUDA call, by watching its own memory.
    signalled: Clock,
    races: RaceFinder,
    host: HostRaces,
    pub variables: Variables,
    is_lost: bool,
}

/// An operation, and its place in the order.
#[derive(Clone)]
pub struct Use {
    pub stamp: Stamp,
    /// What comes before it, and itself.
    pub clock: Rc<Clock>,
    pub operation: Rc<Operation>,
}

#[derive(Default)]
struct Graph {
    /// Each with its chain: a run of nodes that follow each other, as the work of a stream does.
    nodes: Vec<(GraphNode, u32)>,
    /// The last node of each chain.
    tails: Vec<u32>,
    /// The end of its last launch, which the next waits for.
    last: Clock,
}

impl Timeline {
    pub fn take(
        &mut self,
        diagnoser: Diagnoser,
        origin: &Origin,
        step: Step,
        copies: &GraphCopies,
        findings: &mut Findings,
    ) {
        if diagnoser.state.incomplete {
            self.give_up(findings, "the records of some calls were lost".into());
        }
        if self.is_lost {
            return;
        }
        let mut act = |this: &mut Self, queue: WorkQueue, origin: &Origin, action| {
            this.act(diagnoser, queue, Operation::new(origin.clone(), queue.stream, None, action), findings);
        };
        match step {
            Step::Kernel(queue) => {
                if let Some(work) = diagnoser.last_launch(origin)
                    && let [node] = work.nodes()
                {
                    act(self, queue, &work.origin, Action::Kernel(node.clone()));
                }
            }
            Step::Move { queue, movement, waits } => {
                act(self, queue, origin, Action::Move(movement));
                if waits {
                    self.apply(&Step::StreamFinished(queue));
                }
            }
            Step::Product(queue, product) => act(self, queue, origin, Action::Product(product)),
            Step::Free { queue, address } => act(self, queue, origin, Action::Free(address)),
            Step::Release(address) => self.judge_host(diagnoser, origin, Deed::Free(address), findings),
            // No correct program is blamed for relying on these, and the host may well be watching for a signal.
            Step::Signal(queue) => self.apply(&Step::StreamFinished(queue)),
            Step::Drained => {
                self.order.finish(&self.order.joined(|_| true));
                self.tidy();
            }

            Step::GraphCleared(graph) => self.graphs.entry(graph).or_default().clear(),
            Step::GraphNode { graph, node } => self.graphs.entry(graph).or_default().add(node),
            Step::NodeChanged { graph, node } => {
                self.graphs.entry(graph).or_default().blank(node);
                findings.unchecked(format!("{SUBJECT} in some graph nodes"), "they were changed after instantiation");
            }
            Step::Graph { queue, graph } => self.launch_graph(diagnoser, origin, queue, graph, copies, findings),
            Step::Unfollowable(call) => {
                self.give_up(findings, format!("culprit cannot follow how `{}` orders work", call.name()));
            }
            step => self.apply(&step),
        }
    }

    pub fn judge_host(&mut self, diagnoser: Diagnoser, origin: &Origin, deed: Deed, findings: &mut Findings) {
        let (Deed::Access(HostAccess { address, .. }) | Deed::Free(address)) = deed;
        let Some(buffer) = live(diagnoser, address).filter(|_| !diagnoser.state.incomplete) else { return };
        let uses = self.uses.get(&buffer.number).into_iter().flatten().rev();
        self.host.judge((diagnoser, &mut self.races, findings), (origin, deed), buffer, (uses, &self.order));
    }

    fn give_up(&mut self, findings: &mut Findings, why: String) {
        if !self.is_lost {
            *self = Self { is_lost: true, ..Self::default() };
            findings.unchecked(format!("later {SUBJECT}"), why);
        }
    }

    fn apply(&mut self, step: &Step) {
        self.order.apply(step);
        if matches!(step, Step::ContextFinished(_) | Step::StreamFinished(_) | Step::EventFinished(_)) {
            self.tidy();
        }
    }

    fn tidy(&mut self) {
        let order = &self.order;
        self.uses.retain(|_, uses| uses.iter().any(|it| !order.is_finished(it.stamp)));
        self.host.tidy(order);
        self.blocks.retain(|_, (_, number)| self.uses.contains_key(number));
        self.uses.shrink_to(2 * self.uses.len() + USES_KEPT);
        if order.has_finished(&self.signalled) {
            self.signalled = Clock::default();
        }
        self.graphs.retain(|_, graph| !graph.nodes.is_empty() || !order.has_finished(&graph.last));
    }

    fn act(&mut self, diagnoser: Diagnoser, queue: WorkQueue, operation: Operation, findings: &mut Findings) {
        let (stamp, clock) = (self.order.push(queue), Rc::new(self.order.clock(queue)));
        let new = Use { stamp, clock: clock.clone(), operation: Rc::new(operation.naming(&self.variables)) };
        let (operation, addresses) = (&new.operation, new.operation.addresses());
        let mut buffers: Vec<&Buffer> = addresses.iter().filter_map(|address| live(diagnoser, *address)).collect();
        let is_stray = matches!(operation.action, Action::Move(_)) && buffers.len() < addresses.len();
        buffers.sort_by_key(|buffer| buffer.number);
        buffers.dedup_by_key(|buffer| buffer.number);
        for buffer in &buffers {
            if buffer.is_block && !self.uses.contains_key(&buffer.number) {
                self.inherit(buffer, &clock);
            } else if buffer.allocation.memory == Memory::Variable && !self.uses.contains_key(&buffer.number) {
                self.adopt_strays(diagnoser, buffer, findings);
            }
            let uses = self.uses.entry(buffer.number).or_default();
            // Whatever would race with an earlier, identical use in this stream races with this one too.
            uses.retain(|earlier| {
                !self.order.is_finished(earlier.stamp)
                    && (earlier.stamp.track, earlier.operation.identity) != (stamp.track, operation.identity)
            });
            for earlier in uses.iter().rev().filter(|earlier| !clock.covers(earlier.stamp)) {
                let signalled = self.signalled.covers(earlier.stamp);
                self.races.compare(diagnoser, buffer, [&earlier.operation, operation], signalled, findings);
            }
            if uses.len() >= USES_KEPT {
                uses.remove(0);
            }
            uses.push(new.clone());
            if operation.is_free() {
                self.uses.remove(&buffer.number);
            }
        }
        if is_stray {
            self.variables.add_stray(&new, &self.order);
        }
        self.host.note(&new, &buffers);
        if operation.node().is_some() && buffers.iter().any(|buffer| buffer.allocation.memory == Memory::Pinned) {
            self.signalled.join(&clock);
        }
    }

    /// Gives a variable the copies that were made before it was known.
    fn adopt_strays(&mut self, diagnoser: Diagnoser, variable: &Buffer, findings: &mut Findings) {
        for (stray, rival) in self.variables.take_strays(variable) {
            if let Some(rival) = rival {
                let signalled = self.signalled.covers(rival.stamp);
                self.races.compare(diagnoser, variable, [&rival.operation, &stray.operation], signalled, findings);
            }
            self.uses.entry(variable.number).or_default().push(stray);
        }
    }

    /// Gives a new block the uses of the freed ones that were in its place, unless its first use is ordered after them.
    fn inherit(&mut self, block: &Buffer, first_use: &Clock) {
        let mut inherited = Vec::new();
        while let Some((&start, &(end, number))) = self.blocks.range(..block.end()).next_back()
            && end > block.start()
        {
            self.blocks.remove(&start);
            inherited.extend(self.uses.remove(&number).into_iter().flatten().filter(|it| !first_use.covers(it.stamp)));
        }
        inherited.truncate(USES_KEPT);
        self.blocks.insert(block.start(), (block.end(), block.number));
        self.uses.insert(block.number, inherited);
    }

    fn launch_graph(
        &mut self,
        diagnoser: Diagnoser,
        origin: &Origin,
        queue: WorkQueue,
        handle: Handle,
        copies: &GraphCopies,
        findings: &mut Findings,
    ) {
        let (Some(mut graph), Some(work)) = (self.graphs.remove(&handle), diagnoser.last_launch(origin)) else {
            return;
        };
        let kernels = graph.nodes.iter().filter(|(node, _)| node.work == NodeWork::Kernel).count();
        // After an update, the program still names nodes by their first handles, and the process state has both.
        let is_current = work.nodes().len() <= kernels;
        let mut start = self.order.clock(queue);
        start.join(&graph.last);
        let mut ends: Vec<Clock> = Vec::new();
        for (node, chain) in &graph.nodes {
            let branch = WorkQueue { stream: Stream { handle, thread: chain + 1, ..queue.stream }, blocking: false };
            self.order.follow(branch, &start);
            node.after.iter().for_each(|earlier| self.order.follow(branch, &ends[*earlier as usize]));
            let action = match &node.work {
                NodeWork::Kernel if is_current => {
                    diagnoser.state.work.graph_node(handle, node.handle).cloned().map(Action::Kernel)
                }
                NodeWork::Move(movement) => Some(Action::Move(movement.clone())),
                _ => None,
            };
            if let Some(action) = action {
                let added = if let Action::Move(movement) = &action { copies.origin_of(movement) } else { None };
                let operation = Operation::new(work.origin.clone(), queue.stream, Some(handle), action).added_by(added);
                self.act(diagnoser, branch, operation, findings);
            }
            match node.work {
                NodeWork::Record(event) => self.order.apply(&Step::Record { queue: branch, event }),
                NodeWork::Await(event) => self.order.apply(&Step::Await { queue: branch, event }),
                NodeWork::Host => {
                    let clock = self.order.clock(branch);
                    self.signalled.join(&clock);
                    self.host.note_unseen(&clock);
                }
                NodeWork::Opaque => {
                    return self.give_up(findings, "a graph waits for a value or a semaphore".into());
                }
                _ => {}
            }
            ends.push(self.order.clock(branch));
        }
        graph.tails.iter().for_each(|tail| self.order.follow(queue, &ends[*tail as usize]));
        graph.last = self.order.clock(queue);
        self.graphs.insert(handle, graph);
    }
}

/// A block of the program's own allocator counts as a buffer.
fn live(diagnoser: Diagnoser<'_>, address: Address) -> Option<&Buffer> {
    let all = &diagnoser.state.buffers;
    all.live_at(address).and_then(|_| all.find(address, NOW)).filter(|it| it.freed.is_none())
}

impl Graph {
    fn clear(&mut self) {
        self.nodes.clear();
        self.tails.clear();
    }

    fn add(&mut self, mut node: GraphNode) {
        let place = self.nodes.len() as u32;
        node.after.retain(|earlier| *earlier < place);
        let chain_ended_by = |earlier: &u32| {
            Some(self.nodes[*earlier as usize].1).filter(|chain| self.tails[*chain as usize] == *earlier)
        };
        let chain = node.after.iter().find_map(chain_ended_by).unwrap_or(self.tails.len() as u32);
        match self.tails.get_mut(chain as usize) {
            Some(tail) => *tail = place,
            None => self.tails.push(place),
        }
        self.nodes.push((node, chain));
    }

    /// Forgets what a node touches, or what they all do if it is none that touches anything itself.
    fn blank(&mut self, handle: Handle) {
        let touches = |node: &GraphNode| matches!(node.work, NodeWork::Kernel | NodeWork::Move(_));
        let is_known = self.nodes.iter().any(|(node, _)| node.handle == handle && touches(node));
        for (node, _) in self.nodes.iter_mut().filter(|(node, _)| touches(node) && (!is_known || node.handle == handle))
        {
            node.work = NodeWork::Move(Default::default());
        }
    }
}
