//! Whether the host's own access or free races with work that it has not waited for, and what to say if it does.

use super::conflict::{self, Conflict, Grade};
use super::operation::{Action, Operation};
use super::polling::{self, Polling};
use super::race::{RaceFinder, label};
use super::timeline::Use;
use super::{Findings, managed};
use crate::process_state::{Buffer, Kernel, Origin};
use crate::{Diagnoser, library};
use culprit_cuda_abi::Role;
use culprit_cuda_abi::types::Address;
use culprit_images::signature::Element;
use culprit_journal::event::Memory;
use culprit_journal::host_checks::HostAccess;
use culprit_report::{Access, Finding, Kind, words};
use culprit_stream_order::{Clock, Extent, Movement, Span, Stamp, StreamOrder, Usage};
use std::collections::HashMap;
use std::rc::Rc;

/// A copy or a store of more than this is data, and no flag.
const FLAG_BYTES: u64 = 8;
/// Of a buffer's unfinished uses, only this many of the latest kernels are worked out for one access.
const MOST_KERNELS: usize = 16;

#[derive(Clone, Copy)]
pub enum Deed {
    Access(HostAccess),
    Free(Address),
}

/// What the host may know of the GPU's progress without having waited.
#[derive(Default)]
pub struct HostRaces {
    /// The work that it has talked to through a flag, and all before that.
    agreed: Clock,
    /// The work whose end it could have learnt of in a way that culprit does not see.
    unseen: Clock,
    /// By stream and kernel, the first launch that was not waited for, and the last.
    kernels: HashMap<(u64, *const Kernel), (Stamp, Use)>,
    /// The work that was last reported, which one loop can meet on several pages.
    reported: Option<(Stamp, u64)>,
}

enum Verdict {
    Nothing,
    Agreed,
    Race(Option<&'static str>),
}

fn is_host_memory(buffer: &Buffer) -> bool {
    matches!(buffer.allocation.memory, Memory::Pinned | Memory::Managed)
}

impl HostRaces {
    /// For each operation that is queued, with the buffers that it is given.
    pub fn note(&mut self, queued: &Use, buffers: &[&Buffer]) {
        match &queued.operation.action {
            Action::Kernel(node) => {
                let key = (queued.stamp.track, Rc::as_ptr(&node.kernel));
                let first = self.kernels.get(&key).map_or(queued.stamp, |(first, _)| *first);
                self.kernels.insert(key, (first, queued.clone()));
            }
            // Registered memory this small has no page of its own, so the host's reading of it is not seen.
            Action::Move(Movement { written: Some(to), .. }) if to.end() - to.start <= FLAG_BYTES => {
                let is_registered = |it: &Buffer| it.allocated.call.is_some_and(|it| it.role() == Role::RegisterHost);
                if buffers.iter().any(|buffer| buffer.contains(to.start) && is_registered(buffer)) {
                    self.note_unseen(&queued.clock);
                }
            }
            _ => {}
        }
    }

    pub fn note_unseen(&mut self, clock: &Clock) {
        self.unseen.join(clock);
    }

    pub fn tidy(&mut self, order: &StreamOrder) {
        self.kernels.retain(|_, (_, last)| !order.is_finished(last.stamp));
        for clock in [&mut self.agreed, &mut self.unseen].into_iter().filter(|clock| order.has_finished(clock)) {
            *clock = Clock::default();
        }
    }

    /// `uses` are the buffer's, the latest first.
    pub fn judge<'u>(
        &mut self,
        (diagnoser, races, findings): (Diagnoser, &mut RaceFinder, &mut Findings),
        (origin, deed): (&Origin, Deed),
        buffer: &Buffer,
        (uses, order): (impl Iterator<Item = &'u Use>, &StreamOrder),
    ) {
        // NVIDIA's libraries have ways of their own to know how far the GPU has got with their buffers.
        if is_host_memory(buffer) && diagnoser.nvidia_library(&buffer.allocated).is_some() {
            return;
        }
        if matches!(deed, Deed::Access(access) if !access.in_callback && managed::is_drivers(diagnoser, origin)) {
            return;
        }
        let (mut best, mut kernels) = (None, 0);
        for other in uses.filter(|it| !order.is_finished(it.stamp)) {
            let is_held_back = order.is_behind_callback(&other.clock);
            if is_held_back && matches!(deed, Deed::Access(access) if access.in_callback) {
                continue;
            }
            kernels += usize::from(other.operation.node().is_some());
            if self.agreed.covers(other.stamp) || (kernels > MOST_KERNELS && other.operation.node().is_some()) {
                continue;
            }
            let Some(conflict) = meet(diagnoser, races, buffer, &other.operation, (origin, deed)) else { continue };
            let verdict = match self.weigh(diagnoser, races, (origin, deed), other, &conflict) {
                Verdict::Race(None) if is_held_back && matches!(deed, Deed::Access(_)) => {
                    Verdict::Race(Some("a host function comes before that work, and may be waiting for this thread"))
                }
                verdict => verdict,
            };
            match verdict {
                Verdict::Nothing => {}
                Verdict::Agreed => self.agreed.join(&other.clock),
                Verdict::Race(doubt) if best.is_none() || doubt.is_none() => {
                    best = Some((other, conflict, doubt));
                    if doubt.is_none() {
                        break;
                    }
                }
                Verdict::Race(_) => {}
            }
        }
        let Some((other, conflict, doubt)) = best.filter(|(other, ..)| !self.agreed.covers(other.stamp)) else {
            return;
        };
        if self.reported.replace((other.stamp, buffer.number)) == Some((other.stamp, buffer.number)) && doubt.is_some()
        {
            return;
        }
        let (origin, buffer, operation) = (origin.clone(), buffer.clone(), other.operation.clone());
        let key = (doubt.unwrap_or("host race"), [origin.stack_id(), operation.source().stack_id()]);
        findings.defer(key, move |diagnoser| {
            let buffer = diagnoser.state.buffers.again(&buffer);
            Some(diagnoser.host_race(buffer, &operation, (&origin, deed), &conflict, doubt))
        });
    }

