//! What the race and sync checks must know of a whole instrumented kernel before they print any of it.

use super::meeting::Barrier;
use super::race::usage::Usages;
use crate::emit::function::Writer;
use crate::ir::code::{Body, Code, Instruction};
use culprit_check_abi::{Frame, REPEATED, RaceUsage, SERIAL_WORD};
use std::rc::Rc;

pub struct Survey {
    /// For each function.
    pub usages: Vec<Usages>,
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
    fn of(code: &Code) -> Self {
        let own = || code.bodies.iter().filter(|body| !body.is_trusted).flat_map(Body::instructions);
        let counted = code.instructions().filter_map(Instruction::barrier).filter(|barrier| barrier.threads.is_some());
        let counted = counted.fold(0, |all, barrier| all | bits(&barrier));
        let releases = counted != 0 || own().any(|(_, instruction)| instruction.releases());
        let usages: Vec<Usages> = code.bodies.iter().map(|body| Usages::of(body, releases)).collect();
        let own_usages = usages.iter().zip(&code.bodies).filter(|(_, body)| !body.is_trusted);
        let polls =
            own_usages.flat_map(|(usages, _)| usages.observations()).any(|usage| usage != RaceUsage::VolatileRead);
        let has_warp_meetings = code.instructions().any(|instruction| instruction.meeting_mask().is_some());
        let mut survey = Self { usages, releases, polls, has_warp_meetings, counted, barriers: Vec::new() };
        for body in &code.bodies {
            for (index, instruction) in body.instructions() {
                let place =
                    instruction.barrier().filter(|it| survey.is_whole(it)).map(|_| BarrierPlace::of(body, index));
                survey.barriers.extend(place.filter(|place| !survey.barriers.contains(place)));
            }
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
        let code = self.whole.code;
        self.whole.survey.get_or_insert_with(|| Rc::new(Survey::of(code))).clone()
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
