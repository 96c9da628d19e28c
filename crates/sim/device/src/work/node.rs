//! The kinds of graph node, and the calls that add, read and change each.

use super::{HostCall, Work};
use crate::boundary::{Ignored, In, Out};
use crate::code::launch::KernelParameters;
use crate::limit::{USE_A_GPU, unsupported};
use crate::state::State;
use crate::{Launch, Result, require};
use culprit_cuda_abi::Code;
use culprit_cuda_abi::types::*;
use std::sync::Arc;

/// The values of `CUgraphNodeType` that only the simulator needs.
const NODE_SEMAPHORE_SIGNAL: u32 = 8;
const NODE_SEMAPHORE_WAIT: u32 = 9;
const NODE_MEMORY_OPERATIONS: u32 = 12;

/// `CUDA_KERNEL_NODE_PARAMS_v2` as a call reads it.
#[repr(C)]
#[derive(Clone, Copy)]
struct KernelParametersV2 {
    common: KernelParameters,
    kernel: Handle,
    context: Handle,
}

/// `CUDA_HOST_NODE_PARAMS` as a call reads it.
#[repr(C)]
#[derive(Clone, Copy)]
struct HostParameters {
    function: Option<extern "C" fn(usize)>,
    user: usize,
}

/// `CUDA_MEM_ALLOC_NODE_PARAMS`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
struct AllocationParameters {
    pool: PoolProperties,
    grants: usize,
    grant_count: usize,
    bytes: usize,
    address: Address,
}

/// The start of `CUgraphNodeParams`, whose union follows its type.
#[repr(C)]
#[derive(Clone, Copy)]
struct Tagged<T> {
    kind: [u32; 4],
    parameters: T,
}

/// The work that each kind of node does, from the parameters that a call gives for it.
impl State {
    fn kernel_work(&mut self, given: KernelParametersV2) -> Result<Work> {
        let KernelParametersV2 { common, kernel, context } = given;
        let (function, context) = if common.function == 0 { (kernel, context) } else { (common.function, 0) };
        let context = self.given_or_current(context);
        Ok(Work::Kernel(Arc::new(self.prepare_launch(context, KernelParameters { function, ..common }, false)?)))
    }

    fn copy_work(&self, given: Copy3D) -> Result<Work> {
        self.transfer(given.into()).map(Work::Copy)
    }

    fn fill_work(&self, FillNode { address, pitch, value, element_bytes, width, height }: FillNode) -> Result<Work> {
        require(matches!(element_bytes, 1 | 2 | 4))?;
        let element = &value.to_le_bytes()[..element_bytes as usize];
        self.fill(address, element, width as usize, height as usize, pitch as usize).map(Work::Fill)
    }

    fn host_work(&self, given: HostParameters) -> Result<Work> {
        HostCall::new(given.function, given.user).map(Work::Host)
    }

    fn event_work(&self, event: Handle, kind: fn(Handle) -> Work) -> Result<Work> {
        require(self.events.contains_key(&event)).map(|()| kind(event))
    }

    fn free_work(&self, address: Address) -> Result<Work> {
        require(self.graph_memory_is_live(address).is_some()).map(|()| Work::Release(address))
    }

    /// Stores the new address in the parameters.
    fn allocation_work(&mut self, parameters: Out<AllocationParameters>) -> Result<Work> {
        let (given, (context, _)) = (parameters.get()?, self.working()?);
        let device = self.device_at(given.pool.location)?;
        let allocation = self.allocate_for_graph(context, device, given.bytes)?;
        parameters.set(AllocationParameters { address: allocation.address, ..given })?;
        Ok(Work::Allocate(allocation))
    }

    /// Takes a `CUgraphNodeParams`. The child of the work that it gives is still the program's own graph.
    fn tagged_work(&mut self, given: Out<Tagged<()>>) -> Result<Work> {
        fn read<T: Copy>(tagged: Out<Tagged<()>>) -> Result<T> {
            Ok(tagged.cast::<Tagged<T>>().get()?.parameters)
        }
        match given.get()?.kind[0] {
            NODE_KERNEL => self.kernel_work(read(given)?),
            // Flags and a context come first, in as many bytes as a tag has.
            NODE_COPY => self.copy_work(read::<Tagged<Copy3D>>(given)?.parameters),
            NODE_FILL => self.fill_work(read(given)?),
            NODE_HOST => self.host_work(read(given)?),
            NODE_GRAPH => read(given).map(Work::Child),
            NODE_EMPTY => Ok(Work::Nothing),
            NODE_EVENT_WAIT => self.event_work(read(given)?, Work::WaitFor),
            NODE_EVENT_RECORD => self.event_work(read(given)?, Work::Record),
            NODE_ALLOCATE => self.allocation_work(given.after().cast()),
            NODE_FREE => self.free_work(read(given)?),
            NODE_CONDITIONAL => self.conditional(given.after().cast()),
            NODE_SEMAPHORE_SIGNAL | NODE_SEMAPHORE_WAIT | NODE_MEMORY_OPERATIONS => {
                unsupported("a graph with semaphore or memory operation nodes", USE_A_GPU)
            }
            _ => Err(Code::INVALID_VALUE),
        }
    }
}

