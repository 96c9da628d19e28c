//! Graphs, their edges, and running them.

use crate::boundary::Word;
use crate::release::{self, Release};
use crate::{Result, context};
use culprit_cuda_abi::types::Handle;

/// The edge data and the count that end a call's arguments. Before CUDA 13, the plain names take only the count.
fn edge_tail(first: Word, second: Word) -> Result<[Word; 2]> {
    context::bind()?;
    Ok(if release::since(Release::Cuda13) { [first, second] } else { [0, first] })
}

exports! {
    fn [cudaGraphAddDependencies](graph: Handle, from: Word, to: Word, first: Word, second: Word) {
        let [edge_data, count] = edge_tail(first, second)?;
        cu!(cuGraphAddDependencies_v2(graph, from, to, edge_data, count))
    }

    fn [cudaGraphRemoveDependencies](graph: Handle, from: Word, to: Word, first: Word, second: Word) {
        let [edge_data, count] = edge_tail(first, second)?;
        cu!(cuGraphRemoveDependencies_v2(graph, from, to, edge_data, count))
    }

    fn [cudaGraphGetEdges](graph: Handle, from: Word, to: Word, first: Word, second: Word) {
        let [edge_data, count] = edge_tail(first, second)?;
        cu!(cuGraphGetEdges_v2(graph, from, to, edge_data, count))
    }

    fn [cudaGraphNodeGetDependencies](node: Handle, out: Word, first: Word, second: Word) {
        let [edge_data, count] = edge_tail(first, second)?;
        cu!(cuGraphNodeGetDependencies_v2(node, out, edge_data, count))
    }

    fn [cudaGraphNodeGetDependentNodes](node: Handle, out: Word, first: Word, second: Word) {
        let [edge_data, count] = edge_tail(first, second)?;
        cu!(cuGraphNodeGetDependentNodes_v2(node, out, edge_data, count))
    }

    fn [cudaGraphInstantiate](out: Word, graph: Handle, flags_or_error_node: Word, log: Word, log_bytes: Word) {
        context::bind()?;
        if release::since(Release::Cuda12) {
            cu!(cuGraphInstantiateWithFlags(out, graph, flags_or_error_node))
        } else {
            cu!(cuGraphInstantiate_v2(out, graph, flags_or_error_node, log, log_bytes))
        }
    }

    fn [cudaGraphExecUpdate](executable: Handle, graph: Handle, result_or_error_node: Word, result: Word) {
        context::bind()?;
        if release::since(Release::Cuda12) {
            cu!(cuGraphExecUpdate_v2(executable, graph, result_or_error_node))
        } else {
            cu!(cuGraphExecUpdate(executable, graph, result_or_error_node, result))
        }
    }
}

forward! {
    [cudaGraphCreate] = cuGraphCreate(out, flags);
    [cudaGraphClone] = cuGraphClone(out, graph);
    [cudaGraphDestroy] = cuGraphDestroy(graph);
    [cudaGraphDestroyNode] = cuGraphDestroyNode(node);
    [cudaGraphDebugDotPrint] = cuGraphDebugDotPrint(graph, path, flags);
    [cudaGraphGetNodes] = cuGraphGetNodes(graph, out, count);
    [cudaGraphGetRootNodes] = cuGraphGetRootNodes(graph, out, count);
    [cudaGraphNodeGetType] = cuGraphNodeGetType(node, out);
    [cudaGraphNodeFindInClone] = cuGraphNodeFindInClone(out, node, clone);
    [cudaGraphAddDependencies_v2] = cuGraphAddDependencies_v2(graph, from, to, edge_data, count);
    [cudaGraphRemoveDependencies_v2] = cuGraphRemoveDependencies_v2(graph, from, to, edge_data, count);
    [cudaGraphGetEdges_v2] = cuGraphGetEdges_v2(graph, from, to, edge_data, count);
    [cudaGraphNodeGetDependencies_v2] = cuGraphNodeGetDependencies_v2(node, out, edge_data, count);
    [cudaGraphNodeGetDependentNodes_v2] = cuGraphNodeGetDependentNodes_v2(node, out, edge_data, count);

    [cudaGraphInstantiateWithFlags] = cuGraphInstantiateWithFlags(out, graph, flags);
    [cudaGraphInstantiateWithParams cudaGraphInstantiateWithParams_ptsz] =
        cuGraphInstantiateWithParams(out, graph, parameters);
    [cudaGraphUpload cudaGraphUpload_ptsz] = cuGraphUpload(executable, stream);
    [cudaGraphLaunch cudaGraphLaunch_ptsz] = cuGraphLaunch(executable, stream);
    [cudaGraphExecGetFlags] = cuGraphExecGetFlags(executable, out);
    [cudaGraphExecDestroy] = cuGraphExecDestroy(executable);
    [cudaGraphNodeGetEnabled] = cuGraphNodeGetEnabled(executable, node, out);
    [cudaGraphNodeSetEnabled] = cuGraphNodeSetEnabled(executable, node, enabled);

    [cudaDeviceGetGraphMemAttribute] = cuDeviceGetGraphMemAttribute(device, attribute, out);
    [cudaDeviceSetGraphMemAttribute] = cuDeviceSetGraphMemAttribute(device, attribute, value);
    [cudaDeviceGraphMemTrim] = cuDeviceGraphMemTrim(device);

    [cudaUserObjectCreate] = cuUserObjectCreate(out, pointer, destructor, references, flags);
    [cudaUserObjectRetain] = cuUserObjectRetain(object, references);
    [cudaUserObjectRelease] = cuUserObjectRelease(object, references);
    [cudaGraphRetainUserObject] = cuGraphRetainUserObject(graph, object, references, flags);
    [cudaGraphReleaseUserObject] = cuGraphReleaseUserObject(graph, object, references);
}
