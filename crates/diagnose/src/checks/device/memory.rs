//! An access that a checked kernel refused to make.

use super::Reported;
use crate::Diagnoser;
use crate::arguments::{Pointer, Sort};
use crate::fault::{Flaw, Suspect};
use crate::pointers::{NULL_PAGES, Target};
use crate::process_state::Buffer;
use culprit_check_abi as checks;
use culprit_check_abi::{Bounds, Detail, Operation, Owner, Root};
use culprit_images::signature::{self, Element};
use culprit_report::words::{self, address as hex, grouped};
use culprit_report::{Access, Finding, Kind, PointerOrigin, Remark, Topic};
use std::ops::Range;

/// What a pointer was made from.
pub(super) struct Referent {
    /// `` `x` ``, or `its local variables`.
    pub words: String,
    pub range: Range<u64>,
    pub described: culprit_report::Buffer,
    buffer: Option<Buffer>,
    /// The size of an element, where a type tells it.
    element: Option<u64>,
    /// The element that was accessed, where the array's own layout tells it.
    index: Option<String>,
}

impl Referent {
    fn new(words: String, range: Range<u64>, described: culprit_report::Buffer) -> Self {
        Self { words, range, described, buffer: None, element: None, index: None }
    }

    /// The one array that holds `address`, in a buffer into which a framework packs many.
    pub(super) fn array_in(buffer: &Buffer, address: u64) -> Option<Self> {
        let (view, element) = buffer.element_at(address).filter(|_| buffer.internal.is_some())?;
        let (name, bytes) = (view.name.clone(), view.span.end - view.span.start);
        let index = match view.shape[..] {
            [length] => format!("element {element} of {length}"),
            _ => format!("element {} of {:?}", words::index(element, &view.shape), view.shape),
        };
        let (words, range) = (format!("`{name}`"), view.span.clone());
        let described = culprit_report::Buffer { name, bytes, address: hex(range.start), ..Default::default() };
        Some(Self { index: Some(index), ..Self::new(words, range, described) })
    }

    pub(super) fn narrowed_to(self, address: u64) -> Self {
        self.buffer.as_ref().and_then(|buffer| Self::array_in(buffer, address)).unwrap_or(self)
    }
}

impl Reported<'_> {
    pub(super) fn address(&self) -> u64 {
        self.report.access.address
    }

    fn bytes(&self) -> u64 {
        self.report.access.bytes
    }

    pub(super) fn bounds(&self) -> Bounds {
        self.report.access.bounds
    }

    fn verb(&self) -> &'static str {
        match self.site.operation {
            Operation::Read => "read",
            Operation::Write => "wrote",
            _ => "made an atomic access",
        }
    }

    /// The variable with these bounds.
    fn variable(&self, bytes: u64, owner: Owner) -> Option<&checks::Variable> {
        if let Root::Variable(variable) = &self.site.root {
            return Some(variable);
        }
        let dynamic = self.suspect.map(|suspect| u64::from(suspect.node.launch.shape.shared_bytes));
        let fits = |it: &&checks::Variable| {
            [it.is_shared, it.is_local] == [owner == Owner::Shared, owner == Owner::Local]
                && (it.bytes == bytes || (it.bytes == 0 && dynamic == Some(bytes)))
        };
        let mut fitting = self.site_table.variables.iter().filter(fits);
        fitting.next().filter(|_| fitting.next().is_none())
    }
}

/// A variable inside a function is mangled with that function.
pub(super) fn variable_name(mangled: &str) -> String {
    let demangled = signature::demangle(mangled);
    let name = if mangled.starts_with("_ZZ") { demangled.rsplit("::").next().unwrap_or_default() } else { &demangled };
    name.replace("(anonymous namespace)::", "")
}

