//! Puts instrumented kernels into executable graphs.
//!
//! The program's own graph has them only while the driver reads it, so the program never sees one. Their bounds are in
//! GPU memory, and are brought up to date before a launch, so that a graph that outlives a buffer is caught using it.

use super::CheckedCall;
use super::launches::Prepared;
use super::race::Finish;
use super::state::CheckState;
use crate::driver::{self, cuda};
use crate::record::hooks::graphs::either_handle;
use crate::record::hooks::launches;
use culprit_check_abi::{GRAPH_BYTES, QUIET_LAUNCH, scratch_bytes};
use culprit_cuda_abi::launch::Parameter;
use culprit_cuda_abi::types::*;
use culprit_cuda_abi::{Argument, Call, Code, answer};
use culprit_journal::host_checks::HostEvent;
use culprit_os::sync::Mutex;
use std::collections::{HashMap, HashSet, VecDeque};
use std::ffi::c_void;
use std::sync::Arc;

/// A place is used again only after this many more have been given up, since its last launch may still be running.
const RESTING: usize = 4096;

#[derive(Default)]
pub struct Graphs {
    executables: Mutex<HashMap<Handle, Executable>>,
    /// By context.
    rooms: Mutex<HashMap<Handle, Room>>,
}

#[derive(Default)]
struct Executable {
    nodes: HashMap<Handle, Checked>,
    /// Checked or not.
    kernels: u64,
    /// Of the oldest bounds.
    epoch: Option<u32>,
    /// What its nodes' launch ids have added to them.
    flags: u32,
    finish: Option<Arc<Finish>>,
}

/// A node that runs an instrumented kernel.
#[derive(Clone)]
struct Checked {
    prepared: Prepared,
    place: Address,
    launch_id: u32,
}

#[derive(Default)]
struct Room {
    used: u64,
    /// By size.
    resting: HashMap<u64, VecDeque<Address>>,
}

/// A kernel node's parameters that own their arguments.
struct Owned {
    parameters: KernelNodeV2,
    values: Vec<Vec<u8>>,
}

impl Owned {
    /// Calls `set` with the parameters, or with this node's instrumented kernel and its own argument instead.
    fn apply<T>(&self, checked: Option<&Checked>, set: impl FnOnce(&KernelNodeV2) -> T) -> T {
        let KernelNodeV2 { mut node, mut kernel, .. } = self.parameters;
        let mut pointers: Vec<*const c_void> = self.values.iter().map(|value| value.as_ptr().cast()).collect();
        if let Some(Checked { prepared, place, .. }) = checked {
            pointers.push(std::ptr::from_ref(place).cast());
            (node.function, node.shared_bytes, kernel) = (prepared.loaded.function, prepared.shared.total, 0);
        }
        (node.parameters, node.extra) = (pointers.as_ptr(), std::ptr::null());
        set(&KernelNodeV2 { node, kernel, ..self.parameters })
    }
}

fn size_of_place(prepared: &Prepared) -> u64 {
    prepared.context_bytes().next_power_of_two() as u64
}

impl Graphs {
    pub fn end_context(&self, context: Handle) {
        self.rooms.lock().remove(&context);
        for executable in self.executables.lock().values_mut() {
            executable.nodes.retain(|_, checked| checked.prepared.state.context.handle != context);
            executable.finish.take_if(|_| executable.nodes.is_empty());
        }
    }

    fn take_place(&self, state: &CheckState, bytes: u64) -> Option<Address> {
        let mut rooms = self.rooms.lock();
        let room = rooms.entry(state.context.handle).or_default();
        let resting = room.resting.entry(bytes).or_default();
        if resting.len() > RESTING || room.used + bytes > GRAPH_BYTES {
            return resting.pop_front();
        }
        room.used += bytes;
        Some(state.graph_room() + room.used - bytes)
    }

    fn give_up(&self, all: impl IntoIterator<Item = Checked>) {
        let mut rooms = self.rooms.lock();
        for Checked { prepared, place, .. } in all {
            if let Some(room) = rooms.get_mut(&prepared.state.context.handle) {
                room.resting.entry(size_of_place(&prepared)).or_default().push_back(place);
            }
        }
    }
}

