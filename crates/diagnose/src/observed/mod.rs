//! The checks that rewrite no kernel: one file for each.

mod clash;
mod leaks;
mod managed;
mod probed;
mod races;
mod timeline;

use crate::Enquiry;
use crate::ledger::{Node, Origin, Queued, Task};
use culprit_check_abi::{Check, Checks, Declared};
use culprit_journal::event::{Position, StackId};
use culprit_journal::host_checks::{LaunchMark, Observation};
use culprit_report::{Finding, Kind, Site, words};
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

/// An observation, to be judged before the ledger moves on.
pub struct Observed(pub(crate) Origin, pub(crate) Observation);

/// Judges one process's observations.
pub struct Observer {
    checks: Checks,
    timeline: timeline::Timeline,
    remarks: Remarks,
    /// How many allocations have had a guard, and the most memory that guards have taken on a device.
    guards: (u64, u64),
    /// The process is dying of a signal that a finding has explained.
    pub explained_crash: bool,
    /// It has managed memory on a device that kills it for touching that at the wrong time.
    may_break_rules: bool,
}

/// Folds what happens again at one place into one finding.
#[derive(Default)]
struct Remarks {
    due: Vec<Judgement>,
    /// By a cheap identity of the occasion, so that a repeat is not diagnosed again.
    occasions: HashMap<Occasion, Option<usize>>,
    /// By what the findings say, since one line can be reached by many stacks.
    places: HashMap<(Kind, String), usize>,
}

