//! Writes the ordered, allocated graph out as ops.

use super::allocate::Allocation;
use super::graph::{Action, Graph, Home, Kind, Operation, Value};
use crate::Vectors;
use crate::code::{Bank, Class, LANES, Op, Routine, Row, Slot, Step, Transfer};
use crate::instructions::control;
use crate::machine::Via;
use crate::program::FunctionId;
use std::collections::HashMap;

struct Emitter<'a> {
    graph: &'a Graph,
    allocation: &'a Allocation,
    vectors: Vectors,
    routine: Routine,
    constants: HashMap<(Class, u64), u16>,
    /// Counts the ops that may touch memory, to spread them over the cached regions. Each function starts elsewhere.
    effects: usize,
    /// Each branch, and the block that it goes to.
    branches: Vec<(usize, usize)>,
    switches: Vec<(usize, &'a [usize])>,
}

/// `None` if the constants cannot be numbered in 16 bits.
pub fn emit(mut graph: Graph, allocation: &Allocation, function: FunctionId, vectors: Vectors) -> Option<Routine> {
    let routine = Routine {
        function,
        constants: vec![Row([0; LANES]), Row([u32::MAX; LANES])],
        registers: allocation.registers,
        local_bytes: graph.local_bytes,
        limits: std::mem::take(&mut graph.limits),
        arguments: std::mem::take(&mut graph.arguments),
        ..Routine::default()
    };
    let constants = HashMap::from([((Class::Narrow, 0), 0), ((Class::Narrow, u32::MAX.into()), 1)]);
    let (effects, branches, switches) = (7 * function.0 as usize, Vec::new(), Vec::new());
    let mut emitter = Emitter { graph: &graph, allocation, vectors, routine, constants, effects, branches, switches };
    let mut starts = Vec::new();
    for block in 0..graph.blocks.len() {
        starts.push(emitter.routine.ops.len());
        emitter.block(block)?;
    }
    let Emitter { mut routine, branches, switches, .. } = emitter;
    let step = |from: usize, block: usize| Step((starts[block] as isize - from as isize) * Step::NEXT.0);
    for (op, block) in branches {
        routine.ops[op].immediate = step(op, block).0 as i64;
    }
    routine.tables =
        switches.iter().map(|(op, blocks)| blocks.iter().map(|&block| step(*op, block)).collect()).collect();
    Some(routine)
}

impl Emitter<'_> {
    fn block(&mut self, at: usize) -> Option<()> {
        let block = &self.graph.blocks[at];
        let mut onward = block.successors.first().copied();
        for operation in &block.operations {
            let mut action = operation.action;
            let mut slots = operation.operands.iter().map(|&value| self.slot(value)).collect::<Option<Vec<_>>>()?;
            match action.kind {
                Kind::Entry => {
                    self.routine.parameters = slots;
                    continue;
                }
                Kind::Copy if slots[0] == slots[1] => continue,
                Kind::Transfer => {
                    action.immediate = self.routine.transfers.len() as i64;
                    let inputs = slots.split_off(operation.outputs);
                    let (outputs, saved_bytes) = (std::mem::take(&mut slots), self.allocation.saved_bytes[at]);
                    self.routine.transfers.push(Transfer { outputs, inputs, saved_bytes });
                }
                Kind::Branch => {
                    // Only a conditional branch can leave some lanes behind, so it takes the edge that goes back.
                    let [yes, no] = [block.successors[0], block.successors[1]];
                    let inverted = yes == at + 1 || no <= at;
                    let (target, otherwise) = if inverted { (no, yes) } else { (yes, no) };
                    action.mode ^= if inverted { u32::MAX } else { 0 };
                    self.branches.push((self.routine.ops.len(), target));
                    onward = Some(otherwise);
                }
                Kind::Switch => {
                    action.immediate = self.switches.len() as i64;
                    self.switches.push((self.routine.ops.len(), &block.successors));
                    onward = None;
                }
                _ => {}
            }
            self.push(action, &slots, Some(operation));
        }
        if let Some(target) = onward.filter(|&target| target != at + 1) {
            self.branches.push((self.routine.ops.len(), target));
            self.push(control::jump(target <= at), &[], block.operations.last());
        }
        Some(())
    }

    fn push(&mut self, action: Action, operands: &[Slot], source: Option<&Operation>) {
        let mut slots = [Slot::ZERO; 6];
        slots[..operands.len()].copy_from_slice(operands);
        let Action { handlers, immediate, mode, scalar, .. } = action;
        self.effects += usize::from(matches!(action.kind, Kind::Effect | Kind::Atomic(_)));
        let cache = Via::from_mode(mode).cache(self.effects);
        self.routine.ops.push(Op { run: handlers.0[self.vectors as usize], slots, immediate, mode, cache, scalar });
        self.routine.origins.push(source.map_or(0, |operation| operation.origin));
    }

    fn slot(&mut self, value: Value) -> Option<Slot> {
        let (class, home) = self.graph.values[value.0 as usize];
        let own_bank = [Bank::Narrow, Bank::Wide, Bank::Predicate][class as usize];
        let (bank, index) = match (home, class) {
            (Home::Register, _) => (own_bank, self.allocation.indices[value.0 as usize]),
            (Home::Fixed(bank, index), _) => (bank, index),
            (Home::Constant(bits), Class::Predicate) => (Bank::Constant, if bits == 0 { 0 } else { LANES as u16 }),
            (Home::Constant(bits), _) => (Bank::Constant, self.constant(class, bits)?),
        };
        Some(Slot { bank, class, index })
    }

    fn constant(&mut self, class: Class, bits: u64) -> Option<u16> {
        let rows = &mut self.routine.constants;
        let next = u16::try_from(rows.len()).ok()?;
        Some(*self.constants.entry((class, bits)).or_insert_with(|| {
            match class {
                Class::Wide => rows.extend([Row(std::array::from_fn(|word| (bits >> (word % 2 * 32)) as u32)); 2]),
                _ => rows.push(Row([bits as u32; LANES])),
            }
            next
        }))
    }
}
