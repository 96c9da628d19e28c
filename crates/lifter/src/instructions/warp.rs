//! What threads do together.
//!
//! The machine's shuffles and votes work on whichever lanes are there, and the compiler has seen to it that those are the
//! right ones. The lifted code is compiled anew, with checks that can part a warp. So each gets its mask back.

use crate::Result;
use crate::attributes::Note;
use crate::graph::{Effect, Form, Node, Op, Type, Value};
use crate::machine::{ACTIVE, BARRIER_COUNT, BARRIER_VOTE, Machine, TOGETHER};
use crate::syntax::{Instruction, Kind, Operand};
use std::ops::Range;

impl<'a> Machine<'a> {
    fn note(&self) -> Option<Note> {
        Some(match *self.kernel.notes.get(&self.at)? {
            Note::GroupWithoutMask if self.follows_active_lanes() => Note::ActiveLanes,
            Note::GroupWithoutMask => Note::Group(None),
            note => note,
        })
    }

    /// The instructions of this one's basic block.
    fn block(&self) -> Range<usize> {
        let block = self.flow.blocks.iter().find(|block| block.instructions.contains(&self.at));
        block.map_or(self.at..self.at, |block| block.instructions.clone())
    }

    /// Whether its block has just asked which lanes are active. The compiler then needs no `WARPSYNC` for that mask.
    fn follows_active_lanes(&self) -> bool {
        let asks = |at: usize| {
            let Instruction { opcode, operands, .. } = &self.instructions[at];
            *opcode == "VOTE.ANY"
                && operands.last().and_then(Operand::truth) == Some(true)
                && !self.kernel.notes.contains_key(&at)
        };
        (self.block().start..self.at).rev().take_while(|at| self.instructions[*at].name() != "WARPSYNC").any(asks)
    }

    fn gather(&self, mask: Value) {
        self.set_slot(TOGETHER, mask);
        self.asked_lanes.set(None);
    }

