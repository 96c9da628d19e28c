//! Graphs: building them and looking into them.

use super::Work;
use super::attributes::Attributes;
use super::conditional::Condition;
use super::executable::Executable;
use super::objects::Objects;
use crate::boundary::{Ignored, In, Out};
use crate::state::new_handle;
use crate::{Result, Table, require};
use culprit_cuda_abi::Code;
use culprit_cuda_abi::types::Handle;
use std::collections::HashSet;

const OPERATING_SYSTEM: Code = Code(304);

#[derive(Default)]
pub struct Graphs {
    /// Each graph's nodes, oldest first.
    members: Table<Handle, Vec<Handle>>,
    pub nodes: Table<Handle, Node>,
    pub executables: Table<Handle, Executable>,
    pub objects: Objects,
    pub conditions: Table<Handle, Condition>,
}

#[derive(Clone)]
pub struct Node {
    graph: Handle,
    pub dependencies: Vec<Handle>,
    pub work: Work,
    /// The node that it is a clone of, or null.
    original: Handle,
    pub attributes: Attributes,
    /// What `kernelParams` points to in the answer to a query.
    pub argument_pointers: Vec<usize>,
}

impl Node {
    pub fn set_work(&mut self, work: Work) {
        (self.work, self.argument_pointers) = (work, Vec::new());
    }
}

impl Graphs {
    pub fn create(&mut self) -> Handle {
        let graph = new_handle();
        self.members.insert(graph, Vec::new());
        graph
    }

    pub fn members(&self, graph: Handle) -> Result<&[Handle]> {
        self.members.get(&graph).map(Vec::as_slice).ok_or(Code::INVALID_VALUE)
    }

    pub fn node(&mut self, node: Handle) -> Result<&mut Node> {
        self.nodes.get_mut(&node).ok_or(Code::INVALID_VALUE)
    }

    pub fn holds(&self, graph: Handle, nodes: &[Handle]) -> bool {
        nodes.iter().all(|node| self.nodes.get(node).is_some_and(|node| node.graph == graph))
    }

    pub fn add(&mut self, graph: Handle, dependencies: Vec<Handle>, work: Work) -> Result<Handle> {
        require(self.holds(graph, &dependencies))?;
        let node = new_handle();
        self.members.get_mut(&graph).ok_or(Code::INVALID_VALUE)?.push(node);
        let (attributes, argument_pointers) = Default::default();
        self.nodes.insert(node, Node { graph, dependencies, work, original: 0, attributes, argument_pointers });
        Ok(node)
    }

    pub fn destroy(&mut self, graph: Handle) {
        self.members.remove(&graph).unwrap_or_default().into_iter().for_each(|node| self.forget(node));
        self.objects.forget(graph);
        self.conditions.retain(|_, condition| condition.graph != graph);
    }

    fn forget(&mut self, node: Handle) {
        match self.nodes.remove(&node).map(|node| node.work) {
            Some(Work::Child(child)) => self.destroy(child),
            Some(Work::Conditional(conditional)) => conditional.bodies.iter().for_each(|&body| self.destroy(body)),
            _ => {}
        }
    }

    /// The nodes that nothing depends on.
    pub fn leaves(&self, graph: Handle) -> Vec<Handle> {
        let inner: HashSet<Handle> = self.edges(graph).unwrap_or_default().0.into_iter().collect();
        self.members(graph).unwrap_or_default().iter().copied().filter(|node| !inner.contains(node)).collect()
    }

    fn edges(&self, graph: Handle) -> Result<(Vec<Handle>, Vec<Handle>)> {
        let into = |&to: &Handle| self.nodes[&to].dependencies.iter().map(move |&from| (from, to));
        Ok(self.members(graph)?.iter().flat_map(into).unzip())
    }

    fn connect(&mut self, graph: Handle, from: Vec<Handle>, to: Vec<Handle>) -> Result {
        require(self.holds(graph, &from) && self.holds(graph, &to))?;
        for (from, to) in from.into_iter().zip(to) {
            let dependencies = &mut self.node(to)?.dependencies;
            require(from != to && !dependencies.contains(&from))?;
            dependencies.push(from);
        }
        Ok(())
    }

    pub fn duplicate(&mut self, original: Handle) -> Result<Handle> {
        if self.members(original)?.iter().any(|node| matches!(self.nodes[node].work, Work::Conditional(_))) {
            return Err(Code::NOT_SUPPORTED);
        }
        let copies: Table<Handle, Handle> = self.members(original)?.iter().map(|&old| (old, new_handle())).collect();
        let graph = new_handle();
        self.members.insert(graph, self.members[&original].iter().map(|old| copies[old]).collect());
        self.objects.copy(original, graph);
        for (old, &new) in &copies {
            let mut node = Node { graph, original: *old, ..self.nodes[old].clone() };
            node.dependencies.iter_mut().for_each(|dependency| *dependency = copies[dependency]);
            if let Work::Child(child) = &mut node.work {
                *child = self.duplicate(*child)?;
            }
            self.nodes.insert(new, node);
        }
        Ok(graph)
    }

    fn disconnect(&mut self, graph: Handle, from: Vec<Handle>, to: Vec<Handle>) -> Result {
        require(self.holds(graph, &from) && self.holds(graph, &to))?;
        for (from, to) in from.into_iter().zip(to) {
            let dependencies = &mut self.node(to)?.dependencies;
            dependencies.remove(dependencies.iter().position(|&node| node == from).ok_or(Code::INVALID_VALUE)?);
        }
        Ok(())
    }

    fn dependents(&mut self, node: Handle) -> Result<Vec<Handle>> {
        let graph = self.node(node)?.graph;
        let depends = |other: &Handle| self.nodes[other].dependencies.contains(&node);
        Ok(self.members(graph)?.iter().copied().filter(depends).collect())
    }

