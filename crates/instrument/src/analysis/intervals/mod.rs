//! Finds how far into a shared or local array each access can reach, which often proves that it needs no test.
//!
//! Each integer register has an interval, which the branches on the way narrow. Most addresses are made from the thread's
//! index ahead of the branch that tests it, so a register that depends on nothing else is worked out again from its
//! narrowed operands.

mod value;

use super::live::Liveness;
use super::slice::comparison;
use super::trace::Trace;
use crate::ir::code::{Body, Instruction, Name, Operand, Register};
use std::collections::{BTreeMap, BTreeSet, HashMap};
pub use value::Interval;
use value::Type;

/// How often a block's intervals may grow to a constant of the function's, before they are given up.
const MOST_WIDENINGS: u32 = 12;
/// How many times over the function's steps may be gone through.
const MOST_ROUNDS: usize = 40;
const DEEPEST: u32 = 6;
const MOST_NARROWED: usize = 64;

/// The least and the most threads of a block along each axis.
pub type BlockSizes = [[u32; 2]; 3];

/// What is known at one place. A register that is absent may hold anything, unless it is steady.
type State = BTreeMap<Register, Interval>;

struct Analysis<'a> {
    body: &'a Body,
    trace: &'a Trace,
    liveness: &'a Liveness<'a>,
    block: BlockSizes,
    /// For each register that has only one value in a thread: its instruction, and its interval anywhere.
    steady: HashMap<Register, (&'a Instruction, Option<Interval>)>,
    /// The constants that the function compares with, and their neighbours.
    limits: BTreeSet<i128>,
}

/// The intervals of the registers that are addresses, by step.
pub fn of_addresses(
    body: &Body,
    trace: &Trace,
    liveness: &Liveness,
    block: BlockSizes,
) -> HashMap<(usize, Register), Interval> {
    let mut analysis = Analysis { body, trace, liveness, block, steady: HashMap::new(), limits: [0].into() };
    analysis.survey();
    let mut found = HashMap::new();
    for (block, mut state) in analysis.settle().into_iter().enumerate().filter_map(|(block, it)| Some((block, it?))) {
        for index in liveness.blocks.steps(block) {
            let accesses = body.steps[index].action.instruction().map(|it| body.accesses(it)).unwrap_or_default();
            for base in
                accesses.iter().filter_map(|it| if let Some(Name::Register(it)) = it.base { Some(it) } else { None })
            {
                found.extend(
                    analysis.held(&state, base, 0).filter(|it| it.root.is_some()).map(|it| ((index, base), it)),
                );
            }
            analysis.step(&mut state, index);
        }
    }
    found
}

