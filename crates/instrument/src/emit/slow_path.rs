//! The slow path of a straight-line run, in which the runtime judges each access.
//!
//! A value that lives across a call needs a register that the callee leaves alone, or else the compiler spills it, and
//! it does either for the quick copy too. So the slow path parks every live value in the thread's frame around its
//! calls. That keeps an instrumented kernel's registers, and so the threads that fit on the GPU, close to the
//! original's.

use super::FRAME;
use super::bounds::Held;
use super::function::{Writer, too_large};
use crate::Result;
use crate::analysis::live::{self, Live};
use crate::analysis::trace::Class;
use crate::ir::code::{Instruction, Name, Operand, Register};
use culprit_ptx::Type;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Range;

/// Each access may park every live value, so a straight-line run's text can grow with the square of its length.
const MOST_PARKED: usize = 200_000;

#[derive(Default)]
struct Parking {
    /// Where each value's place is in the frame.
    places: HashMap<String, usize>,
    /// The registers whose values are in the frame, and those that are only there.
    saved: HashSet<Register>,
    absent: HashSet<Register>,
}

impl Writer<'_, '_> {
    /// `entries` has the labels of the steps that the quick copy branches to.
    pub fn slow_path(&mut self, steps: Range<usize>, entries: &BTreeMap<usize, String>) -> Result<()> {
        let (leaving, mut before) = (self.liveness.after(steps.end - 1), HashMap::new());
        let (mut live, mut room) = (leaving.clone(), MOST_PARKED);
        for index in steps.clone().rev() {
            live::step_back(&self.body.steps[index].action, &mut live);
            if !self.tested(index).is_empty() {
                room = room.checked_sub(live.len()).ok_or_else(too_large)?;
                before.insert(index, live.clone());
            }
        }
        let mut parking = Parking::default();
        for (index, instruction) in self.instructions(steps.clone()) {
            if let (Some(entry), Some(live)) = (entries.get(&index), before.get(&index)) {
                self.each_pass(|pass, writer| pass.settle(writer))?;
                let joined = self.emitter.label();
                if index != steps.start {
                    self.park(live, &mut parking);
                    emit!(self.emitter, "bra {joined};");
                }
                emit!(self.emitter, "{entry}:");
                parking.saved.clear();
                self.park(live, &mut parking);
                emit!(self.emitter, "{joined}:");
            }
            self.locate(index);
            match before.get(&index) {
                Some(live) => self.judged(index, instruction, live, &mut parking)?,
                None => {
                    self.fetch(&reads(instruction), &mut parking);
                    self.plain(index, instruction)?;
                }
            }
            for result in instruction.results() {
                parking.saved.remove(&result);
                parking.absent.remove(&result);
            }
        }
        self.each_pass(|pass, writer| pass.settle(writer))?;
        self.fetch(&Vec::from_iter(leaving), &mut parking);
        self.whole.frame_bytes = self.whole.frame_bytes.max(self.parking_at() + 8 * parking.places.len());
        Ok(())
    }

    /// Parks the values that are live here around the slow calls that `write` prints. That
    /// is worth its text only where registers are capped, since the compiler then spills each such value where it is
    /// made, on the quick path.
    pub fn parked(&mut self, write: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        if self.depth_aside > 1 || !self.is_kernel || self.usual_registers.is_none() || self.is_compact() {
            return write(self);
        }
        let (index, is_after) = self.position;
        let (mut live, mut parking) = (self.liveness.after(index), Parking::default());
        if !is_after {
            live::step_back(&self.body.steps[index].action, &mut live);
        }
        self.park(&live, &mut parking);
        write(self)?;
        self.fetch(&Vec::from_iter(live), &mut parking);
        self.whole.frame_bytes = self.whole.frame_bytes.max(self.parking_at() + 8 * parking.places.len());
        Ok(())
    }

