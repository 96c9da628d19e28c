//! A fault on the GPU: which launch it was, what went wrong, and which buffers are worth saving.

mod access;
mod bare_dump;
pub(crate) mod cause;
mod contents;
mod hang;
mod inventory;
mod printed;
mod recipe;
mod replayed;
mod suspects;
mod textures;
mod writers;

pub use crate::checks::device::SiteTables;
use crate::frameworks::compiled::Failure;
pub use crate::frameworks::torch::indices::{Invalid, Valid};
use crate::process_state::{Node, Origin};
use crate::{Diagnoser, library};
pub(crate) use access::Flaw;
pub use bare_dump::{Piece, dump_findings, dump_pieces};
use culprit_cuda_abi::Code;
use culprit_images::cubin::Frame;
use culprit_images::dump::{Exception, Fault};
use culprit_images::signature;
use culprit_journal::event::{NoDump, Position};
use culprit_report::{Call, Finding, Kernel, Kind, Site, Topic};
pub(crate) use inventory::layout;
pub use inventory::{Saved, Spare, Wanted};
use std::collections::HashSet;
pub(crate) use suspects::Suspect;

/// nvcc reads this variable itself, so it reaches every build system.
pub(crate) const BUILD_WITH_LINES: &str = "to get its line at no cost in speed, run `export NVCC_APPEND_FLAGS='-lineinfo -g'` and build it again from clean, with nvcc, CMake or setup.py";

/// More candidates than this help nobody; a note gives their number.
const CANDIDATES_LISTED: usize = 100;

/// What is known of a fault beyond the journal.
#[derive(Default)]
pub struct Incident {
    pub dump: DumpEvidence,
    /// The markers that the GPU had written when it stopped.
    pub markers_reached: HashSet<u32>,
    /// How many threads the driver has printed a failed assert for.
    pub assertions: u32,
    /// The launches in question, when that is known without a fault to go by.
    pub launches: Option<Vec<Position>>,
    /// What stands as its dump is a replay's account, and not the GPU's.
    pub is_replayed: bool,
    /// Addresses that the launches use, whether or not their arguments show it.
    pub operands: Vec<u64>,
    /// Where a launch of PyTorch's has stored a float, and of which type.
    pub result: Option<(u64, &'static str)>,
}

#[derive(Default)]
pub enum DumpEvidence {
    #[default]
    Absent,
    /// Why it could not be read.
    Unreadable(String),
    /// The likeliest root cause first.
    Faults(Vec<Fault>),
}

impl Incident {
    pub fn about(launches: Vec<Position>) -> Self {
        Self { launches: Some(launches), ..Self::default() }
    }

    /// Whether the fault is a failed assert, which the driver misreports after a dump.
    pub fn is_assertion(&self) -> bool {
        self.assertions > 0 || self.dumped().iter().any(|fault| fault.exception == Exception::Assertion)
    }

    fn dumped(&self) -> &[Fault] {
        match &self.dump {
            DumpEvidence::Faults(faults) => faults,
            _ => &[],
        }
    }
}

impl Diagnoser<'_> {
    /// The dump's faults, completed from the assert that the driver printed.
    pub(crate) fn faults(&self, incident: &Incident) -> Vec<Fault> {
        let mut faults = incident.dumped().to_vec();
        if let Some(printed) =
            self.state.assertion.as_ref().and_then(|line| printed::fault(line, incident.assertions as usize))
        {
            let line = |fault: &Fault| fault.assertion.as_ref().and_then(|assertion| assertion.line);
            let is_same = |fault: &&mut Fault| {
                fault.exception == printed.exception && line(fault).is_none_or(|dumped| Some(dumped) == line(&printed))
            };
            if let Some(dumped) = faults.iter_mut().find(is_same) {
                (dumped.assertion, dumped.threads) = (printed.assertion, dumped.threads.max(printed.threads));
            } else if faults.is_empty() {
                faults.push(printed);
            }
        }
        faults
    }

    /// The root cause first. `saved` is what the rescue has found so far.
    pub fn fault(&self, incident: &Incident, saved: &[Saved]) -> Vec<Finding> {
        let faults = self.faults(incident);
        let mut findings = vec![self.diagnose(incident, faults.first(), saved)];
        // One bad index often faults at several instructions of a line, and in several lines of one kernel.
        for fault in faults.iter().skip(1).take(16) {
            let other = self.diagnose(incident, Some(fault), saved);
            let same_kernel = |finding: &&mut Finding| finding.details.kernel == other.details.kernel;
            match findings.iter_mut().find(same_kernel) {
                Some(first) => {
                    let elsewhere = other.details.location.filter(|site| Some(site) != first.details.location.as_ref());
                    let note =
                        elsewhere.map(|site| format!("other threads faulted {} ({})", site.at(), fault.exception));
                    note.into_iter().for_each(|note| first.details.notes.push_once(note));
                }
                None => findings.push(other),
            }
        }
        findings[0].details.surfaced = self.surfaced(incident);
        findings
    }

