//! Which atomic would do the work of a read and a store of one word.

use super::{Function, Reach, Touch};
use crate::ir::code::{Instruction, Operand, Register};
use culprit_check_abi::{Operation, Update};

/// Of predicates that are made of others.
const DEEPEST: usize = 6;

impl Function<'_> {
    /// Nothing if the store does not hang on the read, or hangs on other elements of its array too. The steps of a scan or
    /// a sort do, and it is a barrier that they need.
    pub(super) fn update(&self, read: &Touch, reach: &Reach, store: &Touch) -> Option<Update> {
        let (test, value) = (self.test_of(reach, store.step), *store.operands.last()?);
        let guard = test.and_then(|step| self.body.steps[step].action.instruction()?.guard);
        let sources = self.values.made_of([store.inputs(), Vec::from_iter(guard.map(|it| it.predicate))].concat());
        let setters = || sources.iter().flat_map(|it| self.values.setters(*it));
        let mut loads =
            setters().filter_map(|(step, _)| self.touches.get(&step)).filter(|it| it.operation == Operation::Read);
        let is_step =
            loads.any(|it| it.array == read.array && it.word != read.word) && !self.is_one_for_block(read.address);
        if is_step || (test.is_none() && !reach.feeds(store)) {
            return None;
        }
        let tested = test.zip(guard).and_then(|(test, guard)| {
            let holds = self.needs_guard(test, store.step)? != guard.negated;
            self.comparison(reach, guard.predicate, holds, value, 0)
        });
        Some(match (reach.feeds(store).then(|| self.arithmetic(reach, value)), test) {
            (Some(Update::Add), Some(_)) => Update::TestedAdd,
            (Some(computed), _) => computed,
            (None, _) => tested.unwrap_or(Update::Other),
        })
    }

    /// Whether `step` is run when the guard of `test` holds, or else when it fails. Nothing if it may be run either way.
    fn needs_guard(&self, test: usize, step: usize) -> Option<bool> {
        let block = self.blocks.of(test);
        let leads_there = |way: &usize| self.branches.along(block, &[*way]).contains(&self.blocks.of(step));
        match self.blocks.successors(block) {
            _ if test == step => Some(true),
            [taken, next] => (leads_there(taken) != leads_there(next)).then(|| leads_there(taken)),
            // The branch ends the thread.
            _ => Some(false),
        }
    }

    /// What it comes to if `new` replaces the old value whenever a predicate is as `holds` says.
    fn comparison(
        &self,
        reach: &Reach,
        predicate: Register,
        holds: bool,
        new: &Operand,
        depth: usize,
    ) -> Option<Update> {
        let setter = self.values.only_setter(predicate).filter(|_| depth < DEEPEST)?;
        let deeper = |holds| {
            let input = setter.inputs().into_iter().find(|it| reach.values.contains(it))?;
            self.comparison(reach, input, holds, new, depth + 1)
        };
        match (setter.name(), &setter.operands[1..]) {
            ("not", _) => deeper(!holds),
            ("mov" | "and" | "or", _) => deeper(holds),
            ("setp", _) if setter.has_any(&["eq", "ne", "equ", "neu"]) => Some(Update::Claim),
            ("setp", [left, right, ..]) => {
                let (is_old_first, is_float) = (reach.has(left), setter.has_float_type());
                let is_less = setter.has_any(&["lt", "le", "ltu", "leu", "lo", "ls"]) == holds;
                let extreme =
                    if is_less == is_old_first { Update::Maximum { is_float } } else { Update::Minimum { is_float } };
                self.values.are_same(if is_old_first { right } else { left }, new).then_some(extreme)
            }
            _ => None,
        }
    }

    /// What all the instructions from the old value to the new one come to.
    fn arithmetic(&self, reach: &Reach, value: &Operand) -> Update {
        let between = self.values.made_of(value.registers());
        let setters = between.intersection(&reach.values).flat_map(|it| self.values.setters(*it));
        let one = |it: &Instruction| match (it.name(), &it.operands[1..]) {
            ("ld" | "mov" | "cvt" | "setp", _) => None,
            ("selp", [first, second, predicate]) if reach.has(first) != reach.has(second) => {
                let (holds, new) = if reach.has(second) { (true, first) } else { (false, second) };
                Some(
                    predicate
                        .register()
                        .and_then(|it| self.comparison(reach, it, holds, new, 0))
                        .unwrap_or(Update::Other),
                )
            }
            (_, operands) if operands.iter().filter(|it| reach.has(it)).count() != 1 => Some(Update::Other),
            ("add", _) => Some(Update::Add),
            ("sub", [old, _]) | ("fma" | "mad", [_, _, old]) if reach.has(old) => Some(Update::Add),
            ("min", _) => Some(Update::Minimum { is_float: it.has_float_type() }),
            ("max", _) => Some(Update::Maximum { is_float: it.has_float_type() }),
            ("and", _) => Some(Update::And),
            ("or", _) => Some(Update::Or),
            ("xor", _) => Some(Update::Xor),
            _ => Some(Update::Other),
        };
        let all = setters.filter_map(|(_, action)| action.instruction().map_or(Some(Update::Other), one));
        all.reduce(|one, other| if one == other { one } else { Update::Other }).unwrap_or(Update::Other)
    }
}
