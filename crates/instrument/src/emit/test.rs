//! The quick test of a group of accesses.

use super::bounds::Held;
use super::function::Writer;
use super::groups::Group;
use crate::Result;
use crate::analysis::trace::{Fixed, Flow};
use crate::ir::access::{Access, Space};
use crate::ir::code::{Guard, Name, Operand};
use culprit_ptx::StateSpace;

impl Writer<'_, '_> {
    /// A register of this many bits with an access's base, in its own space.
    pub fn base(&mut self, access: &Access, bits: u32) -> Result<String> {
        let (register, own_bits) = match &access.base {
            Some(Name::Register(register)) => (self.register(*register), self.body.bytes(*register) * 8),
            Some(name) => match self.name(name)? {
                (register, true) => (register, 64),
                (name, false) => (self.emitter.value(bits, &format!("mov.u{bits}"), &name), bits),
            },
            None => (self.emitter.value(bits, &format!("mov.u{bits}"), "0"), bits),
        };
        let mut sized = |register: String, own_bits| match own_bits == bits {
            true => register,
            false => self.emitter.value(bits, &format!("cvt.u{bits}.u{own_bits}"), &register),
        };
        let base = sized(register, own_bits);
        let Some(further) = access.further.clone().map(|further| sized(further, 32)) else { return Ok(base) };
        Ok(self.emitter.value(bits, &format!("add.s{bits}"), &format!("{base}, {further}")))
    }

    /// A register with the generic address of an access's first byte.
    pub fn address(&mut self, access: &Access) -> Result<String> {
        let window = match access.space {
            Space::Shared => "shared",
            Space::Local => "local",
            _ => {
                let base = self.base(access, 64)?;
                return Ok(self.emitter.offset(64, base, access.offset));
            }
        };
        // The hardware computes these addresses in 32 bits.
        let base = self.base(access, 32)?;
        let address = self.emitter.offset(32, base, access.offset);
        let address = self.emitter.value(64, "cvt.u64.u32", &address);
        Ok(self.emitter.value(64, &format!("cvta.{window}.u64"), &address))
    }

    /// A predicate that holds if all of the group's accesses are sure to be good.
    pub fn test(&mut self, group: &Group) -> Result<String> {
        let access = &group.access;
        let (mut passed, is_aligned) = match (self.test_by_precomputed_range(group)?, self.is_sure_to_be_aligned(group))
        {
            (Some(tested), _) => tested,
            (None, is_aligned) if let Some(passed) = self.test_in_window(access)? => (passed, is_aligned),
            (None, is_aligned) => (self.test_generic(access)?, is_aligned),
        };
        if !is_aligned {
            let base = self.base(access, 32)?;
            let address = self.emitter.offset(32, base, group.aligned_at.rem_euclid(access.alignment.into()));
            let excess = self.emitter.value(32, "and.b32", &format!("{address}, {}", access.alignment - 1));
            passed = self.emitter.value(1, "setp.eq.and.u32", &format!("{excess}, 0, {passed}"));
        }
        if access.bytes.register().is_some() {
            let bytes = self.operand(&access.bytes)?;
            passed = self.emitter.value(1, "setp.eq.or.u32", &format!("{bytes}, 0, {passed}"));
        }
        for idle in self.idle_when(access, group.guard)? {
            passed = self.emitter.value(1, "or.pred", &format!("{passed}, {idle}"));
        }
        Ok(passed)
    }

    pub fn is_sure_to_be_aligned(&self, Group { access, aligned_at, .. }: &Group) -> bool {
        let stride = access.base.as_ref().map(|base| self.strides.of(base));
        let variable = stride.filter(|it| it.is_multiple_of(access.alignment)).and_then(|stride| match stride.root {
            Some(Fixed::Variable(name)) => self.declared(&name),
            _ => None,
        });
        let is_aligned = variable.is_some_and(|(variable, _)| variable.alignment() >= access.alignment);
        access.alignment == 1 || (is_aligned && aligned_at % i64::from(access.alignment) == 0)
    }

    /// The conditions under which an access does not happen.
    pub fn idle_when(&mut self, access: &Access, guard: Option<Guard>) -> Result<Vec<String>> {
        let unless = access.unless.as_ref().map(|unless| self.operand(unless)).transpose()?;
        let is_skipped = guard.map(|guard| self.condition(Guard { negated: !guard.negated, ..guard }));
        Ok(is_skipped.into_iter().chain(unless).collect())
    }

    /// For a known array in shared or local memory, 32 bits are enough.
    fn test_in_window(&mut self, access: &Access) -> Result<Option<String>> {
        let (Flow::Fixed(Fixed::Variable(name)), Operand::Integer(span)) = (self.flow_of(access), &access.bytes) else {
            return Ok(None);
        };
        let Some((variable, _)) = self.declared(&name) else { return Ok(None) };
        let bytes = match (variable.space, access.space, variable.bytes() as i64) {
            (StateSpace::Shared, Space::Shared, bytes) | (StateSpace::Local, Space::Local, bytes @ 1..) => bytes,
            _ => return Ok(None),
        };
        let (base, (name, _)) = (self.base(access, 32)?, self.name(&name)?);
        let start = self.emitter.value(32, "mov.u32", &name);
        let into = self.emitter.value(32, "sub.s32", &format!("{base}, {start}"));
        let into = self.emitter.offset(32, into, access.offset);
        Ok(Some(if self.is_dynamic(variable) {
            let dynamic = self.dynamic_shared_bytes();
            let last = self.emitter.offset(32, dynamic, bytes - span);
            let is_above = self.emitter.value(1, "setp.ge.s32", &format!("{into}, 0"));
            self.emitter.value(1, "setp.le.and.s32", &format!("{into}, {last}, {is_above}"))
        } else {
            self.emitter.value(1, "setp.lt.u32", &format!("{into}, {}", (bytes - span + 1).max(0)))
        }))
    }

    /// The offsets go onto the bounds, which are often the same for every thread and every round of a loop.
    fn test_generic(&mut self, access: &Access) -> Result<String> {
        let is_plain = !matches!(access.space, Space::Shared | Space::Local) && i32::try_from(access.offset).is_ok();
        let (address, offset) = match is_plain {
            true => (self.base(access, 64)?, access.offset),
            false => (self.address(access)?, 0),
        };
        let Held { low, high, .. } = match self.flow_of(access) {
            Flow::Integer => self.look_up(&address),
            flow => self.bounds(&flow, Some(&address))?,
        };
        let first = self.emitter.offset(64, low, -offset);
        let last = match &access.bytes {
            Operand::Integer(span) => self.emitter.offset(64, high, -offset - span),
            bytes => {
                let (high, bytes) = (self.emitter.offset(64, high, -offset), self.operand(bytes)?);
                let bytes = self.emitter.value(64, "cvt.u64.u32", &bytes);
                self.emitter.value(64, "sub.s64", &format!("{high}, {bytes}"))
            }
        };
        let is_above = self.emitter.value(1, "setp.ge.s64", &format!("{address}, {first}"));
        Ok(self.emitter.value(1, "setp.le.and.s64", &format!("{address}, {last}, {is_above}")))
    }
}
