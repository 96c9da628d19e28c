//! The nodes of a graph. Each kind can be added, changed, and changed in an executable graph.

use super::copy::Linear;
use super::pitched::Transfer;
use crate::boundary::{In, Out, Word};
use crate::release::{self, Release};
use crate::{Result, context, driver, registry};
use culprit_cuda_abi::types::*;
use culprit_cuda_abi::{Code, answer};

/// Offsets in `cudaGraphNodeParams`: of its union, and of the copy in that.
const PARAMETERS: usize = 16;
const COPY_PARAMETERS: usize = PARAMETERS + 16;

/// Where a node's parameters go.
#[derive(Clone, Copy)]
enum Target {
    New { out: Word, graph: Handle, after: Word, count: usize },
    Node(Handle),
    Executable(Handle, Handle),
}
use Target::{Executable, New, Node};

impl Target {
    /// `cudaKernelNodeParams` is the driver's struct with a host function in it.
    fn kernel(self, given: In<KernelNode>) -> Result {
        let given = given.get()?;
        let node = KernelNode { function: registry::function(given.function)?, ..given };
        let parameters = &KernelNodeV2 { node, ..KernelNodeV2::default() };
        match self {
            New { out, graph, after, count } => cu!(cuGraphAddKernelNode_v2(out, graph, after, count, parameters)),
            Node(node) => cu!(cuGraphKernelNodeSetParams_v2(node, parameters)),
            Executable(graph, node) => cu!(cuGraphExecKernelNodeSetParams_v2(graph, node, parameters)),
        }
    }

    fn copy(self, transfer: impl Into<Transfer>) -> Result {
        let (context, copy) = (context::bind()?, &transfer.into().for_driver()?);
        match self {
            New { out, graph, after, count } => cu!(cuGraphAddMemcpyNode(out, graph, after, count, copy, context)),
            Node(node) => cu!(cuGraphMemcpyNodeSetParams(node, copy)),
            Executable(graph, node) => cu!(cuGraphExecMemcpyNodeSetParams(graph, node, copy, context)),
        }
    }

    fn fill(self, fill: Word) -> Result {
        let context = context::bind()?;
        match self {
            New { out, graph, after, count } => cu!(cuGraphAddMemsetNode(out, graph, after, count, fill, context)),
            Node(node) => cu!(cuGraphMemsetNodeSetParams(node, fill)),
            Executable(graph, node) => cu!(cuGraphExecMemsetNodeSetParams(graph, node, fill, context)),
        }
    }

    /// Takes a `cudaGraphNodeParams`, which starts with a `cudaGraphNodeType`.
    fn any(self, given: In<u32>) -> Result {
        context::bind()?;
        let (kind, inner) = (given.get()?, given.member::<Word>(PARAMETERS));
        let unsupported = || driver::unsupported(&format!("graph nodes of type {kind}"));
        match (kind, self) {
            (NODE_KERNEL, _) => self.kernel(given.member(PARAMETERS)),
            (NODE_COPY, _) => self.copy(given.member::<Transfer>(COPY_PARAMETERS).get()?),
            (NODE_FILL, _) => self.fill(inner.address()),
            (_, New { out, graph, after, count }) => match kind {
                NODE_HOST => cu!(cuGraphAddHostNode(out, graph, after, count, inner)),
                NODE_GRAPH => cu!(cuGraphAddChildGraphNode(out, graph, after, count, inner.get()?)),
                NODE_EMPTY => cu!(cuGraphAddEmptyNode(out, graph, after, count)),
                NODE_EVENT_WAIT => cu!(cuGraphAddEventWaitNode(out, graph, after, count, inner.get()?)),
                NODE_EVENT_RECORD => cu!(cuGraphAddEventRecordNode(out, graph, after, count, inner.get()?)),
                NODE_ALLOCATE => cu!(cuGraphAddMemAllocNode(out, graph, after, count, inner)),
                NODE_FREE => cu!(cuGraphAddMemFreeNode(out, graph, after, count, inner.get()?)),
                NODE_CONDITIONAL => add_conditional(out, graph, after, count, given),
                _ => unsupported(),
            },
            (NODE_HOST, Node(node)) => cu!(cuGraphHostNodeSetParams(node, inner)),
            (NODE_EVENT_WAIT, Node(node)) => cu!(cuGraphEventWaitNodeSetEvent(node, inner.get()?)),
            (NODE_EVENT_RECORD, Node(node)) => cu!(cuGraphEventRecordNodeSetEvent(node, inner.get()?)),
            (NODE_HOST, Executable(exec, node)) => cu!(cuGraphExecHostNodeSetParams(exec, node, inner)),
            (NODE_GRAPH, Executable(exec, node)) => cu!(cuGraphExecChildGraphNodeSetParams(exec, node, inner.get()?)),
            (NODE_EVENT_WAIT, Executable(exec, node)) => {
                cu!(cuGraphExecEventWaitNodeSetEvent(exec, node, inner.get()?))
            }
            (NODE_EVENT_RECORD, Executable(exec, node)) => {
                cu!(cuGraphExecEventRecordNodeSetEvent(exec, node, inner.get()?))
            }
            (NODE_EMPTY | NODE_ALLOCATE | NODE_FREE | NODE_CONDITIONAL, _) => Err(Code::INVALID_VALUE),
            _ => unsupported(),
        }
    }
}

