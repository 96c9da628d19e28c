//! Says why an address was bad.
//!
//! The hardware gives no faulting address. There are three clues: which argument the address was computed from, the
//! address registers if nothing has overwritten them, and what the launch's pointers point to. A bad pointer is named
//! only when the clues that exist agree, since a kernel may be given one that it never uses.

use super::{Saved, Suspect};
use crate::Diagnoser;
use crate::arguments::{Pointer, Sort};
use crate::pointers::{NULL_PAGES, Target};
use crate::process_state::Buffer;
use culprit_explain::advice;
use culprit_images::dump::{Access, Fault, LaneAddress};
use culprit_images::sass::{AccessKind, Space};
use culprit_report::words::{address as hex, bytes, grouped};
use culprit_report::{Finding, Kind, PointerOrigin, Topic};

/// How far past a pointer an address can be and still be taken for an index into it.
const REACH: u64 = 1 << 28;

/// Why a kernel cannot use a pointer at all.
#[derive(Clone, Copy, PartialEq)]
pub enum Flaw {
    Null,
    Host,
    Freed,
    Foreign,
}

impl Flaw {
    pub fn kind(self) -> Kind {
        match self {
            Self::Null => Kind::NullPointer,
            Self::Host => Kind::HostPointer,
            Self::Freed => Kind::UseAfterFree,
            Self::Foreign => Kind::WrongDevice,
        }
    }

    pub fn help(self) -> &'static str {
        match self {
            Self::Null => "allocate it before the launch, and check that the allocation succeeded",
            Self::Host => "allocate it with cudaMalloc and copy the data over, or use cudaMallocManaged",
            Self::Freed => "keep the buffer until the last launch that uses it",
            Self::Foreign => "call cudaSetDevice before allocating and before launching, or enable peer access",
        }
    }
}

pub fn verb(access: Option<&Access>) -> &'static str {
    match access.map(|access| access.kind) {
        Some(AccessKind::Read) => "read",
        Some(AccessKind::Write) => "wrote",
        Some(AccessKind::Atomic) => "made an atomic access",
        None => "made an access",
    }
}

pub fn describe(access: &Access) -> culprit_report::Access {
    let operation = match access.kind {
        AccessKind::Read => "read",
        AccessKind::Write => "write",
        AccessKind::Atomic => "atomic",
    };
    culprit_report::Access { bytes: Some(access.bytes.into()), operation: operation.into(), ..Default::default() }
}

fn is_global(access: &Access) -> bool {
    matches!(access.space, Space::Global | Space::Generic)
}

/// The argument that the faulting address was computed from.
fn origin<'s>(access: Option<&Access>, suspect: &'s Suspect) -> Option<&'s Pointer> {
    let offset = access?.origin?;
    suspect.pointers.iter().find(|pointer| pointer.offset == offset)
}

/// Marks the thread that used `lane`'s address, which was `offset` bytes into the finding's buffer.
fn pin(finding: &mut Finding, lane: &LaneAddress, buffer: Option<&Buffer>) {
    (finding.details.block, finding.details.thread) = (Some(lane.block), Some(lane.thread));
    if let Some(access) = &mut finding.details.access {
        access.address = Some(hex(lane.address));
        access.offset = buffer.map(|buffer| buffer.offset_of(lane.address));
    }
}

impl Diagnoser<'_> {
    pub(super) fn flaw(&self, pointer: &Pointer, suspect: &Suspect) -> Option<Flaw> {
        let device = suspect.device().and_then(|device| self.state.device(device));
        let reaches_host = device.is_some_and(|device| device.reaches_host_memory);
        match &pointer.target {
            Target::Null => Some(Flaw::Null),
            Target::Host if !reaches_host => Some(Flaw::Host),
            Target::Freed(_) => Some(Flaw::Freed),
            Target::Live(buffer) if suspect.device().is_some_and(|device| self.is_foreign(buffer, device)) => {
                Some(Flaw::Foreign)
            }
            _ => None,
        }
    }

    pub(super) fn bad_address(
        &self,
        subject: &str,
        fault: Option<&Fault>,
        suspects: &[Suspect],
        saved: &[Saved],
    ) -> Finding {
        let access = fault.and_then(|fault| fault.access.as_ref());
        let mut each =
            suspects.iter().map(|suspect| BadAccess { diagnoser: *self, subject, access, suspect }.explain(saved));
        let first = each.next();
        // With several launches to choose from, say only what holds for all of them.
        let agreed =
            first.filter(|first| each.all(|other| (&other.kind, &other.message) == (&first.kind, &first.message)));
        agreed.unwrap_or_else(|| unexplained(subject, access, access.iter().flat_map(|access| &access.addresses)))
    }

    pub(super) fn misaligned(&self, subject: &str, fault: Option<&Fault>, suspects: &[Suspect]) -> Finding {
        let access = fault.and_then(|fault| fault.access.as_ref());
        let width = access.map(|access| u64::from(access.bytes).max(1));
        let message = match width.map(bytes) {
            Some(width) => {
                format!("{subject} {} at an address that is not a multiple of the access's {width}", verb(access))
            }
            None => format!("{subject} used a misaligned address"),
        };
        let mut finding = Finding::new(Kind::Misaligned, message).help(advice("misaligned", &[]).fix);
        finding.details.access = access.map(describe);
        let pointer = if let [only] = suspects { origin(access, only) } else { None };
        let buffer = pointer.and_then(|pointer| pointer.target.buffer());
        finding.details.buffer = buffer.map(|buffer| self.describe_buffer(buffer));
        if let (Some(access), Some(width)) = (access, width) {
            if let Some(lane) = access.addresses.iter().find(|lane| lane.address % width != 0) {
                pin(&mut finding, lane, buffer);
                finding.details.label = format!("address {}", hex(lane.address));
            }
            finding.details.notes.extend(pointer.and_then(|pointer| pointer.misalignment(width)));
        }
        finding
    }
}