/// The kernel nodes of a graph and of those within it, and whether any others may hold kernels.
fn kernel_nodes(graph: Handle, found: &mut Vec<Handle>) -> Result<bool, Code> {
    // SAFETY: the driver is about to read this graph, and `list` gives room for the count that it passes.
    unsafe {
        let mut hides_some = false;
        for node in driver::list(|out, count| cuda().cuGraphGetNodes(graph, out, count))? {
            match answer(|kind| cuda().cuGraphNodeGetType(node, kind))? {
                NODE_KERNEL => found.push(node),
                NODE_GRAPH => {
                    hides_some |= kernel_nodes(answer(|it| cuda().cuGraphChildGraphNodeGetGraph(node, it))?, found)?
                }
                kind => hides_some |= kind == NODE_CONDITIONAL,
            }
        }
        Ok(hides_some)
    }
}

fn set_parameters(node: Handle, parameters: &KernelNodeV2) -> Result<(), Code> {
    // SAFETY: the node is live, and the parameters outlast the call. The older struct is the start of the newer.
    unsafe {
        match driver::function(Call::cuGraphKernelNodeSetParams_v2) {
            Some(_) => cuda().cuGraphKernelNodeSetParams_v2(node, parameters),
            None => cuda().cuGraphKernelNodeSetParams(node, &parameters.node),
        }
    }
}

/// The driver reports both a function and a kernel, but takes the function if given both, and then forgets the kernel
/// by which a runtime knows the node.
fn restore_parameters(node: Handle, parameters: &KernelNodeV2) -> Result<(), Code> {
    let by_kernel = KernelNodeV2 { node: KernelNode { function: 0, ..parameters.node }, ..*parameters };
    match parameters.kernel {
        0 => set_parameters(node, parameters),
        _ => set_parameters(node, &by_kernel).or_else(|_| set_parameters(node, parameters)),
    }
}

