//! What a case keeps of a process beside its findings: the calls around the first of them, and the buffers then.

use crate::Diagnoser;
use crate::process_state::{Buffer, Effect, Node, Origin, Queued, Task};
use culprit_cuda_abi::launch::Stream;
use culprit_cuda_abi::types::{Address, STREAM_LEGACY, STREAM_PER_THREAD};
use culprit_images::signature::Class;
use culprit_journal::event::{Detail, Memory, Position, Region, Scope, Side, Transfer};
use culprit_report::{Blame, CallKind, Excerpt, Finding, Launch, MappedBuffer, RecordedCall, Recording, Site, words};
use std::collections::{BTreeMap, BTreeSet};

const CALLS_LISTED: usize = 2000;
/// How many of those may follow the call that is blamed.
const CALLS_AFTER: usize = 400;
const ARGUMENTS_LISTED: usize = 12;
const POINTERS_LISTED: usize = 4;
const LIVE_BUFFERS_LISTED: usize = 500;
const FREED_BUFFERS_LISTED: usize = 32;
/// How many findings get their calls marked and their source kept.
const FINDINGS_COVERED: usize = 32;
const LINES_AROUND: u32 = 3;

#[derive(Clone, Copy)]
enum Entry<'a> {
    Launch(&'a Queued),
    Other(&'a Origin, &'a Effect),
}

impl<'a> Entry<'a> {
    fn origin(self) -> &'a Origin {
        match self {
            Self::Launch(work) => &work.origin,
            Self::Other(origin, _) => origin,
        }
    }
}

/// The buffers of a range of calls, by start. The process state's own look-up would search every freed buffer on each
/// miss.
struct Owners<'a>(BTreeMap<Address, Vec<&'a Buffer>>);

impl<'a> Owners<'a> {
    fn find(&self, address: Address, time: Position) -> Option<&'a Buffer> {
        let nearby = self.0.range(..=address).rev().take(16).flat_map(|(_, buffers)| buffers);
        let holders = nearby.filter(|buffer| buffer.contains(address) && buffer.allocated.position <= time);
        holders.max_by_key(|buffer| buffer.number).copied()
    }
}

impl<'a> Diagnoser<'a> {
    /// `findings` are the process's own, root causes first. The caller fills in the process.
    pub fn recording(&self, findings: &[Finding]) -> Recording {
        // A later finding may know a better name for a buffer than its number, so the names given here do not last.
        let names = self.memo.names.borrow().clone();
        let findings = &findings[..findings.len().min(FINDINGS_COVERED)];
        let (entries, total_calls) = self.entries();
        // A warning's call is blamed only when nothing graver is.
        let gravest = || findings.iter().filter(|finding| finding.severity == findings[0].severity);
        let anchor =
            gravest().find_map(|finding| entries.iter().position(|entry| self.blame(*entry, finding).is_some()));
        let end = anchor.map_or(entries.len(), |anchor| entries.len().min(anchor + 1 + CALLS_AFTER));
        let start = end.saturating_sub(CALLS_LISTED);

        let time = anchor.map_or(Position::MAX, |anchor| entries[anchor].origin().position);
        let (buffers, more_buffers) = self.map(time, gravest().next());
        let since = entries.get(start).map_or(0, |entry| entry.origin().position.saturating_sub(1));
        let mut owners = Owners(BTreeMap::new());
        for buffer in self.state.buffers.all().filter(|buffer| buffer.was_live(since, Position::MAX)) {
            owners.0.entry(buffer.start()).or_default().push(buffer);
        }
        let first_number = total_calls - (entries.len() - start) as u64 + 1;
        let mut calls = Vec::new();
        for (entry, number) in entries[start..end].iter().zip(first_number..) {
            let call = self.describe_entry(*entry, &owners);
            let blame = gravest().find_map(|finding| self.blame(*entry, finding)).or(call.blame.clone());
            calls.push(RecordedCall { number, blame, ..call });
        }
        self.memo.names.replace(names);
        let excerpts = self.excerpts(findings);
        Recording { total_calls, calls, buffers, more_buffers, excerpts, ..Recording::default() }
    }