/// The faulting access, on the assumption that `suspect` made it.
struct BadAccess<'a> {
    diagnoser: Diagnoser<'a>,
    /// Names the kernel.
    subject: &'a str,
    access: Option<&'a Access>,
    suspect: &'a Suspect<'a>,
}

impl BadAccess<'_> {
    fn explain(&self, saved: &[Saved]) -> Finding {
        let Self { diagnoser, subject, access, suspect } = *self;
        let time = suspect.times().1;
        let is_unreachable = |lane: &&LaneAddress| match diagnoser.state.buffers.find(lane.address, time) {
            Some(buffer) => {
                !buffer.was_live(time, time)
                    || suspect.device().is_some_and(|device| diagnoser.is_foreign(buffer, device))
            }
            None => true,
        };
        let global = access.filter(|access| is_global(access));
        let lanes: Vec<&LaneAddress> =
            global.iter().flat_map(|access| &access.addresses).filter(is_unreachable).collect();

        if let Some(pointer) = origin(access, suspect) {
            return match (diagnoser.flaw(pointer, suspect), &pointer.target) {
                (Some(flaw), _) => self.bad_pointer(flaw, pointer, lanes.first().copied()),
                (None, Target::Live(buffer)) => {
                    self.freed_meanwhile(pointer).unwrap_or_else(|| self.bad_index(pointer, buffer, &lanes))
                }
                _ => {
                    let note =
                        format!("the address was computed from {}, which is {}", pointer.label, hex(pointer.address));
                    unexplained(subject, access, None).note(note)
                }
            };
        }

        let loaded = diagnoser.loaded_pointers(suspect, saved);
        let all = || suspect.pointers.iter().chain(&loaded);
        let flawed = || all().filter_map(|pointer| Some((diagnoser.flaw(pointer, suspect)?, pointer)));
        if !lanes.is_empty() {
            // The nearest pointer below the address is the one that it was computed from.
            let blamed = lanes.iter().find_map(|lane| {
                let below = all().filter(|pointer| lane.address.wrapping_sub(pointer.address) < REACH);
                let base = below
                    .filter(|pointer| pointer.sort != Sort::Embedded || pointer.address != 0)
                    .max_by_key(|pointer| pointer.address)?;
                let inside = base.target.buffer().is_none_or(|buffer| buffer.contains(lane.address));
                Some((diagnoser.flaw(base, suspect).filter(|_| inside)?, base, *lane))
            });
            let guarded = || lanes.iter().find_map(|lane| Some((diagnoser.guarded_by(lane.address, time)?, *lane)));
            return match blamed {
                None if let Some((buffer, lane)) = guarded() => {
                    let (label, target) = (format!("`{}`", diagnoser.name(buffer)), Target::Live(buffer.clone()));
                    let sort = buffer.element.map_or(Sort::Untyped, Sort::Declared);
                    let pointer = Pointer { sort, ..Pointer::new(label, buffer.start(), target) };
                    self.bad_index(&pointer, buffer, &[lane])
                        .note("the address is in the unmapped pages that --guard keeps around this buffer")
                }
                None if let Some(pointer) = self.stray_into_host(lanes[0]) => {
                    self.bad_pointer(Flaw::Host, &pointer, Some(lanes[0]))
                }
                Some((flaw, pointer, lane)) => {
                    let alike = all().filter(|other| other.address == pointer.address && other.sort != Sort::Embedded);
                    self.one_of(flaw, pointer, alike.collect(), Some(lane))
                }
                None => unexplained(subject, access, lanes.iter().copied()),
            };
        }

        // Null is often passed on purpose, for something optional, and the other flaws never are.
        let declared = || suspect.pointers.iter().filter(|pointer| pointer.element().is_some());
        let null_is_telling =
            declared().all(|pointer| pointer.address == 0) || diagnoser.failed_allocation(time).is_some();
        let telling = |(flaw, pointer): &(Flaw, &Pointer)| match (flaw, pointer.sort) {
            (Flaw::Null, Sort::Declared(_)) => null_is_telling,
            (Flaw::Null, _) | (_, Sort::Embedded) => false,
            _ => true,
        };
        match flawed().find(telling) {
            Some((flaw, pointer)) => {
                let alike = flawed().filter(|other| telling(other) && other.0 == flaw).map(|(_, other)| other);
                self.one_of(flaw, pointer, alike.collect(), None)
            }
            None if let Some(finding) = self.dead_texture() => finding,
            None if let Some(finding) = suspect.pointers.iter().find_map(|it| self.freed_meanwhile(it)) => finding,
            None => {
                let nulls = flawed().filter(|(flaw, pointer)| *flaw == Flaw::Null && pointer.element().is_some());
                nulls.take(3).fold(unexplained(subject, access, None), |finding, (_, pointer)| {
                    finding.note(format!("{} is null, which may or may not be the cause", pointer.label))
                })
            }
        }
    }

    /// As [`Self::bad_pointer`], where the evidence fits each of `alike` as well as it fits `pointer`.
    fn one_of(&self, flaw: Flaw, pointer: &Pointer, alike: Vec<&Pointer>, lane: Option<&LaneAddress>) -> Finding {
        let [first, .., last] = alike[..] else { return self.bad_pointer(flaw, pointer, lane) };
        let table = first.table.as_ref().filter(|_| first.table == last.table);
        let label = table.map_or("one of its pointers".into(), |table| format!("a row of {table}"));
        // Rows that lead to different buffers give no right to name one.
        let is_one = alike.iter().all(|other| other.address == pointer.address);
        let target = if is_one { pointer.target.clone() } else { Target::Unknown };
        let range = if alike.len() == 2 { "or" } else { "to" };
        let count = grouped(alike.len() as u64);
        let note = format!("which one is a guess: {count} are like that, {} {range} {}", first.label, last.label);
        self.bad_pointer(flaw, &Pointer { label, target, ..pointer.clone() }, lane).note(note)
    }

    /// A buffer that was live at the launch, and that a free which did not wait for the kernel has taken away since.
    fn freed_meanwhile(&self, pointer: &Pointer) -> Option<Finding> {
        let (buffer, launch) = (pointer.target.buffer().filter(|buffer| buffer.freed.is_some())?, self.suspect.first?);
        let addresses = self.access.map_or(&[][..], |access| &access.addresses);
        // An address inside the buffer could fault for no other reason.
        let inside = addresses.first().filter(|_| addresses.iter().all(|lane| buffer.contains(lane.address)));
        let is_unordered = buffer.freed_in.map_or(buffer.is_virtual(), |stream| stream != launch.queue.stream);
        (inside.is_some() || (addresses.is_empty() && is_unordered)).then_some(())?;
        let freed_pointer = Pointer { target: Target::Freed(buffer.clone()), ..pointer.clone() };
        let mut finding = self.bad_pointer(Flaw::Freed, &freed_pointer, inside);
        finding.help.set([match buffer.freed_in {
Some(_) => "free it in the kernel's stream, or have the freeing stream wait for an event that is recorded after the launch",
None => "wait for the kernel before giving its memory back",
}]);
        let place = if buffer.freed_in.is_some() { "was in another stream, and " } else { "" };
        Some(finding.note(format!("that free came after the launch, but it {place}did not wait for the kernel")))
    }

    /// An argument that is the handle of a texture object whose memory had been freed. Handles are small numbers, so
    /// only a parameter of their own type counts.
    fn dead_texture(&self) -> Option<Finding> {
        let (node, time) = (&self.suspect.node, self.suspect.times().1);
        let action = format!("{} probably used", self.subject);
        let parameters = node.kernel.signature.iter().enumerate().filter(|(_, it)| it.text == "unsigned long long");
        let handles = parameters.filter_map(|(index, _)| node.pointer(index));
        let mut dead = handles.filter_map(|handle| self.diagnoser.dead_texture(&action, handle, time));
        dead.find(|finding| finding.details.buffer.is_some()).map(Finding::inferred)
    }

    fn bad_pointer(&self, flaw: Flaw, pointer: &Pointer, lane: Option<&LaneAddress>) -> Finding {
        let (diagnoser, buffer) = (self.diagnoser, pointer.target.buffer());
        let name = buffer.map(|buffer| diagnoser.name(buffer)).unwrap_or_default();
        let what = match (flaw, buffer.map(|buffer| buffer.allocation.device)) {
            (Flaw::Null, _) => "is null".into(),
            (Flaw::Host, _) => "points to host memory".into(),
            (Flaw::Freed, Some(_)) => format!("points into `{name}` after it was freed"),
            (Flaw::Freed, None) => "points to freed memory".into(),
            (Flaw::Foreign, Some(device)) => format!("points into `{name}` on another GPU, device {device}"),
            (Flaw::Foreign, None) => "points to another GPU's memory".into(),
        };
        let what = format!("through {}, which {what}", pointer.label);
        let mut finding = self.finding(flaw.kind(), &what, buffer, lane).help(flaw.help());
        match (flaw, buffer.and_then(|buffer| buffer.freed.as_ref())) {
            (Flaw::Null, _) => {
                finding.details.pointer_origin = Some(PointerOrigin::Argument);
                finding.details.notes.extend(diagnoser.failed_allocation(self.suspect.times().1));
            }
            (Flaw::Freed, Some(freed)) => {
                finding.details.notes.push(Topic::HostCode.says(format!("`{name}` was freed {}", diagnoser.by(freed))))
            }
            _ => {}
        }
        if flaw == Flaw::Host { diagnoser.name_host_memory(finding, pointer.address) } else { finding }
    }

    /// An address inside one of the host's variables is no accident of a wild index.
    fn stray_into_host(&self, &LaneAddress { address, .. }: &LaneAddress) -> Option<Pointer> {
        let Self { diagnoser, suspect, .. } = *self;
        let pointer = Pointer::new("a pointer".into(), address, diagnoser.target(address, suspect.times().1));
        let is_host = diagnoser.flaw(&pointer, suspect) == Some(Flaw::Host);
        (is_host && diagnoser.host_variable(address).is_some()).then_some(pointer)
    }

    fn bad_index(&self, pointer: &Pointer, buffer: &Buffer, lanes: &[&LaneAddress]) -> Finding {
        // A lane just past the end may still be on a mapped page. The farthest is the one that faulted.
        let lane = lanes.iter().copied().max_by_key(|lane| lane.address.abs_diff(buffer.start()));
        let kind = if lane.is_some() { Kind::OutOfBounds } else { Kind::IllegalAccess };
        let label = lane.map(|lane| buffer.describe_offset(buffer.offset_of(lane.address), pointer.element()));
        self.finding(kind, &format!("outside `{}`", self.diagnoser.name(buffer)), Some(buffer), lane)
            .label(label.unwrap_or_default())
            .help(format!("check the index into {} on this line against the buffer's length", pointer.label))
    }

    /// `what` follows the verb in its message.
    fn finding(&self, kind: Kind, what: &str, buffer: Option<&Buffer>, lane: Option<&LaneAddress>) -> Finding {
        let mut finding = Finding::new(kind, format!("{} {} {what}", self.subject, verb(self.access))).inferred();
        finding.details.buffer = buffer.map(|buffer| self.diagnoser.describe_buffer(buffer));
        finding.details.access = self.access.map(describe);
        if let Some(lane) = lane {
            pin(&mut finding, lane, buffer);
        }
        finding
    }
}

