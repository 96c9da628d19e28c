//! Follows every stream, and finds the pairs of operations on one buffer that nothing orders.

use super::races::{Actor, Deed, Judge};
use super::{NOW, Remarks};
use crate::Enquiry;
use crate::ledger::{Buffer, Origin};
use culprit_cuda_abi::launch::Stream;
use culprit_cuda_abi::types::{Address, Handle};
use culprit_journal::event::Memory;
use culprit_stream_order::{Clock, GraphNode, Lane, NodeWork, Stamp, Step, StreamOrder};
use std::collections::HashMap;
use std::rc::Rc;

/// Of a buffer's unfinished uses, only this many of the latest are compared with a new one.
const USES_KEPT: usize = 256;
const SUBJECT: &str = "races between streams";

#[derive(Default)]
pub struct Timeline {
    order: StreamOrder,
    /// By the buffer's number.
    uses: HashMap<u64, Vec<(Stamp, Rc<Actor>)>>,
    graphs: HashMap<Handle, Graph>,
    /// The work whose end the host could have learnt of without a CUDA call, by watching its own memory.
    signalled: Clock,
    judge: Judge,
    is_lost: bool,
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
    pub fn take(&mut self, enquiry: Enquiry, origin: &Origin, step: Step, remarks: &mut Remarks) {
        if enquiry.ledger.incomplete {
            self.give_up(remarks, "the records of some calls were lost".into());
        }
        if self.is_lost {
            return;
        }
        let mut act = |this: &mut Self, lane: Lane, origin: &Origin, deed| {
            this.act(enquiry, lane, Actor::new(origin.clone(), lane.stream, None, deed), remarks);
        };
        match step {
            Step::Kernel(lane) => {
                if let Some(work) = enquiry.last_launch(origin)
                    && let [node] = work.nodes()
                {
                    act(self, lane, &work.origin, Deed::Kernel(node.clone()));
                }
            }
            Step::Move { lane, movement, waits } => {
                act(self, lane, origin, Deed::Move(movement));
                if waits {
                    self.apply(&Step::StreamFinished(lane));
                }
            }
            Step::Free { lane, address } => act(self, lane, origin, Deed::Free(address)),
            // No correct program is blamed for relying on these, and the host may well be watching for a signal.
            Step::Signal(lane) => self.apply(&Step::StreamFinished(lane)),
            Step::Drained => {
                self.order.finish(&self.order.joined(|_| true));
                self.tidy();
            }

            Step::GraphCleared(graph) => self.graphs.entry(graph).or_default().clear(),
            Step::GraphNode { graph, node } => self.graphs.entry(graph).or_default().add(node),
            Step::NodeChanged { graph, node } => {
                self.graphs.entry(graph).or_default().blank(node);
                remarks.unchecked(format!("{SUBJECT} in some graph nodes"), "they were changed after instantiation");
            }
            Step::Graph { lane, graph } => self.launch_graph(enquiry, origin, lane, graph, remarks),
            Step::Unfollowable(call) => {
                self.give_up(remarks, format!("culprit cannot follow how `{}` orders work", call.name()));
            }
            step => self.apply(&step),
        }
    }

    fn give_up(&mut self, remarks: &mut Remarks, why: String) {
        if !self.is_lost {
            *self = Self { is_lost: true, ..Self::default() };
            remarks.unchecked(format!("later {SUBJECT}"), why);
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
        self.uses.retain(|_, uses| uses.iter().any(|(stamp, _)| !order.is_finished(*stamp)));
        if order.has_finished(&self.signalled) {
            self.signalled = Clock::default();
        }
        self.graphs.retain(|_, graph| !graph.nodes.is_empty() || !order.has_finished(&graph.last));
    }

    fn act(&mut self, enquiry: Enquiry, lane: Lane, actor: Actor, remarks: &mut Remarks) {
        let (stamp, clock, actor) = (self.order.push(lane), self.order.clock(lane), Rc::new(actor));
        let all = &enquiry.ledger.buffers;
        // A block of the program's own allocator counts as a buffer.
        let live = |address: Address| {
            all.live_at(address).and_then(|_| all.find(address, NOW)).filter(|it| it.freed.is_none())
        };
        let mut buffers: Vec<&Buffer> = actor.addresses().into_iter().filter_map(live).collect();
        buffers.sort_by_key(|buffer| buffer.number);
        buffers.dedup_by_key(|buffer| buffer.number);
        for buffer in &buffers {
            let uses = self.uses.entry(buffer.number).or_default();
            // Whatever would race with an earlier, identical use in this stream races with this one too.
            uses.retain(|(earlier, other)| {
                !self.order.is_finished(*earlier) && (earlier.track, other.identity) != (stamp.track, actor.identity)
            });
            for (earlier, other) in uses.iter().rev().filter(|(earlier, _)| !clock.covers(*earlier)) {
                self.judge.compare(enquiry, buffer, [other, &actor], self.signalled.covers(*earlier), remarks);
            }
            if uses.len() == USES_KEPT {
                uses.remove(0);
            }
            uses.push((stamp, actor.clone()));
        }
        if actor.node().is_some() && buffers.iter().any(|buffer| buffer.allocation.memory == Memory::Pinned) {
            self.signalled.join(&clock);
        }
    }

    fn launch_graph(&mut self, enquiry: Enquiry, origin: &Origin, lane: Lane, handle: Handle, remarks: &mut Remarks) {
        let (Some(mut graph), Some(work)) = (self.graphs.remove(&handle), enquiry.last_launch(origin)) else { return };
        let kernels = graph.nodes.iter().filter(|(node, _)| node.work == NodeWork::Kernel).count();
        // After an update, the program still names nodes by their first handles, and the ledger has both.
        let is_current = work.nodes().len() <= kernels;
        let mut start = self.order.clock(lane);
        start.join(&graph.last);
        let mut ends: Vec<Clock> = Vec::new();
        for (node, chain) in &graph.nodes {
            let branch = Lane { stream: Stream { handle, thread: chain + 1, ..lane.stream }, blocking: false };
            self.order.follow(branch, &start);
            node.after.iter().for_each(|earlier| self.order.follow(branch, &ends[*earlier as usize]));
            let deed = match &node.work {
                NodeWork::Kernel => enquiry
                    .ledger
                    .work
                    .graph_node(handle, node.handle)
                    .filter(|_| is_current)
                    .cloned()
                    .map(Deed::Kernel),
                NodeWork::Move(movement) => Some(Deed::Move(movement.clone())),
                _ => None,
            };
            if let Some(deed) = deed {
                self.act(enquiry, branch, Actor::new(work.origin.clone(), lane.stream, Some(handle), deed), remarks);
            }
            match node.work {
                NodeWork::Record(event) => self.order.apply(&Step::Record { lane: branch, event }),
                NodeWork::Await(event) => self.order.apply(&Step::Await { lane: branch, event }),
                NodeWork::Host => self.signalled.join(&self.order.clock(branch)),
                NodeWork::Opaque => return self.give_up(remarks, "a graph waits for a value or a semaphore".into()),
                _ => {}
            }
            ends.push(self.order.clock(branch));
        }
        graph.tails.iter().for_each(|tail| self.order.follow(lane, &ends[*tail as usize]));
        graph.last = self.order.clock(lane);
        self.graphs.insert(handle, graph);
    }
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
