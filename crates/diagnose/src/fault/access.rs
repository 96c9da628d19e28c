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
        access.offset = buffer.map(|buffer| lane.address.wrapping_sub(buffer.start()) as i64);
    }
}

impl Diagnoser<'_> {
    pub(super) fn flaw(&self, pointer: &Pointer, suspect: &Suspect) -> Option<Flaw> {
        let reaches_host = suspect
            .device()
            .and_then(|device| self.state.device(device))
            .is_some_and(|device| device.reaches_host_memory);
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
        let mut each = suspects.iter().map(|suspect| self.explain(subject, access, suspect, saved));
        let first = each.next();
        // With several launches to choose from, say only what holds for all of them.
        let agreed =
            first.filter(|first| each.all(|other| (&other.kind, &other.message) == (&first.kind, &first.message)));
        agreed.unwrap_or_else(|| {
            unexplained(
                subject,
                access,
                access.and_then(|access| access.addresses.iter().find(|lane| lane.address < NULL_PAGES)),
            )
        })
    }

    fn explain(&self, subject: &str, access: Option<&Access>, suspect: &Suspect, saved: &[Saved]) -> Finding {
        let time = suspect.times().1;
        let is_unreachable = |lane: &&LaneAddress| match self.state.buffers.find(lane.address, time) {
            Some(buffer) => {
                !buffer.was_live(time, time) || suspect.device().is_some_and(|device| self.is_foreign(buffer, device))
            }
            None => true,
        };
        let global = access.filter(|access| matches!(access.space, Space::Global | Space::Generic));
        let lanes: Vec<&LaneAddress> =
            global.iter().flat_map(|access| &access.addresses).filter(is_unreachable).collect();

        if let Some(pointer) = origin(access, suspect) {
            return match (self.flaw(pointer, suspect), &pointer.target) {
                (Some(flaw), _) => self.bad_pointer(subject, access, flaw, pointer, lanes.first().copied(), time),
                (None, Target::Live(buffer))
                    if let Some(finding) = self.freed_meanwhile(subject, access, pointer, buffer, suspect) =>
                {
                    finding
                }
                (None, Target::Live(buffer)) => self.bad_index(subject, access, pointer, buffer, &lanes),
                _ => unexplained(subject, access, None).note(format!(
                    "the address was computed from {}, which is {}",
                    pointer.label,
                    hex(pointer.address)
                )),
            };
        }

        let loaded = self.loaded_pointers(suspect, saved);
        let all = || suspect.pointers.iter().chain(&loaded);
        let flawed = || all().filter_map(|pointer| Some((self.flaw(pointer, suspect)?, pointer)));
        if !lanes.is_empty() {
            // The nearest pointer below the address is the one that it was computed from.
            let blamed = lanes.iter().find_map(|lane| {
                let below = all().filter(|pointer| lane.address.wrapping_sub(pointer.address) < REACH);
                let base = below
                    .filter(|pointer| pointer.sort != Sort::Embedded || pointer.address != 0)
                    .max_by_key(|pointer| pointer.address)?;
                let inside = base.target.buffer().is_none_or(|buffer| buffer.contains(lane.address));
                Some((self.flaw(base, suspect).filter(|_| inside)?, base, *lane))
            });
            let guarded = || lanes.iter().find_map(|lane| Some((self.guarded_by(lane.address, time)?, *lane)));
            return match blamed {
                None if let Some((buffer, lane)) = guarded() => {
                    let (label, target) = (format!("`{}`", self.name(buffer)), Target::Live(buffer.clone()));
                    let sort = buffer.element.map_or(Sort::Untyped, Sort::Declared);
                    let pointer = Pointer { sort, ..Pointer::new(label, buffer.start(), target) };
                    self.bad_index(subject, access, &pointer, buffer, &[lane])
                        .note("the address is in the unmapped pages that --guard keeps around this buffer")
                }
                None if let Some(pointer) = self.stray_into_host(lanes[0], suspect) => {
                    self.bad_pointer(subject, access, Flaw::Host, &pointer, Some(lanes[0]), time)
                }
                Some((flaw, pointer, lane)) => {
                    let alike = all().filter(|other| other.address == pointer.address && other.sort != Sort::Embedded);
                    self.one_of(subject, access, flaw, (pointer, alike.collect()), Some(lane), time)
                }
                None => unexplained(subject, access, lanes.iter().copied().find(|lane| lane.address < NULL_PAGES)),
            };
        }

        // Null is often passed on purpose, for something optional, and the other flaws never are.
        let declared = || suspect.pointers.iter().filter(|pointer| matches!(pointer.sort, Sort::Declared(_)));
        let null_is_telling = declared().all(|pointer| pointer.address == 0) || self.failed_allocation(time).is_some();
        let telling = |(flaw, pointer): &(Flaw, &Pointer)| match (flaw, pointer.sort) {
            (Flaw::Null, Sort::Declared(_)) => null_is_telling,
            (Flaw::Null, _) | (_, Sort::Embedded) => false,
            _ => true,
        };
        match flawed().find(telling) {
            Some((flaw, pointer)) => {
                let alike = flawed().filter(|other| telling(other) && other.0 == flaw).map(|(_, other)| other);
                self.one_of(subject, access, flaw, (pointer, alike.collect()), None, time)
            }
            None if let Some(finding) = self.dead_texture_among(subject, suspect) => finding,
            None if let Some(finding) = suspect.pointers.iter().find_map(|pointer| {
                self.freed_meanwhile(subject, access, pointer, pointer.target.buffer()?, suspect)
            }) =>
            {
                finding
            }
            None => {
                let nulls =
                    flawed().filter(|(flaw, pointer)| *flaw == Flaw::Null && matches!(pointer.sort, Sort::Declared(_)));
                nulls.take(3).fold(unexplained(subject, access, None), |finding, (_, pointer)| {
                    finding.note(format!("{} is null, which may or may not be the cause", pointer.label))
                })
            }
        }
    }

    /// As [`Self::bad_pointer`], where the evidence fits each of `alike` as well as it fits `pointer`.
    fn one_of(
        &self,
        subject: &str,
        access: Option<&Access>,
        flaw: Flaw,
        (pointer, alike): (&Pointer, Vec<&Pointer>),
        lane: Option<&LaneAddress>,
        time: u64,
    ) -> Finding {
        let [first, .., last] = alike[..] else { return self.bad_pointer(subject, access, flaw, pointer, lane, time) };
        let table = first.table.as_ref().filter(|_| first.table == last.table);
        let label = table.map_or("one of its pointers".into(), |table| format!("a row of {table}"));
        // Rows that lead to different buffers give no right to name one.
        let is_one = alike.iter().all(|other| other.address == pointer.address);
        let target = if is_one { pointer.target.clone() } else { Target::Unknown };
        let range = if alike.len() == 2 { "or" } else { "to" };
        self.bad_pointer(subject, access, flaw, &Pointer { label, target, ..pointer.clone() }, lane, time).note(
            format!(
                "which one is a guess: {} are like that, {} {range} {}",
                grouped(alike.len() as u64),
                first.label,
                last.label
            ),
        )
    }

    /// A buffer that was live at the launch, and that a free which did not wait for the kernel has taken away since.
    fn freed_meanwhile(
        &self,
        subject: &str,
        access: Option<&Access>,
        pointer: &Pointer,
        buffer: &Buffer,
        suspect: &Suspect,
    ) -> Option<Finding> {
        let (freed, launch) = (buffer.freed.as_ref()?, suspect.first?);
        let addresses = access.map_or(&[][..], |access| &access.addresses);
        // An address inside the buffer could fault for no other reason.
        let inside = addresses.first().filter(|_| addresses.iter().all(|lane| buffer.contains(lane.address)));
        let is_unordered = buffer.freed_in.map_or(buffer.is_virtual(), |stream| stream != launch.queue.stream);
        (inside.is_some() || (addresses.is_empty() && is_unordered)).then_some(())?;
        let freed_pointer = Pointer { target: Target::Freed(buffer.clone()), ..pointer.clone() };
        let mut finding = self.bad_pointer(subject, access, Flaw::Freed, &freed_pointer, inside, freed.position);
        finding.help.set([match buffer.freed_in {
Some(_) => "free it in the kernel's stream, or have the freeing stream wait for an event that is recorded after the launch",
None => "wait for the kernel before giving its memory back",
}]);
        let place = if buffer.freed_in.is_some() { "was in another stream, and " } else { "" };
        Some(finding.note(format!("that free came after the launch, but it {place}did not wait for the kernel")))
    }

    /// An argument that is the handle of a texture object whose memory had been freed. Handles are small numbers, so
    /// only a parameter of their own type counts.
    fn dead_texture_among(&self, subject: &str, suspect: &Suspect) -> Option<Finding> {
        let (node, time) = (&suspect.node, suspect.times().1);
        let handles = node.kernel.signature.iter().enumerate().filter(|(_, it)| it.text == "unsigned long long");
        let finding = handles.filter_map(|(index, _)| node.pointer(index)).find_map(|handle| {
            self.dead_texture(&format!("{subject} probably used"), handle, time)
                .filter(|it| it.details.buffer.is_some())
        });
        finding.map(Finding::inferred)
    }

    fn bad_pointer(
        &self,
        subject: &str,
        access: Option<&Access>,
        flaw: Flaw,
        pointer: &Pointer,
        lane: Option<&LaneAddress>,
        time: u64,
    ) -> Finding {
        let (verb, label) = (verb(access), &pointer.label);
        let buffer = pointer.target.buffer();
        let name = buffer.map(|buffer| self.name(buffer)).unwrap_or_default();
        let (kind, what, help) = match flaw {
            Flaw::Null => (
                Kind::NullPointer,
                "is null".to_owned(),
                "allocate it before the launch, and check that the allocation succeeded",
            ),
            Flaw::Host => (
                Kind::HostPointer,
                "points to host memory".to_owned(),
                "allocate it with cudaMalloc and copy the data over, or use cudaMallocManaged",
            ),
            Flaw::Freed => (
                Kind::UseAfterFree,
                if buffer.is_some() {
                    format!("points into `{name}` after it was freed")
                } else {
                    "points to freed memory".into()
                },
                "keep the buffer until the last launch that uses it",
            ),
            Flaw::Foreign => {
                let device = buffer.map_or(0, |buffer| buffer.allocation.device);
                (
                    Kind::WrongDevice,
                    if buffer.is_some() {
                        format!("points into `{name}` on another GPU, device {device}")
                    } else {
                        "points to another GPU's memory".into()
                    },
                    "call cudaSetDevice before allocating and before launching, or enable peer access",
                )
            }
        };
        let mut finding =
            Finding::new(kind, format!("{subject} {verb} through {label}, which {what}")).inferred().help(help);
        finding.details.buffer = buffer.map(|buffer| self.describe_buffer(buffer));
        finding.details.access = access.map(describe);
        match (flaw, buffer.and_then(|buffer| buffer.freed.as_ref())) {
            (Flaw::Null, _) => {
                finding.details.pointer_origin = Some(PointerOrigin::Argument);
                finding.details.notes.extend(self.failed_allocation(time));
            }
            (Flaw::Freed, Some(freed)) => {
                finding.details.notes.push(Topic::HostCode.says(format!("`{name}` was freed {}", self.by(freed))))
            }
            _ => {}
        }
        if let Some(lane) = lane {
            pin(&mut finding, lane, buffer);
        }
        if flaw == Flaw::Host { self.name_host_memory(finding, pointer.address) } else { finding }
    }

    /// An address inside one of the host's variables is no accident of a wild index.
    fn stray_into_host(&self, lane: &LaneAddress, suspect: &Suspect) -> Option<Pointer> {
        let (address, target) = (lane.address, self.target(lane.address, suspect.times().1));
        let pointer = Pointer::new("a pointer".into(), address, target);
        (self.flaw(&pointer, suspect) == Some(Flaw::Host) && self.host_variable(address).is_some()).then_some(pointer)
    }

    fn bad_index(
        &self,
        subject: &str,
        access: Option<&Access>,
        pointer: &Pointer,
        buffer: &Buffer,
        lanes: &[&LaneAddress],
    ) -> Finding {
        let name = self.name(buffer);
        // A lane just past the end may still be on a mapped page. The farthest is the one that faulted.
        let lane = lanes.iter().max_by_key(|lane| lane.address.abs_diff(buffer.start()));
        let kind = if lane.is_some() { Kind::OutOfBounds } else { Kind::IllegalAccess };
        let mut finding = Finding::new(kind, format!("{subject} {} outside `{name}`", verb(access)))
            .inferred()
            .help(format!("check the index into {} on this line against the buffer's length", pointer.label));
        finding.details.buffer = Some(self.describe_buffer(buffer));
        finding.details.access = access.map(describe);
        if let Some(lane) = lane {
            pin(&mut finding, lane, Some(buffer));
            let offset = lane.address.wrapping_sub(buffer.start()) as i64;
            finding.details.label = match pointer.sort {
                Sort::Declared(element) if let Some(size) = element.bytes() => {
                    format!("element {} of {}", offset.div_euclid(size as i64), buffer.allocation.bytes / size as u64)
                }
                _ => format!("byte {offset} of {}", grouped(buffer.allocation.bytes)),
            };
        }
        finding
    }

    pub(super) fn misaligned(&self, subject: &str, fault: Option<&Fault>, suspects: &[Suspect]) -> Finding {
        let access = fault.and_then(|fault| fault.access.as_ref());
        let width = access.map(|access| u64::from(access.bytes).max(1));
        let message = match width {
            Some(width) => format!(
                "{subject} {} at an address that is not a multiple of the access's {}",
                verb(access),
                bytes(width)
            ),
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
            if let Some(pointer) = pointer.filter(|pointer| pointer.address % width != 0) {
                finding = finding.note(format!(
                    "{} is itself not a multiple of {width}: {}",
                    pointer.label,
                    hex(pointer.address)
                ));
            }
        }
        finding
    }
}

/// `near_null` is a thread whose address register held null plus an offset.
fn unexplained(subject: &str, access: Option<&Access>, near_null: Option<&LaneAddress>) -> Finding {
    let near_null =
        near_null.filter(|_| access.is_some_and(|access| matches!(access.space, Space::Global | Space::Generic)));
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
