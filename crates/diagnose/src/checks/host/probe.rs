//! What a kernel that ran unchecked left behind: a changed canary, or a NaN.

use super::HostChecker;
use crate::Diagnoser;
use crate::library::PYTORCH;
use crate::process_state::{Buffer, Node, Queued};
use culprit_check_abi::{Declared, Float, Guarded};
use culprit_cuda_abi::types::Address;
use culprit_images::signature::{self, Class, Element, Number};
use culprit_journal::event::{Memory, Position};
use culprit_report::{Access, Finding, Kind, words};

impl HostChecker {
    /// What the kernel of this mangled name declares of each parameter. Empty when the name does not say.
    pub fn declared(kernel: &str) -> Vec<Declared> {
        let float = |number| match number {
            Number::F16 => Some(Float::F16),
            Number::Bf16 => Some(Float::Bf16),
            Number::F32 => Some(Float::F32),
            Number::F64 => Some(Float::F64),
            _ => None,
        };
        let declare = |parameter: signature::Parameter| match parameter.class {
            Class::Pointer { to: Element::Void, .. } => Declared::Unknown,
            Class::Pointer { to: Element::Number(it) | Element::Vector(it, _) | Element::Complex(it), is_const } => {
                Declared::Pointer { float: float(it), is_const }
            }
            Class::Pointer { is_const, .. } => Declared::Pointer { float: None, is_const },
            Class::Scalar(Element::Number(it) | Element::Vector(it, _)) if float(it).is_none() => Declared::Integer,
            _ => Declared::Unknown,
        };
        signature::parameters(kernel).unwrap_or_default().into_iter().map(declare).collect()
    }
}

/// `-Inf` and `an Inf`, for a value that is not finite.
pub(super) fn names_of(float: Float, bits: u64) -> (&'static str, &'static str) {
    match bits & !float.sign() == float.infinity() {
        true => (if bits & float.sign() == 0 { "Inf" } else { "-Inf" }, "an Inf"),
        false => ("NaN", "a NaN"),
    }
}

fn guard_of(buffer: &Buffer) -> Option<Guarded> {
    let Memory::Device { token } = buffer.allocation.memory else { return None };
    Guarded::from_token(token?)
}

