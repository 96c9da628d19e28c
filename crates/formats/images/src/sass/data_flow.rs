//! What each register holds before an instruction, on every path that leads to it.

use super::Code;
use super::effect::{Computation, Effect};
use super::flow_graph::{Flow, FlowGraph};
use super::instruction::{ALWAYS, INSTRUCTION_SIZE, Operand, REGISTER_COUNT, Register, Source, UNIFORM};
use super::value::Value;
use std::collections::{BTreeSet, HashMap};

/// Limits on time and memory, beyond which there is no answer. Each kept state takes 4 KiB.
const MAX_STEPS: usize = 4_000_000;
const MAX_STATES: usize = 16_384;
/// `R_CUDA_ABS32_LO_32` and `R_CUDA_ABS32_HI_32`.
const LOWER_ADDRESS: u32 = 0x38;
const UPPER_ADDRESS: u32 = 0x39;
/// The registers that a called function need not preserve. Its result is among them.
const SCRATCH: [std::ops::Range<Register>; 3] = [0..1, 3..16, UNIFORM..UNIFORM + 36];

#[derive(Clone)]
pub(super) struct State(Vec<Value>);

impl State {
    fn unknown() -> Self {
        Self(vec![Value::Unknown; REGISTER_COUNT.into()])
    }

    pub fn get(&self, operand: Operand) -> Value {
        match operand {
            Operand::Register(register) => self.0.get(usize::from(register)).copied().unwrap_or(Value::Unknown),
            Operand::Number(number) => Value::Number(number),
            Operand::Constant { bank, offset } => Value::Constant { bank: bank as u8, offset },
            Operand::Unknown => Value::Unknown,
        }
    }

    /// Returns whether anything changed.
    fn absorb(&mut self, other: &Self) -> bool {
        let mut changed = false;
        for (mine, &theirs) in self.0.iter_mut().zip(&other.0) {
            if *mine != theirs && *mine != Value::Unknown {
                let joined = mine.join(theirs);
                changed |= std::mem::replace(mine, joined) != joined;
            }
        }
        changed
    }

    /// One word of a result. `word` counts from the lowest.
    fn compute(&self, with: Computation, word: u32) -> Value {
        let read = |source: Source, upper: bool| {
            let value = self.get(if upper { source.operand.upper() } else { source.operand });
            if source.negated { value.negated() } else { value }
        };
        let carried = |carry: bool| if carry || word == 1 { Value::Offset } else { Value::Number(0) };
        match with {
            Computation::Copy(halves) => self.get(halves[word as usize % 2]),
            Computation::Select(a, b) => self.get(a).join(self.get(b)),
            Computation::LoadConstant { bank, offset, index } => match self.get(index) {
                Value::Number(index) => u32::try_from(offset + i64::from(index) + i64::from(word) * 4)
                    .map_or(Value::Unknown, |offset| Value::Constant { bank: bank as u8, offset }),
                _ => Value::Unknown,
            },
            Computation::Add { terms, carry } => {
                terms.into_iter().map(|term| read(term, word == 1)).fold(carried(carry), Value::plus)
            }
            Computation::MultiplyAdd { terms: [_, _, c], .. } if word == 1 => Value::Offset.plus(read(c, true)),
            Computation::MultiplyAdd { terms: [a, b, c], carry } => {
                read(a, false).times(read(b, false)).plus(read(c, false)).plus(carried(carry))
            }
            Computation::IndexPlus(source) => Value::Offset.plus(read(source, false)),
            Computation::Opaque => Value::Unknown,
        }
    }

    /// Runs one instruction. Unless it `certainly` runs, a register may also keep its old value.
    fn step(&mut self, code: &Code<'_, '_>, index: usize, certainly: bool) {
        let Some(instruction) = code.instructions.get(index) else { return };
        if matches!(instruction.flow(), Flow::CallOut | Flow::CallIndirect) {
            SCRATCH.into_iter().flatten().for_each(|register| self.0[usize::from(register)] = Value::Unknown);
        }
        let Effect { writes, with } = instruction.effect();
        let mut words = [Value::Unknown; 4];
        match code.relocations.get(&((index * INSTRUCTION_SIZE) as u64)) {
            None => {
                (0..).zip(&mut words).take(writes.len()).for_each(|(word, value)| *value = self.compute(with, word))
            }
            Some(relocation) => {
                let is_plain = matches!(with, Computation::Copy(_)) && relocation.addend.unwrap_or(0) == 0;
                if is_plain && matches!(relocation.kind, LOWER_ADDRESS | UPPER_ADDRESS) {
                    words[0] = Value::Symbol { index: relocation.symbol, upper: relocation.kind == UPPER_ADDRESS };
                }
            }
        }
        for (register, new) in writes.zip(words.into_iter().chain(std::iter::repeat(Value::Unknown))) {
            let old = &mut self.0[usize::from(register)];
            *old = if certainly || instruction.guard() == ALWAYS { new } else { old.join(new) };
        }
    }
}

/// Whether a node continues its predecessor's basic block.
fn continues_block(graph: &FlowGraph, node: usize) -> bool {
    let follows = |before| graph.predecessors[node] == [before] && graph.successors[before] == [node];
    node.checked_sub(1).is_some_and(follows) && !graph.entries.contains(&node)
}

/// `None` if the instruction cannot be reached, or the code is too tangled.
pub(super) fn state_before(code: &Code<'_, '_>, target: usize) -> Option<State> {
    let graph = code.graph()?;
    let start = (0..=target).rfind(|&node| !continues_block(graph, node))?;
    let mut state = block_states(code, graph, target)?.remove(&start)?;
    // If the target runs, so did the instructions under the same predicate since that was last written.
    let last = code.instructions[target];
    let disturbs = |&index: &usize| {
        let other = code.instructions[index];
        other.may_change_guard_of(last) || other.flow() != Flow::Next
    };
    let stable_from = (start..target).rfind(disturbs).map_or(start, |index| index + 1);
    for index in start..target {
        let other = code.instructions[index];
        state.step(code, index, index >= stable_from && other.guard() == last.guard() && !other.is_uniform());
    }
    Some(state)
}

/// The state at the start of each basic block that can reach `target`.
fn block_states(code: &Code<'_, '_>, graph: &FlowGraph, target: usize) -> Option<HashMap<usize, State>> {
    let matters = graph.ancestors(target);
    let mut pending: BTreeSet<usize> = graph.entries.iter().copied().take(MAX_STATES + 1).collect();
    let mut states: HashMap<usize, State> = pending.iter().map(|&entry| (entry, State::unknown())).collect();
    let mut steps = 0;
    while let Some(mut node) = pending.pop_first() {
        let mut state = states.get(&node)?.clone();
        state.step(code, node, false);
        while graph.successors[node] == [node + 1] && continues_block(graph, node + 1) {
            node += 1;
            steps += 1;
            state.step(code, node, false);
        }
        for &next in graph.successors[node].iter().filter(|&&next| matters[next]) {
            // A merge costs about as much as this many instructions.
            steps += 32;
            if steps > MAX_STEPS || states.len() > MAX_STATES {
                return None;
            }
            let known = states.get_mut(&next).map(|known| known.absorb(&state));
            if known.is_none() {
                states.insert(next, state.clone());
            }
            if known != Some(false) {
                pending.insert(next);
            }
        }
    }
    Some(states)
}