/// `lanes` are the threads whose address registers may have held null plus an offset.
fn unexplained<'l>(
    subject: &str,
    access: Option<&Access>,
    lanes: impl IntoIterator<Item = &'l LaneAddress>,
) -> Finding {
    let near_null = lanes.into_iter().find(|lane| lane.address < NULL_PAGES).filter(|_| access.is_some_and(is_global));
    let mut finding = match near_null {
        Some(_) => Finding::new(Kind::NullPointer, format!("{subject} {} through a null pointer", verb(access)))
            .inferred()
            .help(advice("null-pointer", &[]).fix),
        None => Finding::new(Kind::IllegalAccess, format!("{subject} {} at an illegal address", verb(access)))
            .help("check this access's index against the length of its buffer, and where its pointer came from"),
    };
    finding.details.access = access.map(describe);
    finding.details.pointer_origin = near_null.map(|_| PointerOrigin::Unknown);
    // Of several threads' addresses, some may be good ones in memory that the journal does not know.
    let only = access.and_then(|access| <&[_; 1]>::try_from(&access.addresses[..]).ok()).map(|[only]| only);
    if let Some(lane) = near_null.or(only) {
        pin(&mut finding, lane, None);
        finding.details.label = format!("address {}", hex(lane.address));
    }
    finding
}
