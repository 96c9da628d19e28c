//! A straight-line run is a run of arithmetic and accesses with no branch or barrier in it. It is printed twice.
//!
//! The quick copy has as few branches as can be, because each one stops the compiler from issuing loads together. A
//! load is predicated on its own test. One whose address was loaded, and a store, wait for all the tests so far. Only
//! when a register is about to be lost, or at the end, does a thread that failed one branch away. It goes to the slow
//! path, at the start of the segment that failed, which is after the last store that it made. There each access is
//! judged on its own.

use super::function::Writer;
use super::groups::Group;
use crate::Result;
use crate::ir::code::{Action, Body, Instruction, Operand, Register};
use std::collections::{BTreeMap, HashSet};
use std::ops::Range;

/// Each segment holds a predicate until the branch, and a GPU has seven.
const MOST_SEGMENTS: usize = 3;

pub fn can_hold(body: &Body, action: &Action) -> bool {
    let Action::Instruction(instruction) = action else { return false };
    is_repeatable(instruction) || !body.accesses(instruction).is_empty()
}

fn is_repeatable(instruction: &Instruction) -> bool {
    match instruction.name() {
        "ld" | "ldu" => !instruction.has_any(&["volatile", "relaxed", "acquire", "mmio", "shared::cluster"]),
        _ => instruction.is_pure(),
    }
}

/// The tests that no branch has acted on yet.
#[derive(Default)]
struct Pending {
    /// Where each segment starts, and the predicate that says that it and those before it passed.
    segments: Vec<(usize, String)>,
    /// A store has ended the last segment.
    is_closed: bool,
    groups: HashSet<usize>,
    /// The registers whose values a restart needs.
    needed: HashSet<Register>,
    set_in_segment: HashSet<Register>,
    /// The registers whose values may rest on a load that did not happen.
    unsure: HashSet<Register>,
    /// Those of them that do rest on a load. They may hold anything, even an address that passes its test and faults.
    loaded: HashSet<Register>,
}

impl Pending {
    fn needs(&self, instruction: &Instruction) -> Vec<Register> {
        let mut inputs = instruction.inputs();
        // If its guard comes out otherwise the second time, the old value must still be there.
        if instruction.guard.is_some_and(|guard| self.unsure.contains(&guard.predicate)) {
            inputs.extend(instruction.results());
        }
        inputs.retain(|input| !self.set_in_segment.contains(input));
        inputs
    }

    fn would_lose(&self, instruction: &Instruction) -> bool {
        let own = self.needs(instruction);
        instruction.results().iter().any(|result| self.needed.contains(result) || own.contains(result))
    }

    fn rests_on_a_load(&self, instruction: &Instruction) -> bool {
        instruction.inputs().iter().any(|input| self.loaded.contains(input))
    }

    fn note(&mut self, instruction: &Instruction) {
        self.needed.extend(self.needs(instruction));
        self.unsure.extend(instruction.results());
        if !instruction.is_pure() || self.rests_on_a_load(instruction) {
            self.loaded.extend(instruction.results());
        }
        if instruction.guard.is_none() && !self.is_closed {
            self.set_in_segment.extend(instruction.results());
        }
    }
}

