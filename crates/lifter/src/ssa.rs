//! Runs each block on symbolic registers.
//!
//! A register is first taken to keep its value round a loop. Those that turn out not to get a phi, and all is run again.

use crate::Result;
use crate::code::Kernel;
use crate::flow::{Condition, Exit, Flow};
use crate::graph::{Graph, Node, Op, Place, Type, Value};
use crate::machine::{Machine, Needs, SLOTS, STACK_POINTER, TOGETHER, type_of};
use crate::syntax::Instruction;
use std::collections::HashSet;

/// Each run finds the changes of at least one more link in a chain of registers.
const MOST_RUNS: usize = 64;
/// How many of the branches that led to a block are remembered in it.
const MOST_HOLDING: usize = 4;

pub struct Body<'a> {
    pub graph: Graph,
    /// For each block that ends in a branch.
    pub conditions: Vec<Option<Value>>,
    pub needs: Needs<'a>,
}

pub fn build<'a>(kernel: &'a Kernel<'a>, instructions: &'a [Instruction<'a>], flow: &'a Flow) -> Result<Body<'a>> {
    let mut changing = HashSet::new();
    for _ in 0..MOST_RUNS {
        let known = changing.len();
        let body = run(kernel, instructions, flow, &mut changing)?;
        if changing.len() == known {
            return Ok(body);
        }
    }
    refuse!("loops that are too tangled to follow")
}

/// `changing` has the blocks and slots that need a phi for a loop's sake, and gains any more that do.
fn run<'a>(
    kernel: &'a Kernel<'a>,
    instructions: &'a [Instruction<'a>],
    flow: &'a Flow,
    changing: &mut HashSet<(usize, usize)>,
) -> Result<Body<'a>> {
    let (graph, slots, holding, modifiers, writes, last_effect, unclaimed_sync, asked_lanes, masks, needs) =
        Default::default();
    let (at, guard) = (0, None);
    let mut machine = Machine {
        graph,
        kernel,
        instructions,
        flow,
        slots,
        at,
        guard,
        holding,
        modifiers,
        writes,
        last_effect,
        unclaimed_sync,
        asked_lanes,
        masks,
        needs,
    };
    let (mut ends, mut conditions) = (Vec::<(Vec<Value>, Vec<Value>)>::new(), Vec::<Option<Value>>::new());
    let (mut phis, mut assumed) = (Vec::new(), Vec::new());
    for (number, block) in flow.blocks.iter().enumerate() {
        let place = |order, at| Place { block: number, order, instruction: block.caller.unwrap_or(at) };
        machine.here.set(place(0, block.instructions.start));
        let earlier = Vec::from_iter(block.predecessors.iter().filter_map(|from| ends.get(*from)).map(|end| &end.0));
        let is_loop = earlier.len() < block.predecessors.len();
        let mut enter = |slot: usize| match earlier.first().map(|first| first[slot]) {
            None if slot == TOGETHER => machine.word(u32::MAX),
            None => machine.undefined(type_of(slot)),
            Some(first)
                if earlier[1..].iter().all(|other| other[slot] == first)
                    && !(is_loop && changing.contains(&(number, slot))) =>
            {
                first
            }
            Some(_) => {
                let phi = machine.unique(Op::Phi, type_of(slot), &[]);
                phis.push((phi, number, slot));
                phi
            }
        };
        machine.slots = (0..SLOTS).map(&mut enter).collect();
        assumed.extend(is_loop.then(|| (number, machine.slots.clone())));
        machine.holding = ends.get(block.dominator).map(|end| end.1.clone()).unwrap_or_default();
        if let &[from] = &block.predecessors[..]
            && let (Exit::Branch(_, [taken, _]), Some(condition)) = (flow.blocks[from].exit, conditions[from])
        {
            machine.holding.insert(0, if taken == number { condition } else { machine.not(condition) });
            machine.holding.truncate(MOST_HOLDING);
        }
        machine.last_effect.set(None);
        machine.unclaimed_sync.set(None);
        machine.asked_lanes.set(None);
        for at in block.instructions.clone() {
            machine.here.set(place(at + 1, at));
            machine.step(at)?;
        }
        machine.here.set(place(block.instructions.end + 1, block.instructions.end));
        conditions.push(if let Exit::Branch(condition, _) = block.exit {
            Some(machine.decide(condition)?)
        } else {
            None
        });
        ends.push((std::mem::take(&mut machine.slots), std::mem::take(&mut machine.holding)));
    }
    for (number, slots) in assumed {
        let is_phi = |value: Value| machine.node(value).op == Op::Phi && machine.place(value).block == number;
        for end in flow.blocks[number].predecessors.iter().map(|from| &ends[*from].0) {
            let differing = (0..SLOTS).filter(|slot| end[*slot] != slots[*slot] && !is_phi(slots[*slot]));
            changing.extend(differing.map(|slot| (number, slot)));
        }
    }
    for (phi, number, slot) in phis {
        let arguments = flow.blocks[number].predecessors.iter().map(|from| ends[*from].0[slot]).collect();
        machine.replace(phi, Node { op: Op::Phi, ty: type_of(slot), arguments });
    }
    if may_be_unset(&machine.graph, machine.masks.take()) {
        refuse!("a warp operation whose mask may not have been set");
    }
    Ok(Body { graph: machine.graph, conditions, needs: machine.needs.into_inner() })
}

