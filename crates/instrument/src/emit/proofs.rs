//! The accesses that are sure to be good, and so need no test.

use super::function::Writer;
use super::groups::Group;
use crate::analysis::intervals::{self, BlockSizes};
use crate::analysis::trace::{Fixed, Flow};
use crate::ir::access::{Access, Space};
use crate::ir::code::{Name, Operand, Register};
use culprit_check_abi::BlockShape;
use culprit_ptx::StateSpace;
use std::collections::HashSet;

const LARGEST_BLOCK: u32 = 1024;

impl Writer<'_, '_> {
    /// Fills in `proven`. It uses the variant's block shape only if that proves more.
    pub fn prove_accesses(&mut self) {
        let accesses = || self.body.instructions().flat_map(|(_, it)| self.body.accesses(it));
        if !accesses().any(|it| matches!(it.space, Space::Shared | Space::Local)) {
            return;
        }
        self.proven = self.proven_for(None);
        let shape = self.whole.options.variant.shape;
        if let Some(more) = shape.map(|it| self.proven_for(Some(it))).filter(|more| more.len() > self.proven.len()) {
            (self.proven, self.whole.shape) = (more, shape);
        }
    }

    /// The most that the kernel's launch bounds allow.
    fn any_block(&self) -> BlockSizes {
        let (program, kernel) = (self.whole.program, self.whole.code.bodies[0].symbol);
        let is_bound = |name| matches!(&program.units[kernel.unit()].text[name], ".maxntid" | ".reqntid");
        let bounds = program.function(kernel).tuning.iter().filter(|it| is_bound(it.name));
        let threads = bounds.map(|it| it.values.iter().fold(1, |all: u32, size| all.saturating_mul(*size)));
        [[1, threads.fold(LARGEST_BLOCK, u32::min).max(1)]; 3]
    }

    fn proven_for(&self, shape: Option<BlockShape>) -> HashSet<(usize, Register)> {
        let block = shape.map_or_else(|| self.any_block(), |it| it.block.map(|size| [size; 2]));
        let found = intervals::of_addresses(self.body, &self.plan.trace, &self.liveness, block);
        let is_inside = |index, base, access: &Access| {
            let (Flow::Fixed(Fixed::Variable(name)), Operand::Integer(bytes)) = (self.flow_of(access), &access.bytes)
            else {
                return None;
            };
            let interval = found.get(&(index, base)).filter(|it| it.root.as_ref() == Some(&name))?;
            let size = match self.declared(&name).map(|(it, _)| (it.space, access.space, it.bytes()))? {
                (StateSpace::Shared, Space::Shared, 0) => shape?.shared_bytes.into(),
                (StateSpace::Shared, Space::Shared, size) | (StateSpace::Local, Space::Local, size) => size,
                _ => return None,
            };
            let (start, end) = (interval.low + i128::from(access.offset), interval.high + i128::from(access.offset));
            let is_aligned = self.is_sure_to_be_aligned(&Group::new(access.clone(), None, index));
            Some(start >= 0 && end + i128::from(*bytes) <= size.into() && is_aligned)
        };
        let is_proven = |&(index, base): &(usize, Register)| {
            let all = self.instructions(index..index + 1).flat_map(|(_, it)| self.body.accesses(it));
            all.filter(|it| it.base == Some(Name::Register(base))).all(|it| is_inside(index, base, &it) == Some(true))
        };
        found.keys().copied().filter(is_proven).collect()
    }

    pub fn needs_test(&self, index: usize, access: &Access) -> bool {
        let is_inside = || {
            let (name, offset) = self.plan.trace.constant(self.body, access.base.as_ref()?)?;
            let ((variable, _), Operand::Integer(bytes)) = (self.declared(name)?, &access.bytes) else { return None };
            let start = u64::try_from(offset.checked_add(access.offset)?).ok()?;
            let is_aligned = variable.alignment() >= access.alignment && start.is_multiple_of(access.alignment.into());
            Some(is_aligned && start.checked_add(*bytes as u64)? <= variable.bytes())
        };
        let is_proven = matches!(access.base, Some(Name::Register(base)) if self.proven.contains(&(index, base)));
        !is_proven && self.has_bounds(access) && is_inside() != Some(true)
    }
}
