//! What an instruction does to memory.

use super::code::{Instruction, Name, Operand};
use culprit_check_abi::Operation;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Space {
    Generic,
    Global,
    Constant,
    Shared,
    Local,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Access {
    pub space: Space,
    pub operation: Operation,
    /// Absent for an absolute address.
    pub base: Option<Name>,
    pub offset: i64,
    /// An integer, or a 32-bit register.
    pub bytes: Operand,
    pub alignment: u32,
    /// A predicate that makes the access not happen.
    pub unless: Option<Operand>,
    /// A 32-bit register of the checks' own, with the bytes from the base to this lane's part of a matrix.
    pub further: Option<String>,
}

const BULK_COPIES: [&str; 2] = ["cp.async.bulk.shared", "cp.async.bulk.global"];
/// Instructions that touch memory in ways that are not checked, with their names in a report.
const SKIPPED: [(&str, &str); 8] = [
    ("st.bulk", "bulk fills of shared memory"),
    ("cp.async.bulk.tensor", "copies through a tensor map"),
    ("cp.reduce.async", "bulk reductions"),
    ("tex", "the coordinates of textures and surfaces"),
    ("tld4", "the coordinates of textures and surfaces"),
    ("suld", "the coordinates of textures and surfaces"),
    ("sust", "the coordinates of textures and surfaces"),
    ("multimem", "multicast accesses"),
];

pub fn skipped(instruction: &Instruction) -> Option<&'static str> {
    let is_clustered = matches!(instruction.name(), "ld" | "st" | "atom" | "red") && instruction.has("shared::cluster");
    let listed = SKIPPED.iter().find(|(opcode, _)| instruction.opcode.starts_with(opcode)).map(|(_, name)| *name);
    listed
        .or(is_clustered.then_some("accesses to a cluster's shared memory"))
        .or(instruction.moves_matrix().then_some("loads and stores of matrices of an unknown shape"))
}

/// Nothing for the parameters' space, and for another block's shared memory.
pub fn space(modifier: &str) -> Option<Option<Space>> {
    Some(match modifier {
        "global" => Some(Space::Global),
        "const" => Some(Space::Constant),
        "shared" | "shared::cta" => Some(Space::Shared),
        "local" => Some(Space::Local),
        "param" | "param::entry" | "param::func" | "shared::cluster" => None,
        _ => return None,
    })
}

impl Instruction {
    pub fn is_in_parameters(&self) -> bool {
        self.modifiers().any(|modifier| modifier.starts_with("param"))
    }

    /// An address operand, as an access. One in a cluster's shared memory is taken to be in the block's own.
    pub fn place(&self, operand: usize, operation: Operation, bytes: Operand) -> Option<Access> {
        let Operand::Address(base, offset) = self.operands.get(operand)? else { return None };
        let space = self.modifiers().find_map(space).map_or(Space::Generic, |it| it.unwrap_or(Space::Shared));
        let (base, offset) = (base.clone(), *offset);
        Some(Access { space, operation, base, offset, bytes, alignment: 1, unless: None, further: None })
    }

    /// Whether it copies a given number of bytes between global and shared memory.
    pub fn copies_in_bulk(&self) -> bool {
        BULK_COPIES.iter().any(|opcode| self.opcode.starts_with(opcode))
    }

    /// The write of a bulk copy that could go to any block of the cluster, and so has no bounds to test.
    pub fn bulk_destination(&self) -> Option<Access> {
        let is_clustered = self.opcode.starts_with("cp.async.bulk.shared::cluster");
        self.place(0, Operation::Write, self.operands.get(2).filter(|_| is_clustered)?.clone())
    }

    /// `is_predicate` tells an operand's type.
    pub fn accesses(&self, is_predicate: impl Fn(&Operand) -> bool) -> Vec<Access> {
        let mut spaces = self.modifiers().filter_map(space);
        let mut access = |operand: usize, operation, bytes: &Operand, alignment| match self.operands.get(operand) {
            Some(Operand::Address(base, offset)) => Some(Access {
                space: spaces.next().unwrap_or(Some(Space::Generic))?,
                operation,
                base: base.clone(),
                offset: *offset,
                bytes: bytes.clone(),
                alignment,
                unless: None,
                further: None,
            }),
            _ => None,
        };
        let lanes = self.modifiers().find_map(|modifier| modifier.strip_prefix('v')?.parse().ok()).unwrap_or(1u32);
        let width = self.element_bytes().saturating_mul(lanes);
        let mut plain = |operand, operation| {
            let is_plain = width.is_power_of_two() && !self.has("async") && !self.has("bulk");
            let bytes = Operand::Integer(width.into());
            if is_plain { Vec::from_iter(access(operand, operation, &bytes, width)) } else { Vec::new() }
        };
        match (self.name(), self.operands.get(2)) {
            ("ld" | "ldu", _) => plain(1, Operation::Read),
            ("st", _) => plain(0, Operation::Write),
            ("atom", _) => plain(1, Operation::Atomic),
            ("red", _) => plain(0, Operation::Atomic),
            ("cp", Some(size @ &Operand::Integer(bytes @ (4 | 8 | 16)))) if self.has("ca") || self.has("cg") => {
                // The fourth operand reads fewer bytes or none, unless it is the cache policy.
                let fourth = self.operands.get(3).filter(|_| self.operands.len() > 4 || !self.has("L2::cache_hint"));
                let (unless, fewer) = (fourth.filter(|it| is_predicate(it)), fourth.filter(|it| !is_predicate(it)));
                let write = access(0, Operation::Write, size, bytes as u32);
                let read = access(1, Operation::Read, fewer.unwrap_or(size), bytes as u32);
                write.into_iter().chain(read.map(|read| Access { unless: unless.cloned(), ..read })).collect()
            }
            ("cp", Some(size)) if self.copies_in_bulk() => {
                let write = access(0, Operation::Write, size, 16);
                write.into_iter().chain(access(1, Operation::Read, size, 16)).collect()
            }
            _ => Vec::new(),
        }
    }
}
