//! What a checked kernel saw go wrong.

mod access;
mod echoes;
mod heap;
mod race;
mod sync;
mod values;

use super::{Incident, Saved, Suspect};
use crate::ledger::{Node, Queued, Task};
use crate::{Enquiry, Verdict};
use culprit_check_abi as checks;
use culprit_check_abi::{Legend, Problem, Sighting};
use culprit_images::dump::Fault;
use culprit_images::signature;
use culprit_journal::launch_id::ticket_at;
use culprit_report::words::triple;
use culprit_report::{Finding, Kind, Site};

/// The legends of a process's twins.
#[derive(Default)]
pub struct Legends {
    /// Each with the number before its first site.
    twins: Vec<(u32, Legend)>,
    sites: u32,
}

impl Legends {
    /// Gives the twin's first site.
    pub fn add(&mut self, legend: Legend) -> u32 {
        let first = self.sites;
        self.sites += legend.sites.len() as u32;
        self.twins.push((first, legend));
        first
    }

    fn site(&self, number: u32) -> Option<(&Legend, &checks::Site)> {
        let (first, legend) = self.twins[..self.twins.partition_point(|(first, _)| *first < number)].last()?;
        Some((legend, legend.sites.get((number - first - 1) as usize)?))
    }

    /// The number before the first site of the twin that has this one.
    fn first_site(&self, number: u32) -> Option<u32> {
        self.twins.iter().map(|(first, _)| *first).rfind(|first| *first < number)
    }

    pub fn is_read(&self, site: u32) -> bool {
        self.site(site).is_some_and(|(_, site)| site.operation == checks::Operation::Read)
    }

    pub fn all(&self) -> impl Iterator<Item = &Legend> {
        self.twins.iter().map(|(_, legend)| legend)
    }
}

/// A sighting, with what it refers to.
struct Seen<'a> {
    sighting: &'a Sighting,
    legends: &'a Legends,
    legend: &'a Legend,
    site: &'a checks::Site,
    /// The kernel's name, in backticks.
    subject: String,
    /// Absent if the launch has left the ledger.
    suspect: Option<&'a Suspect<'a>>,
    saved: &'a [Saved],
}

impl Seen<'_> {
    fn time(&self) -> u64 {
        self.suspect.map_or(u64::MAX, |suspect| suspect.times().1)
    }
}

fn is_node(node: &Node, in_graph: bool, legend: &Legend, sighting: &Sighting) -> bool {
    node.kernel.name == legend.kernel && (!in_graph || node.launch.ticket() == sighting.ticket)
}