    /// The calls since the latest that was forgotten, oldest first, and how many there have been in all.
    fn entries(&self) -> (Vec<Entry<'a>>, u64) {
        let (work, log) = (&self.state.work, &self.state.log);
        let mut entries: Vec<Entry> = work.queued().map(Entry::Launch).collect();
        let total = work.forgotten + entries.len() as u64 + log.count;
        let oldest_launch = entries.first().filter(|_| work.forgotten > 0).map_or(0, |entry| entry.origin().position);
        entries.extend(log.calls.iter().map(|(origin, effect)| Entry::Other(origin, effect)));
        entries.retain(|entry| entry.origin().position >= oldest_launch.max(log.forgotten));
        entries.sort_by_key(|entry| entry.origin().position);
        (entries, total)
    }

    fn blame(&self, entry: Entry, finding: &Finding) -> Option<Blame> {
        let details = &finding.details;
        match entry {
            Entry::Launch(work) => {
                let is_it = |launch: &&Launch| {
                    let is_node = |node: &Node| {
                        (node.launch.shape.grid, node.launch.shape.block) == (launch.grid, launch.block)
                            && self.site_of(&node.origin) == launch.location
                    };
                    let numbers = launch.number.map(|first| first..=launch.last_number.unwrap_or(first));
                    numbers.is_some_and(|numbers| numbers.contains(&work.number))
                        && launch.graph.is_some() == work.is_graph()
                        && work.nodes().iter().any(|node| is_node(node) && node.kernel.short_name() == launch.kernel)
                };
                match details.launch.as_ref().filter(is_it) {
                    Some(launch) if launch.last_number.is_none() => Some(Blame::Guilty),
                    launch => launch.or(details.candidates.iter().find(is_it)).map(|_| Blame::Suspect),
                }
            }
            Entry::Other(origin, Effect::Failed(..)) => {
                let call = details.call.as_ref()?;
                (call.name == self.call_name(origin) && call.location == self.site_of(origin)).then_some(Blame::Guilty)
            }
            Entry::Other(..) => None,
        }
    }

    fn describe_entry(&self, entry: Entry, owners: &Owners) -> RecordedCall {
        let origin = entry.origin();
        let place = |address: Address| {
            let buffer = owners.find(address, origin.position)?;
            Some(match address - buffer.start() {
                0 => self.name(buffer),
                offset => format!("{}+{offset}", self.name(buffer)),
            })
        };
        let place_or_address = |address| place(address).unwrap_or(words::address(address));
        let transfer = |call: &mut RecordedCall, transfer: &Transfer| {
            let side = |region: Region| match place(region.address) {
                Some(name) => name,
                None if region.declared == Some(Side::Host) => "host".into(),
                None => words::address(region.address),
            };
            call.kind = if call.name.contains("Memset") { CallKind::Fill } else { CallKind::Copy };
            call.buffer = transfer.destination.map_or("a CUDA array".into(), side);
            (call.source, call.bytes) = (transfer.source.map(side).unwrap_or_default(), Some(transfer.bytes));
        };
        let error = |code| self.call(origin, code, "").error.map_or("an error".into(), |error| error.name);
        let location = self.site_of(origin).map(without_source);
        let mut call =
            RecordedCall { name: self.call_name(origin), thread: origin.thread, location, ..RecordedCall::default() };
        let subject = match entry {
            Entry::Other(_, Effect::Allocated { address, .. } | Effect::Freed(address)) => Some(*address),
            Entry::Other(_, Effect::Copied(copied)) => copied.destination.map(|region| region.address),
            _ => None,
        };
        call.internal =
            subject.and_then(|address| owners.find(address, origin.position)).is_some_and(Buffer::is_opaque);
        match entry {
            Entry::Launch(work) => {
                (call.kind, call.launch) = (CallKind::Launch, Some(work.number));
                call.stream = self.stream_name(work.queue.stream);
                match &work.task {
                    Task::Graph(_) => call.kernel = self.launch_of(work),
                    Task::Kernel(node) => {
                        let shape = node.launch.shape;
                        (call.grid, call.block, call.shared_bytes) = (shape.grid, shape.block, shape.shared_bytes);
                        (call.kernel, call.arguments) = (node.kernel.short_name(), self.brief_arguments(node, place));
                    }
                }
            }
            Entry::Other(_, Effect::Allocated { address, bytes }) => {
                (call.kind, call.buffer, call.bytes) = (CallKind::Allocation, place_or_address(*address), Some(*bytes));
            }
            Entry::Other(_, Effect::Freed(address)) => {
                (call.kind, call.buffer) = (CallKind::Free, place_or_address(*address))
            }
            Entry::Other(_, Effect::Copied(copied)) => transfer(&mut call, copied),
            Entry::Other(_, Effect::Waited(scope)) => {
                call.kind = CallKind::Wait;
                if let Scope::Stream(stream) = scope {
                    call.stream = self.stream_name(*stream);
                }
            }
            // The runtime loads code in whichever call first needs it, and that call has its own entry.
            Entry::Other(_, Effect::Loaded) => call.name = origin.call.map_or("", |call| call.name()).into(),
            Entry::Other(_, Effect::Other) => {}
            Entry::Other(_, Effect::Faulted(code)) => {
                (call.error, call.blame) = (error(Some(*code)), Some(Blame::Messenger));
                if call.name.contains("Synchronize") {
                    call.kind = CallKind::Wait;
                }
            }
            Entry::Other(_, Effect::Failed(code, detail)) => {
                call.error = error(*code);
                match &**detail {
                    Detail::Launch { kernel, shape, .. } => {
                        (call.kind, call.kernel) = (CallKind::Launch, self.state.work.kernel(*kernel).short_name());
                        (call.grid, call.block, call.shared_bytes) = (shape.grid, shape.block, shape.shared_bytes);
                        call.arguments = vec!["...".into()];
                    }
                    Detail::Transfer(refused) => transfer(&mut call, refused),
                    Detail::Free { address } => (call.kind, call.buffer) = (CallKind::Free, place_or_address(*address)),
                    Detail::Allocation { bytes, .. } => (call.kind, call.bytes) = (CallKind::Allocation, Some(*bytes)),
                    _ => {}
                }
            }
        }
        call
    }

