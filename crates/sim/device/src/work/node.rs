//! The kinds of graph node, and the calls that add, read and change each.

use super::{HostCall, Work};
use crate::boundary::{Ignored, In, Out};
use crate::code::launch::{Arguments, Shape};
use crate::limit::{USE_A_GPU, unsupported};
use crate::memory::fill::FillParameters;
use crate::state::State;
use crate::{Launch, Result, require};
use culprit_cuda_abi::Code;
use culprit_cuda_abi::types::*;
use std::sync::Arc;

/// Values of `CUgraphNodeType`.
const COPY: u32 = 1;
const FILL: u32 = 2;
const HOST: u32 = 3;
const EMPTY: u32 = 5;
const EVENT_WAIT: u32 = 6;
const EVENT_RECORD: u32 = 7;
const SEMAPHORE_SIGNAL: u32 = 8;
const SEMAPHORE_WAIT: u32 = 9;
const ALLOCATE: u32 = 10;
const FREE: u32 = 11;
const MEMORY_OPERATIONS: u32 = 12;
const CONDITIONAL: u32 = 13;

/// `CUDA_KERNEL_NODE_PARAMS_v1` as a call reads it.
#[repr(C)]
#[derive(Clone, Copy)]
struct KernelParameters {
    function: Handle,
    shape: Shape,
    arguments: Arguments,
}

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

/// Where a new node goes.
struct Place {
    out: Out<Handle>,
    graph: Handle,
    after: In<Handle>,
    count: usize,
}

/// What a call says that a node should do.
trait Parameters: Copy {
    fn work(self, state: &mut State) -> Result<Work>;
}

impl<T: Parameters> Parameters for In<T> {
    fn work(self, state: &mut State) -> Result<Work> {
        self.get()?.work(state)
    }
}

impl Parameters for KernelParameters {
    fn work(self, state: &mut State) -> Result<Work> {
        KernelParametersV2 { common: self, kernel: 0, context: 0 }.work(state)
    }
}

impl Parameters for KernelParametersV2 {
    fn work(self, state: &mut State) -> Result<Work> {
        let Self { common, kernel, context } = self;
        let (function, context) = if common.function == 0 { (kernel, context) } else { (common.function, 0) };
        let context = if context == 0 { state.current() } else { context };
        Ok(Work::Kernel(Arc::new(state.prepare_launch(context, function, common.shape, common.arguments, false)?)))
    }
}

impl Parameters for Copy3D {
    fn work(self, state: &mut State) -> Result<Work> {
        state.transfer(self.into()).map(Work::Copy)
    }
}

impl Parameters for FillParameters {
    fn work(self, state: &mut State) -> Result<Work> {
        let Self { address, pitch, value, element_bytes, width, height } = self;
        require(matches!(element_bytes, 1 | 2 | 4))?;
        state.fill(address, &value.to_le_bytes()[..element_bytes as usize], width, height, pitch).map(Work::Fill)
    }
}

impl Parameters for HostParameters {
    fn work(self, _: &mut State) -> Result<Work> {
        HostCall::new(self.function, self.user).map(Work::Host)
    }
}

/// An event, and the kind of node that names it.
#[derive(Clone, Copy)]
struct EventUse(Handle, fn(Handle) -> Work);

impl Parameters for EventUse {
    fn work(self, state: &mut State) -> Result<Work> {
        require(state.events.contains_key(&self.0)).map(|()| self.1(self.0))
    }
}

#[derive(Clone, Copy)]
struct Release(Address);

impl Parameters for Release {
    fn work(self, state: &mut State) -> Result<Work> {
        require(state.graph_memory_is_live(self.0).is_some()).map(|()| Work::Release(self.0))
    }
}

/// The call stores the new address in the parameters.
impl Parameters for Out<AllocationParameters> {
    fn work(self, state: &mut State) -> Result<Work> {
        let (given, (context, _)) = (self.get()?, state.working()?);
        let device = state.device_at(given.pool.location)?;
        let allocation = state.allocate_for_graph(context, device, given.bytes)?;
        self.set(AllocationParameters { address: allocation.address, ..given })?;
        Ok(Work::Allocate(allocation))
    }
}