impl Work {
    pub fn node_type(&self) -> u32 {
        match self {
            Work::Kernel(_) => NODE_KERNEL,
            Work::Copy(_) => NODE_COPY,
            Work::Fill(_) => NODE_FILL,
            Work::Write(_) | Work::Await(_) => NODE_MEMORY_OPERATIONS,
            Work::Host(_) | Work::Callback(_) => NODE_HOST,
            Work::Timestamp(_) | Work::Signal(..) | Work::Record(_) => NODE_EVENT_RECORD,
            Work::AwaitSignal(..) | Work::WaitFor(_) => NODE_EVENT_WAIT,
            Work::Branch(_) | Work::Conditional(_) => NODE_CONDITIONAL,
            Work::Allocate(_) => NODE_ALLOCATE,
            Work::Free(_) | Work::Release(_) => NODE_FREE,
            Work::Child(_) => NODE_GRAPH,
            Work::Keep { .. } | Work::Nothing => NODE_EMPTY,
        }
    }

    /// Takes new parameters, which must be for the same kind of node. A kernel keeps its attributes.
    pub fn updated(&self, mut new: Work) -> Result<Work> {
        let is_fixed = matches!(new, Work::Allocate(_) | Work::Release(_) | Work::Conditional(_));
        require(self.node_type() == new.node_type() && !is_fixed)?;
        if let (Work::Kernel(old), Work::Kernel(new)) = (self, &mut new) {
            Arc::make_mut(new).cooperative = old.cooperative;
            new.check_residency()?;
        }
        Ok(new)
    }
}

impl State {
    fn add_node(&mut self, out: Out<Handle>, graph: Handle, after: In<Handle>, count: usize, work: Work) -> Result {
        out.fill(|| {
            let after = after.all(count)?;
            let Work::Child(child) = work else { return self.graphs.add(graph, after, work) };
            let child = self.graphs.duplicate(child)?;
            self.graphs.add(graph, after, Work::Child(child)).inspect_err(|_| self.graphs.destroy(child))
        })
    }

    fn set_node(&mut self, node: Handle, new: Work) -> Result {
        let mut work = self.graphs.node(node)?.work.updated(new)?;
        if let (Work::Child(new), &Work::Child(old)) = (&mut work, &self.graphs.node(node)?.work) {
            *new = self.graphs.duplicate(*new)?;
            self.graphs.destroy(old);
        }
        self.graphs.node(node)?.set_work(work);
        Ok(())
    }

    /// Stores what `describe` says of a node, unless that is of another kind.
    fn get_node<T: Copy>(&mut self, node: Handle, out: Out<T>, describe: impl Fn(&Work) -> Option<T>) -> Result {
        out.set(describe(&self.graphs.node(node)?.work).ok_or(Code::INVALID_VALUE)?)
    }

    fn describe_kernel(&mut self, node: Handle) -> Result<KernelNodeV2> {
        let node = self.graphs.node(node)?;
        let Work::Kernel(launch) = &node.work else { return Err(Code::INVALID_VALUE) };
        if node.argument_pointers.is_empty() {
            let pointer = |index| launch.argument(index).as_ptr() as usize;
            node.argument_pointers = (0..launch.kernel().parameters.len()).map(pointer).collect();
        }
        let Launch { function, grid, block, shared_bytes, context, .. } = **launch;
        let parameters = node.argument_pointers.as_ptr().cast();
        let node = KernelNode { function, grid, block, shared_bytes, parameters, extra: std::ptr::null() };
        Ok(KernelNodeV2 { node, kernel: 0, context })
    }
}

/// The three calls that give a kind of node its parameters. Each takes `$given`, from which `$make` makes its work.
macro_rules! node_calls {
    ($($add:ident $set:ident $update:ident |$given:ident: $type:ty| $make:ident $from:tt;)+ { $($others:tt)+ }) => {
        exports! {
            $(
                fn [$add](sim, out: Out<Handle>, graph: Handle, after: In<Handle>, count: usize, $given: $type) {
                    sim.$make $from.and_then(|work| sim.add_node(out, graph, after, count, work))
                }

                fn [$set](sim, node: Handle, $given: $type) {
                    sim.$make $from.and_then(|work| sim.set_node(node, work))
                }

                fn [$update](sim, executable: Handle, node: Handle, $given: $type) {
                    sim.$make $from.and_then(|work| sim.graphs.update_step(executable, node, work))
                }
            )+
            $($others)+
        }
    };
}

