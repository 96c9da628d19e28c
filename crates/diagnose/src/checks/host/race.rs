//! Whether two operations that nothing orders really race, and what to say if they do.

use super::Findings;
use super::conflict::{self, Conflict, Grade};
use super::operation::{Action, Operation};
use crate::process_state::Buffer;
use crate::{Diagnoser, library};
use culprit_cuda_abi::types::{Address, STREAM_LEGACY, STREAM_PER_THREAD};
use culprit_images::signature::{Class, Element, Number};
use culprit_journal::event::{Memory, StackId};
use culprit_report::{Access, Finding, Kind, words};
use culprit_stream_order::{Aim, Extent, Footprint, Movement, Span, Usage};
use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;

/// How many different pairs of operations from one pair of lines are looked into. Each can take milliseconds.
const MOST_PAIRS: u32 = 2048;
const MOST_ANALYSES: u32 = 256;
const FOOTPRINTS_KEPT: usize = 256;

#[derive(Default)]
pub struct RaceFinder {
    /// By identity. Absent for a kernel that has no PTX.
    footprints: HashMap<u64, Option<Rc<Footprint>>>,
    lines: HashMap<[StackId; 2], Pairs>,
}

/// What is known of the operations from one pair of lines.
#[derive(Default)]
struct Pairs {
    /// By the buffer's number and their identities.
    conflicts: HashMap<[u64; 3], Option<Conflict>>,
    footprints: u32,
}

impl RaceFinder {
    /// `signalled` says that the host may have seen the earlier one end before it queued the later.
    pub fn compare(
        &mut self,
        diagnoser: Diagnoser,
        buffer: &Buffer,
        shared: [&Rc<Operation>; 2],
        signalled: bool,
        findings: &mut Findings,
    ) {
        let pair = shared.map(|operation| &**operation);
        let (stacks, key) =
            (pair.map(|operation| operation.source().stack_id()), [buffer.number, pair[0].identity, pair[1].identity]);
        let mut pairs = self.lines.remove(&stacks).unwrap_or_default();
        if !pairs.conflicts.contains_key(&key) {
            let is_new = |operation: &&Operation| {
                operation.node().is_some() && !self.footprints.contains_key(&operation.identity)
            };
            let needs_analysis = pair.iter().any(is_new);
            if pairs.conflicts.len() as u32 == MOST_PAIRS {
                pairs.conflicts.clear();
            }
            if needs_analysis && pairs.footprints >= MOST_ANALYSES {
                let why = "a pair of lines is examined with only its first 256 sets of arguments";
                findings.unchecked("races between streams in some later launches", why);
            } else if !pair.iter().all(|operation| only_reads(operation, buffer)) {
                pairs.conflicts.insert(key, self.examine(diagnoser, buffer, pair));
                let was_analysed =
                    |operation: &&Operation| matches!(self.footprints.get(&operation.identity), Some(Some(_)));
                pairs.footprints += u32::from(needs_analysis && pair.iter().any(was_analysed));
            }
        }
        if let Some(Some(conflict)) = pairs.conflicts.get(&key) {
            let footprint = |operation: &&Operation| self.footprints.get(&operation.identity)?.as_ref();
            let take_turns = pair.iter().filter_map(footprint).any(|footprint| footprint.polls);
            let doubt = match conflict.grade {
                Grade::Somewhere => Some("culprit cannot tell which bytes each of them touches"),
                Grade::Conditional => Some("whether they touch these bytes depends on the data"),
                Grade::SameValue => Some("both write the same values, so the result is the same in either order"),
                _ if take_turns => {
                    Some("a kernel loops on an atomic or volatile read, and may be waiting its turn by that")
                }
                _ if signalled => {
                    Some("the host may have waited for the first by watching mapped memory or a host node")
                }
                Grade::Sure => None,
            };
            // Either order of the two lines is the same race.
            let mut both = stacks;
            both.sort_by_key(|stack| stack.0);
            // When streams share a variable, each one's copy races with the other's copy and with its kernel.
            if buffer.allocation.memory == Memory::Variable {
                both = [StackId(buffer.number); 2];
            }
            let (buffer, [first, second], conflict) = (buffer.clone(), shared.map(Rc::clone), conflict.clone());
            findings.defer((doubt.unwrap_or("race"), both), move |diagnoser| {
                Some(diagnoser.stream_race(diagnoser.state.buffers.again(&buffer), [&first, &second], &conflict, doubt))
            });
        }
        self.lines.insert(stacks, pairs);
    }

