//! Which instruction can follow which.

use super::Code;
use super::instruction::{ALWAYS, INSTRUCTION_SIZE, Instruction};

/// Where control goes. Distances are in instructions, from the next one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Flow {
    Next,
    /// A point at which threads that went different ways meet again.
    Reconverge,
    Jump(i64),
    JumpTable,
    Call(i64),
    /// A call through a register, to a function in this section.
    CallIndirect,
    /// A call to another section or to the driver.
    CallOut,
    Return,
    Exit,
    Trap,
    Unknown,
}

impl Instruction {
    pub fn flow(self) -> Flow {
        let words = match self.signed_bits(34, 48) {
            upper if self.sm >= 90 => upper << 8 | i64::from(self.bits(16, 8)),
            words => words,
        };
        match self.operation() {
            0x141 | 0x148 => Flow::Reconverge,
            0x143 => Flow::CallOut,
            0x144 if self.form() == 4 && !self.bit(91) => Flow::Call(words / 4),
            0x144 => Flow::CallIndirect,
            0x147 => Flow::Jump(words / 4),
            0x149 | 0x158 => Flow::JumpTable,
            0x14d => Flow::Exit,
            0x150 => Flow::Return,
            0x15c if self.bits(84, 3) == 3 => Flow::Trap,
            // JMP, JMX, KILL and their like
            0x14a..=0x14c | 0x14f | 0x159..=0x15b => Flow::Unknown,
            _ => Flow::Next,
        }
    }

    /// Whether a control instruction may do nothing.
    pub fn is_conditional(self) -> bool {
        let second_predicate = self.flow() != Flow::Trap && self.bits(87, 4) != ALWAYS;
        let depends_on_warp = matches!(self.flow(), Flow::Jump(_)) && (self.bits(32, 2) != 0 || self.bit(91));
        self.guard() != ALWAYS || second_predicate || depends_on_warp
    }
}

/// A node for each instruction, and a last one through which every return reaches every return address.
pub(super) struct FlowGraph {
    pub successors: Vec<Vec<usize>>,
    pub predecessors: Vec<Vec<usize>>,
    /// Where control can arrive from outside the graph.
    pub entries: Vec<usize>,
    reconverges: Vec<bool>,
    calls_out: Vec<bool>,
}

impl FlowGraph {
    /// `None` if control can go somewhere that cannot be told.
    pub fn new(code: &Code<'_, '_>) -> Option<Self> {
        let returns = code.instructions.len();
        let tables = code.cubin.jump_tables(code.function);
        let mut successors = vec![Vec::new(); returns + 1];
        let mut calls_out = vec![false; returns + 1];
        let mut reconverges = vec![false; returns + 1];
        for (index, instruction) in code.instructions.iter().enumerate() {
            let next = index + 1;
            let target =
                |distance| next.checked_add_signed(isize::try_from(distance).ok()?).filter(|&target| target < returns);
            let mut continues = instruction.is_conditional();
            match instruction.flow() {
                flow @ (Flow::Next | Flow::Reconverge) => {
                    (continues, reconverges[index]) = (true, flow == Flow::Reconverge)
                }
                Flow::Jump(distance) => successors[index].push(target(distance)?),
                Flow::JumpTable => {
                    for &offset in tables.get(&u32::try_from(index * INSTRUCTION_SIZE).ok()?)? {
                        successors[index].push(code.index(code.function.address.wrapping_add(offset.into()))?);
                    }
                }
                Flow::Call(distance) => {
                    successors[index].push(target(distance)?);
                    successors[returns].extend(target(0));
                }
                Flow::CallIndirect | Flow::CallOut => (continues, calls_out[index]) = (true, true),
                Flow::Return => successors[index].push(returns),
                Flow::Exit | Flow::Trap => {}
                Flow::Unknown => return None,
            }
            successors[index].extend(target(0).filter(|_| continues));
        }
        if !code.function.is_kernel {
            // Having returned, it may be called again.
            successors[returns].push(0);
        }
        let mut entries = vec![0];
        if code.instructions.iter().any(|instruction| instruction.flow() == Flow::CallIndirect) {
            entries.extend(code.cubin.functions().iter().filter_map(|function| code.index(function.address)));
        }
        let mut predecessors = vec![Vec::new(); returns + 1];
        for (from, targets) in successors.iter().enumerate() {
            targets.iter().for_each(|&to| predecessors[to].push(from));
        }
        Some(Self { successors, predecessors, entries, reconverges, calls_out })
    }

    /// Which nodes can reach `node`, itself included.
    pub fn ancestors(&self, node: usize) -> Vec<bool> {
        reach(&self.predecessors, &[node])
    }

    /// The instructions that may have run from `from` on, by the time that `to` is next to run.
    ///
    /// `None` unless every thread at `to` has been through `from` exactly once: in a loop the registers may be those of
    /// a later turn, and after a join those of a thread that never ran it.
    pub fn sealed_path(&self, from: usize, to: usize) -> Option<Vec<usize>> {
        let after = reach(&self.successors, &self.successors[from]);
        let before = reach(&self.predecessors, &self.predecessors[to]);
        if after[from] || from != to && !after[to] {
            return None;
        }
        let on_path = |node: usize| node == from || after[node] && before[node];
        let is_sealed = |node: usize| {
            node == from || !self.entries.contains(&node) && self.predecessors[node].iter().all(|&other| on_path(other))
        };
        let is_plain = |node: usize| is_sealed(node) && !self.reconverges[node] && !self.calls_out[node];
        let returns = self.successors.len() - 1;
        let path: Vec<usize> = (0..=returns).filter(|&node| on_path(node)).collect();
        (is_sealed(to) && !on_path(returns) && path.iter().all(|&node| is_plain(node))).then_some(path)
    }
}

fn reach(edges: &[Vec<usize>], starts: &[usize]) -> Vec<bool> {
    let mut reached = vec![false; edges.len()];
    let mut pending = starts.to_vec();
    while let Some(node) = pending.pop() {
        if !std::mem::replace(&mut reached[node], true) {
            pending.extend(&edges[node]);
        }
    }
    reached
}