impl<'a> Diagnoser<'a> {
    /// The guarded buffer that had `address` among its own unmapped or spare addresses at `time`.
    pub(crate) fn guarded_by(&self, address: Address, time: Position) -> Option<&'a Buffer> {
        let all = self.state.buffers.live().chain(self.state.buffers.freed());
        let mut near = all.filter(|buffer| guard_of(buffer).is_some_and(|it| it.reservation().contains(&address)));
        near.find(|buffer| buffer.was_live(time, time) && !buffer.contains(address))
    }

    pub(super) fn guards_an_allocators_buffer(&self) -> bool {
        // PyTorch's segments come in whole pages, and their blocks are known only once it has been asked.
        let is_segment = |buffer: &Buffer| {
            buffer.allocation.bytes.is_multiple_of(2 << 20)
                && self.trace(&buffer.allocated).library.as_deref() == Some(PYTORCH)
        };
        self.state.buffers.live().any(|buffer| guard_of(buffer).is_some() && (buffer.is_cut_up || is_segment(buffer)))
    }

    /// `seen_at` is the launch before or after which the canary was looked at, unless that was at the buffer's end.
    pub(super) fn changed_canary(
        &self,
        buffer: &Buffer,
        address: Address,
        seen_at: Option<(&'a Queued, bool)>,
    ) -> Finding {
        self.name_arguments(seen_at.and_then(|(work, _)| work.nodes().first()));
        let (name, time) = (self.name(buffer), seen_at.map_or(Position::MAX, |(work, _)| work.origin.position));
        let side = if address < buffer.start() { "before the start" } else { "past the end" };
        let writer = match seen_at {
            Some((work, true)) => work.nodes().first().map(|node| (work, node)),
            _ => self.only_graph_kernel(buffer, time),
        };
        let subject = writer.map_or("a kernel".into(), |(_, node)| format!("`{}`", node.kernel.short_name()));
        let mut finding = Finding::new(Kind::OutOfBounds, format!("{subject} wrote {side} of `{name}`"))
            .note("culprit could not rewrite the kernel, and knows this from the canary that --guard keeps there")
            .help("check the sizes that the launch is given against the buffer's, and the kernel's test of its index");
        let distance = buffer.offset_of(address);
        finding.details.label = buffer.describe_offset(distance, buffer.element);
        // A write can leave its first bytes as the canary had them.
        let size = buffer.element.and_then(Element::bytes).unwrap_or(1) as i64;
        let (offset, address) = (Some(distance.div_euclid(size) * size), Some(words::address(address)));
        finding.details.access = Some(Access { offset, operation: "write".into(), address, ..Access::default() });
        finding.details.buffer = Some(self.describe_buffer(buffer));
        match (writer, seen_at) {
            (Some((work, node)), _) => {
                if work.is_graph() {
                    finding = finding.inferred().note("it is the one kernel in a graph that was given this buffer");
                }
                self.concerning(&mut finding, work, node);
                let origin = if node.origin.stack.is_some() { &node.origin } else { &work.origin };
                self.place_at(&mut finding, origin);
            }
            (None, seen_at) => {
                let when = seen_at.map_or("the buffer's end".into(), |(work, _)| self.launched(work));
                finding = finding.note(format!("that was some time before {when}"));
                finding = finding.note("the kernel was in a graph, or reached the buffer through a pointer in memory");
                finding.details.history = self.launches_before(time);
                finding.details.location = self.site_of(&buffer.allocated).filter(|site| site.line.is_some());
                finding.details.label = format!("allocated here; written at {}", finding.details.label);
            }
        }
        finding
    }

    /// The kernel that was given `buffer` in a graph before `time`, if there is only one, at its last launch.
    fn only_graph_kernel(&self, buffer: &Buffer, time: Position) -> Option<(&'a Queued, &'a Node)> {
        let during = buffer.allocated.position..time;
        let earlier = self.state.work.queued().rev();
        let graphs = earlier.filter(|work| work.is_graph() && during.contains(&work.origin.position));
        let takes = |node: &Node| node.launch.words().any(|word| buffer.contains(word));
        let mut takers =
            graphs.flat_map(|work| work.nodes().iter().map(move |node| (work, node))).filter(|(_, node)| takes(node));
        let last = takers.next()?;
        takers.all(|(_, node)| node.kernel.name == last.1.kernel.name).then_some(last)
    }

    pub(super) fn non_finite(&self, work: &'a Queued, address: Address, float: Float, bits: u64) -> Option<Finding> {
        let (node, buffer) = (work.nodes().first()?, self.state.buffers.find(address, work.origin.position)?);
        self.name_arguments([node]);
        let (name, (value, class)) = (self.name(buffer), names_of(float, bits));
        let message =
            format!("`{name}` holds {class} after `{}`, whose buffers held none before", node.kernel.short_name());
        let mut finding = Finding::new(Kind::NonFinite, message)
            .note("culprit could not rewrite the kernel, so it scanned the launch's float buffers instead");
        finding = match bits == float.computed_nan() {
            true => finding.help(
                "look at this launch's inputs for a 0/0, an Inf less an Inf, or a root or logarithm of a negative",
            ),
            false => finding
                .warning()
                .note("this is only a warning: the kernel may have stored a constant, such as a mask")
                .help("if it is not meant, look at this launch's inputs for an overflow or a division by zero"),
        };
        finding.details.label = format!("element {} is the first {value}", (address - buffer.start()) / float.bytes());
        let (offset, bytes) = (Some(buffer.offset_of(address)), Some(float.bytes()));
        finding.details.access = Some(Access { offset, bytes, operation: "write".into(), ..Access::default() });
        finding.details.buffer = Some(self.describe_buffer(buffer));
        self.concerning(&mut finding, work, node);
        self.place_at(&mut finding, &work.origin);
        Some(finding)
    }
}
