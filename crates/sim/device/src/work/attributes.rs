//! The launch attributes of streams and kernel nodes. Most are hints about caches and scheduling, and are only kept.

use super::Work;
use crate::boundary::{In, Out};
use crate::code::launch::{ATTRIBUTE_COOPERATIVE, Launch};
use crate::state::{Sim, State};
use crate::{Result, Table, require};
use culprit_cuda_abi::Code;
use culprit_cuda_abi::types::Handle;
use std::sync::Arc;

const PRIORITY: u32 = 8;

/// `CUlaunchAttributeValue`.
type Value = [u32; 16];

/// By `CUlaunchAttributeID`.
pub type Attributes = Table<u32, Value>;

fn number(value: u32) -> Value {
    std::array::from_fn(|index| if index == 0 { value } else { 0 })
}

impl Sim {
    fn stream_attributes(&mut self, given: Handle) -> Result<&mut Attributes> {
        let (stream, _) = self.stream(given)?;
        let stream = self.streams.get_mut(&stream).ok_or(Code::INVALID_HANDLE)?;
        stream.attributes.entry(PRIORITY).or_insert(number(stream.priority as u32));
        Ok(&mut stream.attributes)
    }
}

impl State {
    fn kernel_attributes(&mut self, node: Handle) -> Result<Attributes> {
        let node = self.graphs.node(node)?;
        let Work::Kernel(launch) = &node.work else { return Err(Code::INVALID_VALUE) };
        let mut attributes = node.attributes.clone();
        attributes.insert(ATTRIBUTE_COOPERATIVE, number(launch.cooperative.into()));
        Ok(attributes)
    }

    fn set_kernel_attributes(&mut self, node: Handle, attributes: Attributes) -> Result {
        let node = self.graphs.node(node)?;
        let Work::Kernel(launch) = &node.work else { return Err(Code::INVALID_VALUE) };
        let cooperative = attributes.get(&ATTRIBUTE_COOPERATIVE).is_some_and(|value| value[0] != 0);
        let mut launch = Launch::clone(launch);
        launch.cooperative = cooperative;
        launch.check_residency()?;
        attributes.iter().for_each(|(&id, value)| launch.refuse_clusters(id, value));
        node.set_work(Work::Kernel(Arc::new(launch)));
        node.attributes = attributes;
        Ok(())
    }
}

exports! {
    fn [cuStreamGetAttribute cuStreamGetAttribute_ptsz](sim, given: Handle, id: u32, out: Out<Value>) {
        out.set(sim.stream_attributes(given)?.get(&id).copied().unwrap_or_default())
    }

    fn [cuStreamSetAttribute cuStreamSetAttribute_ptsz](sim, given: Handle, id: u32, value: In<Value>) {
        require(id != 0)?;
        sim.stream_attributes(given)?.insert(id, value.get()?);
        Ok(())
    }

    fn [cuStreamCopyAttributes cuStreamCopyAttributes_ptsz](sim, to: Handle, from: Handle) {
        let attributes = sim.stream_attributes(from)?.clone();
        *sim.stream_attributes(to)? = attributes;
        Ok(())
    }

    fn [cuGraphKernelNodeGetAttribute](sim, node: Handle, id: u32, out: Out<Value>) {
        out.set(sim.kernel_attributes(node)?.get(&id).copied().unwrap_or_default())
    }

    fn [cuGraphKernelNodeSetAttribute](sim, node: Handle, id: u32, value: In<Value>) {
        let mut attributes = sim.kernel_attributes(node)?;
        attributes.insert(id, value.get()?);
        sim.set_kernel_attributes(node, attributes)
    }

    fn [cuGraphKernelNodeCopyAttributes](sim, to: Handle, from: Handle) {
        let attributes = sim.kernel_attributes(from)?;
        sim.set_kernel_attributes(to, attributes)
    }
}
