//! Graphs. Their kernels are read back from the driver when they become executable, however they were built.

use super::{launches, modules, unknown};
use crate::driver::{self, cuda};
use crate::invocation::Invocation;
use crate::process::Process;
use culprit_cuda_abi::types::{Handle, KernelNode, KernelNodeV2, NODE_GRAPH, NODE_KERNEL};
use culprit_cuda_abi::{Argument, Code, answer};
use culprit_journal::event::{Event, Launch};

/// Recorded only for its stack: the supervisor matches it to the graph's kernel by its arguments.
pub fn add_kernel_node(process: &'static Process, invocation: &Invocation) -> Code {
    let code = invocation.forward();
    if let Some(launch) = code.is_ok().then(|| kernel_of(process, invocation.output())).flatten() {
        process.recorder.record(Some(invocation.call), Event::Captured(launch));
    }
    code
}

/// The graphics API runs the work that is captured, at a time that no CUDA call shows.
pub fn begin_graphics_capture(process: &'static Process, invocation: &Invocation) -> Code {
    let (code, call) = (process.captures.begin_for_graphics(invocation), invocation.call);
    if code.is_ok() {
        let what = format!("the work that `{}` captures", call.name());
        unknown::leave_out(process, what, "a graphics API runs it".into());
        unknown::lose_track(process, call, call.name());
    }
    code
}

pub fn define(process: &'static Process, invocation: &Invocation) -> Code {
    invocation.forward_then(|| {
        let graph = invocation.executable();
        process.recorder.note(Some(invocation.call), Event::GraphDefined { graph });
        driver::relaxed(|| announce_kernels(process, graph, invocation.get(Argument::Graph)));
    })
}

fn announce_kernels(process: &Process, graph: Handle, source: Handle) -> Option<()> {
    // SAFETY: the driver has just accepted the graph, and `nodes` has room for the count that it is given.
    unsafe {
        let mut count = answer(|count| cuda().cuGraphGetNodes(source, std::ptr::null_mut(), count)).ok()?;
        let mut nodes = vec![0; count];
        cuda().cuGraphGetNodes(source, nodes.as_mut_ptr(), &mut count).ok()?;
        for node in nodes.into_iter().take(count) {
            match answer(|kind| cuda().cuGraphNodeGetType(node, kind)) {
                Ok(NODE_KERNEL) if let Some(launch) = kernel_of(process, node) => {
                    process.recorder.note(None, Event::GraphKernel { graph, node, launch });
                }
                Ok(NODE_GRAPH) if let Ok(child) = answer(|child| cuda().cuGraphChildGraphNodeGetGraph(node, child)) => {
                    announce_kernels(process, graph, child);
                }
                _ => {}
            }
        }
    }
    Some(())
}

fn kernel_of(process: &Process, node: Handle) -> Option<Launch> {
    // SAFETY: the node is live, and the pointers that the driver fills in are valid while it is.
    unsafe {
        let parameters = match answer(|out| cuda().cuGraphKernelNodeGetParams_v2(node, out)) {
            Ok(parameters @ KernelNodeV2 { node, kernel, .. }) => {
                if node.function != 0 && kernel != 0 {
                    modules::relate(process, node.function, kernel);
                }
                either_handle(parameters)
            }
            Err(_) => answer(|out| cuda().cuGraphKernelNodeGetParams(node, out)).ok()?,
        };
        Some(launches::read(process, &parameters))
    }
}

pub fn either_handle(KernelNodeV2 { node, kernel, .. }: KernelNodeV2) -> KernelNode {
    if node.function == 0 { KernelNode { function: kernel, ..node } } else { node }
}

pub fn update_kernel_node(process: &'static Process, invocation: &Invocation) -> Code {
    let [graph, node, ..] = invocation.words;
    let code = invocation.forward();
    if code.is_ok()
        && let Some(parameters) = invocation.pointee::<KernelNode>(2)
        // Only the longer struct can leave the function out.
        && let Some(parameters) = if parameters.function == 0 { invocation.pointee(2).map(either_handle) } else { Some(parameters) }
    {
        // SAFETY: the driver has just read the same pointers.
        let launch = unsafe { launches::read(process, &parameters) };
        process.recorder.record(Some(invocation.call), Event::GraphKernel { graph, node, launch });
    }
    code
}

pub fn destroy(process: &'static Process, invocation: &Invocation) -> Code {
    // Before the call, because another thread's next graph may get the same handle.
    process.recorder.note(Some(invocation.call), Event::GraphDestroyed { graph: invocation.executable() });
    invocation.forward()
}

pub fn launch(process: &'static Process, invocation: &Invocation) -> Code {
    let (graph, stream) = (invocation.executable(), invocation.own_stream());
    if process.captures.includes(stream) {
        return invocation.forward();
    }
    launches::submit(process, invocation, stream, |queue| Event::GraphLaunched { graph, queue })
}