/// A `CUgraphNodeParams`. The child of the work that it gives is still the program's own graph.
impl Parameters for Out<Tagged<()>> {
    fn work(self, state: &mut State) -> Result<Work> {
        fn read<T: Copy>(tagged: Out<Tagged<()>>) -> Result<T> {
            Ok(tagged.cast::<Tagged<T>>().get()?.parameters)
        }
        match self.get()?.kind[0] {
            NODE_KERNEL => read::<KernelParametersV2>(self)?.work(state),
            // Flags and a context come first, in as many bytes as a tag has.
            COPY => read::<Tagged<Copy3D>>(self)?.parameters.work(state),
            FILL => read::<FillParameters>(self)?.work(state),
            HOST => read::<HostParameters>(self)?.work(state),
            NODE_GRAPH => read(self).map(Work::Child),
            EMPTY => Ok(Work::Nothing),
            EVENT_WAIT => EventUse(read(self)?, Work::WaitFor).work(state),
            EVENT_RECORD => EventUse(read(self)?, Work::Record).work(state),
            ALLOCATE => self.after().cast::<AllocationParameters>().work(state),
            FREE => Release(read(self)?).work(state),
            CONDITIONAL => state.conditional(self.after().cast()),
            SEMAPHORE_SIGNAL | SEMAPHORE_WAIT | MEMORY_OPERATIONS => {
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
            Work::Copy(_) => COPY,
            Work::Fill(_) => FILL,
            Work::Write(_) | Work::Await(_) => MEMORY_OPERATIONS,
            Work::Host(_) | Work::Callback(_) => HOST,
            Work::Stamp(_) | Work::Reach(..) | Work::Record(_) => EVENT_RECORD,
            Work::Follow(..) | Work::WaitFor(_) => EVENT_WAIT,
            Work::Branch(_) | Work::Conditional(_) => CONDITIONAL,
            Work::Allocate(_) => ALLOCATE,
            Work::Free(_) | Work::Release(_) => FREE,
            Work::Child(_) => NODE_GRAPH,
            Work::Keep { .. } | Work::Nothing => EMPTY,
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
    fn add_node(&mut self, place: Place, parameters: impl Parameters) -> Result {
        let work = parameters.work(self)?;
        self.add_work(place, work)
    }

    fn add_work(&mut self, Place { out, graph, after, count }: Place, work: Work) -> Result {
        out.fill(|| {
            let after = after.all(count)?;
            let Work::Child(child) = work else { return self.graphs.add(graph, after, work) };
            let child = self.graphs.duplicate(child)?;
            self.graphs.add(graph, after, Work::Child(child)).inspect_err(|_| self.graphs.destroy(child))
        })
    }

    fn set_node(&mut self, node: Handle, parameters: impl Parameters) -> Result {
        let new = parameters.work(self)?;
        let mut work = self.graphs.node(node)?.work.updated(new)?;
        if let (Work::Child(new), &Work::Child(old)) = (&mut work, &self.graphs.node(node)?.work) {
            *new = self.graphs.duplicate(*new)?;
            self.graphs.destroy(old);
        }
        self.graphs.node(node)?.set_work(work);
        Ok(())
    }

    fn set_step(&mut self, executable: Handle, node: Handle, parameters: impl Parameters) -> Result {
        let work = parameters.work(self)?;
        self.graphs.update_step(executable, node, work)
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

/// The three calls that give a kind of node its parameters. Each takes `$given`, from which `$parameters` is made.
macro_rules! node_calls {
    ($($add:ident $set:ident $set_step:ident |$given:ident: $type:ty| $parameters:expr;)+ { $($others:tt)+ }) => {
        exports! {
            $(
                fn [$add](sim, out: Out<Handle>, graph: Handle, after: In<Handle>, count: usize, $given: $type) {
                    sim.add_node(Place { out, graph, after, count }, $parameters)
                }

                fn [$set](sim, node: Handle, $given: $type) {
                    sim.set_node(node, $parameters)
                }

                fn [$set_step](sim, executable: Handle, node: Handle, $given: $type) {
                    sim.set_step(executable, node, $parameters)
                }
            )+
            $($others)+
        }
    };
}

// Some of these calls end with a context, which the addresses make redundant.
node_calls! {
    cuGraphAddKernelNode cuGraphKernelNodeSetParams cuGraphExecKernelNodeSetParams
        |given: In<KernelParameters>| given;
    cuGraphAddKernelNode_v2 cuGraphKernelNodeSetParams_v2 cuGraphExecKernelNodeSetParams_v2
        |given: In<KernelParametersV2>| given;
    cuGraphAddMemcpyNode cuGraphMemcpyNodeSetParams cuGraphExecMemcpyNodeSetParams
        |given: In<Copy3D>| given;
    cuGraphAddMemsetNode cuGraphMemsetNodeSetParams cuGraphExecMemsetNodeSetParams
        |given: In<FillParameters>| given;
    cuGraphAddHostNode cuGraphHostNodeSetParams cuGraphExecHostNodeSetParams
        |given: In<HostParameters>| given;
    cuGraphAddEventRecordNode cuGraphEventRecordNodeSetEvent cuGraphExecEventRecordNodeSetEvent
        |event: Handle| EventUse(event, Work::Record);
    cuGraphAddEventWaitNode cuGraphEventWaitNodeSetEvent cuGraphExecEventWaitNodeSetEvent
        |event: Handle| EventUse(event, Work::WaitFor);
    cuGraphAddNode cuGraphNodeSetParams cuGraphExecNodeSetParams
        |given: Out<Tagged<()>>| given;
{
    fn [cuGraphAddNode_v2](
        sim, out: Out<Handle>, graph: Handle, after: In<Handle>, _edges: Ignored, count: usize, given: Out<Tagged<()>>,
    ) {
        sim.add_node(Place { out, graph, after, count }, given)
    }

    fn [cuGraphAddEmptyNode](sim, out: Out<Handle>, graph: Handle, after: In<Handle>, count: usize) {
        sim.add_work(Place { out, graph, after, count }, Work::Nothing)
    }

    fn [cuGraphAddChildGraphNode](
        sim, out: Out<Handle>, graph: Handle, after: In<Handle>, count: usize, child: Handle,
    ) {
        sim.add_work(Place { out, graph, after, count }, Work::Child(child))
    }

    fn [cuGraphExecChildGraphNodeSetParams](sim, executable: Handle, node: Handle, child: Handle) {
        sim.graphs.update_step(executable, node, Work::Child(child))
    }

    fn [cuGraphAddMemAllocNode](
        sim, out: Out<Handle>, graph: Handle, after: In<Handle>, count: usize, given: Out<AllocationParameters>,
    ) {
        sim.add_node(Place { out, graph, after, count }, given)
    }

    fn [cuGraphAddMemFreeNode](
        sim, out: Out<Handle>, graph: Handle, after: In<Handle>, count: usize, address: Address,
    ) {
        sim.add_node(Place { out, graph, after, count }, Release(address))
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

    fn [cuGraphMemsetNodeGetParams](sim, node: Handle, out: Out<FillParameters>) {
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
