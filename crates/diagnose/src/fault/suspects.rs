//! Narrows down which launch faulted: by the waits that succeeded, the markers, and what the dump says of its grid.

use super::Incident;
use crate::Diagnoser;
use crate::arguments::Pointer;
use crate::process_state::{Kernel, Node, Origin, Queued};
use culprit_cuda_abi::launch::{Parameter, Shape, Stream};
use culprit_cuda_abi::types::{Ordinal, STREAM_LEGACY, STREAM_PER_THREAD};
use culprit_images::dump::{Fault, Grid};
use culprit_journal::event::{self, Position};
use culprit_report::{Graph, Launch, Site, words};
use std::collections::HashMap;
use std::rc::Rc;

/// Resolving arguments is the costly part, and this many candidates already mean "could not tell".
const MOST_SUSPECTS: usize = 2048;

/// Launches that are alike in kernel, shape, arguments and host line.
pub struct Suspect<'a> {
    pub node: Node,
    /// Absent for a launch that only the dump knows of.
    pub first: Option<&'a Queued>,
    last: Option<&'a Queued>,
    pub names: Option<Rc<[String]>>,
    pub pointers: Vec<Pointer>,
}

impl Suspect<'_> {
    /// The first and the last time at which it may have been launched.
    pub fn times(&self) -> (Position, Position) {
        let time = |work: Option<&Queued>| work.map_or(Position::MAX, |work| work.origin.position);
        (time(self.first), time(self.last))
    }

    pub fn is_in_graph(&self) -> bool {
        self.first.is_some_and(Queued::is_graph)
    }

    pub fn device(&self) -> Option<Ordinal> {
        self.first.map(|work| work.queue.device)
    }
}

/// The first of them, if they are all launches of one kernel.
pub fn of_one_kernel<'s>(suspects: &'s [Suspect]) -> Option<&'s Node> {
    let first = &suspects.first()?.node;
    suspects.iter().all(|other| other.node.kernel.name == first.kernel.name).then_some(first)
}

type Candidate<'a> = (&'a Queued, &'a Node);

impl<'a> Diagnoser<'a> {
    /// Oldest first. `inside` is a line of the kernel itself.
    pub(crate) fn suspects(
        &self,
        incident: &Incident,
        fault: Option<&Fault>,
        inside: Option<&Site>,
    ) -> Vec<Suspect<'a>> {
        let mut groups: Vec<(Node, Option<&Queued>, Option<&Queued>)> = Vec::new();
        let mut index = HashMap::new();
        for (work, node) in self.candidates(incident, fault) {
            let stacks = [node.origin.stack_id(), work.origin.stack_id()];
            let likeness = (&node.kernel.name, node.launch.shape, &node.launch.arguments, stacks);
            match *index.entry(likeness).or_insert(groups.len()) {
                at if at < groups.len() => groups[at].2 = Some(work),
                _ => groups.push((node.clone(), Some(work), Some(work))),
            }
        }
        groups.truncate(MOST_SUSPECTS);
        if let Some(dumped) = fault.and_then(dumped_node) {
            // A driver too old to give a kernel's parameters still dumps them.
            for (node, ..) in &mut groups {
                if node.launch.arguments.is_empty() && node.kernel.name == dumped.kernel.name {
                    (node.kernel, node.launch.arguments) = (dumped.kernel.clone(), dumped.launch.arguments.clone());
                }
            }
            if groups.is_empty() {
                groups.push((dumped, None, None));
            }
        }

        let (mut suspects, mut names) = (Vec::new(), HashMap::new());
        for (node, first, last) in groups {
            let find = || self.parameter_names(&node, inside).map(Rc::<[String]>::from);
            let names = names.entry(node.kernel.name.clone()).or_insert_with(find).clone();
            // Alike launches differ only in time, and a pointer can only go bad with it.
            let pointers =
                self.pointers(&node, names.as_deref(), last.map_or(Position::MAX, |work| work.origin.position));
            suspects.push(Suspect { node, first, last, names, pointers });
        }

