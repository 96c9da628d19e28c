//! When a device without `concurrentManagedAccess` owns managed memory, as the CUDA Programming Guide has it.
//!
//! What counts is logical activity: a kernel owns all the memory that is visible to its stream from its launch until
//! the host has made a call that guarantees that it has finished, whether or not it uses that memory.

use culprit_cuda_abi::launch::Stream;
use culprit_cuda_abi::types::Handle;
use culprit_journal::event::Position;
use culprit_journal::host_checks::{Attachment, LaunchMark};
use culprit_stream_order::{Clock, NodeWork, Stamp, Step, StreamOrder, WorkQueue};
use std::collections::HashMap;

#[derive(Default)]
pub struct Activity {
    order: StreamOrder,
    /// Oldest first.
    runs: Vec<Run>,
    /// What matters of each executable graph's nodes.
    graphs: HashMap<Handle, Vec<NodeWork>>,
    /// Graphs with host nodes. When those run cannot be seen, and they may use managed memory.
    blind_until: Vec<Stamp>,
    lost: bool,
}

/// Unsynchronised launches that follow each other in one stream.
pub struct Run {
    stream: Stream,
    /// What comes before the first.
    clock: Clock,
    first: Stamp,
    last: Stamp,
    /// A launch does not count until the host callbacks before it have returned.
    active: bool,
    /// An attachment has changed since, so later launches may own other buffers.
    sealed: bool,
    pub launch: LaunchMark,
}

/// A buffer's attachment, which changes in stream order.
pub struct Association {
    /// What it was allocated with, and goes back to when its stream is destroyed.
    default: Attachment,
    pub now: Attachment,
    change: Option<Change>,
}

struct Change {
    before: Attachment,
    /// The work that must finish for it to take effect.
    after: Clock,
    made: Position,
}

impl Association {
    pub fn new(default: Attachment) -> Self {
        Self { default, now: default, change: None }
    }
}

pub fn is_visible(attachment: Attachment, stream: Stream) -> bool {
    attachment == Attachment::Global || attachment == Attachment::Stream(stream)
}

impl Activity {
    /// `mark` is the present, for the calling thread. Gives what can no longer be checked, and why.
    pub fn take(&mut self, step: &Step, mark: LaunchMark) -> Option<(&'static str, String)> {
        let mut gap = None;
        match *step {
            Step::Kernel(queue) => self.launch(queue, mark),
            Step::Move { queue, waits: true, .. } => self.order.apply(&Step::StreamFinished(queue)),
            Step::Move { queue, .. } | Step::Free { queue, .. } => self.order.apply(&Step::Pass(queue)),
            Step::GraphCleared(graph) => _ = self.graphs.remove(&graph),
            Step::GraphNode { graph, ref node } => {
                let known = self.graphs.entry(graph).or_default();
                if !matches!(node.work, NodeWork::Move(_)) && !known.contains(&node.work) {
                    known.push(node.work.clone());
                }
            }
            Step::Graph { queue, graph } => gap = self.launch_graph(queue, graph, mark),
            Step::Unfollowable(call) if !self.lost => {
                self.lost = true;
                let why = format!("culprit cannot follow how `{}` orders work", call.name());
                gap = Some(("later host accesses to managed memory", why));
            }
            _ => self.order.apply(step),
        }
        let order = &self.order;
        self.runs.retain(|run| !order.is_finished(run.last));
        self.runs.iter_mut().for_each(|run| run.active = run.active || !order.is_behind_callback(&run.clock));
        self.blind_until.retain(|stamp| !order.is_finished(*stamp));
        gap
    }

    fn launch(&mut self, queue: WorkQueue, launch: LaunchMark) {
        let stamp = self.order.push(queue);
        let previous = Stamp { tick: stamp.tick - 1, ..stamp };
        match self.runs.iter_mut().rfind(|run| run.last == previous) {
            Some(run) if !run.sealed && !self.order.has_callbacks() => (run.last, run.launch) = (stamp, launch),
            _ => {
                let (stream, clock) = (queue.stream, self.order.clock(queue));
                self.runs.push(Run { stream, clock, first: stamp, last: stamp, active: false, sealed: false, launch });
            }
        }
    }

    /// A graph counts as one kernel, between all its waits and all its events.
    fn launch_graph(&mut self, queue: WorkQueue, graph: Handle, mark: LaunchMark) -> Option<(&'static str, String)> {
        let nodes = self.graphs.get(&graph).cloned().unwrap_or_default();
        self.order.apply(&Step::Pass(queue));
        for node in &nodes {
            if let NodeWork::Await(event) = *node {
                self.order.apply(&Step::Await { queue, event });
            }
        }
        if nodes.contains(&NodeWork::Kernel) {
            self.launch(queue, mark);
        }
        let is_blind = nodes.contains(&NodeWork::Host);
        if is_blind {
            let stamp = self.order.push(queue);
            self.blind_until.retain(|earlier| earlier.track != stamp.track);
            self.blind_until.push(stamp);
        }
        for node in &nodes {
            if let NodeWork::Record(event) = *node {
                self.order.apply(&Step::Record { queue, event });
            }
        }
        let why = "a host node may use managed memory, and culprit cannot see when it runs";
        is_blind.then(|| ("host accesses to managed memory while a graph with a host node runs", why.into()))
    }

    pub fn attach(&mut self, association: &mut Association, queue: WorkQueue, to: Attachment, now: Position) {
        association.change = Some(Change { before: association.now, after: self.order.clock(queue), made: now });
        association.now = to;
        self.runs.iter_mut().for_each(|run| run.sealed = true);
    }

    /// Call this before taking the step that destroys `stream`.
    pub fn detach(&mut self, association: &mut Association, stream: Stream, now: Position) {
        if association.now == Attachment::Stream(stream) {
            self.attach(association, WorkQueue { stream, blocking: false }, association.default, now);
        }
    }

    /// The latest launch that keeps the host from a buffer, with the attachment by which it does.
    pub fn owner(&self, association: &Association) -> Option<(&Run, Attachment)> {
        if self.lost || !self.blind_until.is_empty() {
            return None;
        }
        let change = association.change.as_ref().filter(|change| !self.order.has_finished(&change.after));
        let attachment = |run: &Run| {
            let seen = |attachment| is_visible(attachment, run.stream).then_some(attachment);
            let Some(change) = change else { return seen(association.now) };
            let last_before = Stamp { tick: change.after.tick(run.last.track).min(run.last.tick), ..run.last };
            let precedes = last_before.tick >= run.first.tick && !self.order.is_finished(last_before);
            // A launch that is not ordered with the change must own the buffer either way.
            let follows = run.launch.before > change.made || seen(change.before).is_some();
            seen(association.now).filter(|_| follows).or(seen(change.before).filter(|_| precedes))
        };
        let owners = self.runs.iter().filter(|run| run.active).filter_map(|run| Some((run, attachment(run)?)));
        owners.max_by_key(|(run, _)| run.launch.before)
    }
}
