//! What a checked kernel saw go wrong.

pub mod echoes;
mod heap;
mod init;
mod memory;
mod nan;
mod race;
mod refused_loads;
mod sync;

use crate::fault::{Incident, Saved, Suspect, cause};
use crate::frameworks::compiled::Failure;
use crate::library::INDUCTOR_CACHE;
use crate::process_state::{Node, Queued, Task};
use crate::{Diagnoser, Verdict};
use culprit_check_abi as checks;
use culprit_check_abi::nan_origin::FROM_INF;
use culprit_check_abi::{Arithmetic, Detail, DeviceReport, Problem, SiteTable};
use culprit_images::dump::Fault;
use culprit_images::signature;
use culprit_journal::launch_id::launch_id_at;
use culprit_report::words::{address, by_thread, bytes};
use culprit_report::{Finding, Kind, Site};

/// The site tables of a process's instrumented kernels.
#[derive(Default)]
pub struct SiteTables {
    /// Each with the number before its first site.
    kernels: Vec<(u32, SiteTable)>,
    sites: u32,
}

impl SiteTables {
    /// Gives the instrumented kernel's first site.
    pub fn add(&mut self, site_table: SiteTable) -> u32 {
        let first = self.sites;
        self.sites += site_table.sites.len() as u32;
        self.kernels.push((first, site_table));
        first
    }

    fn site(&self, number: u32) -> Option<(&SiteTable, &checks::Site)> {
        let (first, site_table) = self.kernels[..self.kernels.partition_point(|(first, _)| *first < number)].last()?;
        Some((site_table, site_table.sites.get((number - first - 1) as usize)?))
    }

    fn surroundings(&self, number: u32) -> Option<checks::Surroundings> {
        let (site_table, _) = self.site(number)?;
        site_table.surroundings.get((number - self.first_site(number)? - 1) as usize).copied()
    }

    /// The number before the first site of the instrumented kernel that has this one.
    fn first_site(&self, number: u32) -> Option<u32> {
        self.kernels.iter().map(|(first, _)| *first).rfind(|first| *first < number)
    }

    pub fn is_read(&self, site: u32) -> bool {
        self.site(site).is_some_and(|(_, site)| site.operation == checks::Operation::Read)
    }

    pub fn all(&self) -> impl Iterator<Item = &SiteTable> {
        self.kernels.iter().map(|(_, site_table)| site_table)
    }
}

/// A device report, with what it refers to.
struct Reported<'a> {
    report: &'a DeviceReport,
    site_tables: &'a SiteTables,
    site_table: &'a SiteTable,
    site: &'a checks::Site,
    /// The kernel's name, in backticks.
    subject: String,
    /// The library that the kernel is part of, if it came as machine code with no lines.
    prebuilt_by: Option<String>,
    /// Absent if the launch has left the process state.
    suspect: Option<&'a Suspect<'a>>,
    saved: &'a [Saved],
}

impl Reported<'_> {
    fn time(&self) -> u64 {
        self.suspect.map_or(u64::MAX, |suspect| suspect.times().1)
    }
}

fn is_node(node: &Node, in_graph: bool, site_table: &SiteTable, report: &DeviceReport) -> bool {
    node.kernel.name == site_table.kernel && (!in_graph || node.launch.launch_id() == report.launch_id)
}