    fn weigh(
        &mut self,
        diagnoser: Diagnoser,
        races: &mut RaceFinder,
        (origin, deed): (&Origin, Deed),
        other: &Use,
        conflict: &Conflict,
    ) -> Verdict {
        let theirs = &conflict.sides[0];
        let signals = |operation: &Operation| {
            operation.node().is_some_and(|node| diagnoser.environment.may_signal(&node.kernel.name, &node.launch))
        };
        if matches!(deed, Deed::Access(_)) && theirs.usage == Usage::Atomic && signals(&other.operation) {
            return Verdict::Agreed;
        }
        let is_small = theirs.extent.end() - theirs.extent.start <= FLAG_BYTES;
        let polling = match deed {
            Deed::Access(access) if !access.wrote => diagnoser.polling(origin, is_small),
            _ => Polling::No,
        };
        if polling == Polling::Yes && is_small {
            return Verdict::Agreed;
        }
        if polling != Polling::No {
            self.note_unseen(&other.clock);
        }
        let mut may_talk = self.unseen.covers(other.stamp);
        for (first, last) in self.kernels.values() {
            let (is_before, is_after) = (other.clock.covers(*first), last.clock.covers(other.stamp));
            if (is_before || is_after) && signals(&last.operation) {
                // A kernel that waits for the host holds back all that follows it.
                let waits = races.analyse(diagnoser, &last.operation).filter(|footprint| is_before && footprint.polls);
                let is_flag = |span: &Span| {
                    span.usage == Usage::Atomic
                        && diagnoser.state.buffers.live_at(span.extent.start).is_some_and(is_host_memory)
                };
                if waits.as_ref().is_some_and(|footprint| footprint.spans.iter().any(is_flag)) {
                    return Verdict::Nothing;
                }
                may_talk |= is_after || waits.is_some();
            }
        }
        Verdict::Race(match (deed, conflict.grade) {
            (Deed::Free(_), _) if origin.call.is_some_and(|call| call.role() == Role::FreeHost) => {
                Some("today's drivers wait for the GPU in this call, though CUDA does not promise that")
            }
            (_, Grade::Somewhere) => Some("culprit cannot tell which bytes the kernel touches"),
            (_, Grade::Conditional) => Some("whether the kernel touches these bytes depends on the data"),
            _ if polling != Polling::No => {
                Some("the host may be watching these bytes to learn how far the GPU has got")
            }
            _ if may_talk => Some("the host and the GPU may take turns by a flag that culprit does not see"),
            _ => None,
        })
    }
}

/// Where the work and the host meet. The work's side comes first.
fn meet(
    diagnoser: Diagnoser,
    races: &mut RaceFinder,
    buffer: &Buffer,
    work: &Operation,
    (origin, deed): (&Origin, Deed),
) -> Option<Conflict> {
    let access = match deed {
        Deed::Free(address) => {
            return races.examine(diagnoser, buffer, [work, &work.beside(origin, Action::Free(address))]);
        }
        Deed::Access(access) => access,
    };
    let extent = Extent::linear(access.address, access.bytes);
    let (written, read) = if access.wrote { (Some(extent), None) } else { (None, Some(extent)) };
    let host = work.beside(origin, Action::Move(Movement { written, read, pattern: None }));
    races.examine(diagnoser, buffer, [work, &host]).or_else(|| {
        let (node, footprint) = (work.node()?, races.footprint(diagnoser, work, buffer));
        let usage = if access.wrote { Usage::Write } else { Usage::Read };
        let theirs = conflict::may_reach(&footprint, buffer, access.address, usage)?;
        // A long loop is not followed to its end. An argument that could be its count says where that is.
        let size = buffer.element.and_then(Element::bytes).unwrap_or_default() as u64;
        let seen = conflict::hull(&footprint, buffer).unwrap_or(access.address..Address::MAX);
        let counts = node.launch.arguments.as_chunks().0.iter().map(|word| u64::from(u32::from_le_bytes(*word)));
        let mut ends = counts.map(|count| seen.start.saturating_add(count * size));
        let ours = Span { extent, usage, ..theirs.clone() };
        (!ends.any(|end| (seen.end..=access.address).contains(&end))).then(|| Conflict {
            grade: Grade::Somewhere,
            sides: [theirs.clone(), ours],
            shared: None,
        })
    })
}

impl Diagnoser<'_> {
    /// `is_small` says that what is read could be a flag.
    fn polling(&self, origin: &Origin, is_small: bool) -> Polling {
        let trace = self.trace(origin);
        let of_site = |site: &culprit_report::Site| match trace.is_python {
            true => site.source.as_ref().filter(|it| it.trim_start().starts_with("while ")).map(|_| Polling::Perhaps),
            false => Some(polling::of_line(&self.environment.source(site.file.as_ref()?)?, site.line?)),
        };
        let unknown = if is_small && !trace.is_python { Polling::Perhaps } else { Polling::No };
        trace.sites.first().and_then(of_site).unwrap_or(unknown)
    }