    fn brief_arguments(&self, node: &Node, place: impl Fn(Address) -> Option<String>) -> Vec<String> {
        // A compiler that makes a launch of each loop gives it one argument, which is the compiler's own.
        if node.kernel.labelled.as_ref().is_some_and(|labelled| labelled.label.loops.is_some()) {
            return Vec::new();
        }
        let brief = |(index, argument): (usize, culprit_report::Argument)| {
            let is_number = matches!(node.kernel.class(index), Some(Class::Scalar(_)));
            if let Some(pointer) = node.pointer(index).filter(|_| !is_number) {
                return place(pointer).unwrap_or(argument.value);
            }
            // A struct is known by the buffers that it points into.
            let fields = node.argument(index).filter(|_| !is_number).unwrap_or_default().as_chunks().0;
            let addresses = fields.iter().map(|field| u64::from_le_bytes(*field)).filter(|field| *field >= 1 << 32);
            match addresses.filter_map(&place).take(POINTERS_LISTED).collect::<Vec<_>>() {
                held if held.is_empty() => argument.value,
                held => format!("{{{}}}", held.join(", ")),
            }
        };
        let mut arguments: Vec<String> = self.arguments(node, None, &[]).into_iter().enumerate().map(brief).collect();
        if arguments.len() > ARGUMENTS_LISTED {
            arguments.truncate(ARGUMENTS_LISTED);
            arguments.push("...".into());
        }
        arguments
    }

    /// Each context has default streams of its own.
    fn stream_name(&self, stream: Stream) -> String {
        let first = self.state.work.queued().next().map(|work| work.queue.stream.context);
        let context = match first {
            Some(first) if first != stream.context => format!(" of context {}", words::address(stream.context)),
            _ => String::new(),
        };
        match stream.handle {
            STREAM_LEGACY => format!("default{context}"),
            STREAM_PER_THREAD => format!("per-thread {}{context}", stream.thread),
            handle => words::address(handle),
        }
    }