impl Diagnoser<'_> {
    /// The launch of a device report. A graph's launch id names only its node, and the launch is the first that is
    /// unfinished.
    pub fn incident_of(
        &self,
        report: &DeviceReport,
        site_tables: &SiteTables,
        reached: impl Fn(u32) -> bool,
    ) -> Incident {
        let Some((site_table, _)) = site_tables.site(report.site) else { return Incident::about(Vec::new()) };
        let fits = |work: &&Queued| match &work.task {
            Task::Kernel(_) => launch_id_at(work.origin.position) == report.launch_id,
            Task::Graph(nodes) => nodes.iter().any(|node| is_node(node, true, site_table, report)),
        };
        let all: Vec<&Queued> = self.state.work.queued().filter(fits).collect();
        let is_over = |work: &&Queued| {
            self.state.work.is_finished(work) || (work.queue.marker != 0 && reached(work.queue.marker))
        };
        let launch = all.get(all.iter().rposition(is_over).map_or(0, |last| last + 1)).or(all.last());
        let result = nan::stored_type(report).filter(|_| launch.is_some_and(|work| work.origin.scope.is_some()));
        let result = result.map(|dtype| (report.access.address, dtype));
        Incident { result, ..Incident::about(Vec::from_iter(launch.map(|work| work.origin.position))) }
    }

    /// `saved` is what the rescue has found so far. There is no verdict on a record that has been overwritten.
    pub fn device_report(
        &self,
        report: &DeviceReport,
        site_tables: &SiteTables,
        incident: &Incident,
        saved: &[Saved],
    ) -> Option<Verdict> {
        let (site_table, site) = site_tables.site(report.site)?;
        let mut stack = self.device_frames(site_tables, report.site);
        stack.extend(self.device_frames(site_tables, report.caller));
        let mut suspects =
            self.suspects(incident, None, stack.last().filter(|_| is_in_kernel(site_tables, report, site_table)));
        suspects.retain(|suspect| is_node(&suspect.node, suspect.is_in_graph(), site_table, report));
        suspects.truncate(1);

        let kernel = self.describe_kernel(&site_table.kernel, suspects.first().map(|suspect| &suspect.node.origin));
        let subject = format!("`{}`", kernel.as_ref().map_or("", |kernel| &kernel.name));
        let is_prebuilt = site_table.is_lifted && stack.iter().all(|frame| frame.line.is_none());
        let prebuilt_by = kernel.as_ref().and_then(|kernel| kernel.library.clone()).filter(|_| is_prebuilt);
        let seen =
            Reported { report, site_tables, site_table, site, subject, prebuilt_by, suspect: suspects.first(), saved };
        let is_generated =
            stack.first().and_then(|site| site.file.as_deref()).is_some_and(|file| file.contains(INDUCTOR_CACHE));
        let may_have_tensors = suspects.first().is_some_and(|suspect| suspect.node.origin.scope.is_some());
        let is_pytorchs = is_generated || kernel.as_ref().is_some_and(crate::library::is_pytorchs);
        let finding = match (report.problem, report.detail) {
            (Problem::NonFiniteShared, _) => return None,
            (Problem::NonFiniteMask, _) if is_pytorchs => return None,
            (Problem::NonFiniteRelayed | Problem::NonFinitePassed, Detail::NonFinite(passed)) => {
                self.passed_on_nan(&seen, passed).filter(|_| may_have_tensors)?
            }
            (_, Detail::Race(_)) if self.state.annotations.racy.contains(&seen.address()) => return None,
            (_, Detail::Race(race)) => self.data_race(&seen, &mut stack, race)?,
            (_, Detail::Unwritten(first, may_be_unused)) => self.unwritten(&seen, &stack, first, may_be_unused)?,
            (_, Detail::Divergence(divergence)) => self.divergence(&seen, divergence)?,
            (_, Detail::NonFinite(made)) => self.made_non_finite(&seen, made),
            (_, Detail::HeapExhausted(heap)) => self.heap_exhausted(&seen, &mut stack, heap),
            (_, Detail::StackOverflow(used, limit)) => {
                let note = format!("its recursion had taken {}, and the limit is {}", bytes(used), bytes(limit));
                cause::stack_overflow(&seen.subject).note(note)
            }
            (Problem::Misaligned, _) => self.misaligned_access(&seen),
            (Problem::BadCall, _) => bad_call(&seen),
            (Problem::BadFree, _) => self.bad_free(&seen),
            (Problem::Trap, _) => cause::trap(&seen.subject),
            (Problem::DeadTexture, _) => self.used_dead_texture(&seen),
            (_, Detail::HeapBlock(_)) => self.bad_access(&seen),
        };
        let is_heap = report.problem == Problem::HeapExhausted;
        let mut verdict = if is_heap { Verdict::doubtful(finding) } else { Verdict::settled(finding) };
        let finding = &mut verdict.finding;
        let details = &mut finding.details;
        // A race may be shown at the other thread's access.
        let is_named = details.thread.is_some() || finding.kind == Kind::BarrierDivergence;
        details.kernel = kernel;
        details.block.get_or_insert(report.block);
        details.thread.get_or_insert(report.thread);
        if !is_heap && !is_named {
            let comma = if details.label.is_empty() { "" } else { ", " };
            details.label += &format!("{comma}{}", by_thread(report.thread, report.block));
        }
        details.count = (report.count > 1).then_some(report.count);
        if site.frames.first().is_some_and(|frame| frame.is_nearby) && !is_generated {
            details.notes.push("the compiler gave this instruction no line, so this is the nearest one before it");
        }
        self.mention_contents(finding, &suspects, saved);
        self.list_launches(finding, &suspects);
        self.locate(finding, stack, Some(&Fault { pc_is_exact: true, ..Fault::default() }), &suspects);
        self.translate(finding, &Vec::from_iter(suspects.iter().map(|suspect| &suspect.node)), saved);
        self.put_in_frameworks_terms(finding, &suspects, saved);
        if let (Detail::NonFinite(made), Some(suspect)) = (report.detail, suspects.first()) {
            let arithmetic = Arithmetic::decode(made.form);
            if may_have_tensors {
                self.explain_value(finding, suspect, saved, arithmetic.is_none() || made.form & FROM_INF != 0);
            }
            if let Some(arithmetic) = arithmetic {
                let opcode = nan::source_opcode(arithmetic, &made.operands);
                self.point_into_compiled_code(finding, &suspect.node, Failure::Arithmetic(opcode));
            }
        }
        Some(verdict)
    }

    fn used_dead_texture(&self, seen: &Reported) -> Finding {
        let verb = if seen.site.operation == checks::Operation::Read { "read" } else { "wrote to" };
        let action = format!("{} {verb}", seen.subject);
        let forgotten = || Finding::new(Kind::UseAfterFree, format!("{action} a texture after it was destroyed"));
        self.dead_texture(&action, seen.address(), seen.time()).unwrap_or_else(forgotten)
    }

    /// Innermost first.
    fn device_frames(&self, site_tables: &SiteTables, site: u32) -> Vec<Site> {
        let frames = site_tables.site(site).map_or(&[][..], |(_, site)| &site.frames);
        let describe = |(index, frame): (usize, &checks::Frame)| {
            let (function, is_inlined) = (signature::short_name(&frame.function), index + 1 < frames.len());
            self.site(frame.file.as_deref(), frame.line, &function, is_inlined)
        };
        frames.iter().enumerate().map(describe).collect()
    }

    /// The user's own line of a site, or else what is known of it.
    fn device_site(&self, site_tables: &SiteTables, site: u32) -> Option<Site> {
        let frames = self.device_frames(site_tables, site);
        let is_users = |frame: &&Site| frame.file.as_deref().is_some_and(|file| !crate::library::is_header(file));
        frames.iter().find(is_users).or(frames.last()).cloned()
    }

    /// The line of a device report: that of its caller, if it has one.
    fn reported_line(&self, seen: &Reported) -> Option<Site> {
        [seen.report.caller, seen.report.site].into_iter().find_map(|site| self.device_site(seen.site_tables, site))
    }

    /// `` at main.cu:12 in `step` `` after a space, or nothing if the site has no line.
    fn at_line(&self, seen: &Reported, site: u32) -> String {
        let site = self.device_site(seen.site_tables, site).filter(|site| site.line.is_some());
        site.map(|site| format!(" {}", site.at())).unwrap_or_default()
    }
}

/// Whether the outermost frame that is known is the kernel's own.
fn is_in_kernel(site_tables: &SiteTables, report: &DeviceReport, site_table: &SiteTable) -> bool {
    let outermost = site_tables.site(report.caller).or(site_tables.site(report.site));
    outermost.and_then(|(_, site)| site.frames.last()).is_some_and(|frame| frame.function == site_table.kernel)
}

fn bad_call(seen: &Reported) -> Finding {
    let (subject, target) = (&seen.subject, seen.address());
    let (kind, what) = match target {
        0 => (Kind::NullPointer, "a null function pointer".to_owned()),
        _ => (Kind::KernelFault, format!("{}, which is none of its module's functions", address(target))),
    };
    Finding::new(kind, format!("{subject} called {what}")).help(
        "a function pointer, or an object with virtual functions, must be made on the device: one from the host has the host's addresses",
    )
}
