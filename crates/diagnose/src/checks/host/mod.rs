//! The checks that rewrite no kernel: one file for each.

mod conflict;
mod descriptions;
mod graph_copies;
mod host_race;
mod leak;
mod managed;
mod operation;
mod polling;
mod probe;
mod products;
mod race;
mod timeline;
mod variables;

use crate::frameworks::torch::GraphInputs;
use crate::process_state::{Node, Origin, Queued, Task};
use crate::{Diagnoser, Incident, Saved};
use culprit_check_abi::{Check, Checks};
use culprit_journal::event::{Position, StackId};
use culprit_journal::host_checks::{HostEvent, LaunchMark};
use culprit_report::{Finding, Kind, Site, words};
use culprit_stream_order::Step;
use std::collections::HashMap;

pub enum Judgement {
    New(Box<Finding>),
    /// The finding that was new this many findings from the start has happened again.
    Again(usize),
    Unchecked {
        what: String,
        why: String,
    },
    /// For the end of the run.
    Hint(String),
}

/// A host event, to be judged before the process state moves on.
pub struct HostFinding(pub(crate) Origin, pub(crate) HostEvent);

impl From<HostEvent> for HostFinding {
    /// For one that did not come through the journal.
    fn from(event: HostEvent) -> Self {
        Self(Origin { position: NOW, call: None, thread: 0, stack: None, scope: None }, event)
    }
}

/// Judges one process's host events.
#[derive(Default)]
pub struct HostChecker {
    checks: Checks,
    timeline: timeline::Timeline,
    products: products::Products,
    graph_inputs: GraphInputs,
    graph_copies: graph_copies::GraphCopies,
    findings: Findings,
    /// How many allocations have had a guard, and the most memory that guards have taken on a device.
    guards: (u64, u64),
    /// The process is dying of a signal that a finding has explained.
    pub explained_crash: bool,
    /// It has managed memory on a device that kills it for touching that at the wrong time.
    may_break_rules: bool,
}

/// Folds what happens again at one place into one finding.
#[derive(Default)]
struct Findings {
    due: Vec<Judgement>,
    /// By a cheap identity of the key, so that a repeat is not diagnosed again.
    known: HashMap<FindingKey, Option<usize>>,
    /// By what the findings say, since one line can be reached by many stacks.
    places: HashMap<(Kind, String), usize>,
    /// What is worded only after an array scan, which gives tensors and modules their names. Each has its repeats.
    deferred: Vec<(FindingKey, Deferred, usize)>,
}

type Deferred = Box<dyn FnOnce(Diagnoser) -> Option<(Finding, String)>>;