impl<'a> Writer<'_, 'a> {
    pub fn instructions(&self, steps: Range<usize>) -> impl Iterator<Item = (usize, &'a Instruction)> + use<'a> {
        let all = &self.body.steps;
        steps.filter_map(|index| Some((index, all[index].action.instruction()?)))
    }

    pub fn straight_run(&mut self, steps: Range<usize>) -> Result<()> {
        let (mut groups, members) = self.groups(steps.clone());
        let (mut pending, mut entries) = (Pending::default(), BTreeMap::new());
        for ((index, instruction), members) in self.instructions(steps.clone()).zip(members) {
            self.locate(index);
            let is_full = pending.is_closed && pending.segments.len() == MOST_SEGMENTS;
            if (is_full && !members.is_empty()) || pending.would_lose(instruction) {
                self.branch(&mut pending, &mut entries)?;
            }
            self.quickly(index, instruction, &members, &mut groups, &mut pending, &mut entries)?;
        }
        self.branch(&mut pending, &mut entries)?;
        self.each_pass(|pass, writer| pass.settle(writer))?;

        let Some(&first) = entries.keys().next() else { return Ok(()) };
        let end = self.emitter.label();
        emit!(self.emitter, "{end}:");
        self.aside(|this| {
            this.slow_path(first..steps.end, &entries)?;
            emit!(this.emitter, "bra {end};");
            Ok(())
        })
    }

    fn quickly(
        &mut self,
        index: usize,
        instruction: &Instruction,
        members: &[usize],
        groups: &mut [Group],
        pending: &mut Pending,
        entries: &mut BTreeMap<usize, String>,
    ) -> Result<()> {
        let is_near_load = is_repeatable(instruction) && members.iter().any(|group| groups[*group].is_near());
        let is_untested = |group: &usize| groups[*group].passed.is_none();
        let mut due: Vec<usize> = members.iter().copied().filter(is_untested).collect();
        // The slow path will not go back over what came before its segment.
        if !due.is_empty() && pending.segments.is_empty() {
            self.each_pass(|pass, writer| pass.settle(writer))?;
        }
        if is_near_load && !due.is_empty() {
            // One branch serves the rows that follow, too.
            let is_ready = |group: &usize| {
                groups[*group].is_near() && groups[*group].ready_at <= index && !members.contains(group)
            };
            due.extend((0..groups.len()).filter(is_untested).filter(is_ready));
        }
        for group in due {
            let passed = self.test(&groups[group])?;
            self.postpone(index, group, &passed, pending);
            groups[group].passed = Some(passed);
        }
        if (is_near_load && members.iter().any(|group| pending.groups.contains(group)))
            || self.waits_for_tests(instruction, is_repeatable(instruction))
            || pending.would_lose(instruction)
        {
            self.branch(pending, entries)?;
        }
        let Some((_, all_passed)) = pending.segments.last().cloned() else { return self.plain(index, instruction) };
        let is_access = !self.body.accesses(instruction).is_empty() || instruction.name() == "ld";
        let is_unsure =
            || instruction.operands.iter().flat_map(Operand::registers).any(|it| pending.unsure.contains(&it));
        let condition = match members {
            [_] if pending.rests_on_a_load(instruction) => Some(all_passed),
            [group] if is_repeatable(instruction) && pending.groups.contains(group) => groups[*group].passed.clone(),
            [_] if is_repeatable(instruction) => None,
            // An untested load may take its address from one that did not happen.
            _ if is_access && !is_unsure() => (!is_repeatable(instruction)).then_some(all_passed),
            _ => is_access.then_some(all_passed),
        };
        pending.note(instruction);
        if !is_repeatable(instruction) {
            pending.is_closed = true;
            pending.set_in_segment.clear();
        }
        let Some(condition) = condition else { return self.plain(index, instruction) };
        let guard = self.guard(instruction);
        self.passes_before(index, instruction, guard.as_deref())?;
        let text = self.instruction(instruction)?;
        let condition = self.emitter.and(condition, guard.as_deref());
        if guard.is_none() {
            // The slow path sets it if this does not.
            instruction.results().into_iter().for_each(|register| self.forget(register));
        }
        emit!(self.emitter, "@{condition} {text}");
        self.carry(index, instruction.guard)?;
        self.passes_after(index, instruction)
    }

    fn postpone(&mut self, index: usize, group: usize, passed: &str, pending: &mut Pending) {
        let all = match pending.segments.last() {
            Some((_, so_far)) => self.emitter.value(1, "and.pred", &format!("{so_far}, {passed}")),
            None => passed.to_owned(),
        };
        match pending.segments.last_mut() {
            Some((_, so_far)) if !pending.is_closed => *so_far = all,
            _ => pending.segments.push((index, all)),
        }
        pending.is_closed = false;
        pending.groups.insert(group);
    }

    /// Sends a thread that has failed a test to the slow path. `entries` has that copy's labels.
    fn branch(&mut self, pending: &mut Pending, entries: &mut BTreeMap<usize, String>) -> Result<()> {
        let segments = std::mem::take(pending).segments;
        let mut entry = |start: usize| entries.entry(start).or_insert_with(|| self.emitter.label()).clone();
        let exits: Vec<(String, String)> = segments.into_iter().map(|(start, passed)| (entry(start), passed)).collect();
        match &exits[..] {
            [] => {}
            [(entry, passed)] => emit!(self.emitter, "@!{passed} bra {entry};"),
            [earlier @ .., (last, all_passed)] => {
                let fork = self.emitter.label();
                emit!(self.emitter, "@!{all_passed} bra {fork};");
                self.aside(|this| {
                    emit!(this.emitter, "{fork}:");
                    earlier.iter().for_each(|(entry, passed)| emit!(this.emitter, "@!{passed} bra {entry};"));
                    emit!(this.emitter, "bra {last};");
                    Ok(())
                })?;
            }
        }
        Ok(())
    }
}
