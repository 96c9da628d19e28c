//! A straight-line run that is printed once, with a test and a branch before each access.
//!
//! That is how a compact kernel has all of its runs. A tuned one has those in which a check pass calls the runtime at
//! each access anyway, so that a quick copy would gain nothing.

use super::function::Writer;
use super::groups::Group;
use crate::Result;
use crate::ir::code::Instruction;
use std::ops::Range;

impl Writer<'_, '_> {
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