type FindingKey = (&'static str, [StackId; 2]);

impl Findings {
    /// `diagnose` gives the finding, and whatever tells it from others at its location.
    fn raise(&mut self, key: FindingKey, diagnose: impl FnOnce() -> Option<(Finding, String)>) {
        if let Some(known) = self.known.get(&key) {
            return self.due.extend(known.map(Judgement::Again));
        }
        let number = diagnose().map(|(finding, distinction)| self.add(finding, &distinction));
        self.known.insert(key, number);
    }

    fn defer(&mut self, key: FindingKey, diagnose: impl FnOnce(Diagnoser) -> Option<(Finding, String)> + 'static) {
        match self.deferred.iter_mut().find(|(own, ..)| *own == key) {
            Some((.., repeats)) => *repeats += 1,
            None if self.known.contains_key(&key) => self.raise(key, || None),
            None => self.deferred.push((key, Box::new(diagnose), 0)),
        }
    }

    fn add(&mut self, finding: Finding, distinction: &str) -> usize {
        let place = finding.details.location.as_ref().map_or(finding.message.clone(), |site| {
            format!("{:?} {:?} {}", site.file, site.line, finding.severity.as_str())
        });
        let next = self.places.len();
        let number = *self.places.entry((finding.kind.clone(), place + distinction)).or_insert(next);
        self.due.push(if number == next { Judgement::New(finding.into()) } else { Judgement::Again(number) });
        number
    }

    fn unchecked(&mut self, what: impl Into<String>, why: impl Into<String>) {
        self.due.push(Judgement::Unchecked { what: what.into(), why: why.into() });
    }
}

impl HostChecker {
    pub fn new(checks: Checks) -> Self {
        Self { checks, ..Self::default() }
    }

    pub fn judge(&mut self, diagnoser: Diagnoser, HostFinding(origin, event): HostFinding) -> Vec<Judgement> {
        let findings = &mut self.findings;
        match event {
            HostEvent::Step(step) => {
                if let Step::Product(_, product) = &step {
                    self.products.add(&origin, product);
                }
                self.graph_copies.take(diagnoser, &step);
                if self.checks.has(Check::Race) {
                    self.timeline.take(diagnoser, &origin, step, &self.graph_copies, findings);
                }
            }
            HostEvent::Accessed(access) => {
                self.timeline.judge_host(diagnoser, &origin, host_race::Deed::Access(access), findings);
            }
            HostEvent::CapturedMove(movement) => self.graph_copies.capture(&movement, origin),
            HostEvent::Variables { kernel, context, variables } => {
                let name = diagnoser.state.work.kernel(kernel).name.clone();
                self.timeline.variables.define(context, kernel, name, variables);
            }
            HostEvent::UsesManaged { .. } if self.checks.has(Check::Managed) => {}
            HostEvent::UsesManaged { is_strict } => {
                self.may_break_rules = is_strict;
                findings.due.extend(self.checks.has(Check::Memory).then(|| Judgement::Hint(managed::HINT.into())));
            }
            HostEvent::Touched(touch) => {
                self.explained_crash |= touch.signal.is_some();
                let launch = diagnoser.marked(touch.launch).map(|work| work.origin.stack_id()).unwrap_or_default();
                let sort = if touch.signal.is_some() { "fatal touch" } else { "touch" };
                findings.raise((sort, [origin.stack_id(), launch]), || {
                    Some((diagnoser.managed_access(&origin, &touch)?, touch.signal.map_or("", |_| sort).into()))
                });
            }
            HostEvent::Misattached { address, attachment } => {
                if let Some(work) = diagnoser.last_launch(&origin)
                    && let Some(buffer) = diagnoser.state.buffers.live_at(address)
                {
                    let diagnose = || Some((diagnoser.misattached(work, buffer, attachment)?, String::new()));
                    findings.raise(("misattached", [work.origin.stack_id(), buffer.allocated.stack_id()]), diagnose);
                }
            }
            HostEvent::NeedsConcurrentAccess => {
                let diagnose = || Some((diagnoser.needs_concurrent_access(&origin)?, String::new()));
                findings.raise(("prefetch", [origin.stack_id(); 2]), diagnose);
            }
            HostEvent::Guarded { extra_bytes } => self.guards = (self.guards.0 + 1, self.guards.1.max(extra_bytes)),
            HostEvent::CanaryChanged { address, launch, is_after } => {
                let work = launch.and_then(|launch| diagnoser.marked(launch));
                if let Some(buffer) = diagnoser.guarded_by(address, launch.map_or(origin.position, |it| it.before)) {
                    let writer = work.filter(|_| is_after).map(|work| work.origin.stack_id()).unwrap_or_default();
                    let side = if address < buffer.start() { "before" } else { "past" };
                    let seen_at = work.map(|work| (work, is_after));
                    let diagnose = || Some((diagnoser.changed_canary(buffer, address, seen_at), side.into()));
                    findings.raise((side, [writer, buffer.allocated.stack_id()]), diagnose);
                }
            }
            HostEvent::Unwritten { address, product } => {
                if let Some((origin, product)) = self.products.marked(diagnoser, product) {
                    let (origin, product) = (origin.clone(), product.clone());
                    findings.defer(("unwritten", [origin.stack_id(); 2]), move |diagnoser| {
                        Some((diagnoser.unwritten_matrix(&origin, &product, address)?, String::new()))
                    });
                }
            }
            HostEvent::NonFinite { float, bits, launch, .. } => {
                let product = self.products.marked(diagnoser, launch).map(|(origin, _)| origin);
                if let Some(origin) = product.or_else(|| Some(&diagnoser.marked(launch)?.origin)) {
                    let sort = if bits == float.computed_nan() { "computed" } else { "constant" };
                    let diagnose = || Some((self.products.non_finite(diagnoser, &event, &[])?, String::new()));
                    findings.raise((sort, [origin.stack_id(); 2]), diagnose);
                }
            }
            HostEvent::GraphInputs { graph, addresses } => self.graph_inputs.define(graph, addresses),
            HostEvent::Replayed(graph) => {
                let replay = diagnoser.last_launch(&origin).map_or(origin, |work| work.origin.clone());
                self.graph_copies.launch(diagnoser, graph, &replay, findings);
                for (node, block) in self.graph_inputs.take_freed(diagnoser, graph) {
                    let replay = replay.clone();
                    findings
                        .defer(("freed input", [replay.stack_id(), block.allocated.stack_id()]), move |diagnoser| {
                            Some((diagnoser.freed_graph_input(&replay, &node, &block), String::new()))
                        });
                }
            }
            HostEvent::Overreach { range, description, holder, is_freed } => {
                let what = description.what.clone();
                let key = ("overreach", [origin.stack_id(), StackId(what.bytes().map(u64::from).sum())]);
                findings
                    .raise(key, || Some((diagnoser.overreach(&origin, description, [range, holder], is_freed), what)));
            }
            HostEvent::Refused { call, fault } => {
                findings.raise(("refused", [origin.stack_id(); 2]), || {
                    Some((diagnoser.refused_product(&origin, &call, fault), String::new()))
                });
            }
            HostEvent::Hint(hint) => findings.due.push(Judgement::Hint(hint)),
            HostEvent::Unchecked { what, why } => findings.unchecked(what, why),
        }
        std::mem::take(&mut self.findings.due)
    }

    /// Whether [`Self::word`] has something to say.
    pub fn awaits_names(&self) -> bool {
        !self.findings.deferred.is_empty()
    }

    pub fn word(&mut self, diagnoser: Diagnoser) -> Vec<Judgement> {
        for (key, diagnose, repeats) in std::mem::take(&mut self.findings.deferred) {
            self.findings.raise(key, || diagnose(diagnoser));
            (0..repeats).for_each(|_| self.findings.raise(key, || None));
        }
        std::mem::take(&mut self.findings.due)
    }

    /// A NaN or an Inf that the probe waits with, and the work whose buffers are worth saving.
    pub fn non_finite(&self, diagnoser: Diagnoser, event: &HostEvent, saved: &[Saved]) -> Option<(Finding, Incident)> {
        let HostEvent::NonFinite { launch, .. } = *event else { return None };
        let incident = match self.products.marked(diagnoser, launch) {
            Some((origin, product)) => Incident::about_product(diagnoser, origin, product),
            None => Incident::about(vec![diagnoser.marked(launch)?.origin.position]),
        };
        Some((self.products.non_finite(diagnoser, event, saved)?, incident))
    }

    /// For a memory signal that the program handled itself, so that its address is unknown.
    pub fn suspect_signal(&mut self) {
        self.findings.due.extend(self.may_break_rules.then(|| Judgement::Hint(managed::CRASH_HINT.into())));
    }

    /// `ended_by_itself` says that no fault or signal kept the process from tidying up.
    pub fn conclude(&mut self, diagnoser: Diagnoser, ended_by_itself: bool) -> Vec<Judgement> {
        self.findings.due = self.word(diagnoser);
        if self.checks.has(Check::Guard) {
            let (count, cost) = (words::counted(self.guards.0, "allocation"), words::bytes(self.guards.1));
            let hint = format!("--guard covered {count}, for at most {cost} of GPU memory");
            self.findings.due.push(Judgement::Hint(hint));
            if diagnoser.guards_an_allocators_buffer() {
                let why = "--guard sees only the ends of the large buffers that it cuts them from; for PyTorch, set \
                    PYTORCH_NO_CUDA_MEMORY_CACHING=1";
                self.findings.unchecked("unchecked kernels' overflows of what a caching allocator hands out", why);
            }
        }
        match self.checks.has(Check::Leak) {
            true if ended_by_itself => diagnoser.leaks(&mut self.findings),
            true => self.findings.unchecked("leaks", "the program did not get to its end"),
            false => {}
        }
        std::mem::take(&mut self.findings.due)
    }
}

impl<'a> Diagnoser<'a> {
    fn marked(&self, LaunchMark { thread, before }: LaunchMark) -> Option<&'a Queued> {
        self.state.work.queued().rfind(|work| work.origin.thread == thread && work.origin.position < before)
    }

    /// The launch that the thread of `origin` made last.
    fn last_launch(&self, origin: &Origin) -> Option<&'a Queued> {
        self.marked(LaunchMark { thread: origin.thread, before: origin.position })
    }

    /// `` `scale`, launched at main.cu:12 in `main` ``.
    fn launched(&self, work: &Queued) -> String {
        let place = self.site_of(&work.origin).map(|site| format!(", launched {}", site.at())).unwrap_or_default();
        match &work.task {
            Task::Kernel(node) => format!("`{}`{place}", node.kernel.short_name()),
            Task::Graph(_) => format!("a graph{place}"),
        }
    }

    /// Lets a buffer that has no variable's name take that of the parameter that it is given as.
    fn name_arguments<'n>(&self, nodes: impl IntoIterator<Item = &'n Node>) {
        for node in nodes {
            self.pointers(node, self.parameter_names(node, None).as_deref(), node.origin.position);
        }
    }

    /// Makes the finding about this launch.
    fn concerning(&self, finding: &mut Finding, work: &'a Queued, node: &Node) {
        finding.details.kernel = self.describe_kernel(&node.kernel.name, Some(&node.origin));
        finding.details.launch = Some(self.describe_queued(work, node));
    }

    /// Points the finding at the call that was made at `origin`.
    fn place_at(&self, finding: &mut Finding, origin: &Origin) {
        self.place(finding, &self.trace(origin).sites);
        self.add_operator(finding, origin, origin);
    }

    /// Points the finding at the user's line among `sites`, or says how to get one.
    fn place(&self, finding: &mut Finding, sites: &[Site]) {
        finding.details.location = sites.first().filter(|site| site.line.is_some()).cloned();
        finding.details.stack = sites.to_vec();
        if let Some(site) = sites.first().filter(|site| site.line.is_none()) {
            finding.details.notes.insert(0, format!("this was {}", site.at()).into());
            finding.help.push("build with -g to get the line");
        }
    }
}

/// For looking a buffer up as it is now.
const NOW: Position = Position::MAX;