/// Whether any of these is undefined on some way through the code.
fn may_be_unset(graph: &Graph, mut pending: Vec<Value>) -> bool {
    let mut seen = HashSet::new();
    while let Some(value) = pending.pop() {
        let node = graph.node(value);
        match node.op {
            Op::Undefined => return true,
            Op::Phi | Op::Select if seen.insert(value) => pending.extend(node.inputs()),
            _ => {}
        }
    }
    false
}

impl Machine<'_> {
    fn begin(&mut self, at: usize) -> Result<()> {
        (self.at, self.guard) = (at, None);
        let guard = self.instruction().guard.as_ref().map(|guard| self.predicate(guard)).transpose()?;
        self.guard = guard.filter(|guard| self.known(*guard) != Some(1));
        Ok(())
    }

    fn step(&mut self, at: usize) -> Result<()> {
        self.begin(at)?;
        if self.guard.is_some_and(|guard| self.known(guard).is_some()) {
            return Ok(());
        }
        self.modifiers.replace(self.instruction().modifiers().collect());
        self.execute()?;
        self.require(self.modifiers.borrow().is_empty())?;
        for (slot, value) in self.writes.take() {
            self.slots[slot] = self.guard.map_or(value, |guard| self.select(guard, value, self.slots[slot]));
            if slot == STACK_POINTER {
                self.note_depth(value)?;
            }
        }
        Ok(())
    }

    fn note_depth(&self, pointer: Value) -> Result<()> {
        let (base, offset) = self.split(pointer);
        let (depth, mut needs) = (-Type::B32.signed(offset), self.needs.borrow_mut());
        if base != Some(self.stack_top()) || depth < 0 {
            refuse!("a stack frame whose size varies");
        }
        needs.stack_bytes = needs.stack_bytes.max((depth as u64).next_multiple_of(16));
        Ok(())
    }

    fn decide(&mut self, condition: Condition) -> Result<Value> {
        let (Condition::Runs(at) | Condition::Target(at, _)) = condition;
        self.begin(at)?;
        let operands = &self.instruction().operands;
        Ok(match condition {
            Condition::Runs(_) if self.instruction().has("DIV") && self.guard == Some(self.not(self.uniformity())) => {
                self.truth(true)
            }
            Condition::Runs(_) => {
                let own = operands.first().filter(|first| first.is_predicate()).map(|first| self.predicate(first));
                self.guard.into_iter().chain(own.transpose()?).fold(self.truth(true), |a, b| self.and(a, b))
            }
            Condition::Target(_, offset) => {
                self.compare("eq", false, self.bits(&operands[operands.len() - 2])?, self.word(offset))
            }
        })
    }
}