    /// The compiler can make such a value again for nothing, and does better with it if it is never loaded.
    fn is_constant(&self, register: Register, depth: usize) -> bool {
        let Some(setter) = self.plan.trace.only_setter(self.body, register) else {
            return self.plan.trace.setters[register.0].is_empty();
        };
        let is_steady = |name: &Name| match name {
            Name::Register(input) => depth < 4 && self.is_constant(*input, depth + 1),
            // It would read a thread's index again in each round of a loop, which is slow.
            Name::Special(name) if name.starts_with("%tid") => !self.liveness.blocks.has_loop(),
            Name::Special(name) => name.starts_with("%n") || name.starts_with("%ctaid"),
            _ => true,
        };
        (matches!(setter.name(), "mov" | "cvta") || (self.is_kernel && setter.is_in_parameters()))
            && setter.operands[1..].iter().flat_map(Operand::names).all(is_steady)
    }

    /// What must be kept of a register, each part with its bits.
    fn parts(&self, register: Register) -> Vec<(u32, String)> {
        // The compiler joins shared loads only while it knows the alignment of their base.
        let is_row =
            self.plan.trace.classes[register.0] == Class::Offset && self.plan.trace.setters[register.0].len() == 1;
        let bits = match self.body.bytes(register) {
            _ if self.is_constant(register, 0) || is_row => None,
            bytes @ (2 | 4 | 8) => Some(bytes * 8),
            _ => (self.body.registers[register.0].element == Type::Predicate).then_some(1),
        };
        let bounds = self.carried.get(&register).into_iter().flat_map(Held::fields);
        let value = bits.map(|bits| (bits, self.register(register)));
        value.into_iter().chain(bounds.map(|(bits, it)| (bits, it.into()))).collect()
    }

    /// The thread's frame, as a local address. The kernel declares it, and lends it to its functions.
    pub fn frame(&mut self) -> String {
        if self.is_kernel {
            return if self.caller.is_inside { self.emitter.value(64, "mov.u64", FRAME) } else { FRAME.to_owned() };
        }
        let address = self.context(32, 12);
        self.emitter.value(64, "cvt.u64.u32", &address)
    }

    fn park(&mut self, live: &Live, parking: &mut Parking) {
        let frame = self.frame();
        for &register in live.iter().filter(|register| parking.saved.insert(**register)) {
            for (bits, part) in self.parts(register) {
                let next = self.parking_at() + 8 * parking.places.len();
                let at = *parking.places.entry(part.clone()).or_insert(next);
                let part = if bits == 1 { self.emitter.value(32, "selp.b32", &format!("1, 0, {part}")) } else { part };
                emit!(self.emitter, "st.local.b{} [{frame}+{at}], {part};", if bits == 1 { 32 } else { bits });
            }
        }
        parking.absent = live.iter().copied().collect();
    }

    fn fetch(&mut self, registers: &[Register], parking: &mut Parking) {
        for &register in registers.iter().filter(|register| parking.absent.remove(register)) {
            for (bits, part) in self.parts(register) {
                let place = format!("[{}+{}]", self.frame(), parking.places[&part]);
                if bits == 1 {
                    let word = self.emitter.value(32, "ld.local.b32", &place);
                    emit!(self.emitter, "setp.ne.u32 {part}, {word}, 0;");
                } else {
                    emit!(self.emitter, "ld.local.b{bits} {part}, {place};");
                }
            }
        }
    }

    fn judged(&mut self, index: usize, instruction: &Instruction, live: &Live, parking: &mut Parking) -> Result<()> {
        self.each_pass(|pass, writer| pass.settle(writer))?;
        let mut verdicts = Vec::new();
        for access in self.tested(index) {
            self.fetch(&instruction.inputs(), parking);
            self.ask(index, instruction, &access)?;
            self.park(live, parking);
            verdicts.push(self.judge());
        }
        self.fetch(&reads(instruction), parking);
        let allowed = self.all_allowed(&verdicts);
        self.if_allowed(index, instruction, allowed)
    }
}

/// A guarded instruction may leave its results as they were.
fn reads(instruction: &Instruction) -> Vec<Register> {
    let kept = if instruction.guard.is_some() { instruction.results() } else { Vec::new() };
    [instruction.inputs(), kept].concat()
}