        // A launch whose access starts from a bad pointer cannot have run without a fault.
        if let Some(origin) = fault.and_then(|fault| fault.access.as_ref()?.origin) {
            let is_bad = |suspect: &Suspect| {
                suspect.pointers.iter().any(|pointer| pointer.offset == origin && self.flaw(pointer, suspect).is_some())
            };
            if suspects.iter().any(is_bad) {
                suspects.retain(is_bad);
            }
        }
        suspects
    }

    fn candidates(&self, incident: &Incident, fault: Option<&Fault>) -> Vec<Candidate<'a>> {
        let nodes = |work: &'a Queued| work.nodes().iter().map(move |node| (work, node));
        let in_flight: Vec<Candidate> = self.in_flight(incident, fault).into_iter().flat_map(nodes).collect();
        let Some((fault, kernel)) = fault.and_then(|fault| Some((fault, fault.kernel.as_ref()?))) else {
            // A printed assert names its function, which is often the kernel itself.
            let function = fault.and_then(|fault| fault.frames.last()).map(|frame| frame.function.as_str());
            let is_it = |(_, node): &Candidate| node.kernel.short_name().rsplit("::").next() == function;
            return match in_flight.iter().copied().filter(is_it).collect::<Vec<_>>() {
                _ if self.state.incomplete => Vec::new(),
                named if named.is_empty() => in_flight,
                named => named,
            };
        };
        let named = |(_, node): &Candidate| node.kernel.name == *kernel;
        let exact = |candidate: &Candidate| {
            named(candidate) && fault.grid.as_ref().is_none_or(|grid| matches(candidate.1, grid))
        };
        if self.state.incomplete && fault.grid.is_none() {
            return Vec::new();
        }
        let found: Vec<Candidate> = in_flight.iter().copied().filter(exact).collect();
        if !found.is_empty() {
            return found;
        }
        // A wait can report success for a launch that has just faulted. That launch was the last one it covered.
        Vec::from_iter(self.state.work.queued().rev().flat_map(nodes).find(exact))
    }

    /// The work that may have been running when the GPU stopped.
    fn in_flight(&self, incident: &Incident, fault: Option<&Fault>) -> Vec<&'a Queued> {
        if let Some(known) = &incident.launches {
            return self.state.work.queued().filter(|work| known.contains(&work.origin.position)).collect();
        }
        // With dumps on, a kernel whose last instruction faults leaves no grid: it finishes, and its marker is written.
        let may_have_finished = self.state.expects_dump() && fault.is_none_or(|fault| fault.grid.is_none());
        let mut streams: HashMap<Stream, Vec<&Queued>> = HashMap::new();
        for work in self.state.work.queued().filter(|work| !self.state.work.is_finished(work)) {
            streams.entry(work.queue.stream).or_default().push(work);
        }
        let reached = |work: &&Queued| incident.markers_reached.contains(&work.queue.marker);
        let mut running: Vec<&Queued> = Vec::new();
        for works in streams.values() {
            let last_reached = works.iter().rposition(reached).filter(|_| !self.ran_on(incident));
            let start = last_reached.map_or(0, |last| last + usize::from(!may_have_finished));
            let blocked = works[start..].iter().position(|work| work.queue.marker != 0 && !reached(work));
            running.extend(&works[start..blocked.map_or(works.len(), |blocked| start + blocked + 1)]);
        }
        running.sort_by_key(|work| work.origin.position);
        running
    }

    pub(crate) fn describe_queued(&self, work: &'a Queued, node: &Node) -> Launch {
        let names = self.parameter_names(node, None).map(Rc::<[String]>::from);
        let pointers = self.pointers(node, names.as_deref(), work.origin.position);
        self.describe_launch(&Suspect { node: node.clone(), first: Some(work), last: Some(work), names, pointers })
    }

    pub(super) fn describe_launch(&self, suspect: &Suspect) -> Launch {
        let Suspect { node, first, last, names, pointers } = suspect;
        let number = first.map(|work| work.number);
        let trace = self.trace(&node.origin);
        let in_graph = first.filter(|work| work.is_graph());
        let stream = first.zip(*last).filter(|(first, last)| first.queue.stream == last.queue.stream);
        Launch {
            kernel: node.kernel.short_name(),
            number,
            is_call: node.kernel.labelled.as_ref().is_some_and(|it| it.label.loops.is_some()),
            last_number: last.map(|work| work.number).filter(|last| Some(*last) != number),
            grid: node.launch.shape.grid,
            block: node.launch.shape.block,
            shared_bytes: node.launch.shape.shared_bytes,
            stream: match stream.map(|(first, _)| first.queue.stream.handle) {
                None => String::new(),
                Some(STREAM_LEGACY) => "default".into(),
                Some(STREAM_PER_THREAD) => "per-thread".into(),
                Some(handle) => words::address(handle),
            },
            arguments: self.arguments(node, names.as_deref(), pointers),
            location: trace.site(),
            stack: trace.sites.clone(),
            graph: in_graph.map(|work| Graph { location: self.site_of(&work.origin) }),
        }
    }
}

/// Compares parameter by parameter, since the padding between them is arbitrary.
fn matches(node: &Node, grid: &Grid) -> bool {
    let same = |dumped: &Vec<u8>| {
        node.kernel.parameters.iter().enumerate().all(|(index, parameter)| {
            let dumped = dumped.get(parameter.offset as usize..).and_then(|rest| rest.get(..parameter.bytes as usize));
            dumped.zip(node.argument(index)).is_none_or(|(dumped, recorded)| dumped == recorded)
        })
    };
    let Shape { grid: blocks, block, .. } = node.launch.shape;
    (blocks, block) == (grid.grid_dim, grid.block_dim) && grid.parameter_bytes.as_ref().is_none_or(same)
}

fn dumped_node(fault: &Fault) -> Option<Node> {
    let grid = fault.grid.as_ref()?;
    let parameters =
        fault.parameters.iter().map(|parameter| Parameter { offset: parameter.offset, bytes: parameter.size });
    let shape = Shape { grid: grid.grid_dim, block: grid.block_dim, shared_bytes: 0 };
    Some(Node {
        kernel: Rc::new(Kernel::new(fault.kernel.clone()?, parameters.collect())),
        launch: event::Launch { kernel: 0, shape, arguments: grid.parameter_bytes.clone().unwrap_or_default() },
        origin: Origin { position: Position::MAX, call: None, thread: 0, stack: None, scope: None },
    })
}