/// The driver's parameters are the runtime's and a context. Both get the list of the bodies last.
fn add_conditional(out: Word, graph: Handle, after: Word, count: usize, given: In<u32>) -> Result {
    const BODIES: usize = 4;
    let mut parameters = [0; 32];
    parameters[..BODIES].copy_from_slice(&given.member::<[Word; BODIES]>(0).get()?);
    parameters[BODIES + 1] = context::bind()?;
    cu!(cuGraphAddNode_v2(out, graph, after, 0, count, &mut parameters))?;
    given.member::<Word>(BODIES * size_of::<Word>()).writable().set(parameters[BODIES])
}

/// Exports the three calls that take one form of a node's parameters.
macro_rules! node_calls {
    ($([$add:ident $set:ident $update:ident]($($argument:ident: $type:ty),+) => $method:ident($value:expr);)+) => {
        $(exports! {
            fn [$add](out: Word, graph: Handle, after: Word, count: usize, $($argument: $type),+) {
                New { out, graph, after, count }.$method($value)
            }

            fn [$set](node: Handle, $($argument: $type),+) {
                Node(node).$method($value)
            }

            fn [$update](executable: Handle, node: Handle, $($argument: $type),+) {
                Executable(executable, node).$method($value)
            }
        })+
    };
}

node_calls! {
    [cudaGraphAddKernelNode cudaGraphKernelNodeSetParams cudaGraphExecKernelNodeSetParams]
        (given: In<KernelNode>) => kernel(given);
    [cudaGraphAddMemsetNode cudaGraphMemsetNodeSetParams cudaGraphExecMemsetNodeSetParams]
        (given: Word) => fill(given);
    [cudaGraphAddMemcpyNode cudaGraphMemcpyNodeSetParams cudaGraphExecMemcpyNodeSetParams]
        (given: In<Transfer>) => copy(given.get()?);
    [cudaGraphAddMemcpyNode1D cudaGraphMemcpyNodeSetParams1D cudaGraphExecMemcpyNodeSetParams1D]
        (to: Address, from: Address, bytes: usize, kind: u32) => copy(Linear { to, from, bytes, kind });
    [cudaGraphAddMemcpyNodeToSymbol cudaGraphMemcpyNodeSetParamsToSymbol cudaGraphExecMemcpyNodeSetParamsToSymbol]
        (symbol: Address, from: Address, bytes: usize, offset: usize, kind: u32)
        => copy(Linear::to_symbol(symbol, from, bytes, offset, kind)?);
    [cudaGraphAddMemcpyNodeFromSymbol cudaGraphMemcpyNodeSetParamsFromSymbol cudaGraphExecMemcpyNodeSetParamsFromSymbol]
        (to: Address, symbol: Address, bytes: usize, offset: usize, kind: u32)
        => copy(Linear::from_symbol(to, symbol, bytes, offset, kind)?);
}

