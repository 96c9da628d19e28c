//! Instantiated graphs. One runs as a plain sequence, in an order that respects its edges.

use super::Work;
use super::graph::Graphs;
use super::objects::Object;
use super::queue::Ticket;
use crate::boundary::Out;
use crate::state::{Sim, new_handle};
use crate::{Result, Table, require};
use culprit_cuda_abi::Code;
use culprit_cuda_abi::types::{Address, Handle};
use std::sync::Arc;

const AUTO_FREE_ON_LAUNCH: u64 = 1;
const UPDATE_FAILURE: Code = Code(910);
const TOPOLOGY_CHANGED: u32 = 2;
const NODE_TYPE_CHANGED: u32 = 3;

pub struct Executable {
    sequence: Sequence,
    flags: u64,
    /// The end of its latest launch, which the next one waits for in whatever stream.
    last: Option<Ticket>,
}

#[derive(Default)]
struct Sequence {
    steps: Vec<Step>,
    objects: Vec<Arc<Object>>,
    /// What gives the graph's conditions their default values.
    resets: Vec<Work>,
}

struct Step {
    /// The node that it was first made from, by which updates name it.
    node: Handle,
    /// The positions of the steps that it depends on.
    after: Vec<usize>,
    work: Work,
    enabled: bool,
    /// A child graph, or the bodies of a conditional node.
    inner: Vec<Sequence>,
}

/// `CUDA_GRAPH_INSTANTIATE_PARAMS`.
#[repr(C)]
#[derive(Clone, Copy)]
struct InstantiateParameters {
    flags: u64,
    upload_stream: Handle,
    error_node: Handle,
    result: u32,
}

/// `CUgraphExecUpdateResultInfo`.
#[repr(C)]
#[derive(Clone, Copy)]
struct UpdateResult {
    result: u32,
    nodes: [Handle; 2],
}

fn mismatch_among(old: &[Sequence], new: &[Sequence]) -> Option<u32> {
    let each = || old.iter().zip(new).find_map(|(old, new)| old.mismatch(new));
    (old.len() != new.len()).then_some(TOPOLOGY_CHANGED).or_else(each)
}

impl Step {
    fn take_work(&mut self, work: Work, inner: Vec<Sequence>) {
        self.work = work;
        self.inner.iter_mut().zip(inner).for_each(|(old, new)| old.take_work(new));
    }
}

impl Sequence {
    /// The `CUgraphExecUpdateResult` that keeps `new` from taking its place.
    fn mismatch(&self, new: &Sequence) -> Option<u32> {
        if !self.steps.iter().map(|step| &step.after).eq(new.steps.iter().map(|step| &step.after)) {
            return Some(TOPOLOGY_CHANGED);
        }
        self.steps.iter().zip(&new.steps).find_map(|(old, new)| {
            let changed = old.work.node_type() != new.work.node_type();
            changed.then_some(NODE_TYPE_CHANGED).or_else(|| mismatch_among(&old.inner, &new.inner))
        })
    }

    fn take_work(&mut self, new: Sequence) {
        (self.objects, self.resets) = (new.objects, new.resets);
        self.steps.iter_mut().zip(new.steps).for_each(|(old, new)| old.take_work(new.work, new.inner));
    }

    fn find(&mut self, node: Handle) -> Option<&mut Step> {
        self.steps.iter_mut().find_map(|step| {
            if step.node == node { Some(step) } else { step.inner.iter_mut().find_map(|inner| inner.find(node)) }
        })
    }

    /// The resets of all conditions, at any depth, which belong at the start of a launch.
    fn list_resets(&self, all: &mut Vec<Work>) {
        all.extend(self.resets.iter().cloned());
        self.steps.iter().flat_map(|step| &step.inner).for_each(|inner| inner.list_resets(all));
    }