impl CheckedCall<'_> {
    /// Prepares a node to run instrumented, with its bounds in place.
    ///
    /// # Safety
    /// The pointers in `parameters` are as the driver requires them.
    unsafe fn check_node(&self, parameters: KernelNodeV2) -> Option<(Owned, Checked)> {
        // SAFETY: the caller's promise.
        let checked = unsafe { self.try_node(parameters) };
        if checked.is_none() {
            self.trust_arguments(&either_handle(parameters), None);
        }
        checked
    }

    unsafe fn try_node(&self, parameters: KernelNodeV2) -> Option<(Owned, Checked)> {
        let Self { process, checker, .. } = *self;
        let node = either_handle(parameters);
        let current = driver::current_context();
        let give_up = |why: &str| {
            self.record_unchecked(&process.kernels.name(node.function), why);
            None
        };
        if parameters.context != current && (parameters.context != 0 || !process.contexts.is_only(current)) {
            return give_up("it is in a graph that was made executable in another context");
        }
        // SAFETY: the caller's promise.
        let ((mut prepared, arguments), launch) =
            unsafe { (self.prepare(&node, true)?, launches::read(process, &node)) };
        let is_quiet = checker.regions.lock().captured.is_quiet(&launch.arguments);
        let launch_id = launch.launch_id() | if is_quiet { QUIET_LAUNCH } else { 0 };
        prepared.captured = Some(checker.regions.lock().captured.of(&launch.arguments));
        let Prepared { state, loaded, .. } = &prepared;
        let copy = |(value, parameter): (&*const c_void, &Parameter)| {
            // SAFETY: each argument has its parameter's size.
            unsafe { std::slice::from_raw_parts(value.cast::<u8>(), parameter.bytes as usize) }.to_vec()
        };
        let values = arguments.0.iter().zip(&loaded.kernel.parameters).map(copy).collect();
        let Some(place) = checker.graphs.take_place(state, size_of_place(&prepared)) else {
            return give_up("the program has too many kernels in graphs");
        };

        let (context, epoch) = checker.context(&prepared, launch_id);
        checker.upload(process, state, epoch).and_then(|()| state.write([(place, &context[..])])).ok()?;
        Some((Owned { parameters, values }, Checked { prepared, place, launch_id }))
    }

    pub(super) fn define_graph(self) -> Code {
        let (mut nodes, mut swapped, mut addresses) = (Vec::new(), Vec::new(), Vec::new());
        driver::relaxed(|| {
            if kernel_nodes(self.invocation.get(Argument::Graph), &mut nodes) == Ok(true) {
                self.record_unchecked("", "they are in a graph's conditional node");
                self.trust_all();
            }
            // SAFETY: the node is live, and the pointer is to a local.
            let parameters_of = |node| unsafe {
                let older = || answer(|out| cuda().cuGraphKernelNodeGetParams(node, out));
                let older = |_| older().map(|node| KernelNodeV2 { node, ..KernelNodeV2::default() });
                answer(|out| cuda().cuGraphKernelNodeGetParams_v2(node, out)).or_else(older).ok()
            };
            let mut seen = HashSet::new();
            let all = nodes.iter().filter_map(|node| parameters_of(*node).map(either_handle));
            for node in all.filter(|node| nodes.len() > 1 && seen.insert(node.function)) {
                self.checker.kernels.order_for_graph(self.process, node.function, launches::shape(&node));
            }
            for &node in &nodes {
                // SAFETY: the pointers that the driver fills in are valid until the node is changed.
                let checked = parameters_of(node).and_then(|it| unsafe { self.check_node(it) });
                let used = checked.as_ref().map(|(_, checked)| checked.prepared.pointers.clone()).or_else(|| {
                    // SAFETY: as above.
                    let launch = unsafe { launches::read(self.process, &either_handle(parameters_of(node)?)) };
                    Some(self.checker.regions.lock().captured.matrices_of(&launch.arguments))
                });
                addresses.extend(used.into_iter().flatten().map(|address| (node, address)));
                let Some((owned, checked)) = checked else { continue };
                match owned.apply(Some(&checked), |parameters| set_parameters(node, parameters)) {
                    Ok(()) => swapped.push((node, owned, checked)),
                    Err(_) => self.refuse_node(&owned, checked),
                }
            }
        });
        let mut code = self.forward();
        for (node, owned, _) in &swapped {
            let _ = driver::relaxed(|| owned.apply(None, |parameters| restore_parameters(*node, parameters)));
        }
        if !code.is_ok() && !swapped.is_empty() {
            code = self.retry_unchecked(swapped.drain(..).map(|(_, owned, checked)| (owned, checked)));
        }
        if code.is_ok() {
            let graph = self.invocation.executable();
            let kernels = nodes.len() as u64;
            let nodes = swapped.into_iter().map(|(node, _, checked)| (node, checked)).collect();
            let regions = self.checker.regions.lock();
            addresses.retain(|(_, address)| {
                regions.blocks.bounds(*address).is_some() && regions.private_blocks.bounds(*address).is_none()
            });
            drop(regions);
            self.process.note_host_event(HostEvent::GraphInputs { graph, addresses });
            let mut executables = self.checker.graphs.executables.lock();
            let finish = executables.get(&graph).and_then(|old| old.finish.clone());
            let old = executables.insert(graph, Executable { nodes, kernels, epoch: None, flags: 0, finish });
            drop(executables);
            self.checker.graphs.give_up(old.into_iter().flat_map(|old| old.nodes.into_values()));
        }
        code
    }

    /// Makes the call as the program wrote it, after the driver has refused it with these nodes.
    fn retry_unchecked(&self, nodes: impl IntoIterator<Item = (Owned, Checked)>) -> Code {
        self.invocation.log.take();
        let code = self.forward();
        for (owned, checked) in nodes {
            if code.is_ok() { self.refuse_node(&owned, checked) } else { self.checker.graphs.give_up([checked]) }
        }
        code
    }

    fn refuse_node(&self, owned: &Owned, checked: Checked) {
        self.trust_all();
        let name = self.process.kernels.name(either_handle(owned.parameters).function);
        self.record_unchecked(&name, "the driver would not take its checked form into a graph");
        self.checker.graphs.give_up([checked]);
    }

    pub(super) fn update_node(self) -> Code {
        let [graph, node, ..] = self.words;
        // Only the longer struct can leave the function out.
        let parameters = self.invocation.pointee::<KernelNode>(2).and_then(|start| match start.function {
            0 if self.invocation.call == Call::cuGraphExecKernelNodeSetParams_v2 => self.invocation.pointee(2),
            0 => None,
            _ => Some(KernelNodeV2 { node: start, ..KernelNodeV2::default() }),
        });
        // SAFETY: the driver is about to read the same pointers.
        let checked = parameters.and_then(|parameters| driver::relaxed(|| unsafe { self.check_node(parameters) }));
        let Some((owned, checked)) = checked else { return self.forward() };
        // SAFETY: the parameters outlast the call.
        let set =
            |parameters: &KernelNodeV2| unsafe { self.forward_with(&[(2, std::ptr::from_ref(parameters) as u64)]) };
        if !owned.apply(Some(&checked), set).is_ok() {
            return self.retry_unchecked([(owned, checked)]);
        }
        let old = self.checker.graphs.executables.lock().entry(graph).or_default().nodes.insert(node, checked);
        self.checker.graphs.give_up(old);
        Code::SUCCESS
    }

    pub(super) fn launch_graph(self) -> Code {
        let (Self { process, checker, .. }, stream) = (self, self.invocation.own_stream());
        let is_captured = process.captures.includes(stream);
        let now = checker.regions.lock().epoch;
        let flags = crate::torch::quiet::launch_flags();
        let mut executables = checker.graphs.executables.lock();
        let (mut due, mut finish) = (Vec::<Checked>::new(), None);
        // Each launch has serial numbers of its own.
        let is_numbered = scratch_bytes(process.selected) != 0;
        if let Some(executable) = executables.get_mut(&self.invocation.executable()).filter(|_| !is_captured) {
            process.mailbox().count_launches(executable.kernels, executable.nodes.len() as u64);
            let has_new_flags = std::mem::replace(&mut executable.flags, flags) != flags;
            if executable.epoch.replace(now) != Some(now) || is_numbered || has_new_flags {
                due.extend(executable.nodes.values().cloned());
                finish = executable.finish.clone();
            }
        }
        drop(executables);
        if !is_captured {
            process.note_host_event(HostEvent::Replayed(self.invocation.executable()));
        }
        due.sort_by_key(|checked| checked.place);
        finish.iter().for_each(|finish| finish.precede(stream));
        let wanted: Vec<u64> = due.iter().map(|checked| checked.prepared.serials).collect();
        let mut serials =
            due.first().into_iter().flat_map(|first| checker.number(process, &first.prepared.state, &wanted, stream));
        // Neighbours go in one copy, behind the graph's earlier launches in this stream.
        for run in due.chunk_by(|a, b| a.place + size_of_place(&a.prepared) == b.place) {
            let mut words = Vec::new();
            for checked in run {
                let (mut context, epoch) = checker.context(&checked.prepared, checked.launch_id | flags);
                // One node does not stand for another, which may be switched off.
                let pattern = checked.prepared.pattern.map(|pattern| (pattern, checked.place));
                checked.prepared.loaded.watched.number(&mut context, serials.next().unwrap_or_default(), pattern);
                let _ = checker.upload(process, &checked.prepared.state, epoch);
                words.resize(((checked.place - run[0].place) / 8) as usize, 0);
                words.extend(context);
            }
            // SAFETY: the places are ours, and a copy from pageable memory has taken its bytes when it returns.
            let copy =
                || unsafe { cuda().cuMemcpyHtoDAsync_v2(run[0].place, words.as_ptr().cast(), words.len() * 8, stream) };
            let _ = driver::relaxed(copy);
        }
        let code = self.forward();
        if is_numbered
            && !due.is_empty()
            && let Some(finish) = finish.or_else(|| Finish::new().map(Arc::new))
        {
            finish.record(stream);
            let graph = self.invocation.executable();
            checker.graphs.executables.lock().entry(graph).and_modify(|it| it.finish = Some(finish));
        }
        code
    }

    pub(super) fn destroy_graph(self) -> Code {
        let old = self.checker.graphs.executables.lock().remove(&self.invocation.executable());
        old.iter().flat_map(|old| &old.finish).for_each(|finish| finish.destroy());
        self.checker.graphs.give_up(old.into_iter().flat_map(|old| old.nodes.into_values()));
        self.forward()
    }
}