    /// Also gives what tells it from other races at its line.
    fn host_race(
        &self,
        buffer: &Buffer,
        work: &Operation,
        (origin, deed): (&Origin, Deed),
        conflict: &Conflict,
        doubt: Option<&str>,
    ) -> (Finding, String) {
        self.name_arguments(work.node());
        let (name, theirs) = (self.name(buffer), &conflict.sides[0]);
        let sort = match buffer.allocation.memory {
            Memory::Pinned => "pinned ",
            Memory::Managed | Memory::Variable => "managed ",
            _ => "",
        };
        let (who, did, operation) = match deed {
            Deed::Free(_) => (format!("`{}`", self.call_name(origin)), "released", "write"),
            Deed::Access(HostAccess { in_callback, wrote, .. }) => {
                let who = if in_callback { "a host function" } else { "the host" };
                if wrote { (who.into(), "wrote", "write") } else { (who.into(), "read", "read") }
            }
        };
        let does = if theirs.usage == Usage::Read { "read" } else { "write" };
        let message = format!("{who} {did} {sort}`{name}` while {} could still {does} it", self.actor_name(work));
        let inside = theirs.lines.iter().find(|(file, _)| !library::is_header(file));
        let inside = inside.map(|(file, line)| format!(", at {}:{line}", words::file_name(file))).unwrap_or_default();
        let site = self.site_of(origin);
        let at = site.as_ref().map(|site| format!(" {}", site.at())).unwrap_or_default();
        let mut finding = Finding::new(Kind::DataRace, message)
            .inferred()
            .note(format!("first, {}: it {does}s the buffer{inside}", self.actor_place(work)))
            .note(format!("then {who} {did} it{at}, with no wait for that in between"));
        if matches!(buffer.allocation.memory, Memory::Pool { .. }) {
            finding = finding.note("cudaFree does not wait for the GPU when the memory is from cudaMallocAsync");
        }
        if let Some(doubt) = doubt {
            finding = finding.warning().note(format!("this is only a warning: {doubt}"));
        }
        let mut access = Access { operation: operation.into(), ..Access::default() };
        if let Deed::Access(HostAccess { address, .. }) = deed {
            (access.offset, access.address) = (Some(buffer.offset_of(address)), Some(words::address(address)));
            finding.details.label = conflict.shared.as_ref().map(|it| label(buffer, &name, it)).unwrap_or_default();
        }
        finding.help.set(fixes(buffer, work, deed, theirs.usage));
        (finding.details.access, finding.details.buffer) = (Some(access), Some(self.describe_buffer(buffer)));
        self.concerning_operation(&mut finding, work);
        // It is a copy that gets the wrong bytes when its source is rewritten, so that is the line to show.
        let spoils_copy = matches!((deed, &work.action, theirs.usage), (Deed::Access(_), Action::Move(_), Usage::Read));
        let is_at_work = spoils_copy || (site.is_none() && self.site_of(work.source()).is_some());
        if spoils_copy {
            finding.details.label = format!("the host rewrote its source{at}");
        }
        self.place_at(&mut finding, if is_at_work { work.source() } else { origin });
        let elsewhere = if is_at_work { site } else { self.site_of(work.source()) };
        (finding, elsewhere.map(|site| site.describe()).unwrap_or_default())
    }
}

fn fixes(buffer: &Buffer, work: &Operation, deed: Deed, theirs: Usage) -> Vec<&'static str> {
    let wait =
        "wait first: cudaStreamSynchronize on that stream, or cudaEventSynchronize on an event recorded after the work";
    match deed {
        Deed::Free(_) if !is_host_memory(buffer) => {
            vec!["free it in that stream, with cudaFreeAsync(pointer, stream)", wait]
        }
        Deed::Access(access) if access.in_callback => {
            vec!["queue the host function after that work, in its stream or behind a cudaStreamWaitEvent"]
        }
        _ if work.source().scope.is_some() => {
            vec!["wait first, with stream.synchronize() or torch.cuda.synchronize(), or copy without non_blocking=True"]
        }
        Deed::Access(_) if theirs == Usage::Read => {
            vec![wait, "or, to keep the overlap, put the new data in another buffer, or in another part of this one"]
        }
        _ => vec![wait],
    }
}
