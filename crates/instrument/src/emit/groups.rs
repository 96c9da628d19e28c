//! Accesses at constant offsets from one base share a test, and those that are provably safe need none.

use super::function::Writer;
use crate::analysis::trace::{Fixed, Flow};
use crate::ir::access::{Access, Space};
use crate::ir::code::{Action, Guard, Name, Operand, Register};
use culprit_ptx::StateSpace;
use std::collections::HashMap;
use std::ops::Range;

pub struct Group {
    /// The first of its accesses, stretched to cover them all.
    pub access: Access,
    pub guard: Option<Guard>,
    /// The offset that must be a multiple of the access's alignment.
    pub aligned_at: i64,
    /// The step of its first access.
    pub first_step: usize,
    /// The first step before which it can be tested.
    pub ready_at: usize,
    /// The predicate that says that it passed, once the test has been printed.
    pub passed: Option<String>,
}

/// Far more than any struct or tile, and small enough that no sum overflows.
const WIDEST: i64 = 1 << 24;

impl Group {
    pub fn new(access: Access, guard: Option<Guard>, first_step: usize) -> Self {
        Self { aligned_at: access.offset, access, guard, first_step, ready_at: first_step, passed: None }
    }

    fn absorb(&mut self, access: &Access, guard: Option<Guard>) -> bool {
        let own = &mut self.access;
        let (Operand::Integer(span), Operand::Integer(bytes)) = (&own.bytes, &access.bytes) else { return false };
        let sizes = [own.offset, access.offset, *span, *bytes];
        if (&own.base, own.space, self.guard, &own.unless) != (&access.base, access.space, guard, &access.unless)
            || sizes.iter().any(|size| !(-WIDEST..WIDEST).contains(size))
            || (access.offset - self.aligned_at) % i64::from(own.alignment.min(access.alignment)) != 0
        {
            return false;
        }
        let end = (own.offset + span).max(access.offset + bytes);
        own.offset = own.offset.min(access.offset);
        own.bytes = Operand::Integer(end - own.offset);
        if access.alignment > own.alignment {
            (own.alignment, self.aligned_at) = (access.alignment, access.offset);
        }
        true
    }

    /// Shared and local loads are quick and come in rows, which the compiler joins only if they are unconditional.
    pub fn is_near(&self) -> bool {
        matches!(self.access.space, Space::Shared | Space::Local)
    }

    fn depends_on(&self, register: Register) -> bool {
        self.access.base == Some(Name::Register(register))
            || self.guard.is_some_and(|guard| guard.predicate == register)
            || self.access.unless.iter().any(|unless| unless.registers().contains(&register))
    }
}

impl Writer<'_, '_> {
    /// Where an access's base has its bounds from.
    pub fn flow_of(&self, access: &Access) -> Flow {
        let flow = access.base.as_ref().map(|base| self.plan.trace.named(self.whole.program, self.body, base).1);
        self.plan.trace.settled(&flow.unwrap_or(Flow::Integer))
    }

    /// The space that an access is in, as far as its pointer tells.
    pub fn space_of(&self, access: &Access) -> Space {
        let variable =
            if let Flow::Fixed(Fixed::Variable(name)) = self.flow_of(access) { self.declared(&name) } else { None };
        match variable.map(|(variable, _)| variable.space) {
            Some(StateSpace::Shared) => Space::Shared,
            Some(StateSpace::Local) => Space::Local,
            Some(StateSpace::Constant) => Space::Constant,
            _ => access.space,
        }
    }

    pub fn has_bounds(&self, access: &Access) -> bool {
        match self.flow_of(access) {
            Flow::Fixed(Fixed::Unbounded) => false,
            // Nothing says which array is meant, and the hardware guards the ends of these two.
            Flow::Integer => !matches!(access.space, Space::Shared | Space::Local),
            _ => true,
        }
    }

    /// A step's accesses that need a test.
    pub fn tested(&self, index: usize) -> Vec<Access> {
        let Action::Instruction(instruction) = &self.body.steps[index].action else { return Vec::new() };
        self.body.accesses(instruction).into_iter().filter(|access| self.needs_test(index, access)).collect()
    }

    /// The groups of a straight-line run, and for each of its steps the ones that it is in.
    pub fn groups(&self, steps: Range<usize>) -> (Vec<Group>, Vec<Vec<usize>>) {
        let (mut groups, mut open, mut members) = (Vec::<Group>::new(), Vec::<usize>::new(), Vec::new());
        let (start, mut set_at) = (steps.start, HashMap::new());
        for (index, instruction) in self.instructions(steps) {
            let join = |access: Access| {
                if let Some(&group) = open.iter().find(|group| groups[**group].absorb(&access, instruction.guard)) {
                    return group;
                }
                let last_set = instruction.inputs().iter().flat_map(|input| set_at.get(input)).max();
                let ready_at = last_set.map_or(start, |at| at + 1);
                open.push(groups.len());
                groups.push(Group { ready_at, ..Group::new(access, instruction.guard, index) });
                groups.len() - 1
            };
            members.push(self.tested(index).into_iter().map(join).collect());
            for register in instruction.results() {
                set_at.insert(register, index);
                open.retain(|group| !groups[*group].depends_on(register));
            }
        }
        (groups, members)
    }
}