    pub fn examine(&mut self, diagnoser: Diagnoser, buffer: &Buffer, pair: [&Operation; 2]) -> Option<Conflict> {
        let [first, second] = pair.map(|operation| self.footprint(diagnoser, operation, buffer));
        let are_alike = pair[0].identity == pair[1].identity;
        let found = conflict::find(buffer, [&first, &second], are_alike);
        // Of a large launch only some blocks are analysed. Try the one that is where the other operation begins.
        let aimed = || {
            let hulls = [conflict::hull(&first, buffer)?, conflict::hull(&second, buffer)?];
            let (side, footprints) = (usize::from(hulls[1].start < hulls[0].start), [&*first, &*second]);
            let address =
                Some(hulls[1 - side].start).filter(|it| footprints[side].is_sample && hulls[side].contains(it))?;
            let (node, aim) = (pair[side].node()?, Aim { buffer: buffer.start()..buffer.end(), address });
            let aimed =
                diagnoser.environment.footprint(&node.kernel.name, &node.launch, &pair[side].variables, Some(aim))?;
            conflict::find(buffer, if side == 0 { [&aimed, &second] } else { [&first, &aimed] }, are_alike)
        };
        let exact = found.clone().filter(|conflict| conflict.shared.is_some());
        exact.or_else(aimed).or(found.filter(|_| !differ_by_an_index(pair)))
    }

    /// As much as is known of what it does to `buffer`.
    pub fn footprint(&mut self, diagnoser: Diagnoser, operation: &Operation, buffer: &Buffer) -> Rc<Footprint> {
        self.analyse(diagnoser, operation).unwrap_or_else(|| stated(operation, buffer).into())
    }

    pub fn analyse(&mut self, diagnoser: Diagnoser, operation: &Operation) -> Option<Rc<Footprint>> {
        let node = operation.node()?;
        if self.footprints.len() >= FOOTPRINTS_KEPT && !self.footprints.contains_key(&operation.identity) {
            self.footprints.clear();
        }
        let analyse = || {
            diagnoser.environment.footprint(&node.kernel.name, &node.launch, &operation.variables, None).map(Rc::new)
        };
        self.footprints.entry(operation.identity).or_insert_with(analyse).clone()
    }
}

/// What an operation's arguments alone say that it does to `buffer`.
fn stated(operation: &Operation, buffer: &Buffer) -> Footprint {
    let span = |extent, usage, value| Span { extent, usage, is_sure: true, value, lines: Rc::default() };
    let mut footprint = Footprint::default();
    match &operation.action {
        Action::Move(Movement { written, read, pattern }) => {
            let value = pattern.map(|pattern| u64::from(pattern) * 0x1_0000_0001);
            footprint.spans.extend(written.map(|extent| span(extent, Usage::Write, value)));
            footprint.spans.extend(read.map(|extent| span(extent, Usage::Read, None)));
        }
        Action::Product(product) => {
            footprint.spans.extend(product.matrices.iter().map(|(_, extent, usage)| span(*extent, *usage, None)));
        }
        Action::Free(_) => {
            footprint.spans.push(span(Extent::linear(buffer.start(), buffer.allocation.bytes), Usage::Write, None));
        }
        Action::Kernel(node) => footprint.loose.extend((0..node.kernel.parameters.len()).filter_map(|index| {
            let usage = match node.kernel.class(index) {
                Some(Class::Pointer { is_const: false, .. }) => Usage::Write,
                Some(Class::Pointer { is_const: true, .. }) | None => Usage::Read,
                _ => return None,
            };
            Some(Span { is_sure: false, ..span(Extent::linear(node.pointer(index)?, 1), usage, None) })
        })),
    }
    footprint.loose.extend(operation.variables.iter().map(|variable| {
        let usage = if variable.may_write { Usage::Write } else { Usage::Read };
        Span { is_sure: false, ..span(Extent::linear(variable.address, 1), usage, None) }
    }));
    footprint
}

/// Whether it is known to do no more than read `buffer`.
fn only_reads(operation: &Operation, buffer: &Buffer) -> bool {
    let stated = stated(operation, buffer);
    let inside = stated.spans.iter().chain(&stated.loose).filter(|span| buffer.contains(span.extent.start));
    let reads = inside.filter(|span| span.usage == Usage::Read).count();
    operation
        .node()
        .is_none_or(|node| !node.kernel.signature.is_empty() || !node.launch.words().any(|it| buffer.contains(it)))
        && reads == operation.addresses().into_iter().filter(|address| buffer.contains(*address)).count()
}

