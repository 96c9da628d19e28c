//! A CUDA graph that is replayed after one of the tensors that it was captured with has been freed.

use crate::Diagnoser;
use crate::library::PYTORCH;
use crate::process_state::{Buffer, Node, Origin};
use culprit_cuda_abi::types::{Address, Handle};
use culprit_report::{Finding, Kind};
use std::collections::HashMap;

/// By graph.
#[derive(Default)]
pub struct GraphInputs(HashMap<Handle, Inputs>);

#[derive(Default)]
struct Inputs {
    /// By node, until the graph's first launch, when its nodes are known.
    addresses: Vec<(Handle, Address)>,
    /// Each with the first node that uses it.
    blocks: Vec<(Node, Buffer)>,
}

impl GraphInputs {
    pub fn define(&mut self, graph: Handle, addresses: Vec<(Handle, Address)>) {
        match addresses.is_empty() {
            true => self.0.remove(&graph),
            false => self.0.insert(graph, Inputs { addresses, blocks: Vec::new() }),
        };
    }

    /// The blocks that have been freed since the graph's last launch.
    pub fn take_freed(&mut self, diagnoser: Diagnoser, graph: Handle) -> Vec<(Node, Buffer)> {
        let (Some(inputs), buffers) = (self.0.get_mut(&graph), &diagnoser.state.buffers) else { return Vec::new() };
        if !inputs.addresses.is_empty() {
            let block = |(node, address)| {
                let node = diagnoser.state.work.graph_node(graph, node).filter(|node| node.origin.stack.is_some())?;
                let (block, time) = (buffers.find(address, node.origin.position)?, node.origin.position);
                // Other allocators free a graph's blocks while it is captured, and PyTorch keeps those in a private pool.
                let is_pytorchs = || diagnoser.trace(&block.allocated).library.as_deref() == Some(PYTORCH);
                (block.is_block && block.was_live(time, time) && is_pytorchs()).then(|| (node.clone(), block.clone()))
            };
            inputs.blocks = inputs.addresses.drain(..).filter_map(block).collect();
            inputs.blocks.sort_by_key(|(node, block)| (block.number, node.origin.position));
            inputs.blocks.dedup_by_key(|(_, block)| block.number);
        }
        // Where the memory has gone back to CUDA, the kernel's own checks find that.
        let freed = inputs.blocks.extract_if(.., |(_, block)| buffers.end_of(block).is_some());
        freed.filter(|(_, block)| buffers.segment_of(block).is_some_and(|segment| segment.freed.is_none())).collect()
    }
}

impl Diagnoser<'_> {
    pub(crate) fn freed_graph_input(&self, replay: &Origin, node: &Node, block: &Buffer) -> Finding {
        let block = self.state.buffers.again(block);
        let mut described = self.describe_buffer(block);
        // It was freed when its variable was given another tensor.
        let variable = described.freed.as_ref().and_then(|site| crate::source::python_target(site.source.as_ref()?));
        if let Some(variable) = variable.filter(|_| block.views.is_empty()) {
            described.name = variable.to_owned();
        }
        let name = &described.name;
        let at = |site: Option<culprit_report::Site>| site.map(|site| format!(" {}", site.at())).unwrap_or_default();
        let user = self.operator_name(&node.origin).unwrap_or_else(|| node.kernel.short_name());
        let mut finding = Finding::new(Kind::UseAfterFree, format!("a CUDA graph uses `{name}`, which has been freed"))
            .label("replayed here")
            .note(format!("`{user}` was captured with it{}", at(self.site_of(&node.origin))))
            .note(format!("it was made{}, and freed{}", at(described.allocated.clone()), at(described.freed.clone())))
            .help("a graph keeps addresses, not tensors: keep the tensor alive, and give it new values with .copy_()");
        let now = self.state.buffers.find(block.start(), replay.position).filter(|it| it.number != block.number);
        if let Some(other) = now.filter(|other| other.is_block && other.was_live(replay.position, replay.position)) {
            let note = format!("its memory is now that of `{}`, which is right only by chance", self.name(other));
            finding = finding.note(note).warning();
        }
        (finding.details.location, finding.details.stack) = (self.site_of(replay), self.trace(replay).sites.clone());
        finding.details.buffer = Some(described);
        finding
    }
}
