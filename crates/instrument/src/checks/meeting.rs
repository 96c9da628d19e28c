//! The instructions by which threads meet, or hand each other their work.

use crate::ir::code::{Instruction, Operand};
use culprit_check_abi::Scope;

pub struct Barrier<'a> {
    /// Absent if it is in a register.
    pub number: Option<i64>,
    /// Absent for the whole block.
    pub threads: Option<&'a Operand>,
    pub waits: bool,
    /// PTX requires every thread to run this very instruction.
    pub is_aligned: bool,
}

impl Instruction {
    pub(super) fn barrier(&self) -> Option<Barrier<'_>> {
        if !matches!(self.name(), "bar" | "barrier") || self.has("warp") || self.has("cluster") {
            return None;
        }
        // A reduction has a result before these, and a vote after them.
        let extra = usize::from(self.has("red"));
        let operands = self.operands.get(extra..self.operands.len().checked_sub(extra)?)?;
        Some(Barrier {
            number: if let Operand::Integer(number) = operands.first()? { Some(*number) } else { None },
            threads: operands.get(1),
            waits: !self.has("arrive"),
            is_aligned: self.name() == "bar" || self.has("aligned"),
        })
    }

    /// The lanes that a warp operation waits for.
    pub(super) fn member_mask(&self) -> Option<&Operand> {
        let has_mask = matches!(self.name(), "shfl" | "vote" | "match" | "redux" | "elect") || self.has("warp");
        self.operands.last().filter(|_| has_mask && self.has("sync"))
    }

    /// With the matrix instructions, for which the whole warp meets.
    pub(super) fn meeting_mask(&self) -> Option<&Operand> {
        let is_whole = self.has("sync") && self.has("aligned") && self.name() != "barrier";
        self.member_mask().or(is_whole.then_some(&Operand::Integer(-1)))
    }

    pub(super) fn scope(&self) -> Scope {
        let is_wide = self.has_any(&["cluster", "shared::cluster", "gpu", "sys"]);
        let is_narrow = self.has("cta") || (self.has_mbarrier() && !is_wide);
        if is_narrow { Scope::OfBlock } else { Scope::OfDevice }
    }

    fn has_mbarrier(&self) -> bool {
        self.name() == "mbarrier" || self.has("mbarrier")
    }

    pub(super) fn is_fence(&self) -> bool {
        matches!(self.name(), "membar" | "fence") && !self.modifiers().any(|it| it.starts_with("proxy"))
    }

    /// Whether it passes the thread's earlier accesses on. Block barriers are not asked.
    pub(super) fn releases(&self) -> bool {
        let arrives = self.has("arrive") || self.has("arrive_drop");
        arrives || self.has("release") || self.has("acq_rel") || (self.is_fence() && !self.has("acquire"))
    }

    /// Whether it waits for an mbarrier or for the cluster.
    pub(super) fn awaits(&self) -> bool {
        self.has("test_wait") || self.has("try_wait") || (self.name() == "barrier" && self.has("wait"))
    }

    pub(super) fn acquires(&self) -> bool {
        self.awaits() || self.has("acquire") || self.has("acq_rel") || (self.is_fence() && !self.has("release"))
    }
}