impl Analysis<'_> {
    fn survey(&mut self) {
        for (_, instruction) in self.body.instructions() {
            for operand in instruction.operands.iter().filter(|_| instruction.name() == "setp") {
                let number = self.operand(&State::new(), operand, 0).filter(|it| it.low == it.high);
                self.limits.extend(number.into_iter().flat_map(|it| it.low - 1..=it.low + 1));
            }
            let Some(result) = instruction.operands.first().and_then(Operand::register) else { continue };
            let is_steady = |name: &Name| match name {
                Name::Register(input) => self.steady.contains_key(input),
                Name::Special(name) => self.special(name).is_some(),
                _ => matches!(name, Name::Local(_) | Name::Symbol(_)),
            };
            let is_own = self.trace.only_setter(self.body, result).is_some_and(|it| std::ptr::eq(it, instruction));
            if is_own
                && instruction.guard.is_none()
                && instruction.is_pure()
                && self.body.registers[result.0].local.is_none()
                && instruction.operands[1..].iter().flat_map(Operand::names).all(is_steady)
            {
                self.steady.insert(result, (instruction, self.result(&State::new(), instruction, result, 0)));
            }
        }
    }

    fn special(&self, name: &str) -> Option<Interval> {
        let (name, axis) = name.split_once('.').unwrap_or((name, "x"));
        let [least, most] = self.block["xyz".find(axis)?].map(i128::from);
        match name {
            "%tid" => Some(Interval::new(0, most - 1)),
            "%ntid" => Some(Interval::new(least, most)),
            "%laneid" => Some(Interval::new(0, 31)),
            "WARP_SZ" => Some(Interval::of(32)),
            _ => None,
        }
    }

    fn operand(&self, state: &State, operand: &Operand, depth: u32) -> Option<Interval> {
        match operand {
            Operand::Integer(number) => Some(Interval::of((*number).into())),
            Operand::Name(Name::Register(register), 0) => self.held(state, *register, depth),
            Operand::Name(Name::Special(name), 0) => self.special(name),
            Operand::Name(root @ (Name::Local(_) | Name::Symbol(_)), offset) => {
                Some(Interval { root: Some(root.clone()), ..Interval::of((*offset).into()) })
            }
            _ => None,
        }
    }

    fn held(&self, state: &State, register: Register, depth: u32) -> Option<Interval> {
        let Some((setter, anywhere)) = self.steady.get(&register) else { return state.get(&register).cloned() };
        let is_worth_it = depth < DEEPEST && !state.is_empty() && anywhere.as_ref().is_none_or(|it| it.low < it.high);
        let again = is_worth_it.then(|| self.result(state, setter, register, depth + 1)).flatten();
        [state.get(&register).cloned(), again, anywhere.clone()]
            .into_iter()
            .flatten()
            .reduce(|all, next| all.and(&next))
    }

    fn result(&self, state: &State, instruction: &Instruction, result: Register, depth: u32) -> Option<Interval> {
        (instruction.operands.first()?.register() == Some(result)).then_some(())?;
        let held = Vec::from_iter(instruction.operands[1..].iter().map(|it| (it, self.operand(state, it, depth))));
        let held = |operand: &Operand| held.iter().find(|(it, _)| std::ptr::eq(*it, operand))?.1.clone();
        value::result(instruction, held)?.fit(8 * self.body.bytes(result))
    }

    fn step(&self, state: &mut State, index: usize) {
        let action = &self.body.steps[index].action;
        for result in action.results().into_iter().filter(|it| !self.steady.contains_key(it)) {
            let new = action.instruction().and_then(|instruction| {
                let new = self.result(state, instruction, result, 0)?;
                if instruction.guard.is_some() { new.or(state.get(&result)?) } else { Some(new) }
            });
            match new {
                Some(new) => state.insert(result, new),
                None => state.remove(&result),
            };
        }
    }

    /// Narrows a state by the value of a predicate at the branch that is the step `branch`.
    fn assume(&self, state: &mut State, predicate: Register, holds: bool, branch: usize, depth: u32) -> Option<()> {
        let setter = self.trace.only_setter(self.body, predicate).filter(|it| it.guard.is_none() && depth < DEEPEST)?;
        let (at, blocks) = (self.trace.setters[predicate.0][0], &self.liveness.blocks);
        let is_unchanged = |input: &Register| {
            let is_near = at < branch && blocks.of(at) == blocks.of(branch);
            self.steady.contains_key(input)
                || (is_near && !self.trace.setters[input.0].iter().any(|it| (at..branch).contains(it)))
        };
        (setter.operands[0].register() == Some(predicate) && setter.inputs().iter().all(is_unchanged)).then_some(())?;
        match (setter.name(), &setter.operands[1..], holds) {
            ("not", [a], _) => self.assume(state, a.register()?, !holds, branch, depth + 1)?,
            ("and", both @ [_, _], true) | ("or", both @ [_, _], false) => {
                let plain = both.iter().filter(|it| matches!(it, Operand::Name(..))).filter_map(Operand::register);
                plain.for_each(|it| _ = self.assume(state, it, holds, branch, depth + 1));
            }
            ("setp", [a, b], _) => {
                let answers = comparison(setter.modifiers().next()?)?.map(|answer| answer == holds);
                let of = Type::all_of(setter).next()?;
                let [first, second] = [a, b].map(|it| self.operand(state, it, 0));
                [&first, &second].iter().all(|it| it.as_ref().is_none_or(|it| it.root.is_none())).then_some(())?;
                let (first, second, [less, equal, greater]) = (of.read(first), of.read(second), answers);
                let sides = [
                    (a, value::compared(answers, &first, &second)),
                    (b, value::compared([greater, equal, less], &second, &first)),
                ];
                for (register, left) in sides.into_iter().filter_map(|(it, left)| Some((it.register()?, left))) {
                    state.extend(left.fit(8 * self.body.bytes(register)).map(|left| (register, left)));
                }
            }
            _ => {}
        }
        Some(())
    }

    /// `old`, grown to hold `new` too.
    fn join(&self, old: &State, new: &State, widenings: u32) -> State {
        let join = |(register, old): (&Register, &Interval)| {
            let mut both = old.or(new.get(register)?)?;
            if widenings > 0 && both != *old {
                (widenings <= MOST_WIDENINGS).then_some(())?;
                let least = i128::from(i32::MIN).min(both.low);
                both.low = if both.low < old.low {
                    *self.limits.range(least..=both.low).next_back().unwrap_or(&least)
                } else {
                    old.low
                };
                both.high = if both.high > old.high { *self.limits.range(both.high..).next()? } else { old.high };
            }
            Some((*register, both.fit(8 * self.body.bytes(*register))?))
        };
        old.iter().filter_map(join).collect()
    }

    /// The state at the start of each block that can be reached. There is none if that takes too long.
    fn settle(&self) -> Vec<Option<State>> {
        let blocks = &self.liveness.blocks;
        let (mut entering, mut widenings) = (vec![None; blocks.count()], vec![0; blocks.count()]);
        let Some(first) = entering.first_mut() else { return entering };
        *first = Some(State::new());
        let (mut pending, mut room) = (BTreeSet::from([0]), MOST_ROUNDS * self.body.steps.len());
        while let Some(block) = pending.pop_first() {
            let (mut state, steps) = (entering[block].clone().unwrap_or_default(), blocks.steps(block));
            let Some(left) = room.checked_sub(steps.len()) else { return Vec::new() };
            room = left;
            steps.clone().for_each(|index| self.step(&mut state, index));
            let branch = self.body.steps[steps.end - 1].action.instruction().filter(|it| it.name() != "brx");
            let (guard, successors) =
                (branch.filter(|it| it.leaves_block()).and_then(|it| it.guard), blocks.successors(block));
            for (number, &next) in successors.iter().enumerate() {
                let mut state = state.clone();
                // A jump's target comes first.
                let is_taken = number == 0 && branch.is_some_and(|it| it.name() == "bra");
                guard.map(|it| self.assume(&mut state, it.predicate, is_taken != it.negated, steps.end - 1, 0));
                let mut narrowed = 0..MOST_NARROWED;
                state.retain(|it, _| {
                    if self.steady.contains_key(it) {
                        narrowed.next().is_some()
                    } else {
                        self.liveness.entering(next).contains(it)
                    }
                });
                let is_loop = next <= block;
                let joined = entering[next]
                    .as_ref()
                    .map(|old| self.join(old, &state, if is_loop { widenings[next] + 1 } else { 0 }));
                let joined = joined.or(Some(state));
                if joined != entering[next] {
                    (entering[next], widenings[next]) = (joined, widenings[next] + u32::from(is_loop));
                    pending.insert(next);
                }
            }
        }
        entering
    }
}
