//! What the race and sync checks must know of a whole instrumented kernel before they print any of it.

use super::meeting::Barrier;
use super::race::purposes::Purposes;
use super::race::usage::Usages;
use super::race::{Copying, surroundings};
use crate::emit::Whole;
use crate::emit::function::Writer;
use crate::ir::code::{Body, Instruction};
use culprit_check_abi::{Check, Frame, Operation, Purpose, REPEATED, RaceUsage, SERIAL_WORD, Surroundings};
use std::collections::HashMap;
use std::rc::Rc;

pub struct Survey {
    /// For each function.
    pub usages: Vec<Usages>,
    purposes: Vec<Purposes>,
    surroundings: Vec<Vec<Surroundings>>,
    pub copying: Copying,
    /// Something other than a barrier of the whole block can pass accesses on to another warp.
    pub releases: bool,
    pub polls: bool,
    pub has_warp_meetings: bool,
    /// A bit for each barrier that is ever used with a count of threads.
    counted: u16,
    /// The places of the barriers of the whole block.
    pub barriers: Vec<BarrierPlace>,
}

/// The copies that unrolling makes of a line are one place. Without lines, each instruction is its own.
#[derive(PartialEq)]
pub enum BarrierPlace {
    Line(Rc<[Frame]>),
    Step(*const Body, usize),
}

impl BarrierPlace {
    pub fn of(body: &Body, index: usize) -> Self {
        let frames = &body.steps[index].frames;
        if frames.iter().any(|it| it.line.is_some()) { Self::Line(frames.clone()) } else { Self::Step(body, index) }
    }
}

fn bits(barrier: &Barrier) -> u16 {
    barrier.number.map_or(u16::MAX, |number| 1 << (number & 15))
}

impl Survey {
    fn of(&Whole { program, code, plans, .. }: &Whole) -> Self {
        let own = || code.bodies.iter().filter(|body| !body.is_trusted).flat_map(Body::instructions);
        let counted = code.instructions().filter_map(Instruction::barrier).filter(|barrier| barrier.threads.is_some());
        let counted = counted.fold(0, |all, barrier| all | bits(&barrier));
        let releases = counted != 0 || own().any(|(_, instruction)| instruction.releases());
        let purposes =
            plans.iter().enumerate().map(|(at, plan)| Purposes::of(program, code, at, &plan.trace, releases));
        let purposes = Vec::from_iter(purposes);
        let usages = Vec::from_iter(code.bodies.iter().zip(&purposes).map(|(body, it)| Usages::of(body, it, releases)));
        let own_usages = usages.iter().zip(&code.bodies).filter(|(_, body)| !body.is_trusted);
        let polls =
            own_usages.flat_map(|(usages, _)| usages.observations()).any(|usage| usage != RaceUsage::VolatileRead);
        let has_warp_meetings = code.instructions().any(|instruction| instruction.meeting_mask().is_some());
        let (copying, surroundings, barriers) = (Copying::of(code), Vec::new(), Vec::new());
        let mut survey =
            Self { usages, purposes, surroundings, copying, releases, polls, has_warp_meetings, counted, barriers };
        for (number, body) in code.bodies.iter().enumerate() {
            let mut numbers = HashMap::new();
            for (index, instruction) in body.instructions() {
                if instruction.barrier().is_some_and(|it| survey.is_whole(&it)) {
                    let (place, all) = (BarrierPlace::of(body, index), &mut survey.barriers);
                    let known = all.iter().position(|it| *it == place);
                    numbers.insert(index, known.unwrap_or(all.len()));
                    all.extend(known.is_none().then_some(place));
                }
            }
            survey.surroundings.push(surroundings::of(body, number == 0, |step| numbers.get(&step).copied()));
        }
        survey
    }

    /// Whether every thread of the block that is left waits at it.
    pub fn is_whole(&self, barrier: &Barrier) -> bool {
        bits(barrier) & self.counted == 0
    }
}

impl Writer<'_, '_> {
    pub(super) fn survey(&mut self) -> Rc<Survey> {
        let survey = self.whole.survey.clone().unwrap_or_else(|| Rc::new(Survey::of(self.whole)));
        self.whole.survey.insert(survey).clone()
    }

    /// What a finding of the race check needs to know of a site.
    pub fn race_facts(&mut self, index: usize, operation: Operation) -> (Option<Purpose>, Surroundings) {
        if !self.whole.options.checks.has(Check::Race) {
            return Default::default();
        }
        let (survey, number) = (self.survey(), self.whole.code.numbers[&self.body.symbol]);
        let is_copy =
            self.body.steps[index].action.instruction().is_some_and(|it| it.name() == "cp" && !it.has("bulk_group"));
        let copy = (is_copy && operation == Operation::Write).then_some(Purpose::Copy);
        (copy.or(survey.purposes[number].at(index)), survey.surroundings[number][index])
    }

    /// A register with the serial number of the launch's first thread, in the kernel.
    pub(super) fn first_serial(&mut self) -> String {
        let word = self.context(64, SERIAL_WORD * 8);
        self.emitter.value(64, "and.b64", &format!("{word}, {}", !REPEATED as i64))
    }

    /// A predicate that holds unless an equal launch has been watched, in the kernel.
    pub(super) fn is_new_launch(&mut self) -> String {
        let word = self.context(32, SERIAL_WORD * 8);
        let bit = self.emitter.value(32, "and.b32", &format!("{word}, {REPEATED}"));
        self.emitter.value(1, "setp.eq.u32", &format!("{bit}, 0"))
    }

    /// A register with the lanes that are here together.
    pub fn lanes_here(&mut self) -> String {
        if let Some(lanes) = &self.caller.lanes {
            return lanes.clone();
        }
        let here = self.emitter.narrow();
        emit!(self.emitter, "activemask.b32 {here};");
        here
    }

    /// A register with the local address of a pass's state.
    pub(super) fn state_address(&mut self, name: &'static str, bytes: usize) -> String {
        let (frame, at) = (self.frame(), self.thread_state(name, bytes));
        let frame = self.emitter.value(64, "mov.u64", &frame);
        self.emitter.offset(64, frame, at as i64)
    }
}