/// Two launches of one kernel that are told apart by an integer are probably told which part to work on.
fn differ_by_an_index(pair: [&Operation; 2]) -> bool {
    let [Some(first), Some(second)] = pair.map(Operation::node) else { return false };
    let is_integer = |class| match class {
        Class::Scalar(Element::Number(number)) => {
            !matches!(number, Number::F16 | Number::Bf16 | Number::F32 | Number::F64)
        }
        class => !matches!(class, Class::Pointer { .. }),
    };
    let mut parameters = first.kernel.signature.iter().enumerate();
    first.kernel.name == second.kernel.name
        && parameters.any(|(index, it)| is_integer(it.class) && first.argument(index) != second.argument(index))
}

impl Diagnoser<'_> {
    /// Also gives what tells it from other races at the later operation's line.
    fn stream_race(
        &self,
        buffer: &Buffer,
        pair: [&Operation; 2],
        conflict: &Conflict,
        doubt: Option<&str>,
    ) -> (Finding, String) {
        self.name_arguments(pair.iter().filter_map(|operation| operation.node()));
        let name = self.name(buffer);
        let verb = |side: usize| match (&pair[side].action, conflict.sides[side].usage, conflict.sides[side].is_sure) {
            (Action::Free(_), ..) => "frees",
            (_, Usage::Read, true) => "reads",
            (_, Usage::Read, false) => "may read",
            (_, Usage::Write, true) => "writes",
            (_, Usage::Write, false) => "may write",
            (_, Usage::Atomic, true) => "atomically accesses",
            (_, Usage::Atomic, false) => "may atomically access",
        };
        let in_one_graph = pair[0].graph.is_some() && pair[0].origin.position == pair[1].origin.position;
        let [earlier, later] = [0, 1].map(|side| format!("{} {}", self.actor_name(pair[side]), verb(side)));
        let queue = if in_one_graph { "branch of the graph" } else { "stream" };
        let message = format!("{later} `{name}` while {earlier} it in another {queue}, with nothing ordering them");
        let mut finding = Finding::new(Kind::DataRace, message).inferred();
        for (side, which) in ["first", "then"].into_iter().enumerate() {
            let inside = conflict.sides[side].lines.iter().find(|(file, _)| !library::is_header(file));
            let inside =
                inside.map(|(file, line)| format!(", at {}:{line}", words::file_name(file))).unwrap_or_default();
            let place = self.actor_place(pair[side]);
            finding = finding.note(format!("{which}, {place}: it {} the buffer{inside}", verb(side)));
        }
        let mut access =
            Access { operation: format!("{:?}", conflict.sides[1].usage).to_lowercase(), ..Access::default() };
        if let Some(shared) = &conflict.shared {
            (access.offset, access.bytes) = (Some(buffer.offset_of(shared.start)), Some(shared.end - shared.start));
            finding.details.label = label(buffer, &name, shared);
        }
        if let Some(doubt) = doubt {
            finding = finding.warning().note(format!("this is only a warning: {doubt}"));
        }
        // The allocator has handed the memory out again, and the earlier work was given the tensor that had it before.
        let is_reused = buffer.is_block && pair[0].origin.position < buffer.allocated.position;
        let old =
            self.state.buffers.find(conflict.sides[0].extent.start, pair[0].origin.position).filter(|_| is_reused);
        if let Some(old) = old.map(|old| self.describe_buffer(old)) {
            let freed = old.freed.map(|site| format!(" {}", site.at())).unwrap_or_default();
            finding.message = format!(
                "{later} `{name}` while {earlier} `{}`, whose memory it was given, in another stream",
                old.name
            );
            finding.details.notes.insert(
                1,
                format!("`{}` was freed{freed}, and the allocator did not wait for that stream", old.name).into(),
            );
        }
        match self.is_by_pytorch(&buffer.allocated) || self.is_by_pytorch(&pair[1].origin) {
            true if is_reused => finding.help.push("call tensor.record_stream(stream) for the stream that still uses it, or keep it alive until you have waited for that stream"),
            true if !in_one_graph => finding.help.push("before the second, make its stream wait: second_stream.wait_stream(first_stream), where the default one is torch.cuda.default_stream()"),
            _ => finding.help.set(fixes(pair, in_one_graph)),
        }
        if buffer.allocation.memory == Memory::Variable {
            finding.help.push("or pass the values as a kernel argument: all streams share the one variable");
        }
        (finding.details.access, finding.details.buffer) = (Some(access), Some(self.describe_buffer(buffer)));
        if let Some(operation) = pair.iter().rfind(|operation| operation.node().is_some()) {
            self.concerning_operation(&mut finding, operation);
        }
        self.place(&mut finding, &self.trace(pair[1].source()).sites);
        self.add_operator(&mut finding, pair[1].source(), &pair[1].origin);
        // Otherwise a graph's copy has no line but that of each launch.
        let is_placed = pair[0].graph.is_none() || pair[0].added().is_some();
        (finding, self.site_of(pair[0].source()).filter(|_| is_placed).map(|site| site.describe()).unwrap_or_default())
    }

    /// Makes the finding about it, if it is a kernel.
    pub(super) fn concerning_operation(&self, finding: &mut Finding, operation: &Operation) {
        if let Some(node) = operation.node()
            && let Some(work) = self.state.work.queued().rfind(|work| work.origin.position == operation.origin.position)
        {
            self.concerning(finding, work, node);
        }
    }

    pub(super) fn actor_name(&self, operation: &Operation) -> String {
        let is_of_graph = operation.graph.is_some() && operation.node().is_none();
        if let Some(operator) = self.operator_name(operation.source()).filter(|_| !is_of_graph) {
            return format!("`{operator}`");
        }
        match (&operation.action, operation.graph) {
            (Action::Kernel(node), _) => format!("`{}`", node.kernel.short_name()),
            (Action::Product(product), _) => format!("`{}`", product.call),
            (Action::Move(Movement { pattern: Some(_), .. }), Some(_)) => "a graph's memset".into(),
            (_, Some(_)) => "a graph's copy".into(),
            _ => format!("`{}`", self.call_name(&operation.origin)),
        }
    }

    /// `` `scale` at main.cu:12 in `main`, in the default stream ``.
    pub(super) fn actor_place(&self, operation: &Operation) -> String {
        let line = |origin| self.site_of(self.forward_of(origin).map_or(origin, |(forward, _)| forward));
        let at = |origin| line(origin).map(|site| format!(" {}", site.at())).unwrap_or_default();
        let stream = match operation.stream.handle {
            STREAM_LEGACY => "the default stream".into(),
            STREAM_PER_THREAD => format!("the default stream of thread {}", operation.stream.thread),
            handle => format!("stream {}", words::address(handle)),
        };
        let (name, mut queued) = (self.actor_name(operation), at(&operation.origin));
        // A compiled function's launches all have the line that it starts at.
        let caller =
            self.wrapper_of(&operation.origin).and_then(|_| self.trace(&operation.origin).sites.get(1).cloned());
        queued.extend(caller.map(|site| format!(", called {}", site.at())));
        if operation.graph.is_none() {
            return format!("{name}{queued}, in {stream}");
        }
        let added = operation.added().map(at).unwrap_or_default();
        format!("{name}{added}, launched with its graph{queued} into {stream}")
    }
}

pub fn label(buffer: &Buffer, name: &str, shared: &Range<Address>) -> String {
    let (unit, size) = buffer.element.and_then(Element::bytes).map_or(("byte", 1), |size| ("element", size as u64));
    match [shared.start, shared.end - 1].map(|address| address.saturating_sub(buffer.start()) / size) {
        [first, last] if first == last => format!("both touch {unit} {first} of `{name}`"),
        [first, last] => format!("both touch {unit}s {first} to {last} of `{name}`"),
    }
}

fn fixes(pair: [&Operation; 2], in_one_graph: bool) -> Vec<String> {
    let events = "cudaEventRecord after the first, and cudaStreamWaitEvent before the second";
    if in_one_graph {
        return vec![format!("make one node depend on the other; in a capture, that is {events}")];
    }
    let mut fixes = vec![format!("put both in one stream, or order them: {events}")];
    if pair.iter().any(|operation| operation.stream.handle == STREAM_LEGACY)
        && pair[0].stream.context == pair[1].stream.context
    {
        fixes.push("the default stream is not ordered with a stream made with cudaStreamNonBlocking".into());
    }
    fixes
}
