//! Reads a graph's nodes and edges when it becomes executable, and notes where its copies came from.

use super::moves;
use crate::driver::{self, cuda, list};
use crate::invocation::Invocation;
use crate::process::Process;
use crate::record::hooks::transfers;
use culprit_check_abi::Check;
use culprit_cuda_abi::types::*;
use culprit_cuda_abi::{Call, Code, answer};
use culprit_journal::event::Event;
use culprit_journal::host_checks::HostEvent;
use culprit_stream_order::{GraphNode, NodeWork, Repeat, Step};
use std::collections::HashMap;
use std::ptr::null_mut;

/// Sends the nodes of `source` as those of the executable `graph`. Gives a step only if they cannot be read.
pub fn define(process: &Process, graph: Handle, source: Handle) -> Option<Step> {
    let mut nodes = Vec::new();
    if driver::relaxed(|| read(source, &[], &mut nodes)).is_err() {
        return Some(Step::Unfollowable(Call::cuGraphInstantiate));
    }
    super::take(process, None, Step::GraphCleared(graph));
    nodes.into_iter().for_each(|node| super::take(process, None, Step::GraphNode { graph, node }));
    None
}

/// Adds the graph's nodes to `nodes`, each after those that it depends on, with its roots depending on `before`.
fn read(graph: Handle, before: &[u32], nodes: &mut Vec<GraphNode>) -> Result<(), Code> {
    // SAFETY: the driver has just accepted the graph, and `list` gives room for the count that it passes.
    let mut stack = list(|out, count| unsafe { cuda().cuGraphGetNodes(graph, out, count) })?;
    stack.reverse();
    let mut places: HashMap<Handle, u32> = HashMap::new();
    while let Some(handle) = stack.pop() {
        if places.contains_key(&handle) {
            continue;
        }
        let dependencies = dependencies(handle)?;
        let placed: Option<Vec<_>> = dependencies.iter().map(|node| places.get(node).copied()).collect();
        let Some(mut after) = placed else {
            stack.push(handle);
            stack.extend(dependencies);
            continue;
        };
        if after.is_empty() {
            after = before.to_vec();
        }
        // SAFETY: the node is live, and the pointers are to locals.
        let kind = answer(|kind| unsafe { cuda().cuGraphNodeGetType(handle, kind) })?;
        if kind == NODE_GRAPH {
            let first = nodes.len() as u32;
            // SAFETY: as above.
            read(answer(|child| unsafe { cuda().cuGraphChildGraphNodeGetGraph(handle, child) })?, &after, nodes)?;
            after.extend(first..nodes.len() as u32);
        }
        places.insert(handle, nodes.len() as u32);
        nodes.push(GraphNode { handle, after, work: work(handle, kind)? });
    }
    Ok(())
}

fn dependencies(node: Handle) -> Result<Vec<Handle>, Code> {
    // SAFETY: the node is live, and each list has room for the count that `list` passes.
    unsafe {
        // The older call refuses edges that carry data, such as those of a programmatic launch.
        list(|out, count| cuda().cuGraphNodeGetDependencies(node, out, count)).or_else(|_| {
            list(|out, count| {
                let mut data = vec![0; *count];
                let data = if out.is_null() { null_mut() } else { data.as_mut_ptr() };
                cuda().cuGraphNodeGetDependencies_v2(node, out, data, count)
            })
        })
    }
}

fn work(node: Handle, kind: u32) -> Result<NodeWork, Code> {
    // SAFETY: the node is live and of this kind, the pointers are to locals, and zeroes are a valid `Copy3D`.
    Ok(unsafe {
        match kind {
            NODE_KERNEL => NodeWork::Kernel,
            NODE_COPY => {
                let mut copy = std::mem::zeroed();
                let known = cuda().cuGraphMemcpyNodeGetParams(node, &mut copy);
                known.map_or(NodeWork::Nothing, |()| NodeWork::Move(moves::copy(copy)))
            }
            NODE_FILL => {
                let FillNode { address, pitch, value, element_bytes, width, height } =
                    answer(|out| cuda().cuGraphMemsetNodeGetParams(node, out))?;
                let rows = Repeat { count: height, pitch };
                NodeWork::Move(moves::fill(address, value, element_bytes.into(), width, rows))
            }
            NODE_HOST => NodeWork::Host,
            NODE_EVENT_WAIT => NodeWork::Await(answer(|out| cuda().cuGraphEventWaitNodeGetEvent(node, out))?),
            NODE_EVENT_RECORD => NodeWork::Record(answer(|out| cuda().cuGraphEventRecordNodeGetEvent(node, out))?),
            NODE_GRAPH | NODE_EMPTY | NODE_ALLOCATE | NODE_FREE | NODE_CONDITIONAL => NodeWork::Nothing,
            _ => NodeWork::Opaque,
        }
    })
}

/// Records the line of a copy or a fill that is about to be captured. Its node will not tell.
pub fn note_captured(process: &Process, invocation: &Invocation) {
    let name = invocation.call.name();
    if (name.starts_with("cuMemcpy") || name.starts_with("cuMemset"))
        && let Some(stream) = transfers::stream_index(invocation)
        && process.captures.includes(invocation.stream(invocation.words[stream]))
        && let Some(movement) = moves::movement(invocation)
    {
        process.recorder.record(Some(invocation.call), Event::HostEvent(HostEvent::CapturedMove(movement)));
    }
}

/// The same for one that a call has just put in a node.
pub fn note_added(process: &Process, invocation: &Invocation) {
    let node = match invocation.call.name() {
        _ if !process.selected.has(Check::Memory) => return,
        "cuGraphAddMemcpyNode" | "cuGraphAddMemsetNode" | "cuGraphAddNode" => invocation.output(),
        "cuGraphMemcpyNodeSetParams" | "cuGraphMemsetNodeSetParams" | "cuGraphNodeSetParams" => invocation.words[0],
        _ => return,
    };
    // SAFETY: the node is live, and the pointer is to a local.
    let read = || work(node, answer(|kind| unsafe { cuda().cuGraphNodeGetType(node, kind) })?);
    if let Ok(NodeWork::Move(movement)) = driver::relaxed(read) {
        process.recorder.record(Some(invocation.call), Event::HostEvent(HostEvent::CapturedMove(movement)));
    }
}