    fn list_work(&self, all: &mut Vec<Work>) {
        for step in self.steps.iter().filter(|step| step.enabled) {
            if let Work::Conditional(conditional) = &step.work {
                let mut bodies = vec![Vec::new(); step.inner.len()];
                step.inner.iter().zip(&mut bodies).for_each(|(body, work)| body.list_work(work));
                all.push(conditional.with_work(bodies));
            } else {
                all.push(step.work.clone());
                step.inner.iter().for_each(|child| child.list_work(all));
            }
        }
        all.extend(self.objects.iter().map(|object| Work::Keep { _resource: object.clone() }));
    }
}

impl Graphs {
    fn sequence(&self, graph: Handle) -> Result<Sequence> {
        let (mut positions, mut steps) = (Table::default(), Vec::new());
        let mut waiting = self.members(graph)?.to_vec();
        while !waiting.is_empty() {
            let before = waiting.len();
            for handle in std::mem::take(&mut waiting) {
                let node = &self.nodes[&handle];
                let Some(after) = node.dependencies.iter().map(|other| positions.get(other).copied()).collect() else {
                    waiting.push(handle);
                    continue;
                };
                let inner = self.inner(&node.work)?;
                positions.insert(handle, steps.len());
                steps.push(Step { node: handle, after, work: node.work.clone(), enabled: true, inner });
            }
            // Nothing is placed only if the rest form a cycle.
            require(waiting.len() < before)?;
        }
        Ok(Sequence { steps, objects: self.objects.of(graph).collect(), resets: self.resets(graph).collect() })
    }

    fn inner(&self, work: &Work) -> Result<Vec<Sequence>> {
        let body = |&graph: &Handle| {
            let body = self.sequence(graph)?;
            require(body.steps.iter().all(|step| step.work.may_be_conditional())).map(|()| body)
        };
        match work {
            Work::Child(child) => Ok(vec![self.sequence(*child)?]),
            Work::Conditional(conditional) => conditional.bodies.iter().map(body).collect(),
            _ => Ok(Vec::new()),
        }
    }

    fn instantiate(&mut self, out: Out<Handle>, graph: Handle, flags: u64) -> Result {
        let (handle, sequence) = (new_handle(), self.sequence(graph)?);
        out.set(handle)?;
        self.executables.insert(handle, Executable { sequence, flags, last: None });
        Ok(())
    }

    fn executable(&mut self, handle: Handle) -> Result<&mut Executable> {
        self.executables.get_mut(&handle).ok_or(Code::INVALID_VALUE)
    }

    fn step(&mut self, handle: Handle, node: Handle) -> Result<&mut Step> {
        self.executable(handle)?.sequence.find(node).ok_or(Code::INVALID_VALUE)
    }

    /// A step of a kind that can be switched off.
    fn switch(&mut self, handle: Handle, node: Handle) -> Result<&mut bool> {
        let step = self.step(handle, node)?;
        require(matches!(step.work, Work::Kernel(_) | Work::Copy(_) | Work::Fill(_))).map(|()| &mut step.enabled)
    }

    /// Takes the work of `graph` if it has the same shape, and tells `report` the `CUgraphExecUpdateResult`.
    fn update(&mut self, handle: Handle, graph: Handle, report: impl FnOnce(u32)) -> Result {
        let new = self.sequence(graph)?;
        let old = &mut self.executable(handle)?.sequence;
        let mismatch = old.mismatch(&new);
        report(mismatch.unwrap_or(0));
        if mismatch.is_some() {
            return Err(UPDATE_FAILURE);
        }
        old.take_work(new);
        Ok(())
    }

    pub fn update_step(&mut self, handle: Handle, node: Handle, work: Work) -> Result {
        let inner = self.inner(&work)?;
        let step = self.step(handle, node)?;
        require(mismatch_among(&step.inner, &inner).is_none())?;
        step.take_work(step.work.updated(work)?, inner);
        Ok(())
    }
}