impl Diagnoser<'_> {
    pub(super) fn referent(&self, seen: &Reported) -> Option<Referent> {
        let (owner, range) = (seen.bounds().owner(), seen.bounds().range()?);
        let bytes = range.end.wrapping_sub(range.start);
        let plain = |words: &str, name: &str| {
            let (name, address) = (name.to_owned(), hex(range.start));
            let described = culprit_report::Buffer { name, bytes, address, ..Default::default() };
            Referent::new(words.into(), range.clone(), described)
        };
        let variable = |variable: &checks::Variable| {
            let name = variable_name(&variable.name);
            let element =
                Some(seen.bytes()).filter(|bytes| *bytes == u64::from(variable.alignment) || variable.bytes == 0);
            let sort = match (variable.is_shared, variable.bytes) {
                (true, 0) => "dynamic shared array ",
                (true, _) => "shared array ",
                _ => "",
            };
            Referent { element, ..plain(&format!("{sort}`{name}`"), &name) }
        };
        Some(match owner {
            Owner::Local => {
                let words = match seen.variable(bytes, owner).map(|it| &*it.name) {
                    name if seen.site_table.is_lifted
                        || name.is_some_and(|it| it.starts_with(checks::FRAME_PREFIX)) =>
                    {
                        "its local variables".into()
                    }
                    None | Some("") => "a local array".into(),
                    Some(name) => format!("local array `{name}`"),
                };
                plain(&words, "local variables")
            }
            Owner::Shared if seen.site_table.is_lifted => plain("its shared memory", "shared memory"),
            Owner::Shared => {
                seen.variable(bytes, owner).map_or_else(|| plain("a shared array", "shared memory"), variable)
            }
            Owner::HeapBlock | Owner::FreedHeapBlock => {
                let mut block = plain(&format!("a heap block of {}", words::bytes(bytes)), "heap block");
                if let Detail::HeapBlock(sites) = seen.report.detail {
                    [block.described.allocated, block.described.freed] =
                        sites.map(|site| self.device_site(seen.site_tables, site));
                }
                block
            }
            _ if let Root::Variable(named) = &seen.site.root => variable(named),
            _ => match self.buffer_with(&range, seen.time()) {
                // A graph's kernel has the bounds of a block that may be long gone.
                Some(buffer)
                    if bytes < buffer.end() - buffer.start() && seen.suspect.is_some_and(Suspect::is_in_graph) =>
                {
                    let element = self.pointer(seen).and_then(|it| it.element()?.bytes()).map(|bytes| bytes as u64);
                    Referent {
                        element,
                        ..plain(&format!("an array of {}", words::bytes(bytes)), "an array of the graph")
                    }
                }
                Some(buffer) => self.buffer_referent(seen, buffer),
                None => seen.variable(bytes, owner).map_or_else(|| plain("a buffer", "a buffer"), variable),
            },
        })
    }

    /// A pointer has the bounds of an allocator's block, or of the whole buffer that the block is in.
    fn buffer_with(&self, range: &Range<u64>, time: u64) -> Option<Buffer> {
        let block = self.state.buffers.find(range.start, time).filter(|block| (block.start()..block.end()) == *range);
        Some(self.whole(block.or_else(|| self.state.buffers.find_segment(range.start, time))?))
    }

    /// The allocator's block that the address is in, where the report has only the bounds of the whole buffer.
    pub(super) fn block_referent(&self, seen: &Reported) -> Option<Referent> {
        let [block, whole] = [
            self.state.buffers.find(seen.address(), seen.time())?,
            self.state.buffers.find_segment(seen.address(), seen.time())?,
        ];
        (block.end() - block.start() < whole.end() - whole.start())
            .then(|| self.buffer_referent(seen, self.whole(block)))
    }

    fn buffer_referent(&self, seen: &Reported, buffer: Buffer) -> Referent {
        let declared = self.pointer(seen).and_then(|pointer| pointer.element()?.bytes());
        let annotated = || match &buffer.views[..] {
            [only] => only.stored_bytes().checked_div(only.shape.iter().product()),
            _ => None,
        };
        let element = declared.or(buffer.element.and_then(Element::bytes)).map(|bytes| bytes as u64).or_else(annotated);
        let described = self.describe_buffer(&buffer);
        let whole = Referent::new(format!("`{}`", described.name), buffer.start()..buffer.end(), described);
        Referent { element, buffer: Some(buffer), ..whole }
    }

    /// The argument, or the row of one, that the access went through.
    fn pointer(&self, seen: &Reported) -> Option<Pointer> {
        let (suspect, bounds) = (seen.suspect?, seen.bounds());
        if let Root::Argument { parameter, offset } = seen.site.root {
            let offset = suspect.node.kernel.parameters.get(parameter as usize)?.offset + offset;
            return suspect.pointers.iter().find(|pointer| pointer.offset == offset).cloned();
        }
        let fits = |pointer: &Pointer| match bounds.range() {
            Some(range) => range.contains(&pointer.address),
            None => pointer.address == bounds.low as u64 && (pointer.address != 0 || pointer.sort != Sort::Embedded),
        };
        let mut fitting =
            suspect.pointers.iter().cloned().chain(self.loaded_pointers(suspect, seen.saved)).filter(fits);
        fitting.next().filter(|_| fitting.next().is_none())
    }

    /// A finding about an access, with its numbers.
    pub(super) fn about(&self, seen: &Reported, kind: Kind, what: &str, referent: Option<&Referent>) -> Finding {
        let mut finding = Finding::new(kind.clone(), format!("{} {} {what}", seen.subject, seen.verb()));
        let offset = referent.map(|referent| seen.address().wrapping_sub(referent.range.start) as i64);
        let operation = match seen.site.operation {
            Operation::Read => "read",
            Operation::Write => "write",
            _ => "atomic",
        };
        let (bytes, address) = (Some(seen.bytes()), Some(hex(seen.address())));
        let argument_offset = self.pointer(seen).map(|pointer| pointer.offset).filter(|offset| *offset != u32::MAX);
        finding.details.access =
            Some(Access { offset, bytes, operation: operation.into(), address, argument_offset, ..Access::default() });
        finding.details.buffer = referent.map(|referent| referent.described.clone());
        let Some((referent, offset)) = referent.zip(offset) else {
            return finding.label(format!("address {}", hex(seen.address())));
        };
        let described = &referent.described;
        let allocated = described.allocated.iter().map(|site| format!("allocated {}", site.at()));
        // A buffer may have been freed since, behind the launch.
        let freed = described.freed.iter().filter(|_| kind == Kind::UseAfterFree);
        let origins: Vec<String> = allocated.chain(freed.map(|site| format!("freed {}", site.at()))).collect();
        if !origins.is_empty() {
            let name = if referent.buffer.is_some() { &referent.words } else { "the block" };
            let topic = referent.buffer.as_ref().map(|_| Topic::HostCode);
            finding.details.notes.push(Remark { topic, ..format!("{name} was {}", origins.join(", and ")).into() });
        }
        finding.label(label(seen, referent, offset))
    }

    pub(super) fn bad_access(&self, seen: &Reported) -> Finding {
        let (bounds, pointer) = (seen.bounds(), self.pointer(seen));
        let through = |what: &str| match &pointer {
            Some(pointer) => format!("through {}, which {what}", pointer.label),
            None => format!("through a pointer that {what}"),
        };
        let flawed = |flaw: Flaw, what: &str, referent: Option<&Referent>| {
            self.about(seen, flaw.kind(), what, referent).help(flaw.help())
        };
        let freed = |referent: &Referent| {
            let help = match referent.buffer {
                Some(_) if seen.suspect.is_some_and(Suspect::is_in_graph) => {
                    "a graph keeps the addresses that it was made with: keep the buffer while the graph is in use, or update the graph"
                }
                Some(_) => Flaw::Freed.help(),
                None => "free the block only after its last use, by any thread",
            };
            let what = format!("{} after it was freed", to(seen, &referent.words));
            self.about(seen, Kind::UseAfterFree, &what, Some(referent)).help(help)
        };
        match (bounds.owner(), self.referent(seen)) {
            (Owner::FreedBuffer | Owner::FreedHeapBlock, Some(referent)) => freed(&referent),
            (Owner::ForeignBuffer, Some(referent)) => {
                let device = referent.buffer.as_ref().map_or(0, |buffer| buffer.allocation.device);
                let what = through(&format!("points into {} on another GPU, device {device}", referent.words));
                flawed(Flaw::Foreign, &what, Some(&referent))
            }
            (_, Some(referent)) => self.out_of_bounds(seen, &referent, pointer.as_ref()),
            (Owner::FailedMalloc, _) => {
                let mut finding =
                    self.about(seen, Kind::NullPointer, "through the null that `malloc` or `new` returned", None);
                finding.details.pointer_origin = Some(PointerOrigin::DeviceHeap);
                finding
            }
            // A small number is no address, so a larger one was not made from it.
            _ if seen.address() < NULL_PAGES
                || ((bounds.low as u64) < NULL_PAGES && (pointer.is_some() || seen.address() < 1 << 32)) =>
            {
                let what = pointer.as_ref().map_or("through a null pointer".into(), |_| through("is null"));
                let mut finding = flawed(Flaw::Null, &what, None);
                finding.details.pointer_origin =
                    Some(pointer.map_or(PointerOrigin::Unknown, |_| PointerOrigin::Argument));
                finding.details.notes.extend(self.failed_allocation(seen.time()));
                finding
            }
            _ => match [bounds.low as u64, seen.address()].map(|address| self.target(address, seen.time())) {
                [Target::Freed(buffer), _] => freed(&self.buffer_referent(seen, buffer)),
                [Target::Host, _] | [_, Target::Host] => {
                    self.name_host_memory(flawed(Flaw::Host, &through("points to host memory"), None), seen.address())
                }
                _ => {
                    let what = through(&format!("is {}, in no buffer", hex(bounds.low as u64)));
                    let help = "see where the pointer comes from: it may never have been set, or have been overwritten";
                    self.about(seen, Kind::IllegalAccess, &what, None).help(help)
                }
            },
        }
    }

    fn out_of_bounds(&self, seen: &Reported, referent: &Referent, pointer: Option<&Pointer>) -> Finding {
        let offset = seen.address().wrapping_sub(referent.range.start) as i64;
        let side = if offset < 0 { "before the start" } else { "past the end" };
        let mut finding = self.about(seen, Kind::OutOfBounds, &format!("{side} of {}", referent.words), Some(referent));
        if let (Owner::Buffer, Target::Live(other)) = (seen.bounds().owner(), self.target(seen.address(), seen.time()))
            && !referent.range.contains(&seen.address())
            && !self.state.buffers.has_blocks(&other)
        {
            let (name, into) = (self.name(&other), grouped(seen.address() - other.start()));
            finding = finding
                .note(format!("that address is byte {into} of `{name}`, so the GPU itself would not have objected"));
        }
        let wrapped = wrapped(seen, referent, offset);
        let is_dynamic =
            seen.variable(referent.described.bytes, Owner::Shared).is_some_and(|it| it.is_shared && it.bytes == 0);
        let indexed = pointer.map_or(&referent.words, |it| &it.label);
        let help = match seen.bounds().owner() {
            _ if wrapped.is_some() && offset > 0 => {
                "an unsigned index cannot go below zero: test it before subtracting".into()
            }
            _ if wrapped.is_some() => {
                "compute the index in 64 bits, with a cast before the multiplication: (size_t)row * width".into()
            }
            Owner::Shared if is_dynamic => {
                let given = words::bytes(referent.described.bytes);
                finding = finding.note(format!("the launch gave it {given} of dynamic shared memory"));
                "the launch's third parameter is in bytes, not elements: check it, and the index on this line".into()
            }
            Owner::Local => "check the index into the local array on this line".into(),
            _ => format!("check the index into {indexed} on this line against its length"),
        };
        finding.details.notes.extend(wrapped.map(|note| Topic::PossibleOverflow.says(note)));
        finding.help(help)
    }

    pub(super) fn misaligned_access(&self, seen: &Reported) -> Finding {
        let (referent, alignment) = (self.referent(seen), seen.report.access.alignment);
        let place = referent.as_ref().map(|referent| format!("{} ", to(seen, &referent.words))).unwrap_or_default();
        let what = format!("{place}at an address that is not a multiple of the access's {}", words::bytes(alignment));
        let mut finding = self.about(seen, Kind::Misaligned, &what, referent.as_ref());
        finding.details.notes.extend(self.pointer(seen).and_then(|pointer| pointer.misalignment(alignment)));
        finding.help(
            "look for a pointer cast to a wider type, such as char* to float* or float* to float4*, at an odd offset",
        )
    }
}