    /// The launch that was recorded at `position`. For a graph, its last kernel.
    pub fn launch_at(&self, position: Position) -> Option<culprit_report::Launch> {
        self.suspects(&Incident::about(vec![position]), None, None).last().map(|suspect| self.describe_launch(suspect))
    }

    /// The call in which the program met the error, once it has.
    pub fn surfaced(&self, incident: &Incident) -> Option<Call> {
        let (origin, code) = self.state.surfaced.as_ref()?;
        let code = if *code == Code::LAUNCH_FAILED && incident.is_assertion() { Code::ASSERT } else { *code };
        let call = self.call(origin, Some(code), "");
        Some(if origin.call.is_none() { Call { error: call.error, ..Call::default() } } else { call })
    }

    fn diagnose(&self, incident: &Incident, fault: Option<&Fault>, saved: &[Saved]) -> Finding {
        let stack = self.device_stack(fault);
        let mut suspects = self.suspects(incident, fault, stack.last());
        let bad_index = self.find_bad_index(&mut suspects, fault, saved);
        let one_kernel = suspects::of_one_kernel(&suspects);
        let kernel = fault.and_then(|fault| fault.kernel.as_ref()).or(one_kernel.map(|node| &node.kernel.name));
        let launched_by = one_kernel.filter(|node| Some(&node.kernel.name) == kernel).map(|node| &node.origin);
        let kernel = kernel.and_then(|name| self.describe_kernel(name, launched_by));
        let kernel = kernel.or_else(|| shared_label(suspects.iter().map(|suspect| &suspect.node)));
        let subject = kernel.as_ref().map_or("a kernel".into(), |kernel| format!("`{}`", kernel.name));

        let mut finding = self.cause(&subject, fault, &suspects, saved);
        if finding.kind == Kind::Hardware {
            finding.details.history = self.launches_before(u64::MAX);
            return finding;
        }
        finding.details.kernel = kernel;
        if let Some(fault) = fault {
            finding.details.exception = (!incident.is_replayed).then(|| fault.exception.to_string());
            self.place_threads(&mut finding, fault);
        }
        self.mention_contents(&mut finding, &suspects, saved);
        self.name_writers(&mut finding, &suspects);
        self.list_launches(&mut finding, &suspects);
        self.locate(&mut finding, stack, fault, &suspects);
        if fault.is_none() {
            self.explain_missing_dump(&mut finding, incident);
        }
        self.translate(&mut finding, &Vec::from_iter(suspects.iter().map(|suspect| &suspect.node)), saved);
        advise_on_library_call(&mut finding);
        self.put_in_frameworks_terms(&mut finding, &suspects, saved);
        if let Some((node, check)) = one_kernel.and_then(|node| Some((node, self.compiled_check(node, fault?)?))) {
            self.point_into_compiled_code(&mut finding, node, Failure::Index(check.size));
        }
        if let Some(bad_index) = bad_index {
            bad_index.describe(&mut finding, self.ran_on(incident));
        }
        self.mention_mps(&mut finding, fault);
        let last_and_first = self.state.work.queued().next_back().zip(suspects.first());
        if self.ran_on(incident) && last_and_first.is_some_and(|(last, first)| last.origin.position > first.times().0) {
            return finding.note("the driver may have run later launches before it stopped, and changed the arrays");
        }
        finding
    }

    /// Whether the driver began a dump and gave up, which lets the GPU run on before we can look at it.
    fn ran_on(&self, incident: &Incident) -> bool {
        self.state.expects_dump()
            && match incident.dump {
                DumpEvidence::Faults(_) => false,
                DumpEvidence::Unreadable(_) => true,
                // It can give up on an assert's before the first byte. Otherwise it accepted the settings and cannot
                // dump.
                DumpEvidence::Absent => incident.assertions > 0,
            }
    }

