//! What can come of it when a read that leads to an atomic on the same word gets an old value.

use super::values::closure;
use super::{Function, Reach, Touch};
use crate::ir::code::{Instruction, Name, Operand, Register};
use culprit_check_abi::{Guard, Operation};
use std::collections::BTreeSet;

fn adds(touch: &Touch) -> bool {
    touch.operation == Operation::Atomic && touch.instruction.has_any(&["add", "inc", "dec", "xor"])
}

impl Function<'_> {
    /// Whether the thread looks at the value that an atomic found, or hands it to a caller that may.
    fn is_tested(&self, atomic: &Touch) -> bool {
        let tests =
            |it: &Instruction| matches!(it.name(), "setp" | "set") || (it.name() == "st" && it.is_in_parameters());
        let values = self.values.made_from(atomic.results.clone());
        values.iter().flat_map(|it| self.values.readers(*it)).any(|(_, it)| it.instruction().is_some_and(tests))
    }

    /// Whether the read is only a guess, and the atomic or a lock has the last word.
    pub(super) fn confirms(&self, reach: &Reach, atomic: &Touch) -> bool {
        let (is_decided, instruction) = (self.test_of(reach, atomic.step).is_some(), atomic.instruction);
        if instruction.has("cas") {
            let is_expected = atomic.operands.first().is_some_and(|it| reach.has(it));
            return (is_decided || is_expected) && (self.is_tested(atomic) || !reach.feeds(atomic));
        }
        let takes_lock =
            |it: &&Touch| it.instruction.has_any(&["cas", "exch"]) && it.step < atomic.step && self.is_tested(it);
        is_decided
            && !instruction.has_any(&["min", "max"])
            && (self.is_tested(atomic) || self.beside(reach, atomic).iter().any(takes_lock))
    }

    /// Nothing if the atomic does not hang on the read.
    pub(super) fn guard(&self, reach: &Reach, atomic: &Touch) -> Option<Guard> {
        if atomic.instruction.has_any(&["exch", "cas"]) && reach.feeds(atomic) {
            return Some(Guard::Replace);
        }
        let test = self.test_of(reach, atomic.step)?;
        let mut beside = self.beside(reach, atomic);
        beside.retain(|other| self.goes_with(test, atomic, other));
        let counts = beside.iter().any(|it| adds(it));
        Some(if adds(atomic) {
            Guard::Add
        } else if atomic.instruction.has("exch") {
            // It does no harm for two threads to do exactly the same.
            let given = self.fixed_by(atomic.address);
            let is_alike = |it: &Touch| {
                [it.inputs(), it.address.registers()].concat().iter().all(|it| self.is_alike(*it, &given, &["%n"]))
            };
            match (is_alike(atomic), self.compares_with(reach, atomic)) {
                (false, true) => Guard::Replace,
                (true, _) if !counts && beside.into_iter().all(is_alike) => Guard::Harmless,
                _ => Guard::Claim,
            }
        } else if counts && atomic.instruction.has_any(&["and", "or"]) {
            Guard::Claim
        } else {
            Guard::Harmless
        })
    }

    /// Whether only a thread that makes the atomic does `other` too. Work that is skipped once a flag is set is done by
    /// those that do not set it as well.
    fn goes_with(&self, test: usize, atomic: &Touch, other: &Touch) -> bool {
        const MOST_BLOCKS: usize = 32;
        let [first, own, others] = [test, atomic.step, other.step].map(|step| self.blocks.of(step));
        let mut between = (first + 1..own).rev().take(MOST_BLOCKS).map(|block| self.branches.decided_by(block));
        between.all(|decided| decided.contains(&others) || !decided.contains(&own))
    }

    /// Whether the old value is compared with the one that is to replace it.
    fn compares_with(&self, reach: &Reach, atomic: &Touch) -> bool {
        let is_new = |operand: &Operand| atomic.operands.last().is_some_and(|new| self.values.are_same(new, operand));
        let readers =
            reach.values.iter().flat_map(|it| self.values.readers(*it)).filter_map(|(_, it)| it.instruction());
        readers.filter(|it| it.name() == "setp").any(|it| it.operands.iter().any(is_new))
    }

    /// The registers that are equal in any two threads for which an address is.
    fn fixed_by(&self, address: &Operand) -> BTreeSet<Register> {
        closure(address.registers(), |register| {
            let keeps_apart =
                |it: &&Instruction| matches!(it.name(), "mov" | "cvta" | "cvt" | "add" | "shl" | "mul" | "mad");
            self.values.only_setter(register).filter(keeps_apart).map(Instruction::inputs).unwrap_or_default()
        })
    }

    pub(super) fn is_one_for_block(&self, address: &Operand) -> bool {
        address.registers().into_iter().all(|it| self.is_alike(it, &BTreeSet::new(), &["%n", "%ctaid"]))
    }

    /// Whether a register is equal in all threads that agree on `given` and on the special registers whose names start
    /// with one of `special`, if memory stays as it is.
    fn is_alike(&self, register: Register, given: &BTreeSet<Register>, special: &[&str]) -> bool {
        let setter = |register| self.values.only_setter(register).filter(|_| !given.contains(&register));
        let is_own =
            |name: &Name| matches!(name, Name::Special(name) if !special.iter().any(|it| name.starts_with(it)));
        let is_common = |it: &Instruction| match it.name() {
            "ld" => !it.has("local") && (self.is_kernel || !it.is_in_parameters()),
            _ => it.is_pure() && !it.operands.iter().flat_map(Operand::names).any(is_own),
        };
        let sources = closure(vec![register], |it| setter(it).map(Instruction::inputs).unwrap_or_default());
        sources.into_iter().all(|it| given.contains(&it) || setter(it).is_some_and(is_common))
    }
}