/// What follows the verb, for an access within something.
pub(super) fn to(seen: &Reported, words: &str) -> String {
    format!("{} {words}", if seen.site.operation == Operation::Read { "from" } else { "to" })
}

fn label(seen: &Reported, referent: &Referent, offset: i64) -> String {
    if let Some(index) = &referent.index {
        return index.clone();
    }
    let (length, width) = (referent.described.bytes, seen.bytes().max(1));
    let elements = |size: u64| format!("element {} of {}", offset.div_euclid(size as i64), length / size);
    match referent.element.filter(|size| *size > 0 && length.is_multiple_of(*size)) {
        Some(size) if offset % width.min(size) as i64 != 0 => format!("byte {offset} of {length}"),
        Some(size) if width > size => format!("{} elements from {}", width / size, elements(size)),
        Some(size) => elements(size),
        None if width > 1 && offset % width as i64 == 0 && length.is_multiple_of(width) => {
            format!("byte {offset} of {length}, or {width}-byte {}", elements(width))
        }
        None => format!("{} at byte {offset} of {length}", words::bytes(width)),
    }
}

/// A note, if the offset looks like an index that did not fit in 32 bits.
fn wrapped(seen: &Reported, referent: &Referent, offset: i64) -> Option<String> {
    /// An index nearer to zero than this is more likely a plain mistake.
    const FAR: i64 = 1 << 20;
    let length = referent.described.bytes;
    let sizes = || [referent.element.unwrap_or(seen.bytes()), 1].into_iter().map(|size| size.max(1) as i64);
    let indices = || sizes().map(|size| (offset.div_euclid(size), (length / size as u64) as i64));
    if let Some((index, _)) =
        indices().find(|&(index, elements)| (i32::MIN.into()..-FAR).contains(&index) && index + (1 << 32) < elements)
    {
        let meant = index + (1 << 32);
        return Some(format!(
            "the index looks like a 32-bit product that wrapped: {index} is {meant} cut to 32 bits, and {meant} is in bounds"
        ));
    }
    let (index, _) = indices().next()?;
    match index {
        _ if seen.bounds().owner() != Owner::Buffer => None,
        0xfff0_0000..=0xffff_ffff => Some(format!("the index looks like {} in an unsigned 32-bit type", index as i32)),
        -0x8000_0000..=-0x4000_0000 => {
            Some(format!("the index {index} looks like a 32-bit product or sum that wrapped"))
        }
        _ => None,
    }
}
