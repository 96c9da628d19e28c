//! A straight-line run that is printed once, with a test and a branch before each access.
//!
//! That is how a compact kernel has all of its runs. A tuned one has only the accesses at which a check pass calls the
//! runtime anyway, so that a quick copy would gain nothing.

use super::function::Writer;
use super::groups::Group;
use crate::Result;
use crate::checks::Calls;
use crate::ir::code::Instruction;
use std::ops::Range;

impl Writer<'_, '_> {
    /// Prints a run of a tuned kernel, which each access that often has a call cuts in two.
    pub fn around_calls(&mut self, steps: Range<usize>) -> Result<()> {
        let (mut start, mut rare) = (steps.start, None::<(String, u32)>);
        for (index, instruction) in self.instructions(steps.clone()) {
            match self.calls_at(index, instruction) {
                Calls::Never => {}
                Calls::Rarely(register, bits) => rare.get_or_insert((register, 0)).1 |= bits,
                Calls::Often => {
                    self.between_calls(start..index, rare.take())?;
                    self.singly(index..index + 1)?;
                    self.each_pass(|pass, writer| pass.settle(writer))?;
                    start = index + 1;
                }
            }
        }
        self.between_calls(start..steps.end, rare)
    }

    /// A launch that has the `rare` calls gets a copy of its own, since they keep the loads from being issued together.
    fn between_calls(&mut self, steps: Range<usize>, rare: Option<(String, u32)>) -> Result<()> {
        let Some((register, bits)) = rare else { return self.straight_run(steps) };
        let set = self.emitter.value(32, "and.b32", &format!("{register}, {bits}"));
        let has_calls = self.emitter.value(1, "setp.ne.u32", &format!("{set}, 0"));
        let end = self.emitter.label();
        self.only_if(Some(&has_calls), |this| {
            this.singly(steps.clone())?;
            this.each_pass(|pass, writer| pass.settle(writer))?;
            emit!(this.emitter, "bra {end};");
            Ok(())
        })?;
        self.skips_rare_calls = true;
        self.straight_run(steps)?;
        self.skips_rare_calls = false;
        emit!(self.emitter, "{end}:");
        Ok(())
    }

    pub fn singly(&mut self, steps: Range<usize>) -> Result<()> {
        for (index, instruction) in self.instructions(steps) {
            self.locate(index);
            let is_tested = !self.tested(index).is_empty();
            if !is_tested && (!self.is_compact() || self.body.accesses(instruction).is_empty()) {
                self.plain(index, instruction)?;
                continue;
            }
            self.each_pass(|pass, writer| pass.settle(writer))?;
            self.each_pass(|pass, writer| pass.before(writer, index, instruction))?;
            let allowed = self.outlined(|this| {
                let (allowed, guard) = (this.allow(index, instruction)?, this.guard(instruction));
                let when = allowed.clone().map(|allowed| this.emitter.and(allowed, guard.as_deref()));
                this.show_accesses(index, instruction, when.or(guard).as_deref())?;
                if this.is_compact() {
                    this.each_pass(|pass, writer| pass.settle(writer))?;
                }
                Ok(allowed)
            })?;
            match allowed {
                Some(allowed) => self.make_if(index, instruction, allowed)?,
                None => self.make(index, instruction)?,
            }
        }
        Ok(())
    }

    /// A predicate that holds if the instruction's accesses may be made. There is none if they need no test.
    fn allow(&mut self, index: usize, instruction: &Instruction) -> Result<Option<String>> {
        let (accesses, mut allowed) = (self.tested(index), None);
        for access in &accesses {
            let passed = self.test(&Group::new(access.clone(), instruction.guard, index))?;
            allowed = Some(self.emitter.and(passed, allowed.as_deref()));
        }
        let Some(allowed) = allowed else { return Ok(None) };
        self.rarely(&format!("!{allowed}"), |this| {
            let mut verdicts = Vec::new();
            for access in &accesses {
                this.ask(index, instruction, access)?;
                verdicts.push(this.judge());
            }
            let all = this.all_allowed(&verdicts);
            emit!(this.emitter, "mov.pred {allowed}, {all};");
            Ok(())
        })?;
        Ok(Some(allowed))
    }
}
