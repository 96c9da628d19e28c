//! The quickest test: of a kernel's own argument, against a [`PrecomputedRange`] that the host has worked out.

use super::function::Writer;
use super::groups::Group;
use super::{BOUNDS_BYTES, KERNEL_HEADER};
use crate::Result;
use crate::analysis::trace::{Fixed, Flow};
use crate::ir::access::Space;
use crate::ir::code::{Instruction, Name, Operand, Register};
use culprit_check_abi::{Index, PrecomputedRange};

/// An index is tested only this near to where it was scaled, since its register stays taken until then.
const FARTHEST_INDEX: usize = 64;

impl<'a> Writer<'_, 'a> {
    /// Nothing if the group has no precomputed range. With the predicate comes whether it answers for the alignment
    /// too.
    pub fn test_by_precomputed_range(&mut self, group: &Group) -> Result<Option<(String, bool)>> {
        // A compact kernel would have to copy each one.
        let Some((range, index)) = self.precomputed_range_of(group).filter(|_| !self.is_compact()) else {
            return Ok(None);
        };
        let ranges = &mut self.whole.precomputed_ranges;
        let before: usize = ranges.iter().take_while(|known| **known != range).map(PrecomputedRange::size).sum();
        if before + range.size() > self.whole.precomputed_range_room {
            return Ok(None);
        } else if !ranges.contains(&range) {
            ranges.push(range);
        }
        let at = KERNEL_HEADER + self.whole.slots * BOUNDS_BYTES + before;
        let passed = if let Some(index) = index {
            let (first, count) = (self.context(32, at), self.context(32, at + 4));
            let into = self.emitter.value(32, "sub.s32", &format!("{}, {first}", self.register(index)));
            self.emitter.value(1, "setp.lt.u32", &format!("{into}, {count}"))
        } else {
            let (base, first, last) = (self.base(&group.access, 64)?, self.context(64, at), self.context(64, at + 8));
            let is_above = self.emitter.value(1, "setp.ge.s64", &format!("{base}, {first}"));
            self.emitter.value(1, "setp.le.and.s64", &format!("{base}, {last}, {is_above}"))
        };
        Ok(Some((passed, range.alignment == group.access.alignment)))
    }

    fn precomputed_range_of(&self, group: &Group) -> Option<(PrecomputedRange, Option<Register>)> {
        let access = &group.access;
        let Flow::Fixed(root @ Fixed::Parameter { index, offset }) = self.flow_of(access) else { return None };
        let (Operand::Integer(bytes), Some(Name::Register(base))) = (&access.bytes, &access.base) else { return None };
        let slot = self.plan.parameters.range(..(index, offset)).count();
        if !self.is_kernel || slot >= self.whole.slots || !matches!(access.space, Space::Global | Space::Generic) {
            return None;
        }
        let stride = self.strides.of(&Name::Register(*base));
        let is_settled = stride.root.as_ref() == Some(&root) && stride.is_multiple_of(access.alignment);
        let alignment = if is_settled { access.alignment } else { 1 };
        let (register, index) = self.index_of(*base, &root, group.first_step).unzip();
        let range = PrecomputedRange {
            slot: slot as u32,
            offset: access.offset.try_into().ok()?,
            bytes: (*bytes).try_into().ok()?,
            alignment,
            aligned_at: group.aligned_at.rem_euclid(alignment.into()) as u32,
            index,
        };
        Some((range, register))
    }

    /// The index that `base` was made from just before `step`, if it is `root` plus a multiple of one.
    fn index_of(&self, base: Register, root: &Fixed, step: usize) -> Option<(Register, Index)> {
        let is_root = |operand: &Operand| {
            let Operand::Name(name, 0) = operand else { return false };
            let stride = self.strides.of(name);
            stride.is_exact() && stride.root.as_ref() == Some(root)
        };
        let (at, sum) = self.set_before(base, step)?;
        let (at, index, scale, widening) = match (sum.name(), &sum.operands[1..]) {
            ("mad", [index, scale, pointer]) if sum.has("wide") && is_root(pointer) => {
                (at, index, self.constant(scale)?, sum)
            }
            ("add", [a, b]) if let Some((_, offset)) = [(a, b), (b, a)].into_iter().find(|(it, _)| is_root(it)) => {
                let (at, scaling) = self.set_before(plain(offset)?, at)?;
                match (scaling.name(), &scaling.operands[1..]) {
                    ("mul", [index, scale]) if scaling.has("wide") => (at, index, self.constant(scale)?, scaling),
                    ("cvt", [index]) => (at, index, 1, scaling),
                    ("shl", [wide, Operand::Integer(by @ 0..31)]) => {
                        let (at, widening) = self.set_before(plain(wide)?, at)?;
                        (at, widening.operands.get(1).filter(|_| widening.name() == "cvt")?, 1 << by, widening)
                    }
                    _ => return None,
                }
            }
            _ => return None,
        };
        let is_signed = match widening.opcode.as_str() {
            "mad.wide.s32" | "mul.wide.s32" | "cvt.s64.s32" | "cvt.u64.s32" => true,
            "mad.wide.u32" | "mul.wide.u32" | "cvt.u64.u32" | "cvt.s64.u32" => false,
            _ => return None,
        };
        let index = plain(index).filter(|index| self.body.bytes(*index) == 4)?;
        let is_kept = !self.plan.trace.setters[index.0].iter().any(|setter| (at..step).contains(setter));
        let scale = i32::try_from(scale).ok().filter(|scale| *scale > 0 && is_kept)? as u32;
        Some((index, Index { scale, is_signed }))
    }

    /// The instruction that is sure to have given a register the value that it has at `step`.
    fn set_before(&self, register: Register, step: usize) -> Option<(usize, &'a Instruction)> {
        let instruction = |at: usize| Some((at, self.body.steps[at].action.instruction()?));
        let mut before = (0..step).rev().take(FARTHEST_INDEX).map_while(instruction);
        before.find(|(at, _)| self.plan.trace.setters[register.0].contains(at)).filter(|(_, it)| it.guard.is_none())
    }
}

fn plain(operand: &Operand) -> Option<Register> {
    if let Operand::Name(Name::Register(register), 0) = operand { Some(*register) } else { None }
}