    pub(crate) fn describe_kernel(&self, mangled: &str, launched_by: Option<&Origin>) -> Option<Kernel> {
        (!mangled.is_empty()).then(|| {
            let name = self.label_of(mangled, launched_by).unwrap_or_else(|| signature::short_name(mangled));
            let library = library::of_function(&name).or_else(|| self.trace(launched_by?).vendor);
            Kernel { name, signature: signature::demangle(mangled), library: library.map(str::to_owned) }
        })
    }

    fn device_stack(&self, fault: Option<&Fault>) -> Vec<Site> {
        let site = |frame: &Frame| {
            self.site(frame.file.as_deref(), frame.line, &signature::short_name(&frame.function), frame.inlined)
        };
        fault.iter().flat_map(|fault| &fault.frames).map(site).collect()
    }

    fn place_threads(&self, finding: &mut Finding, fault: &Fault) {
        use culprit_report::words::{counted, triple};
        let details = &mut finding.details;
        details.block = details.block.or(fault.block);
        details.thread = details.thread.or(fault.thread);
        let Some(block) = details.block.map(triple) else { return };
        let who = match (details.thread, fault.candidate_threads.first().zip(fault.candidate_threads.last())) {
            (Some(thread), _) => format!("thread {} of block {block}", triple(thread)),
            (None, Some((first, last))) => {
                format!("one of threads {} to {} of block {block}", triple(*first), triple(*last))
            }
            (None, None) => format!("block {block}"),
        };
        let more = match finding.kind {
            Kind::DeviceAssert if fault.threads > 1 => {
                format!(" and {}", counted(fault.threads as u64 - 1, "other thread"))
            }
            _ if fault.warps > 1 => format!(" and in {}", counted(fault.warps as u64 - 1, "other warp")),
            _ => String::new(),
        };
        details.label = format!("{}{}by {who}{more}", details.label, if details.label.is_empty() { "" } else { ", " });
    }

    pub(crate) fn list_launches(&self, finding: &mut Finding, suspects: &[Suspect]) {
        let mut launches = suspects.iter().take(CANDIDATES_LISTED).map(|suspect| self.describe_launch(suspect));
        match suspects.len() {
            1 => finding.details.launch = launches.next(),
            _ => finding.details.candidates = launches.collect(),
        }
        if suspects.len() > CANDIDATES_LISTED {
            let note = format!("{} different launches could be at fault; the first are listed", suspects.len());
            finding.details.notes.push(note);
        }

        if let Some(first) = suspects.first().and_then(|suspect| suspect.first) {
            finding.details.history = self.launches_before(first.origin.position);
        }
    }

    /// Points the finding at the user's own line: in the kernel, or else where they called the library that ran it.
    pub(crate) fn locate(&self, finding: &mut Finding, stack: Vec<Site>, fault: Option<&Fault>, suspects: &[Suspect]) {
        let is_library = finding.details.kernel.as_ref().is_some_and(|kernel| kernel.library.is_some());
        let asserted = fault.and_then(|fault| fault.assertion.as_ref()).map(|assertion| {
            let function = stack.first().and_then(|site| site.function.as_deref()).unwrap_or_default();
            self.site(assertion.file.as_deref(), assertion.line, function, false)
        });
        let is_users = |site: &&Site| {
            // In a library's kernel, only a file that is on this machine can be the user's.
            (site.source.is_some() || !is_library)
                && site.file.as_deref().is_some_and(|file| !library::is_header(file))
                && site.function.as_deref().and_then(library::of_function).is_none()
        };
        let has_lines = stack.iter().any(|site| site.line.is_some());
        let launch_site = || match suspects {
            [only] if is_library || has_lines => self.site_of(&only.node.origin).filter(|site| site.line.is_some()),
            // Most kernels that Python launches are a library's, or have no lines.
            [first, rest @ ..] if self.trace(&first.node.origin).is_python => {
                let site = self.site_of(&first.node.origin);
                site.clone().filter(|_| rest.iter().all(|other| self.site_of(&other.node.origin) == site))
            }
            _ => None,
        };
        finding.details.location = stack.iter().chain(&asserted).find(is_users).cloned().or_else(launch_site);
        if fault.is_some() && !has_lines && !is_library {
            let framework = suspects.first().and_then(|suspect| self.trace(&suspect.node.origin).library.clone());
            let how = match framework.as_deref() {
                Some("taichi") => "Taichi cannot make them",
                Some("quadrants") => "Quadrants cannot make them",
                Some("numba" | "numba_cuda" | "cuda") => "to get its line, give `cuda.jit` the option lineinfo=True",
                Some("cupy" | "cupy_backends") => "to get its line, compile it with options=(\"-lineinfo\",)",
                _ => BUILD_WITH_LINES,
            };
            finding.help.push(Topic::BuildOptions.says(format!("the kernel has no line tables: {how}")));
        }
        if fault.is_some_and(|fault| !fault.pc_is_exact) && has_lines {
            let note = "the GPU stopped a little after the fault, so the line may be an earlier one";
            finding.details.notes.push(Topic::LineUncertain.says(note));
        }
        let lacks_host_line =
            |suspect: &Suspect| self.site_of(&suspect.node.origin).is_some_and(|site| site.line.is_none());
        if suspects.first().is_some_and(lacks_host_line) && !finding.help.iter().any(|it| it.is(Topic::BuildOptions)) {
            finding.help.push(Topic::BuildOptions.says("build with -g to get the host line of the launch"));
        }
        finding.details.stack = stack;
    }

