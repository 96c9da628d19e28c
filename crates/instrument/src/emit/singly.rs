//! A straight-line run that is printed once, with a test and a branch before each access.
//!
//! Where a check pass calls the runtime at each access anyway, a quick copy gains nothing, and a second copy of all
//! those calls would triple the time that the driver takes to compile the instrumented kernel.

use super::function::Writer;
use super::groups::Group;
use crate::Result;
use std::ops::Range;

impl Writer<'_, '_> {
    pub fn singly(&mut self, steps: Range<usize>) -> Result<()> {
        for (index, instruction) in self.instructions(steps) {
            self.locate(index);
            let accesses = self.tested(index);
            if accesses.is_empty() {
                self.plain(index, instruction)?;
                continue;
            }
            self.each_pass(|pass, writer| pass.settle(writer))?;
            let mut tests = Vec::new();
            for access in &accesses {
                tests.push(self.test(&Group::new(access.clone(), instruction.guard, index))?);
            }
            let allowed =
                tests.into_iter().reduce(|all, next| self.emitter.value(1, "and.pred", &format!("{all}, {next}")));
            let allowed = allowed.unwrap_or_default();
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
            self.if_allowed(index, instruction, allowed)?;
        }
        Ok(())
    }
}
