//! Which of the bytes that a load reads must have been written. A struct's padding is read too, and need not be.

use crate::analysis::trace::Trace;
use crate::ir::access::Access;
use crate::ir::code::{Action, Body, Instruction, Name, Operand, Register};
use culprit_check_abi::Operation;
use std::collections::HashMap;

/// The loads of one struct lie at most this far apart.
const STRUCT_BYTES: i64 = 64;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Use {
    /// Compilers load ahead of the choice that may throw a value away.
    Perhaps,
    /// It is only moved on, or picked apart.
    Copied,
    Computed,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub struct Need {
    /// A bit for each byte whose value is used.
    pub used: u32,
    /// How far below and above its address the struct may reach whose other bytes it only copies.
    pub span: (i64, i64),
}

/// Of one function.
#[derive(Default)]
pub struct Needs {
    readers: HashMap<Register, Vec<usize>>,
    /// Each base of a load, as another and an offset, and the bytes that are loaded from those.
    bases: HashMap<Name, (Name, i64)>,
    loads: HashMap<Name, Vec<(i64, i64)>>,
}

impl Needs {
    pub fn new(body: &Body, trace: &Trace) -> Self {
        let mut all = Self::default();
        for (index, step) in body.steps.iter().enumerate() {
            let accesses = step.action.instruction().into_iter().flat_map(|it| body.accesses(it));
            for access in accesses.filter(|it| it.operation == Operation::Read) {
                if let (Some(base), Operand::Integer(bytes)) = (access.base, access.bytes) {
                    let (root, offset) = before_sums(body, trace, &base);
                    let start = access.offset.saturating_add(offset);
                    all.loads.entry(root.clone()).or_default().push((start, start.saturating_add(bytes)));
                    all.bases.insert(base, (root, offset));
                }
            }
            step.action.inputs().into_iter().for_each(|input| all.readers.entry(input).or_default().push(index));
        }
        all
    }

    fn use_of(&self, body: &Body, register: Register, depth: usize) -> Use {
        let by = |step: &usize| {
            let Action::Instruction(reader) = &body.steps[*step].action else { return Use::Copied };
            let is_address =
                |it: &Operand| matches!(it, Operand::Address(Some(Name::Register(base)), _) if *base == register);
            let onward = || reader.results().into_iter().map(|result| self.use_of(body, result, depth + 1));
            let is_whole = reader.operands.iter().all(|operand| !matches!(operand, Operand::Vector(_)));
            let bytes = reader.element_bytes();
            let widens = || bytes == body.bytes(register) && reader.results().iter().all(|it| body.bytes(*it) > bytes);
            match reader.name() {
                _ if reader.operands.iter().any(is_address) => Use::Computed,
                "selp" => Use::Perhaps,
                "mov" if is_whole && depth < 4 => onward().fold(Use::Perhaps, Use::max),
                "cvt" if reader.has_float_type() || widens() => Use::Computed,
                "st" | "mov" | "cvt" | "prmt" | "and" | "or" | "shr" | "shl" | "bfe" | "bfi" | "shfl" | "shf"
                | "lop3" => Use::Copied,
                _ => Use::Computed,
            }
        };
        self.readers.get(&register).into_iter().flatten().map(by).fold(Use::Perhaps, Use::max)
    }

    pub fn of(&self, body: &Body, instruction: &Instruction, access: &Access, bytes: i64) -> Need {
        let all = u32::MAX >> (32 - bytes);
        if access.operation == Operation::Atomic {
            return Need { used: if instruction.has("exch") { 0 } else { all }, span: (0, 0) };
        }
        if instruction.moves_matrix() {
            return Need { used: all, span: (0, 0) };
        }
        let (mut needed, mut copies, width) = (0, false, instruction.element_bytes());
        let elements = if instruction.name() == "cp" { Vec::new() } else { instruction.elements() };
        for (index, (element, _)) in elements.into_iter().enumerate() {
            match element.register().map_or(Use::Perhaps, |register| self.use_of(body, register, 0)) {
                Use::Computed => needed |= u32::MAX >> (32 - width) << (index as u32 * width),
                used => copies |= used == Use::Copied,
            }
        }
        needed &= instruction.used_bytes.unwrap_or(all);
        let own = access.base.as_ref().and_then(|base| self.bases.get(base));
        let at = access.offset + own.map_or(0, |(_, offset)| *offset);
        let siblings = own.iter().flat_map(|(root, _)| &self.loads[root]).map(|(start, end)| (at - start, end - at));
        let near = siblings.filter(|(below, above)| *below.max(above) <= STRUCT_BYTES);
        let span = near.fold((0, bytes), |(below, above), it| (below.max(it.0), above.max(it.1)));
        Need { used: needed, span: if copies { span } else { (0, 0) } }
    }
}

/// A base as another and a constant. A debug build does not fold those into its loads.
fn before_sums(body: &Body, trace: &Trace, base: &Name) -> (Name, i64) {
    let (mut base, mut offset) = (base, 0);
    while let Name::Register(register) = base
        && let Some(sum) = trace.only_setter(body, *register)
        && let ("add", [_, Operand::Name(other, 0), Operand::Integer(more @ 1..=STRUCT_BYTES)]) =
            (sum.name(), &sum.operands[..])
        && offset < STRUCT_BYTES
    {
        (base, offset) = (other, offset + more);
    }
    (base.clone(), offset)
}