// Edge data only lets a node start early, so a full dependency is always right.
exports! {
    fn [cudaGraphAddNode](out: Word, graph: Handle, after: Word, fourth: usize, fifth: In<u32>, sixth: In<u32>) {
        let (count, given) =
            if release::since(Release::Cuda13) { (fifth.address() as usize, sixth) } else { (fourth, fifth) };
        New { out, graph, after, count }.any(given)
    }

    fn [cudaGraphAddNode_v2](out: Word, graph: Handle, after: Word, _edge_data: Word, count: usize, given: In<u32>) {
        New { out, graph, after, count }.any(given)
    }

    fn [cudaGraphConditionalHandleCreate](out: Word, graph: Handle, default: u32, flags: u32) {
        cu!(cuGraphConditionalHandleCreate(out, graph, context::bind()?, default, flags))
    }

    fn [cudaGraphNodeSetParams](node: Handle, given: In<u32>) {
        Node(node).any(given)
    }

    fn [cudaGraphExecNodeSetParams](executable: Handle, node: Handle, given: In<u32>) {
        Executable(executable, node).any(given)
    }

    fn [cudaGraphKernelNodeGetParams](node: Handle, out: Out<KernelNode>) {
        context::bind()?;
        let KernelNodeV2 { node, kernel, .. } = answer(|out| cu!(cuGraphKernelNodeGetParams_v2(node, out)))?;
        let function = registry::host_function(node.function).or_else(|| registry::host_function(kernel));
        out.set(KernelNode { function: function.unwrap_or(node.function), ..node })
    }

    fn [cudaGraphMemcpyNodeGetParams](node: Handle, out: Out<Transfer>) {
        context::bind()?;
        let mut copy: Copy3D = Transfer::from(Linear::default()).for_driver()?;
        cu!(cuGraphMemcpyNodeGetParams(node, &mut copy))?;
        out.set(copy.into())
    }
}

forward! {
    [cudaGraphAddEmptyNode] = cuGraphAddEmptyNode(out, graph, after, count);
    [cudaGraphMemsetNodeGetParams] = cuGraphMemsetNodeGetParams(node, out);
    [cudaGraphKernelNodeGetAttribute] = cuGraphKernelNodeGetAttribute(node, attribute, out);
    [cudaGraphKernelNodeSetAttribute] = cuGraphKernelNodeSetAttribute(node, attribute, value);
    [cudaGraphKernelNodeCopyAttributes] = cuGraphKernelNodeCopyAttributes(to, from);

    [cudaGraphAddHostNode] = cuGraphAddHostNode(out, graph, after, count, parameters);
    [cudaGraphHostNodeGetParams] = cuGraphHostNodeGetParams(node, out);
    [cudaGraphHostNodeSetParams] = cuGraphHostNodeSetParams(node, parameters);
    [cudaGraphExecHostNodeSetParams] = cuGraphExecHostNodeSetParams(executable, node, parameters);

    [cudaGraphAddChildGraphNode] = cuGraphAddChildGraphNode(out, graph, after, count, child);
    [cudaGraphChildGraphNodeGetGraph] = cuGraphChildGraphNodeGetGraph(node, out);
    [cudaGraphExecChildGraphNodeSetParams] = cuGraphExecChildGraphNodeSetParams(executable, node, child);

    [cudaGraphAddEventRecordNode] = cuGraphAddEventRecordNode(out, graph, after, count, event);
    [cudaGraphEventRecordNodeGetEvent] = cuGraphEventRecordNodeGetEvent(node, out);
    [cudaGraphEventRecordNodeSetEvent] = cuGraphEventRecordNodeSetEvent(node, event);
    [cudaGraphExecEventRecordNodeSetEvent] = cuGraphExecEventRecordNodeSetEvent(executable, node, event);

    [cudaGraphAddEventWaitNode] = cuGraphAddEventWaitNode(out, graph, after, count, event);
    [cudaGraphEventWaitNodeGetEvent] = cuGraphEventWaitNodeGetEvent(node, out);
    [cudaGraphEventWaitNodeSetEvent] = cuGraphEventWaitNodeSetEvent(node, event);
    [cudaGraphExecEventWaitNodeSetEvent] = cuGraphExecEventWaitNodeSetEvent(executable, node, event);

    [cudaGraphAddMemAllocNode] = cuGraphAddMemAllocNode(out, graph, after, count, parameters);
    [cudaGraphMemAllocNodeGetParams] = cuGraphMemAllocNodeGetParams(node, out);
    [cudaGraphAddMemFreeNode] = cuGraphAddMemFreeNode(out, graph, after, count, address);
    [cudaGraphMemFreeNodeGetParams] = cuGraphMemFreeNodeGetParams(node, out);
}
