//! A graph that is launched after a buffer that one of its copies or fills uses has been freed.

use super::{Findings, NOW};
use crate::Diagnoser;
use crate::process_state::{Buffer, Origin};
use culprit_cuda_abi::Call;
use culprit_cuda_abi::types::{Address, Handle};
use culprit_journal::event::Memory;
use culprit_report::{Access, Finding, Kind};
use culprit_stream_order::{Extent, Movement, NodeWork, Step, Usage};
use std::collections::HashMap;

/// Past this all are forgotten, and the nodes that are made from them have no line.
const MOST_CAPTURED: usize = 65_536;

#[derive(Default)]
pub struct GraphCopies {
    /// The last call that put a copy or a fill into a graph, by where it writes and where it reads.
    captured: HashMap<[Option<Address>; 2], Origin>,
    /// By executable graph.
    graphs: HashMap<Handle, Vec<Use>>,
}

/// One side of a node's copy or fill.
#[derive(Clone)]
struct Use {
    node: Handle,
    added: Option<Origin>,
    is_fill: bool,
    extent: Extent,
    usage: Usage,
    buffer: Buffer,
}

fn starts(movement: &Movement) -> [Option<Address>; 2] {
    [movement.written, movement.read].map(|side| side.map(|extent| extent.start))
}

impl GraphCopies {
    pub fn capture(&mut self, movement: &Movement, origin: Origin) {
        if self.captured.len() == MOST_CAPTURED {
            self.captured.clear();
        }
        self.captured.insert(starts(movement), origin);
    }

    /// The call that put this into a graph.
    pub fn origin_of(&self, movement: &Movement) -> Option<&Origin> {
        self.captured.get(&starts(movement))
    }

    pub fn take(&mut self, diagnoser: Diagnoser, step: &Step) {
        match step {
            Step::GraphCleared(graph) => _ = self.graphs.remove(graph),
            Step::GraphNode { graph, node } if let NodeWork::Move(movement) = &node.work => {
                let (buffers, added) = (&diagnoser.state.buffers, self.origin_of(movement).cloned());
                let uses = movement.sides().filter_map(|(extent, usage)| {
                    let freed_since = || {
                        let time = added.as_ref()?.position;
                        buffers.find_segment(extent.start, time).filter(|buffer| buffer.was_live(time, time))
                    };
                    let buffer = buffers.live_at(extent.start).or_else(freed_since)?.clone();
                    // A graph frees a pool's memory itself, and a mapping may be replaced under it.
                    let is_fixed =
                        matches!(buffer.allocation.memory, Memory::Pinned | Memory::Managed | Memory::Device { .. });
                    let is_fill = movement.pattern.is_some();
                    is_fixed.then(|| Use { node: node.handle, added: added.clone(), is_fill, extent, usage, buffer })
                });
                self.graphs.entry(*graph).or_default().extend(uses);
            }
            Step::NodeChanged { graph, node } if let Some(uses) = self.graphs.get_mut(graph) => {
                // After an update, or for a child graph, the handle is none of those that were read.
                let is_known = uses.iter().any(|it| it.node == *node);
                uses.retain(|it| is_known && it.node != *node);
            }
            _ => {}
        }
    }

    pub fn launch(&mut self, diagnoser: Diagnoser, graph: Handle, launch: &Origin, findings: &mut Findings) {
        let buffers = &diagnoser.state.buffers;
        let Some(uses) = self.graphs.get_mut(&graph).filter(|_| !diagnoser.state.incomplete) else { return };
        for stale in uses.extract_if(.., |it| buffers.end_of(&it.buffer).is_some()) {
            let key = [stale.added.as_ref().unwrap_or(launch).stack_id(), stale.buffer.allocated.stack_id()];
            findings.raise(("freed copy", key), || Some((diagnoser.freed_graph_copy(&stale, launch), String::new())));
        }
    }
}

impl Diagnoser<'_> {
    fn freed_graph_copy(&self, stale: &Use, launch: &Origin) -> Finding {
        let buffer = self.state.buffers.again(&stale.buffer);
        let (name, what) = (self.name(buffer), if stale.is_fill { "memset" } else { "copy" });
        let (verb, operation) = if stale.usage == Usage::Read { ("reads", "read") } else { ("writes", "write") };
        let sort = if buffer.allocation.memory == Memory::Pinned { "pinned " } else { "" };
        let freed = buffer.freed.as_ref();
        let is_unregistered = freed.is_some_and(|freed| freed.call == Some(Call::cuMemHostUnregister));
        let how = if is_unregistered { "unregistered" } else { "freed" };
        let message = format!("a graph's {what} {verb} {sort}`{name}`, which has been {how}");
        let mut finding = Finding::new(Kind::UseAfterFree, message);
        finding.details.notes.extend(freed.map(|freed| format!("it was {how} {}", self.by(freed))));
        finding = finding
            .note(format!("the graph was launched after that, {}", self.by(launch)))
            .help("a graph keeps the address, and not the data: keep the buffer until the graph's last launch has finished")
            .help("or give the graph a new buffer first, by capturing again and calling cudaGraphExecUpdate");
        if let Some(other) = self.state.buffers.find(stale.extent.start, NOW).filter(|it| it.freed.is_none()) {
            let note = format!("its memory is now that of `{}`, which is right only by chance", self.name(other));
            finding = finding.note(note).warning();
        }
        finding.details.label = if stale.added.is_some() { "put in the graph here" } else { "launched here" }.into();
        finding.details.buffer = Some(self.describe_buffer(buffer));
        finding.details.access = Some(Access {
            operation: operation.into(),
            offset: Some(buffer.offset_of(stale.extent.start)),
            bytes: Some(stale.extent.end() - stale.extent.start),
            ..Access::default()
        });
        self.place_at(&mut finding, stale.added.as_ref().unwrap_or(launch));
        finding
    }
}