    /// These bring a warp together again. No result depends on that, once the operations have their masks.
    pub(super) fn convergence(&self, operands: &[Operand<'a>]) -> Result<()> {
        let is_barrier = |operand: &Operand| matches!(operand.kind, Kind::Name(name) if name.starts_with('B'));
        self.take_any(&["RECONVERGENT", "RELIABLE"]);
        match (self.general_name(), operands) {
            ("BSYNC", [_]) => self.gather(self.word(u32::MAX)),
            // A function keeps its caller's barrier in a register.
            ("BMOV", [to, from]) if self.take("32") && (is_barrier(to) || is_barrier(from)) => {
                self.take("CLEAR");
                if !is_barrier(to) {
                    self.set(to, self.undefined(Type::B32))?;
                }
            }
            ("BSSY" | "BREAK" | "ENDCOLLECTIVE", _) => {}
            _ => return self.unknown(),
        }
        Ok(())
    }

    /// Whether the lanes have one mask, which matters only to the choice of the bare operation.
    pub fn uniformity(&self) -> Value {
        self.unprintable(Type::Predicate, "a test of whether a value is the same throughout a warp")
    }

    /// The mask of one of the source's operations.
    fn group(&self, register: Option<u8>) -> Value {
        self.slot(register.map_or(TOGETHER, usize::from))
    }

    pub(super) fn warp_sync(&self, operands: &[Operand<'a>]) -> Result<()> {
        let mask = match (self.general_name(), operands, self.note()) {
            // It is left where the source had `__syncwarp` in a warp that is together anyway.
            ("NOP", [], Some(Note::Group(register))) if self.unclaimed_sync.get().is_none() => self.group(register),
            ("NOP", [], note) => {
                self.unclaimed_sync.set(self.unclaimed_sync.get().filter(|_| note.is_none()));
                return Ok(());
            }
            (_, [], _) if self.take("ALL") => self.word(u32::MAX),
            (_, [_], _) if self.instruction().has("COLLECTIVE") && self.take("ALL") && self.take("COLLECTIVE") => {
                self.word(u32::MAX)
            }
            (_, [mask, _], _) if self.take("COLLECTIVE") => self.integer(mask)?,
            (_, [mask], _) => {
                // Groups with different masks then go on one at a time, as they do with any mask in PTX.
                self.take("EXCLUSIVE");
                self.integer(mask)?
            }
            _ => return self.unknown(),
        };
        self.masks.borrow_mut().push(mask);
        self.text("bar.warp.sync ?0", &[mask], &[]);
        self.unclaimed_sync.set(self.last_effect.get().filter(|_| self.note().is_none()));
        self.gather(mask);
        Ok(())
    }

    /// The mask of the `WARPSYNC` that is there for this instruction, which takes its place.
    fn claim_sync(&self) -> Option<Value> {
        let sync = self.unclaimed_sync.take()?;
        let node = self.node(sync);
        let effect = node.effect()?;
        if effect.guard == self.guard {
            self.replace(
                sync,
                Node { op: Op::Effect(Effect { is_needed: false, ..effect.clone() }.into()), ..(*node).clone() },
            );
        }
        effect.guard.is_none_or(|guard| Some(guard) == self.guard).then_some(node.arguments[0])
    }

    /// The machine's lanes do not part within a block, so it asks only once. A check may come between two questions.
    fn active_lanes(&self) -> Value {
        if let Some(lanes) = self.known_lanes() {
            return lanes;
        }
        let form = |text: &str| Form::Text(text.into(), vec![Type::B32]);
        let lanes = match self.is_warp_whole() {
            true => self.effect(
                form("vote.sync.ballot.b32 #0, $0, ?1"),
                &[self.truth(true), self.word(u32::MAX)],
                false,
                None,
            ),
            false => self.effect(form("activemask.b32 #0"), &[], false, None),
        };
        let lanes = self.result(lanes, 0, Type::B32);
        self.set_slot(ACTIVE, lanes);
        self.asked_lanes.set(Some((self.guard, lanes)));
        lanes
    }

    /// Whether a barrier in its block shows that all the lanes which have not exited are here. The compiler relies on that
    /// across the barrier, and the lifted code would not have them together unasked.
    fn is_warp_whole(&self) -> bool {
        let gathers = |it: &&Instruction| matches!(it.name(), "BAR" | "WARPSYNC" | "ENDCOLLECTIVE");
        let is_barrier = |it: &Instruction| it.name() == "BAR" && it.guard.is_none();
        let before = self.instructions[self.block().start..self.at].iter().rfind(gathers);
        let mut later = self.instructions[self.at..self.block().end].iter();
        let after = later.find(|it| gathers(it) || it.name() == "BSYNC");
        let is_collective = self.instructions[self.block()].iter().any(|it| it.opcode.contains("COLLECTIVE"));
        self.guard.is_none()
            && !is_collective
            && !self.kernel.function_at(self.at).starts_with("__cuda_sm")
            && before.into_iter().chain(after).any(is_barrier)
    }

    fn known_lanes(&self) -> Option<Value> {
        self.asked_lanes.get().filter(|(guard, _)| *guard == self.guard).map(|(_, lanes)| lanes)
    }

    /// For what the compiler has made by itself, such as one atomic for a whole warp. The parts of that come in any
    /// order, and must agree on their lanes. One that has no vote in its own block belongs to an earlier one.
    fn compilers_mask(&self) -> Value {
        let is_vote = |at: usize| {
            self.instructions[at].opcode.starts_with("VOTE") && self.kernel.notes.get(&at) == Some(&Note::ActiveLanes)
        };
        let is_first = self.general_name() != "SHFL" && (self.at..self.block().end).any(is_vote);
        // A vote that only some ways here have passed is another operation's.
        let has_voted = !is_first && !matches!(self.node(self.slot(ACTIVE)).op, Op::Undefined | Op::Phi);
        if has_voted && self.known_lanes().is_none() { self.slot(ACTIVE) } else { self.active_lanes() }
    }

    /// Absent for a vote among whichever lanes are active.
    fn mask(&self, is_vote: bool) -> Result<Option<Value>> {
        let is_in_helper = self.kernel.function_at(self.at).starts_with("__cuda_sm");
        Ok(match self.note() {
            Some(Note::ActiveLanes) => Some(self.compilers_mask()),
            Some(Note::Group(register)) => Some(self.claim_sync().unwrap_or_else(|| self.group(register))),
            // An election has no note, and follows a `WARPSYNC` unless the warp is together anyway.
            None if is_in_helper || self.general_name() == "ELECT" => {
                Some(self.claim_sync().unwrap_or_else(|| self.group(None)))
            }
            None if is_vote => None,
            _ => refuse!("`{}` for lanes that it does not name", self.instruction().opcode),
        })
    }

    pub(super) fn warp_operation(&self, operands: &[Operand<'a>]) -> Result<()> {
        let name = self.general_name();
        if let ("REDUX", [result, _], None, true) = (name, operands, self.note(), self.unclaimed_sync.get().is_none()) {
            // It joins the lanes' masks, for that same choice.
            self.require(self.take("OR"))?;
            return self.set(result, self.unprintable(Type::B32, "`REDUX.OR` for lanes that it does not name"));
        }
        let given = self.mask(name.starts_with("VOTE"))?;
        let mask = given.unwrap_or_else(|| self.active_lanes());
        self.masks.borrow_mut().push(mask);
        let lower =
            |choices: &[&str]| self.take_any(choices).map(str::to_lowercase).ok_or_else(|| self.not_understood());
        match (name, operands) {
            ("SHFL", [is_inside, result, value, lane, limits]) => {
                let both = if is_inside.truth().is_some() { "#0" } else { "#0|#1" };
                let text = format!("shfl.sync.{}.b32 {both}, $0, ?1, ?2, ?3", lower(&["IDX", "UP", "DOWN", "BFLY"])?);
                let arguments = [self.bits(value)?, self.bits(lane)?, self.bits(limits)?, mask];
                let results = self.text(text, &arguments, &[Type::B32, Type::Predicate]);
                self.set(result, results[0]).and_then(|()| self.set(is_inside, results[1]))
            }
            ("VOTE" | "VOTEU", [ballot @ .., verdict, source]) if ballot.len() < 2 => {
                let Some(how) = self.choose(&[("ANY", "any"), ("ALL", "all"), ("EQ", "uni")]) else {
                    return self.unknown();
                };
                let arguments = [self.predicate(source)?, mask];
                for ballot in ballot.iter().filter(|ballot| !ballot.is_zero()) {
                    let vote = || self.text("vote.sync.ballot.b32 #0, $0, ?1", &arguments, &[Type::B32])[0];
                    let is_of_active = given.is_none() || self.note() == Some(Note::ActiveLanes);
                    self.set(ballot, if is_of_active && source.truth() == Some(true) { mask } else { vote() })?;
                }
                if verdict.truth().is_none() {
                    let text = format!("vote.sync.{how}.pred #0, $0, ?1");
                    self.set(verdict, self.text(text, &arguments, &[Type::Predicate])[0])?;
                }
                Ok(())
            }
            ("ELECT", [is_elected, lane, all]) if all.truth() == Some(true) => {
                let results = self.text("elect.sync #0|#1, ?0", &[mask], &[Type::B32, Type::Predicate]);
                self.set(lane, results[0]).and_then(|()| self.set(is_elected, results[1]))
            }
            ("MATCH", [all_agree @ .., result, value]) if all_agree.len() < 2 => {
                let value = self.sized(value, self.take("U64"))?;
                let both = if all_agree.is_empty() { "#0" } else { "#0|#1" };
                let text = format!("match.{}.sync.b{} {both}, $0, ?1", lower(&["ANY", "ALL"])?, self.ty(value).bits());
                let results = self.text(text, &[value, mask], &[Type::B32, Type::Predicate]);
                all_agree
                    .iter()
                    .try_for_each(|flag| self.set(flag, results[1]))
                    .and_then(|()| self.set(result, results[0]))
            }
            ("REDUX" | "CREDUX", [result, value]) => {
                let sign = if self.take("S32") { "s32" } else { "u32" };
                let how = match self.choose(&[("SUM", "add"), ("MIN", "min"), ("MAX", "max")]) {
                    Some(how) => format!("{how}.{sign}"),
                    None => format!("{}.b32", self.choose(&[("OR", "or"), ("XOR", "xor")]).unwrap_or("and")),
                };
                // The compiler's own may be only for its choice of the bare operation, and is then left out.
                let (form, is_needed) = (
                    Form::Text(format!("redux.sync.{how} #0, $0, ?1"), vec![Type::B32]),
                    self.note() != Some(Note::ActiveLanes),
                );
                // The assembler takes a mask from `activemask` to be the same in all the lanes that come here together, and
                // would give each of two groups the sum of both. With the lane's own bit added it cannot tell.
                let own_bit = || self.name(Type::B32, "%lanemask_eq");
                let mask = if is_needed { mask } else { self.or(mask, own_bit()) };
                let reduction = self.effect(form, &[self.bits(value)?, mask], is_needed, None);
                self.set(result, self.result(reduction, 0, Type::B32))
            }
            _ => self.unknown(),
        }
    }

    pub(super) fn barrier(&self, operands: &[Operand<'a>]) -> Result<()> {
        if self.general_name() == "B2R" {
            let ([count, vote @ ..], true) = (operands, self.take("RESULT")) else { return self.unknown() };
            vote.iter().try_for_each(|vote| self.set(vote, self.slot(BARRIER_VOTE)))?;
            return self.set(count, self.slot(BARRIER_COUNT));
        }
        self.take("DEFER_BLOCKING");
        self.claim_sync();
        self.gather(self.word(u32::MAX));
        // The compiler notes those to which a warp's lanes may come by different ways.
        let is_aligned = self.note().is_none() && !self.kernel.function_at(self.at).starts_with("__cuda_sm");
        let opcode = if is_aligned { "bar" } else { "barrier" };
        let (numbers, votes) = operands.split_at(operands.iter().take_while(|it| !it.is_predicate()).count());
        let mut arguments = numbers.iter().map(|number| self.bits(number)).collect::<Result<Vec<_>>>()?;
        let place = match numbers {
            [_] => "?0",
            // One register can hold both the barrier's number and the count.
            [number, count] if number == count && number.integer().is_none() => {
                arguments = vec![self.field(arguments[0], 0, 4, false), self.field(arguments[0], 4, 12, false)];
                "?0, ?1"
            }
            [_, _] => "?0, ?1",
            _ => return self.unknown(),
        };
        // A count of zero stands for the whole block.
        let place = if arguments.pop_if(|count| place != "?0" && self.known(*count) == Some(0)).is_some() {
            "?0"
        } else {
            place
        };
        match (self.take_any(&["SYNC", "ARV", "RED"]), votes) {
            (Some("SYNC"), []) => _ = self.text(format!("{opcode}.sync {place}"), &arguments, &[]),
            (Some("ARV"), []) => _ = self.text(format!("{opcode}.arrive {place}"), &arguments, &[]),
            (Some("RED"), [vote]) => {
                let ways = [
                    ("POPC", ("popc.u32", BARRIER_COUNT)),
                    ("AND", ("and.pred", BARRIER_VOTE)),
                    ("OR", ("or.pred", BARRIER_VOTE)),
                ];
                let Some((how, slot)) = self.choose(&ways) else { return self.unknown() };
                let text = format!("{opcode}.red.{how} #0, {place}, ${}", arguments.len());
                arguments.push(self.predicate(vote)?);
                self.set_slot(slot, self.text(text, &arguments, &[crate::machine::type_of(slot)])[0]);
            }
            _ => return self.unknown(),
        }
        Ok(())
    }

    pub(super) fn scheduling(&self, operands: &[Operand<'a>]) -> Result<()> {
        match (self.general_name(), operands) {
            ("NANOSLEEP", [time]) => {
                // How long a thread sleeps is only a wish.
                self.take("WARP");
                self.text("nanosleep.u32 ?0", &[self.bits(time)?], &[])
            }
            ("ACQBULK", []) => self.text("griddepcontrol.wait", &[], &[]),
            ("PREEXIT", []) => self.text("griddepcontrol.launch_dependents", &[], &[]),
            _ => return self.unknown(),
        };
        Ok(())
    }
}