type Occasion = (&'static str, [StackId; 2]);

impl Remarks {
    /// `diagnose` gives the finding, and whatever tells it from others at its location.
    fn raise(&mut self, occasion: Occasion, diagnose: impl FnOnce() -> Option<(Finding, String)>) {
        if let Some(known) = self.occasions.get(&occasion) {
            return self.due.extend(known.map(Judgement::Again));
        }
        let number = diagnose().map(|(finding, distinction)| self.add(finding, &distinction));
        self.occasions.insert(occasion, number);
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

impl Observer {
    pub fn new(checks: Checks) -> Self {
        Self {
            checks,
            timeline: Default::default(),
            remarks: Remarks::default(),
            may_break_rules: false,
            guards: (0, 0),
            explained_crash: false,
        }
    }

    /// What the kernel of this mangled name declares of each parameter. Empty when the name does not say.
    pub fn declared(kernel: &str) -> Vec<Declared> {
        probed::declared(kernel)
    }

    pub fn judge(&mut self, enquiry: Enquiry, Observed(origin, observation): Observed) -> Vec<Judgement> {
        let remarks = &mut self.remarks;
        match observation {
            Observation::Step(step) => self.timeline.take(enquiry, &origin, step, remarks),
            Observation::UsesManaged { .. } if self.checks.has(Check::Managed) => {}
            Observation::UsesManaged { is_strict } => {
                self.may_break_rules = is_strict;
                remarks.due.extend(self.checks.has(Check::Memory).then(|| Judgement::Hint(managed::HINT.into())));
            }
            Observation::Touched(touch) => {
                self.explained_crash |= touch.signal.is_some();
                let launch = enquiry.marked(touch.launch).map(|work| work.origin.stack_id()).unwrap_or_default();
                let sort = if touch.signal.is_some() { "fatal touch" } else { "touch" };
                remarks.raise((sort, [origin.stack_id(), launch]), || {
                    Some((enquiry.managed_access(&origin, &touch)?, touch.signal.map_or("", |_| sort).into()))
                });
            }
            Observation::Misattached { address, attachment } => {
                if let Some(work) = enquiry.last_launch(&origin)
                    && let Some(buffer) = enquiry.ledger.buffers.live_at(address)
                {
                    remarks.raise(("misattached", [work.origin.stack_id(), buffer.allocated.stack_id()]), || {
                        Some((enquiry.misattached(work, buffer, attachment)?, String::new()))
                    });
                }
            }
            Observation::NeedsConcurrentAccess => {
                let diagnose = || Some((enquiry.needs_concurrent_access(&origin)?, String::new()));
                remarks.raise(("prefetch", [origin.stack_id(); 2]), diagnose);
            }
            Observation::Guarded { extra_bytes } => self.guards = (self.guards.0 + 1, self.guards.1.max(extra_bytes)),
            Observation::Trampled { address, launch, is_after } => {
                let work = launch.and_then(|launch| enquiry.marked(launch));
                if let Some(buffer) = enquiry.guarded_by(address, launch.map_or(origin.position, |it| it.before)) {
                    let writer = work.filter(|_| is_after).map(|work| work.origin.stack_id()).unwrap_or_default();
                    let side = if address < buffer.start() { "before" } else { "past" };
                    remarks.raise((side, [writer, buffer.allocated.stack_id()]), || {
                        Some((enquiry.trampled(buffer, address, work.map(|work| (work, is_after))), side.into()))
                    });
                }
            }
            Observation::NonFinite { address, float, bits, launch } => {
                if let Some(work) = enquiry.marked(launch) {
                    let sort = if bits == float.computed_nan() { "computed" } else { "constant" };
                    remarks.raise((sort, [work.origin.stack_id(); 2]), || {
                        Some((enquiry.non_finite(work, address, float, bits)?, String::new()))
                    });
                }
            }
            Observation::Hint(hint) => remarks.due.push(Judgement::Hint(hint)),
            Observation::Unchecked { what, why } => remarks.unchecked(what, why),
        }
        std::mem::take(&mut self.remarks.due)
    }

    /// For a memory signal that the program handled itself, so that its address is unknown.
    pub fn suspect_signal(&mut self) {
        self.remarks.due.extend(self.may_break_rules.then(|| Judgement::Hint(managed::CRASH_HINT.into())));
    }

    /// `ended_by_itself` says that no fault or signal kept the process from tidying up.
    pub fn conclude(&mut self, enquiry: Enquiry, ended_by_itself: bool) -> Vec<Judgement> {
        if self.checks.has(Check::Guard) {
            let (count, cost) = (words::counted(self.guards.0, "allocation"), words::bytes(self.guards.1));
            let hint = format!("--guard covered {count}, for at most {cost} of GPU memory");
            self.remarks.due.push(Judgement::Hint(hint));
            if enquiry.guards_an_allocators_buffer() {
                let why = "--guard sees only the ends of the large buffers that it cuts them from; for PyTorch, set \
                    PYTORCH_NO_CUDA_MEMORY_CACHING=1";
                self.remarks.unchecked("unchecked kernels' overflows of what a caching allocator hands out", why);
            }
        }
        match self.checks.has(Check::Leak) {
            true if ended_by_itself => enquiry.leaks(&mut self.remarks),
            true => self.remarks.unchecked("leaks", "the program did not get to its end"),
            false => {}
        }
        std::mem::take(&mut self.remarks.due)
    }
}

impl<'a> Enquiry<'a> {
    fn marked(&self, LaunchMark { thread, before }: LaunchMark) -> Option<&'a Queued> {
        self.ledger.work.queued().rfind(|work| work.origin.thread == thread && work.origin.position < before)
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

    /// Points the finding at the user's line among `sites`, or says how to get one.
    fn place(&self, finding: &mut Finding, sites: &[Site]) {
        finding.details.location = sites.first().filter(|site| site.line.is_some()).cloned();
        finding.details.stack = sites.to_vec();
        if let Some(site) = sites.first().filter(|site| site.line.is_none()) {
            finding.details.notes.insert(0, format!("this was {}", site.at()));
            finding.help.push("build with -g to get the line".into());
        }
    }
}

fn offset(address: u64, start: u64) -> Option<i64> {
    Some(address.wrapping_sub(start) as i64)
}

/// For looking a buffer up as it is now.
const NOW: Position = Position::MAX;