    fn remove(&mut self, node: Handle) -> Result {
        let (graph, dependents) = (self.node(node)?.graph, self.dependents(node)?);
        self.disconnect(graph, vec![node; dependents.len()], dependents)?;
        self.members.entry(graph).and_modify(|members| members.retain(|&member| member != node));
        self.forget(node);
        Ok(())
    }

    /// The graph in Graphviz's language.
    fn to_dot(&self, graph: Handle) -> Result<String> {
        let mut text = String::from("digraph dot {\n");
        for handle in self.members(graph)? {
            let Node { work, dependencies, .. } = &self.nodes[handle];
            let label = match work {
                Work::Kernel(launch) => launch.kernel().name.to_string_lossy().into_owned(),
                other => format!("node of type {}", other.node_type()),
            };
            text += &format!("  {handle} [label=\"{label}\"];\n");
            text.extend(dependencies.iter().map(|from| format!("  {from} -> {handle};\n")));
        }
        Ok(text + "}\n")
    }
}

/// Lists nodes, each with the data of an ordinary edge, which is the only kind here.
fn list_with_edges(nodes: Out<Handle>, data: Out<u64>, count: Out<usize>, all: &[Handle]) -> Result {
    nodes.list(&count, all)?;
    if data.is_null() { Ok(()) } else { data.list(&count, &vec![0; all.len()]) }
}

exports! {
    fn [cuGraphCreate](sim, out: Out<Handle>, flags: u32) {
        require(flags == 0)?;
        out.fill(|| Ok(sim.graphs.create()))
    }

    fn [cuGraphClone](sim, out: Out<Handle>, original: Handle) {
        out.fill(|| sim.graphs.duplicate(original))
    }

    fn [cuGraphDestroy](sim, graph: Handle) {
        sim.graphs.members(graph)?;
        require(!sim.captures.contains_key(&graph))?;
        sim.graphs.destroy(graph);
        sim.collect_graph_memory();
        Ok(())
    }

    fn [cuGraphDestroyNode](sim, node: Handle) {
        sim.graphs.remove(node)
    }

    fn [cuGraphNodeFindInClone](sim, out: Out<Handle>, original: Handle, clone: Handle) {
        require(original != 0)?;
        let copy = sim.graphs.members(clone)?.iter().find(|node| sim.graphs.nodes[node].original == original);
        out.set(*copy.ok_or(Code::INVALID_VALUE)?)
    }

    fn [cuGraphRemoveDependencies](sim, graph: Handle, from: In<Handle>, to: In<Handle>, count: usize) {
        sim.graphs.disconnect(graph, from.all(count)?, to.all(count)?)
    }

    fn [cuGraphRemoveDependencies_v2](
        sim, graph: Handle, from: In<Handle>, to: In<Handle>, _data: Ignored, count: usize,
    ) {
        sim.graphs.disconnect(graph, from.all(count)?, to.all(count)?)
    }

    fn [cuGraphAddDependencies](sim, graph: Handle, from: In<Handle>, to: In<Handle>, count: usize) {
        sim.graphs.connect(graph, from.all(count)?, to.all(count)?)
    }

    fn [cuGraphAddDependencies_v2](sim, graph: Handle, from: In<Handle>, to: In<Handle>, _data: Ignored, count: usize) {
        sim.graphs.connect(graph, from.all(count)?, to.all(count)?)
    }

    fn [cuGraphGetNodes](sim, graph: Handle, nodes: Out<Handle>, count: Out<usize>) {
        nodes.list(&count, sim.graphs.members(graph)?)
    }

    fn [cuGraphGetRootNodes](sim, graph: Handle, nodes: Out<Handle>, count: Out<usize>) {
        let members = sim.graphs.members(graph)?.iter().copied();
        nodes.list(&count, &members.filter(|node| sim.graphs.nodes[node].dependencies.is_empty()).collect::<Vec<_>>())
    }

    fn [cuGraphGetEdges](sim, graph: Handle, from: Out<Handle>, to: Out<Handle>, count: Out<usize>) {
        let edges = sim.graphs.edges(graph)?;
        from.list(&count, &edges.0)?;
        to.list(&count, &edges.1)
    }

    fn [cuGraphGetEdges_v2](sim, graph: Handle, from: Out<Handle>, to: Out<Handle>, data: Out<u64>, count: Out<usize>) {
        let edges = sim.graphs.edges(graph)?;
        from.list(&count, &edges.0)?;
        list_with_edges(to, data, count, &edges.1)
    }

    fn [cuGraphNodeGetDependencies](sim, node: Handle, nodes: Out<Handle>, count: Out<usize>) {
        nodes.list(&count, &sim.graphs.node(node)?.dependencies)
    }

    fn [cuGraphNodeGetDependencies_v2](sim, node: Handle, nodes: Out<Handle>, data: Out<u64>, count: Out<usize>) {
        list_with_edges(nodes, data, count, &sim.graphs.node(node)?.dependencies)
    }

    fn [cuGraphNodeGetDependentNodes](sim, node: Handle, nodes: Out<Handle>, count: Out<usize>) {
        nodes.list(&count, &sim.graphs.dependents(node)?)
    }

    fn [cuGraphNodeGetDependentNodes_v2](sim, node: Handle, nodes: Out<Handle>, data: Out<u64>, count: Out<usize>) {
        list_with_edges(nodes, data, count, &sim.graphs.dependents(node)?)
    }

    fn [cuGraphDebugDotPrint](sim, graph: Handle, path: In<u8>, _flags: u32) {
        let path = culprit_os::files::path_from(path.text()?.to_bytes());
        std::fs::write(path, sim.graphs.to_dot(graph)?).map_err(|_| OPERATING_SYSTEM)
    }
}