impl Enquiry<'_> {
    /// The launch of a sighting. A graph's ticket names only its node, and the launch is the first that is unfinished.
    pub fn incident_of(&self, sighting: &Sighting, legends: &Legends, reached: impl Fn(u32) -> bool) -> Incident {
        let Some((legend, _)) = legends.site(sighting.site) else { return Incident::about(Vec::new()) };
        let fits = |work: &&Queued| match &work.task {
            Task::Kernel(_) => ticket_at(work.origin.position) == sighting.ticket,
            Task::Graph(nodes) => nodes.iter().any(|node| is_node(node, true, legend, sighting)),
        };
        let all: Vec<&Queued> = self.ledger.work.queued().filter(fits).collect();
        let is_over = |work: &&Queued| {
            self.ledger.work.is_finished(work) || (work.queue.marker != 0 && reached(work.queue.marker))
        };
        let launch = all.get(all.iter().rposition(is_over).map_or(0, |last| last + 1)).or(all.last());
        Incident::about(Vec::from_iter(launch.map(|work| work.origin.position)))
    }

    /// `saved` is what the rescue has found so far. There is no verdict on a record that has been overwritten.
    pub fn sighted(
        &self,
        sighting: &Sighting,
        legends: &Legends,
        incident: &Incident,
        saved: &[Saved],
    ) -> Option<Verdict> {
        let (legend, site) = legends.site(sighting.site)?;
        let mut stack = self.device_frames(legends, sighting.site);
        stack.extend(self.device_frames(legends, sighting.caller));
        let mut suspects =
            self.suspects(incident, None, stack.last().filter(|_| is_in_kernel(legends, sighting, legend)));
        let in_graph = |suspect: &Suspect| suspect.first.is_some_and(|work| matches!(work.task, Task::Graph(_)));
        suspects.retain(|suspect| is_node(&suspect.node, in_graph(suspect), legend, sighting));
        suspects.truncate(1);

        let kernel = self.describe_kernel(&legend.kernel, suspects.first().map(|suspect| &suspect.node.origin));
        let subject = format!("`{}`", kernel.as_ref().map_or("", |kernel| &kernel.name));
        let seen = Seen { sighting, legends, legend, site, subject, suspect: suspects.first(), saved };
        let mut verdict = match sighting.problem {
            Problem::BadAccess => Verdict::settled(self.bad_access(&seen)),
            Problem::Misaligned => Verdict::settled(self.misaligned_access(&seen)),
            Problem::BadCall => Verdict::settled(bad_call(&seen)),
            Problem::BadFree => Verdict::settled(self.bad_free(&seen)),
            Problem::Unwritten => Verdict::settled(self.unwritten(&seen, &stack)?),
            Problem::NonFinite => Verdict::settled(self.made_non_finite(&seen)),
            Problem::NonFiniteShared | Problem::NonFiniteRelayed => return None,
            Problem::Race | Problem::DoubtfulRace if self.ledger.testimony.racy.contains(&seen.address()) => {
                return None;
            }
            Problem::Race | Problem::DoubtfulRace => Verdict::settled(self.data_race(&seen, &mut stack)?),
            Problem::Divergence | Problem::DoubtfulDivergence => Verdict::settled(self.divergence(&seen)?),
            Problem::Trap => Verdict::settled(super::cause::trap(&seen.subject)),
            Problem::StackOverflow => Verdict::settled(deep_recursion(&seen)),
            Problem::DeadTexture => Verdict::settled(self.used_dead_texture(&seen)),
            Problem::HeapExhausted => Verdict::doubtful(self.heap_exhausted(&seen, &mut stack)),
        };
        let finding = &mut verdict.finding;
        let details = &mut finding.details;
        // A race may be shown at the other thread's access.
        let is_named = details.thread.is_some() || finding.kind == Kind::BarrierDivergence;
        details.kernel = kernel;
        details.block.get_or_insert(sighting.block);
        details.thread.get_or_insert(sighting.thread);
        if sighting.problem != Problem::HeapExhausted && !is_named {
            let comma = if details.label.is_empty() { "" } else { ", " };
            details.label +=
                &format!("{comma}by thread {} of block {}", triple(sighting.thread), triple(sighting.block));
        }
        details.count = (sighting.count > 1).then_some(sighting.count);
        if site.frames.first().is_some_and(|frame| frame.is_nearby) {
            details
                .notes
                .push("the compiler gave this instruction no line, so this is the nearest one before it".into());
        }
        self.mention_contents(finding, &suspects, saved);
        self.list_launches(finding, &suspects);
        self.locate(finding, stack, Some(&Fault { pc_is_exact: true, ..Fault::default() }), &suspects);
        self.translate(finding, &Vec::from_iter(suspects.iter().map(|suspect| &suspect.node)), saved);
        finding.help.retain(|help| !help.contains("again with `culprit check`"));
        Some(verdict)
    }

    fn used_dead_texture(&self, seen: &Seen) -> Finding {
        let action = format!(
            "{} {}",
            seen.subject,
            if seen.site.operation == checks::Operation::Read { "read" } else { "wrote to" }
        );
        let forgotten = || Finding::new(Kind::UseAfterFree, format!("{action} a texture after it was destroyed"));
        self.dead_texture(&action, seen.sighting.values[0], seen.time()).unwrap_or_else(forgotten)
    }

    /// Innermost first.
    fn device_frames(&self, legends: &Legends, site: u32) -> Vec<Site> {
        let frames = legends.site(site).map_or(&[][..], |(_, site)| &site.frames);
        let describe = |(index, frame): (usize, &checks::Frame)| {
            self.site(
                frame.file.as_deref(),
                frame.line,
                &signature::short_name(&frame.function),
                index + 1 < frames.len(),
            )
        };
        frames.iter().enumerate().map(describe).collect()
    }

    /// The user's own line of a site, or else what is known of it.
    fn device_site(&self, legends: &Legends, site: u32) -> Option<Site> {
        let frames = self.device_frames(legends, site);
        let is_users = |frame: &&Site| frame.file.as_deref().is_some_and(|file| !crate::library::is_header(file));
        frames.iter().find(is_users).or(frames.last()).cloned()
    }
}

/// Whether the outermost frame that is known is the kernel's own.
fn is_in_kernel(legends: &Legends, sighting: &Sighting, legend: &Legend) -> bool {
    let outermost = legends.site(sighting.caller).or(legends.site(sighting.site));
    outermost.and_then(|(_, site)| site.frames.last()).is_some_and(|frame| frame.function == legend.kernel)
}

fn deep_recursion(seen: &Seen) -> Finding {
    let [used, limit] = [0, 1].map(|index| culprit_report::words::bytes(seen.sighting.values[index]));
    super::cause::stack_overflow(&seen.subject)
        .note(format!("its recursion had taken {used}, and the limit is {limit}"))
}

fn bad_call(seen: &Seen) -> Finding {
    let (subject, target) = (&seen.subject, seen.sighting.values[0]);
    let (kind, what) = match target {
        0 => (Kind::NullPointer, "a null function pointer".to_owned()),
        _ => (
            Kind::KernelFault,
            format!("{}, which is none of its module's functions", culprit_report::words::address(target)),
        ),
    };
    Finding::new(kind, format!("{subject} called {what}")).help(
        "a function pointer, or an object with virtual functions, must be made on the device: one from the host has the host's addresses",
    )
}
