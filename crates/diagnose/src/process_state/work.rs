//! Kernels, graphs, the latest launches, and how far each stream is known to have got.

use super::Origin;
use crate::annotations::Labelled;
use culprit_cuda_abi::launch::{Parameter, Stream};
use culprit_cuda_abi::types::Handle;
use culprit_images::signature;
use culprit_journal::event::{self, Launch, Position, Queue, Scope};
use std::collections::{HashMap, VecDeque};
use std::hash::{BuildHasher, Hash, RandomState};
use std::rc::Rc;

/// A stream holds about a thousand launches before the host has to wait, so these cover what can be in flight.
const LAUNCHES_KEPT: usize = 32_768;
const ARGUMENT_BYTES_KEPT: usize = 16 << 20;
/// A table keyed by handles forgets its older half at this size. Drivers reuse handles, so few programs get there.
const TABLE_LIMIT: usize = 32_768;

#[derive(Debug, Default)]
pub struct Kernel {
    /// Mangled.
    pub name: String,
    pub parameters: Vec<Parameter>,
    /// The parameters' types, or empty when the name does not give them.
    pub signature: Vec<signature::Parameter>,
    /// What the program called it when it was launched.
    pub labelled: Option<Labelled>,
}

impl Kernel {
    pub fn new(name: String, parameters: Vec<Parameter>) -> Self {
        let signature = signature::parameters(&name).filter(|types| types.len() == parameters.len());
        Self { name, parameters, signature: signature.unwrap_or_default(), labelled: None }
    }

    pub fn class(&self, parameter: usize) -> Option<signature::Class> {
        self.signature.get(parameter).map(|parameter| parameter.class)
    }

    pub fn short_name(&self) -> String {
        match &self.labelled {
            Some(labelled) => labelled.label.kernel.clone(),
            None if self.name.is_empty() => "an unnamed kernel".into(),
            None => signature::short_name(&self.name),
        }
    }
}

/// A kernel with its shape and arguments: a launch, or one node of a graph.
#[derive(Clone, Debug)]
pub struct Node {
    pub kernel: Rc<Kernel>,
    pub launch: Launch,
    /// The call that launched it, or that put it in the graph.
    pub origin: Origin,
}

impl Node {
    pub fn argument(&self, index: usize) -> Option<&[u8]> {
        let parameter = self.kernel.parameters.get(index)?;
        self.launch.arguments.get(parameter.offset as usize..)?.get(..parameter.bytes as usize)
    }

    /// The argument's value, if it has a pointer's size.
    pub fn pointer(&self, index: usize) -> Option<u64> {
        Some(u64::from_le_bytes(self.argument(index)?.try_into().ok()?))
    }
}

#[derive(Clone, Debug)]
pub enum Task {
    Kernel(Node),
    Graph(Rc<Vec<Node>>),
}

#[derive(Clone, Debug)]
pub struct Queued {
    pub task: Task,
    pub origin: Origin,
    pub queue: Queue,
    /// Counts the launches of this kernel or graph, from 1.
    pub number: u64,
}

impl Queued {
    pub fn nodes(&self) -> &[Node] {
        match &self.task {
            Task::Kernel(node) => std::slice::from_ref(node),
            Task::Graph(nodes) => nodes,
        }
    }

    pub fn is_graph(&self) -> bool {
        matches!(self.task, Task::Graph(_))
    }

    fn argument_bytes(&self) -> usize {
        match &self.task {
            Task::Kernel(node) => node.launch.arguments.len(),
            // A graph that is updated before each launch is kept once for each.
            Task::Graph(nodes) => nodes.len() * size_of::<Node>(),
        }
    }
}

#[derive(Default)]
struct Graph {
    nodes: Rc<Vec<Node>>,
    handles: HashMap<Handle, usize>,
    launches: u64,
}

#[derive(Default)]
pub struct Work {
    /// With how often each has been launched.
    kernels: HashMap<Handle, (Rc<Kernel>, u64)>,
    graphs: HashMap<Handle, Graph>,
    /// Where captured launches were made, by a hash of their kernel's name, shape and arguments.
    captured: Recent<u64, Origin>,
    hasher: RandomState,
    queued: VecDeque<Queued>,
    /// How many launches came before those.
    pub forgotten: u64,
    argument_bytes: usize,
    events: Recent<Handle, (Stream, Position)>,
    streams_finished: Recent<Stream, Position>,
    contexts_finished: Recent<Handle, Position>,
}

impl Work {
    pub fn define_kernel(&mut self, kernel: event::Kernel) {
        let entry = self.kernels.entry(kernel.handle).or_default();
        let launches = if entry.0.name == kernel.name { entry.1 } else { 0 };
        *entry = (Rc::new(Kernel::new(kernel.name, kernel.parameters.unwrap_or_default())), launches);
    }

    pub fn kernel(&self, handle: Handle) -> Rc<Kernel> {
        self.kernels.get(&handle).map(|(kernel, _)| kernel.clone()).unwrap_or_default()
    }

    /// `handle`, and then the kernel's other handles. A graph knows its kernels by other ones than the launches did.
    pub fn aliases(&self, handle: Handle, name: &str) -> Vec<Handle> {
        let others = self.kernels.iter().filter(|(other, (kernel, _))| **other != handle && kernel.name == name);
        std::iter::once(handle).chain(others.map(|(other, _)| *other)).collect()
    }

    pub fn node(&self, launch: Launch, origin: Origin) -> Node {
        Node { kernel: self.kernel(launch.kernel), launch, origin }
    }

