//! Has the runtime judge an access that failed its quick test, and makes it only if that allows.

use super::bounds::Held;
use super::function::Writer;
use crate::Result;
use crate::analysis::trace::{Fixed, Flow, ROUNDED};
use crate::ir::access::{Access, Space};
use crate::ir::code::{Instruction, Name};
use culprit_check_abi::{AccessQuestion, Owner, Root};
use std::mem::offset_of;

impl Writer<'_, '_> {
    /// A register with the runtime's verdict on what has been asked.
    pub fn judge(&mut self) -> String {
        let (frame, verdict) = (self.frame(), self.emitter.narrow());
        let question = self.emitter.value(64, "mov.u64", &frame);
        self.call_runtime("__culprit_judge", &[&[(64, &question)]], &[(32, &verdict)]);
        if let Some(latest) = self.latest.clone() {
            self.assign("", &latest, &Held::ownerless("0"));
        }
        verdict
    }

    pub fn all_allowed(&mut self, verdicts: &[String]) -> String {
        let mut allowed = self.emitter.value(1, "setp.ne.u32", &format!("{}, 0", verdicts[0]));
        for verdict in &verdicts[1..] {
            allowed = self.emitter.value(1, "setp.ne.and.u32", &format!("{verdict}, 0, {allowed}"));
        }
        allowed
    }

    /// Shows an instruction to the check passes, and makes it, if the predicate `allowed` holds.
    pub fn if_allowed(&mut self, index: usize, instruction: &Instruction, allowed: String) -> Result<()> {
        if !self.passes.is_empty() {
            let when = self.emitter.and(allowed.clone(), self.guard(instruction).as_deref());
            self.passes_before(index, instruction, Some(&when))?;
        }
        self.make_if(index, instruction, allowed)
    }

    /// A bad load gives zero, and a bad store does nothing.
    pub fn make_if(&mut self, index: usize, instruction: &Instruction, allowed: String) -> Result<()> {
        let live = instruction.inputs();
        let (text, otherwise) = (self.instruction(instruction)?, format!("@!{allowed} "));
        let allowed = self.emitter.and(allowed, self.guard(instruction).as_deref());
        if instruction.guard.is_none() {
            instruction.results().into_iter().filter(|it| !live.contains(it)).for_each(|it| self.clear("", it));
        }

        emit!(self.emitter, "@{allowed} {text}");
        match (&instruction.operands[..], &instruction.results()[..]) {
            // A compare-and-swap seems to succeed, so that the loop around it ends.
            ([_, _, expected, ..], &[result]) if instruction.has("cas") => self.set(&otherwise, result, expected),
            // Its bytes count as delivered, or the threads that wait for them would wait for ever.
            ([_, _, bytes, barrier, ..], _) if instruction.has("mbarrier::complete_tx::bytes") => {
                let (barrier, bytes) = (self.operand(barrier)?, self.operand(bytes)?);
                emit!(self.emitter, "{otherwise}mbarrier.complete_tx.relaxed.cta.shared::cta.b64 {barrier}, {bytes};");
            }
            (_, results) => results
                .iter()
                .filter(|it| live.contains(it) || instruction.guard.is_some())
                .for_each(|it| self.clear(&otherwise, *it)),
        }
        self.carry(index, instruction.guard)?;
        self.passes_after(index, instruction)
    }

    pub fn root(&mut self, access: &Access) -> Root {
        match &self.flow_of(access) {
            &Flow::Fixed(Fixed::Parameter { index, offset }) if self.is_kernel => {
                Root::Argument { parameter: index as u32, offset: offset as u32 }
            }
            Flow::Fixed(Fixed::Variable(name)) if let Some((variable, name)) = self.declared(name) => {
                Root::Variable(self.whole.symbols.describe(name, variable))
            }
            _ => Root::Various,
        }
    }

    /// Writes the runtime's `AccessQuestion` at the start of the frame. The runtime works out the address, because the
    /// compiler would hoist any arithmetic here out of its loop, and spend registers on it.
    pub fn ask(&mut self, index: usize, instruction: &Instruction, access: &Access) -> Result<()> {
        let (window, bits) = match access.space {
            Space::Shared => (Owner::Shared, 32),
            Space::Local => (Owner::Local, 32),
            _ => (Owner::Unknown, 64),
        };
        let (base, flow) = (self.base(access, bits)?, self.flow_of(access));
        let (base, offset) = match i32::try_from(access.offset) {
            Err(_) if bits == 64 => (self.emitter.offset(64, base, access.offset), 0),
            _ => (base, access.offset as i32),
        };
        let root = self.root(access);
        let marks = if let Some(Name::Register(base)) = access.base { self.plan.trace.marks[base.0] } else { 0 };
        // In a `-G` build an atomic is a function of its own, which cannot see that its caller rounded the address.
        let may_be_rounded = instruction.used_bytes.is_some() || (instruction.name() == "atom" && !self.is_kernel);
        let marks = marks | if may_be_rounded { ROUNDED } else { 0 };
        let pointer = match access.further {
            Some(_) => self.base(&Access { further: None, ..access.clone() }, bits)?,
            None => base.clone(),
        };
        let bounds = self.bounds(&flow, (bits == 64).then_some(&pointer))?;
        let place = self.place(index, access.operation, root, marks);
        // An access of no bytes is always good.
        let mut bytes = self.operand(&access.bytes)?;
        for idle in self.idle_when(access, instruction.guard)? {
            bytes = self.emitter.value(32, "mov.u32", &bytes);
            emit!(self.emitter, "@{idle} mov.u32 {bytes}, 0;");
        }
        let (offset, form) = (offset.to_string(), ((window as u32) << 16 | access.alignment).to_string());
        let [low, high, tag] = bounds.fields();
        let fields = [(bits, &*base), low, high].into_iter().zip((offset_of!(AccessQuestion, base)..).step_by(8));
        let words = [tag, (32, &*offset), (32, &*form), (32, &*bytes)].into_iter().chain(place.fields());
        let frame = self.frame();
        for ((bits, value), at) in fields.chain(words.zip((offset_of!(AccessQuestion, tag)..).step_by(4))) {
            emit!(self.emitter, "st.local.b{bits} [{frame}+{at}], {value};");
        }
        Ok(())
    }
}