// Some of these calls end with a context, which the addresses make redundant.
node_calls! {
    cuGraphAddKernelNode cuGraphKernelNodeSetParams cuGraphExecKernelNodeSetParams
        |given: In<KernelParameters>| kernel_work(KernelParametersV2 { common: given.get()?, kernel: 0, context: 0 });
    cuGraphAddKernelNode_v2 cuGraphKernelNodeSetParams_v2 cuGraphExecKernelNodeSetParams_v2
        |given: In<KernelParametersV2>| kernel_work(given.get()?);
    cuGraphAddMemcpyNode cuGraphMemcpyNodeSetParams cuGraphExecMemcpyNodeSetParams
        |given: In<Copy3D>| copy_work(given.get()?);
    cuGraphAddMemsetNode cuGraphMemsetNodeSetParams cuGraphExecMemsetNodeSetParams
        |given: In<FillNode>| fill_work(given.get()?);
    cuGraphAddHostNode cuGraphHostNodeSetParams cuGraphExecHostNodeSetParams
        |given: In<HostParameters>| host_work(given.get()?);
    cuGraphAddEventRecordNode cuGraphEventRecordNodeSetEvent cuGraphExecEventRecordNodeSetEvent
        |event: Handle| event_work(event, Work::Record);
    cuGraphAddEventWaitNode cuGraphEventWaitNodeSetEvent cuGraphExecEventWaitNodeSetEvent
        |event: Handle| event_work(event, Work::WaitFor);
    cuGraphAddNode cuGraphNodeSetParams cuGraphExecNodeSetParams
        |given: Out<Tagged<()>>| tagged_work(given);
{
    fn [cuGraphAddNode_v2](
        sim, out: Out<Handle>, graph: Handle, after: In<Handle>, _edges: Ignored, count: usize, given: Out<Tagged<()>>,
    ) {
        sim.tagged_work(given).and_then(|work| sim.add_node(out, graph, after, count, work))
    }

    fn [cuGraphAddEmptyNode](sim, out: Out<Handle>, graph: Handle, after: In<Handle>, count: usize) {
        sim.add_node(out, graph, after, count, Work::Nothing)
    }

    fn [cuGraphAddChildGraphNode](
        sim, out: Out<Handle>, graph: Handle, after: In<Handle>, count: usize, child: Handle,
    ) {
        sim.add_node(out, graph, after, count, Work::Child(child))
    }

    fn [cuGraphExecChildGraphNodeSetParams](sim, executable: Handle, node: Handle, child: Handle) {
        sim.graphs.update_step(executable, node, Work::Child(child))
    }

    fn [cuGraphAddMemAllocNode](
        sim, out: Out<Handle>, graph: Handle, after: In<Handle>, count: usize, given: Out<AllocationParameters>,
    ) {
        sim.allocation_work(given).and_then(|work| sim.add_node(out, graph, after, count, work))
    }

    fn [cuGraphAddMemFreeNode](
        sim, out: Out<Handle>, graph: Handle, after: In<Handle>, count: usize, address: Address,
    ) {
        sim.free_work(address).and_then(|work| sim.add_node(out, graph, after, count, work))
    }

    fn [cuGraphNodeGetType](sim, node: Handle, out: Out<u32>) {
        sim.get_node(node, out, |work| Some(work.node_type()))
    }

    fn [cuGraphKernelNodeGetParams](sim, node: Handle, out: Out<KernelNode>) {
        out.set(sim.describe_kernel(node)?.node)
    }

    fn [cuGraphKernelNodeGetParams_v2](sim, node: Handle, out: Out<KernelNodeV2>) {
        out.set(sim.describe_kernel(node)?)
    }

    fn [cuGraphMemcpyNodeGetParams](sim, node: Handle, out: Out<Copy3D>) {
        sim.get_node(node, out, |work| if let Work::Copy(transfer) = work { Some(transfer.describe()) } else { None })
    }

    fn [cuGraphMemsetNodeGetParams](sim, node: Handle, out: Out<FillNode>) {
        sim.get_node(node, out, |work| if let Work::Fill(fill) = work { Some(fill.describe()) } else { None })
    }

    fn [cuGraphHostNodeGetParams](sim, node: Handle, out: Out<HostCall>) {
        sim.get_node(node, out, |work| if let Work::Host(call) = *work { Some(call) } else { None })
    }

    fn [cuGraphChildGraphNodeGetGraph](sim, node: Handle, out: Out<Handle>) {
        sim.get_node(node, out, |work| if let Work::Child(child) = *work { Some(child) } else { None })
    }

    fn [cuGraphEventRecordNodeGetEvent](sim, node: Handle, out: Out<Handle>) {
        sim.get_node(node, out, |work| if let Work::Record(event) = *work { Some(event) } else { None })
    }

    fn [cuGraphEventWaitNodeGetEvent](sim, node: Handle, out: Out<Handle>) {
        sim.get_node(node, out, |work| if let Work::WaitFor(event) = *work { Some(event) } else { None })
    }

    fn [cuGraphMemFreeNodeGetParams](sim, node: Handle, out: Out<Address>) {
        sim.get_node(node, out, |work| if let Work::Release(address) = *work { Some(address) } else { None })
    }

    fn [cuGraphMemAllocNodeGetParams](sim, node: Handle, out: Out<AllocationParameters>) {
        let Work::Allocate(allocation) = &sim.graphs.node(node)?.work else { return Err(Code::INVALID_VALUE) };
        let (location, address, bytes) = (Location::device(allocation.device), allocation.address, allocation.bytes);
        let pool = PoolProperties { kind: ALLOCATION_TYPE_PINNED, location, ..PoolProperties::default() };
        out.set(AllocationParameters { pool, bytes, address, ..AllocationParameters::default() })
    }
}}
