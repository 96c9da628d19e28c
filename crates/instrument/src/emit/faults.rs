//! The checks for faults other than a bad address: a trap, a recursion that goes too deep, and a dead texture.

use super::function::Writer;
use super::{STACK_USED_AT, Whole};
use crate::Result;
use crate::ir::code::{Instruction, Operand};
use crate::ir::program::Symbol;
use culprit_check_abi::{CONSTANTS, Operation, Root, TEXTURES, TEXTURES_AT, Texture};
use culprit_ptx::StateSpace;
use std::mem::offset_of;

const RETURN_ADDRESS_BYTES: u32 = 8;

impl Instruction {
    /// The register with the texture or surface object that it uses.
    pub fn texture(&self) -> Option<&Operand> {
        matches!(self.name(), "tex" | "tld4" | "suld" | "sust" | "sured").then_some(())?;
        let coordinates =
            self.operands.iter().find_map(|it| if let Operand::Coordinates(all) = it { all.first() } else { None });
        coordinates.filter(|object| object.register().is_some())
    }
}

impl Whole<'_> {
    /// The stack that a call of `callee` takes in the original, if its machine code tells.
    fn known_frame(&self, callee: Symbol) -> Option<u32> {
        let name = &self.program.units[callee.unit()].text[self.program.function(callee).name];
        self.options.variant.frames.iter().find(|(symbol, _)| symbol == name).map(|(_, bytes)| *bytes)
    }
}

impl Writer<'_, '_> {
    pub fn before_trap(&mut self, index: usize, instruction: &Instruction) -> Result<()> {
        let when = self.guard(instruction);
        self.only_if(when.as_deref(), |this| {
            let place = this.call_place(index);
            this.call_runtime("__culprit_trap", &[&place.fields()], &[]);
            Ok(())
        })
    }

    /// A fetch from a dead object gives zero, and a store to one does nothing.
    pub fn use_texture(&mut self, index: usize, instruction: &Instruction, object: &Operand) -> Result<()> {
        let handle = self.operand(object)?;
        let state = self.emitter.value(64, "ld.const.u64", &format!("[{CONSTANTS}]"));
        let number = self.emitter.value(64, "and.b64", &format!("{handle}, {}", TEXTURES - 1));
        let entry = self.emitter.value(64, "mad.lo.u64", &format!("{number}, {}, {state}", size_of::<Texture>()));
        let died =
            self.emitter.value(32, "ld.global.u32", &format!("[{entry}+{}]", TEXTURES_AT + offset_of!(Texture, died)));
        let is_dead = self.emitter.value(1, "setp.ne.u32", &format!("{died}, 0"));
        let is_doubtful = self.emitter.and(is_dead, self.guard(instruction).as_deref());
        let verdict = self.emitter.value(32, "mov.u32", "1");
        let operation = if instruction.results().is_empty() { Operation::Write } else { Operation::Read };
        self.rarely(&is_doubtful, |this| {
            this.parked(|this| {
                let place = this.place(index, operation, Root::Various, 0);
                this.call_runtime("__culprit_judge_texture", &[&[(64, &handle)], &place.fields()], &[(32, &verdict)]);
                Ok(())
            })
        })?;
        let allowed = self.all_allowed(&[verdict]);
        self.if_allowed(index, instruction, allowed)
    }

    /// Counts the stack that the original would take for the call that `write` prints, if that is a recursive one.
    pub fn counting_stack(
        &mut self,
        index: usize,
        callee: Symbol,
        write: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        let (code, number) = (self.whole.code, self.whole.code.numbers[&callee]);
        if !code.is_recursive(number) {
            return write(self);
        }
        // Without machine code: its arrays, and the values that the caller needs again.
        let estimate = || {
            let arrays = code.bodies[number].own_locals().map(|(_, it)| it).filter(|it| it.space == StateSpace::Local);
            let kept: u32 = self.liveness.after(index).iter().map(|register| self.body.bytes(*register)).sum();
            let arrays = arrays.map(|it| it.bytes()).sum::<u64>().min(1 << 24) as u32;
            arrays + (RETURN_ADDRESS_BYTES + if self.is_kernel { 0 } else { kept }).next_multiple_of(8)
        };
        let bytes = self.whole.known_frame(callee).unwrap_or_else(estimate);
        if bytes > 0 {
            self.whole.smallest_frame = self.whole.smallest_frame.min(bytes);
        }
        let change = |this: &mut Self, by: i64| {
            let counter = format!("[{}+{STACK_USED_AT}]", this.frame());
            let used = this.emitter.value(32, "ld.local.u32", &counter);
            let changed = this.emitter.value(32, "add.s32", &format!("{used}, {by}"));
            emit!(this.emitter, "st.local.u32 {counter}, {changed};");
            used
        };
        let (used, place) = (change(self, bytes.into()), self.call_place(index));
        self.call_runtime("__culprit_check_stack", &[&[(32, &used)], &place.fields()], &[]);
        write(self)?;
        change(self, -i64::from(bytes));
        Ok(())
    }
}