impl Sim {
    fn launch_graph(&mut self, handle: Handle, given: Handle) -> Result {
        let (stream, context) = self.stream(given)?;
        self.forbid_capture_of(stream)?;
        let (Executable { sequence, flags, last }, mut all) = (self.graphs.executable(handle)?, Vec::new());
        sequence.list_resets(&mut all);
        sequence.list_work(&mut all);
        let (frees_first, last) = (*flags & AUTO_FREE_ON_LAUNCH != 0, *last);
        let allocation = |work: &Work| if let Work::Allocate(one) = work { Some(one.clone()) } else { None };
        let allocations: Vec<_> = all.iter().filter_map(allocation).collect();
        require(frees_first || allocations.iter().all(|one| self.graph_memory_is_live(one.address) == Some(false)))?;
        let mut last = self.enqueue(stream, Work::Nothing, last);
        for work in all.into_iter().chain(allocations.into_iter().map(|one| Work::Keep { _resource: one })) {
            match work {
                Work::Record(event) => self.record_in_stream(event, stream)?,
                Work::WaitFor(event) => self.wait_in_stream(event, stream)?,
                Work::Allocate(allocation) => self.set_graph_memory_live(allocation.address, true),
                Work::Release(address) => self.release_in_graph(address, stream),
                work => last = self.enqueue(stream, work, None),
            }
        }
        self.graphs.executable(handle)?.last = Some(last);
        self.advance();
        self.wait_for_room(stream, context)
    }

    fn release_in_graph(&mut self, address: Address, stream: Handle) {
        // It may have been freed already, which a graph has no way to report.
        if let Some(work) = self.graph_memory_is_live(address).and_then(|_| self.free_in_order(address).ok()) {
            self.enqueue(stream, work, None);
        }
    }
}

exports! {
    // The node at fault and a log come last, and are left as they are.
    fn [cuGraphInstantiate cuGraphInstantiate_v2](sim, out: Out<Handle>, graph: Handle) {
        sim.working()?;
        sim.graphs.instantiate(out, graph, 0)
    }

    fn [cuGraphInstantiateWithFlags](sim, out: Out<Handle>, graph: Handle, flags: u64) {
        sim.working()?;
        sim.graphs.instantiate(out, graph, flags)
    }

    fn [cuGraphInstantiateWithParams cuGraphInstantiateWithParams_ptsz](
        sim, out: Out<Handle>, graph: Handle, parameters: Out<InstantiateParameters>,
    ) {
        sim.working()?;
        let given = parameters.get()?;
        let result = sim.graphs.instantiate(out, graph, given.flags);
        parameters.set(InstantiateParameters { error_node: 0, result: result.is_err().into(), ..given })?;
        result
    }

    fn [cuGraphUpload cuGraphUpload_ptsz](sim, handle: Handle, given: Handle) {
        sim.stream(given)?;
        sim.graphs.executable(handle).map(drop)
    }

    fn [cuGraphLaunch cuGraphLaunch_ptsz](sim, handle: Handle, given: Handle) {
        sim.launch_graph(handle, given)
    }

    fn [cuGraphExecUpdate](sim, handle: Handle, graph: Handle, error_node: Out<Handle>, out: Out<u32>) {
        error_node.offer(0);
        sim.graphs.update(handle, graph, |result| out.offer(result))
    }

    fn [cuGraphExecUpdate_v2](sim, handle: Handle, graph: Handle, out: Out<UpdateResult>) {
        sim.graphs.update(handle, graph, |result| out.offer(UpdateResult { result, nodes: [0; 2] }))
    }

    fn [cuGraphNodeSetEnabled](sim, handle: Handle, node: Handle, enabled: u32) {
        *sim.graphs.switch(handle, node)? = enabled != 0;
        Ok(())
    }

    fn [cuGraphNodeGetEnabled](sim, handle: Handle, node: Handle, out: Out<u32>) {
        out.set((*sim.graphs.switch(handle, node)?).into())
    }

    fn [cuGraphExecGetFlags](sim, handle: Handle, out: Out<u64>) {
        out.set(sim.graphs.executable(handle)?.flags)
    }

    fn [cuGraphExecDestroy](sim, handle: Handle) {
        require(sim.graphs.executables.remove(&handle).is_some())?;
        sim.collect_graph_memory();
        Ok(())
    }
}