    /// Under MPS a fault reaches every client of the GPU. Only a dump, an assert's message or a replay shows that it
    /// was ours.
    fn mention_mps(&self, finding: &mut Finding, fault: Option<&Fault>) {
        if fault.is_none() && self.state.main_device().is_some_and(|device| device.is_under_mps) {
            finding.evidence = culprit_report::Evidence::Inferred;
            finding.message += ", or else another client of the MPS server faulted";
            finding.help.insert(0, "under MPS every client gets each fault: run the program without MPS to see whether this one is its own".into());
        }
    }

    /// Says how to get the line of a fault that no replay has given one.
    pub fn advise_without_replay(&self, finding: &mut Finding) {
        let is_off = self.state.session.as_ref().is_some_and(|session| session.no_dump == Some(NoDump::SwitchedOff));
        let is_library = finding.details.kernel.as_ref().is_some_and(|kernel| kernel.library.is_some());
        let is_bare = finding.details.stack.is_empty() && finding.details.thread.is_none();
        let needs_no_line =
            matches!(finding.kind, Kind::Hardware | Kind::Watchdog | Kind::PoolExhausted | Kind::HeapExhausted);
        if is_off && is_bare && !needs_no_line {
            let gain = if is_library { "the faulting instruction and its thread" } else { "the line and the thread" };
            finding.help.push(format!("only a GPU core dump can give {gain} here: run it again with --core-dump"));
        }
    }

    fn explain_missing_dump(&self, finding: &mut Finding, incident: &Incident) {
        let no_dump = self.state.session.as_ref().and_then(|session| session.no_dump);
        let why = match (&incident.dump, no_dump) {
            _ if finding.kind == Kind::Watchdog => return,
            (DumpEvidence::Unreadable(why), _) => format!("the GPU core dump could not be read ({why})"),
            (DumpEvidence::Faults(_), _) => "the GPU core dump names no faulting instruction".into(),
            (_, Some(NoDump::UsersOwn)) => {
                "the driver wrote its core dump where you asked it to (`culprit show` reads it)".into()
            }
            (_, Some(NoDump::SwitchedOff)) => "the GPU gives only an error code".into(),
            (_, Some(NoDump::Unsupported)) => "GPU core dumps are not available here".into(),
            (_, None) => "the driver wrote no GPU core dump".into(),
        };
        finding.details.notes.push(Topic::LineUnknown.says(format!("{why}, so the line and the thread are unknown")));
    }
}

/// Without a dump the fault may be in any of several launches, which a framework may have made of one kernel.
fn shared_label<'a>(nodes: impl Iterator<Item = &'a Node>) -> Option<Kernel> {
    let labels: Vec<_> = nodes.map(|node| Some(&node.kernel.labelled.as_ref()?.label)).collect::<Option<_>>()?;
    let label = labels.first().filter(|first| labels.iter().all(|other| other == *first))?;
    Some(Kernel { name: label.kernel.clone(), ..Kernel::default() })
}

/// The user cannot look at an index inside one of NVIDIA's kernels, but can at what the call was given.
fn advise_on_library_call(finding: &mut Finding) {
    let kernel = finding.details.kernel.as_ref().filter(|kernel| library::is_nvidias(kernel));
    if let (Kind::IllegalAccess | Kind::OutOfBounds, Some(library), Some(help)) =
        (&finding.kind, kernel.and_then(|it| it.library.as_deref()), finding.help.first_mut())
    {
        help.text = match library {
            "cuBLAS" | "cuSOLVER" => format!(
                "check the call's sizes and leading dimensions against its buffers: {library} is column-major, so a matrix of n columns spans n times its leading dimension"
            ),
            _ => "check the call's sizes, strides and types against its buffers".into(),
        };
    }
}
