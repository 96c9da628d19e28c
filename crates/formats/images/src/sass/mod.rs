//! A small, conservative decoder of machine code for sm_70 to sm_121.
//!
//! NVIDIA does not publish the encodings; these were worked out against `nvdisasm`. An instruction that is not known is
//! taken to overwrite every register, so a gap here costs an answer and never makes a wrong one.

mod assertion;
mod data_flow;
mod effect;
mod flow_graph;
mod instruction;
mod memory;
mod value;

use crate::cubin::{Cubin, Function, ParameterLayout, Relocation};
pub(crate) use assertion::is_assert_routine;
use flow_graph::{Flow, FlowGraph};
use instruction::{INSTRUCTION_SIZE, Instruction};
pub use memory::{AccessKind, MemoryAccess, Registers, Space};
use std::cell::OnceCell;
use std::collections::HashMap;
use value::Value;

const SUPPORTED: std::ops::RangeInclusive<u32> = 70..=121;

/// The instructions of one section: a kernel and its private functions, or one separately compiled function.
pub struct Code<'c, 'a> {
    cubin: &'c Cubin<'a>,
    function: &'c Function<'a>,
    instructions: Vec<Instruction>,
    relocations: HashMap<u64, Relocation>,
    graph: OnceCell<Option<FlowGraph>>,
}

impl<'c, 'a> Code<'c, 'a> {
    /// The code around an address. `None` if there is none, or the architecture is not supported.
    pub fn around(cubin: &'c Cubin<'a>, address: u64) -> Option<Self> {
        let sm = Some(cubin.architecture().sm).filter(|sm| SUPPORTED.contains(sm))?;
        let function = cubin.outermost_at(address)?;
        let instructions = function.code.as_chunks().0.iter().map(|&bytes| Instruction::new(bytes, sm)).collect();
        let relocations = cubin.relocations(function.section);
        Some(Self { cubin, function, instructions, relocations, graph: OnceCell::new() })
    }

    fn index(&self, address: u64) -> Option<usize> {
        let offset = usize::try_from(address.checked_sub(self.function.address)?).ok()?;
        Some(offset / INSTRUCTION_SIZE)
            .filter(|&index| offset.is_multiple_of(INSTRUCTION_SIZE) && index < self.instructions.len())
    }

    fn instruction(&self, address: u64) -> Option<Instruction> {
        self.index(address).map(|index| self.instructions[index])
    }

    fn graph(&self) -> Option<&FlowGraph> {
        self.graph.get_or_init(|| FlowGraph::new(self)).as_ref()
    }

    /// The memory access that the instruction at an address makes.
    pub fn access(&self, address: u64) -> Option<MemoryAccess> {
        MemoryAccess::decode(self.instruction(address)?)
    }

    /// Whether the instruction at an address is a trap.
    pub fn is_trap(&self, address: u64) -> bool {
        self.instruction(address).is_some_and(|instruction| instruction.flow() == Flow::Trap)
    }

    /// Whether the instruction at an address is a call.
    pub fn is_call(&self, address: u64) -> bool {
        let calls =
            |instruction: Instruction| matches!(instruction.flow(), Flow::Call(_) | Flow::CallOut | Flow::CallIndirect);
        self.instruction(address).is_some_and(calls)
    }

    /// The offset in `layout` of the 64-bit value which the access at an address is, on every path, an offset from.
    ///
    /// Only the address's upper half is followed. A pointer has to supply it, whereas an index contributes a sign, a
    /// carry or the top of a product, which can be told from a pointer.
    pub fn origin(&self, address: u64, layout: &ParameterLayout) -> Option<u32> {
        let halves = self.access(address)?.upper_halves()?;
        let state = data_flow::state_before(self, self.index(address)?)?;
        let upper = halves.into_iter().map(|half| state.get(half)).reduce(Value::plus)?;
        let offset = upper.bank_zero_base()?.checked_sub(layout.base)?.checked_sub(4)?;
        let holds =
            |p: &crate::cubin::Parameter| p.offset <= offset && u64::from(offset - p.offset) + 8 <= p.size.into();
        (offset.is_multiple_of(8) && layout.parameters.iter().any(holds)).then_some(offset)
    }

    /// Whether threads that are now at `stopped` all ran the access at `address`, and still have the registers and the
    /// predicate that it used.
    pub fn operands_survive(&self, address: u64, stopped: u64) -> bool {
        let check = || {
            let (access, instruction) = (self.access(address)?, self.instruction(address)?);
            let path = self.graph()?.sealed_path(self.index(address)?, self.index(stopped)?)?;
            Some(path.into_iter().all(|index| {
                let other = self.instructions[index];
                let guard_survives = other == instruction || !other.may_change_guard_of(instruction);
                guard_survives && !access.registers().any(|register| other.effect().writes.contains(&register))
            }))
        };
        check().unwrap_or(false)
    }

    /// Whether a thread that ran the instruction at `from` certainly cannot be at `to` later.
    pub fn never_leads_to(&self, from: u64, to: u64) -> bool {
        let leads = || Some(self.graph()?.ancestors(self.index(to)?)[self.index(from)?]);
        from != to && leads() == Some(false)
    }

    /// Whether exactly the threads that ran the instruction at `address` arrive at `stopped`.
    pub fn threads_stay_together(&self, address: u64, stopped: u64) -> bool {
        let path = || self.graph()?.sealed_path(self.index(address)?, self.index(stopped)?);
        let keeps = |instruction: Instruction| match instruction.flow() {
            Flow::Next => true,
            Flow::Jump(_) | Flow::Call(_) => !instruction.is_conditional(),
            _ => false,
        };
        path().is_some_and(|path| path.into_iter().all(|index| keeps(self.instructions[index])))
    }
}
