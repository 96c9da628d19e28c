//! A graph's conditional nodes. A condition's handle is the device address of its value, which kernels store to.

use super::Work;
use crate::boundary::Out;
use crate::memory::Kind;
use crate::state::State;
use crate::{Result, Span, require};
use culprit_cuda_abi::Code;
use culprit_cuda_abi::types::{Address, Handle};
use std::sync::Arc;

/// Values of `CUgraphConditionalNodeType`.
const IF: u32 = 0;
const WHILE: u32 = 1;
const SWITCH: u32 = 2;

const ASSIGN_DEFAULT: u32 = 1;

pub struct Condition {
    pub graph: Handle,
    /// What each launch of the graph does first.
    reset: Option<Work>,
}

/// In a graph, each body is a graph. In a stream, it is that graph's work.
pub struct Conditional<Body> {
    kind: u32,
    value: Span,
    pub bodies: Vec<Body>,
}

/// `CUDA_CONDITIONAL_NODE_PARAMS`, but for its context.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ConditionalParameters {
    handle: Address,
    kind: u32,
    size: u32,
    bodies: *const Handle,
}

impl Conditional<Handle> {
    pub fn with_work(&self, bodies: Vec<Vec<Work>>) -> Work {
        Work::Branch(Arc::new(Conditional { kind: self.kind, value: self.value.clone(), bodies }))
    }
}

impl Conditional<Vec<Work>> {
    /// What is to run in its place, given the value now.
    pub fn choose(self: &Arc<Self>) -> Vec<Work> {
        let mut value = [0; 4];
        self.value.read(0, &mut value);
        let value = u32::from_ne_bytes(value);
        let index = if self.kind == SWITCH { value as usize } else { (value == 0).into() };
        let again = (self.kind == WHILE && value != 0).then(|| Work::Branch(self.clone()));
        self.bodies.get(index).into_iter().flatten().cloned().chain(again).collect()
    }
}

impl Work {
    pub fn may_be_conditional(&self) -> bool {
        let is_operation = matches!(self, Work::Kernel(_) | Work::Copy(_) | Work::Fill(_));
        is_operation || matches!(self, Work::Nothing | Work::Child(_) | Work::Conditional(_))
    }
}

impl super::graph::Graphs {
    pub fn resets(&self, graph: Handle) -> impl Iterator<Item = Work> {
        self.conditions.values().filter(move |each| each.graph == graph).filter_map(|each| each.reset.clone())
    }
}

impl State {
    /// Makes the bodies, and stores where their list is in the parameters.
    pub(super) fn conditional(&mut self, parameters: Out<ConditionalParameters>) -> Result<Work> {
        let given @ ConditionalParameters { handle, kind, size, .. } = parameters.get()?;
        require(matches!((kind, size), (IF, 1 | 2) | (WHILE, 1) | (SWITCH, 1..=0xffff)))?;
        require(self.graphs.conditions.contains_key(&handle))?;
        let value = self.memory.device_span(handle, 4)?;
        let bodies: Vec<_> = (0..size).map(|_| self.graphs.create()).collect();
        parameters.set(ConditionalParameters { bodies: bodies.as_ptr(), ..given })?;
        Ok(Work::Conditional(Arc::new(Conditional { kind, value, bodies })))
    }
}

exports! {
    fn [cuGraphConditionalHandleCreate](
        sim, out: Out<Address>, graph: Handle, context: Handle, default: u32, flags: u32,
    ) {
        sim.graphs.members(graph)?;
        require(flags <= ASSIGN_DEFAULT)?;
        let device = sim.usable(context).map_err(|_| Code::INVALID_VALUE)?.device;
        out.fill(|| {
            // An executable graph outlives the graph, so this lasts as long as the context.
            let address = sim.allocate(Kind::Variable { alignment: 4 }, context, device, 4)?;
            let reset = sim.fill(address, &default.to_ne_bytes(), 1, 1, 0)?;
            reset.perform();
            let reset = (flags == ASSIGN_DEFAULT).then_some(Work::Write(reset));
            sim.graphs.conditions.insert(address, Condition { graph, reset });
            Ok(address)
        })
    }
}