    pub fn launch(&mut self, node: Node, origin: Origin, queue: Queue) {
        let launches = &mut self.kernels.entry(node.launch.kernel).or_default().1;
        *launches += 1;
        let number = *launches;
        self.push(Queued { task: Task::Kernel(node), origin, queue, number });
    }

    pub fn launch_graph(&mut self, graph: Handle, origin: Origin, queue: Queue) {
        let graph = self.graphs.entry(graph).or_default();
        graph.launches += 1;
        let (task, number) = (Task::Graph(graph.nodes.clone()), graph.launches);
        self.push(Queued { task, origin, queue, number });
    }

    fn push(&mut self, work: Queued) {
        self.argument_bytes += work.argument_bytes();
        self.queued.push_back(work);
        while self.queued.len() > LAUNCHES_KEPT || (self.argument_bytes > ARGUMENT_BYTES_KEPT && self.queued.len() > 1)
        {
            self.argument_bytes -= self.queued.pop_front().map_or(0, |old| old.argument_bytes());
            self.forgotten += 1;
        }
    }

    /// Takes back the launch that the call at `failed` recorded before the driver refused it.
    pub fn withdraw(&mut self, failed: &Origin) {
        // The failure's stack is taken in the same call, so it is the same stack.
        let latest = self.queued.iter().rposition(|work| work.origin.thread == failed.thread);
        let latest = latest.filter(|index| self.queued[*index].origin.stack_id() == failed.stack_id());
        if let Some(work) = latest.and_then(|index| self.queued.remove(index)) {
            self.argument_bytes -= work.argument_bytes();
            if let Task::Kernel(node) = work.task {
                self.kernels
                    .entry(node.launch.kernel)
                    .and_modify(|(_, launches)| *launches = launches.saturating_sub(1));
            }
        }
    }

    pub fn forget_marker(&mut self, marker: u32) {
        if let Some(work) = self.queued.iter_mut().rfind(|work| work.queue.marker == marker) {
            work.queue.marker = 0;
        }
    }

    /// By name, because a graph knows its kernels by other handles than the launches did.
    fn fingerprint(&self, launch: &Launch) -> u64 {
        self.hasher.hash_one((&self.kernel(launch.kernel).name, launch.shape, &launch.arguments))
    }

    pub fn capture(&mut self, launch: &Launch, origin: Origin) {
        self.captured.insert(self.fingerprint(launch), origin);
    }

    pub fn forget_graph(&mut self, graph: Handle) {
        self.graphs.remove(&graph);
    }

    pub fn set_graph_node(&mut self, graph: Handle, handle: Handle, mut node: Node) {
        if node.origin.stack.is_none()
            && let Some(captured) = self.captured.get(&self.fingerprint(&node.launch))
        {
            node.origin = captured.clone();
        }
        let graph = self.graphs.entry(graph).or_default();
        let nodes = Rc::make_mut(&mut graph.nodes);
        match *graph.handles.entry(handle).or_insert(nodes.len()) {
            index if index < nodes.len() => nodes[index] = node,
            _ => nodes.push(node),
        }
    }

    pub fn graph_node(&self, graph: Handle, node: Handle) -> Option<&Node> {
        let graph = self.graphs.get(&graph)?;
        graph.nodes.get(*graph.handles.get(&node)?)
    }

    pub fn record_event(&mut self, event: Handle, stream: Stream, since: Position) {
        self.events.insert(event, (stream, since));
    }

    pub fn finish(&mut self, scope: Scope, since: Position) {
        match scope {
            Scope::Context(context) => self.contexts_finished.raise(context, since),
            Scope::Stream(stream) => self.streams_finished.raise(stream, since),
            Scope::Event(event) => {
                if let Some(&(stream, recorded)) = self.events.get(&event).filter(|(_, recorded)| *recorded < since) {
                    self.streams_finished.raise(stream, recorded);
                }
            }
        }
    }

    /// Whether a successful wait came after `work` was recorded. A launch is recorded just before it is made, so a wait
    /// on another thread can, rarely, claim one that it did not cover.
    pub fn is_finished(&self, work: &Queued) -> bool {
        let stream = work.queue.stream;
        let waits = [self.streams_finished.get(&stream), self.contexts_finished.get(&stream.context)];
        waits.into_iter().flatten().any(|since| work.origin.position < *since)
    }

    pub fn between(&self, positions: std::ops::Range<Position>) -> impl Iterator<Item = &Queued> {
        let start = self.queued.partition_point(|work| work.origin.position < positions.start);
        self.queued.range(start..).take_while(move |work| work.origin.position < positions.end)
    }

    /// Oldest first.
    pub fn queued(&self) -> impl DoubleEndedIterator<Item = &Queued> {
        self.queued.iter()
    }
}

/// A map that keeps its latest entries.
struct Recent<K, V> {
    newer: HashMap<K, V>,
    older: HashMap<K, V>,
}

impl<K, V> Default for Recent<K, V> {
    fn default() -> Self {
        Self { newer: HashMap::new(), older: HashMap::new() }
    }
}

impl<K: Eq + Hash, V> Recent<K, V> {
    fn get(&self, key: &K) -> Option<&V> {
        self.newer.get(key).or_else(|| self.older.get(key))
    }

    fn insert(&mut self, key: K, value: V) {
        if self.newer.len() == TABLE_LIMIT / 2 {
            self.older = std::mem::take(&mut self.newer);
        }
        self.newer.insert(key, value);
    }
}

impl<K: Eq + Hash> Recent<K, Position> {
    fn raise(&mut self, key: K, position: Position) {
        let highest = self.get(&key).map_or(position, |old| position.max(*old));
        self.insert(key, highest);
    }
}