    /// The buffers at `time`, and how many live ones are left out. Those nearest to `finding`'s address are kept.
    fn map(&self, time: Position, finding: Option<&Finding>) -> (Vec<MappedBuffer>, u64) {
        let focus = finding.and_then(|finding| finding.details.address());
        let all =
            self.state.buffers.all().filter(|buffer| buffer.allocated.position < time && buffer.allocation.bytes > 0);
        // The blocks that an allocator cuts from a buffer stand for it.
        let uncut = all.filter(|buffer| !buffer.is_cut_up);
        let (mut live, mut freed): (Vec<&Buffer>, Vec<&Buffer>) =
            uncut.partition(|buffer| buffer.freed.as_ref().is_none_or(|freed| freed.position >= time));
        // Of the buffers that have had an address, the latest.
        let mut taken: BTreeMap<Address, Address> = live.iter().map(|buffer| (buffer.start(), buffer.end())).collect();
        freed.retain(|buffer| !buffer.is_opaque());
        freed.reverse();
        freed.retain(|buffer| {
            taken.range(..buffer.end()).next_back().is_none_or(|(_, end)| *end <= buffer.start())
                && taken.insert(buffer.start(), buffer.end()).is_none()
        });
        let distance = |buffer: &&Buffer| match focus {
            Some(focus) => buffer.start().saturating_sub(focus).max(focus.saturating_sub(buffer.end())),
            None => u64::MAX - buffer.allocation.bytes,
        };
        live.sort_by_key(distance);
        freed.sort_by_key(distance);
        let mut more = live.len().saturating_sub(LIVE_BUFFERS_LISTED) as u64;
        let live = live.into_iter().take(LIVE_BUFFERS_LISTED).map(|buffer| (buffer, true));
        let freed = freed.into_iter().take(FREED_BUFFERS_LISTED).map(|buffer| (buffer, false));
        let mut listed: Vec<(&Buffer, bool)> = live.chain(freed).collect();
        // In the order of allocation, which is the order in which repeated names are numbered.
        listed.sort_by_key(|(buffer, _)| buffer.number);
        let mut map: Vec<(Address, MappedBuffer)> = Vec::new();
        let mut room = LIVE_BUFFERS_LISTED.saturating_sub(listed.len());
        for (buffer, live) in listed {
            let whole = self.describe_mapped(buffer, live);
            // A framework that packs many arrays into one buffer: the user knows the arrays.
            if buffer.views.is_empty() || (buffer.internal.is_none() && buffer.annotated_name().is_some()) {
                map.push((buffer.start(), whole));
                continue;
            }
            let shown = buffer.views.len().min(room + 1);
            (room, more) = (room + 1 - shown, more + (buffer.views.len() - shown) as u64);
            map.extend(buffer.views[..shown].iter().map(|view| {
                let (address, bytes) = (words::address(view.span.start), view.span.end - view.span.start);
                (view.span.start, MappedBuffer { name: view.name.clone(), address, bytes, ..whole.clone() })
            }));
        }
        map.sort_by_key(|(start, _)| *start);
        (map.into_iter().map(|(_, buffer)| buffer).collect(), more)
    }

    fn describe_mapped(&self, buffer: &Buffer, live: bool) -> MappedBuffer {
        let culprit_report::Buffer { name, address, bytes, allocated, freed } = self.describe_buffer(buffer);
        let memory = match buffer.allocation.memory {
            Memory::Device { .. } => "device",
            Memory::Pinned => "pinned",
            Memory::Managed => "managed",
            Memory::Pool { .. } => "pool",
            Memory::Graph => "graph",
            Memory::Virtual { .. } => "virtual",
            Memory::Imported => "imported",
            Memory::Variable => "variable",
        };
        let [allocated, freed] = [allocated, freed.filter(|_| !live)].map(|site| site.map(without_source));
        MappedBuffer { name, address, bytes, memory: memory.into(), live, allocated, freed }
    }

    fn excerpts(&self, findings: &[Finding]) -> Vec<Excerpt> {
        let lines: BTreeSet<(String, u32)> = findings.iter().flat_map(Finding::quoted_lines).collect();
        let excerpt = |(file, line): (String, u32)| {
            let (text, first_line) = (self.environment.source(&file)?, line.saturating_sub(LINES_AROUND).max(1));
            let lines = text.lines().take((line + LINES_AROUND) as usize).skip(first_line as usize - 1);
            Some(Excerpt { file, first_line, lines: lines.map(|line| line.chars().take(400).collect()).collect() })
        };
        lines.into_iter().filter_map(excerpt).collect()
    }
}

/// Thousands of calls come from a few lines, and the lists do not show their text.
fn without_source(site: Site) -> Site {
    Site { source: None, ..site }
}
