//! The kernel's blocks. Each call gets a copy of its function, so that a pointer can be followed through it.
//!
//! The compiler often gives a warp's operation twice: bare, for a warp that is known to be together, and with its mask, for
//! any. Checks can part a warp, so only the second is kept.

use crate::code::{INSTRUCTION_BYTES, Kernel};
use crate::syntax::{Instruction, Kind, Operand, Register};
use crate::{Refusal, Result};
use culprit_images::cubin::Referent;
use petgraph::algo::dominators;
use petgraph::graph::{DiGraph, NodeIndex};
use std::collections::{HashMap, HashSet};
use std::ops::Range;

const MOST_INSTRUCTIONS: usize = 400_000;
const MOST_BLOCKS: usize = 40_000;
/// The compiler's functions for whatever is too hard for the quick way. Each has the instruction that both ways stand for, and
/// the limit with which an exponent is compared to choose between them. A division has `FCHK` for that.
const DIVISIONS: [(&str, &str, Option<i64>); 4] = [
    ("__cuda_sm3x_div_rn_noftz_f32_slowpath", "div.rn.f32", None),
    ("__cuda_sm3x_div_rn_ftz_f32_slowpath", "div.rn.ftz.f32", None),
    ("__cuda_sm20_rcp_rn_f32_slowpath", "rcp.rn.f32", Some(0x01ff_ffff)),
    ("__cuda_sm20_sqrt_rn_f32_slowpath", "sqrt.rn.f32", Some(0x727f_ffff)),
];

pub struct Block {
    pub instructions: Range<usize>,
    pub exit: Exit,
    /// The outermost call that led here, if this is in one of the compiler's own functions, which have no lines.
    pub caller: Option<usize>,
    pub predecessors: Vec<usize>,
    /// The entry is its own.
    pub dominator: usize,
}

#[derive(Clone, Copy)]
pub enum Exit {
    Return,
    /// With the instruction's number.
    Trap(usize),
    Jump(usize),
    /// To the first block if the condition holds.
    Branch(Condition, [usize; 2]),
}

#[derive(Clone, Copy)]
pub enum Condition {
    /// The guard of this instruction holds, and so does its predicate operand if it has one.
    Runs(usize),
    /// This jump's register has this value.
    Target(usize, u32),
}

/// A call that stands for one PTX instruction.
pub struct Division {
    pub opcode: &'static str,
    /// The branch round the call.
    pub branch: usize,
    /// The only argument of a reciprocal or a root. A division's are those of its `FCHK`.
    pub argument: Option<Register>,
    /// The function's instructions.
    pub function: Range<usize>,
}

/// The blocks are in reverse postorder, so a block comes after its dominator.
pub struct Flow {
    pub blocks: Vec<Block>,
    /// By the call.
    pub divisions: HashMap<usize, Division>,
}

/// Where a block starts: the calls under way, the instruction, and how many of that one's conditions have been decided.
type Start = (Vec<usize>, usize, usize);

struct Walk<'a> {
    kernel: &'a Kernel<'a>,
    instructions: &'a [Instruction<'a>],
    targets: HashSet<usize>,
    divisions: HashMap<usize, Division>,
    /// The branches round those.
    never_taken: HashSet<usize>,
    starts: Vec<Start>,
    numbers: HashMap<Start, usize>,
}

impl Exit {
    pub fn successors(&self) -> &[usize] {
        match self {
            Self::Jump(next) => std::slice::from_ref(next),
            Self::Branch(_, both) => both,
            _ => &[],
        }
    }
}

impl Flow {
    pub fn new(kernel: &Kernel<'_>, instructions: &[Instruction<'_>]) -> Result<Self> {
        let (divisions, never_taken, starts, numbers) = Default::default();
        let mut targets = HashSet::from_iter(instructions.iter().filter(|it| it.name() == "BRA").filter_map(target));
        for (first, offsets) in kernel.jump_tables.values() {
            targets.extend(offsets.iter().map(|offset| first + *offset as usize / INSTRUCTION_BYTES));
        }
        let mut walk = Walk { kernel, instructions, targets, divisions, never_taken, starts, numbers };
        walk.divisions = (0..instructions.len()).filter_map(|call| Some((call, walk.division(call)?))).collect();
        walk.never_taken = walk.divisions.values().map(|division| division.branch).collect();
        // Nothing leads back to the first block.
        let (mut blocks, mut total) = (Vec::new(), 0);
        walk.starts.push((Vec::new(), usize::MAX, 0));
        blocks.push(block(0..0, Exit::Jump(walk.number(&[], kernel.entry, 0)), None));
        while let Some(start) = walk.starts.get(blocks.len()).cloned() {
            let next = walk.block(start)?;
            total += next.instructions.len();
            if total > MOST_INSTRUCTIONS || blocks.len() > MOST_BLOCKS {
                refuse!("too many calls to follow");
            }
            blocks.push(next);
        }
        let flow = Self { blocks: ordered(blocks), divisions: walk.divisions };
        if !flow.can_always_end() {
            refuse!("a loop with no way out");
        }
        Ok(flow)
    }

    /// A loop that waits for a warp to be together would never end here.
    fn can_always_end(&self) -> bool {
        let mut pending =
            Vec::from_iter((0..self.blocks.len()).filter(|it| self.blocks[*it].exit.successors().is_empty()));
        let mut ends = HashSet::new();
        while let Some(block) = pending.pop() {
            pending.extend(ends.insert(block).then_some(&self.blocks[block].predecessors).into_iter().flatten());
        }
        ends.len() == self.blocks.len()
    }

    /// The nearest block that dominates both.
    pub fn common_dominator(&self, mut a: usize, mut b: usize) -> usize {
        while a != b {
            (a, b) = (a.min(b), self.blocks[a.max(b)].dominator);
        }
        a
    }
}

fn block(instructions: Range<usize>, exit: Exit, caller: Option<usize>) -> Block {
    Block { instructions, exit, caller, predecessors: Vec::new(), dominator: 0 }
}

fn target(instruction: &Instruction<'_>) -> Option<usize> {
    Some(usize::try_from(instruction.operands.last()?.integer()?).ok()? / INSTRUCTION_BYTES)
}

/// The register at whose bits a function starts by looking.
fn first_examined(function: &[Instruction<'_>]) -> Option<Register> {
    let first = function.iter().find(|it| it.name() != "BSSY")?;
    (matches!(first.name(), "SHF" | "LOP3" | "IADD" | "IADD3") || first.opcode == "IMAD.SHL.U32").then_some(())?;
    let mut read = first.operands.iter().skip(1).filter_map(|operand| match operand.kind {
        Kind::Register(register) if register.number.is_some() => Some(register),
        _ => None,
    });
    read.next().filter(|one| read.all(|other| other == *one))
}

impl Walk<'_> {
    fn number(&mut self, calls: &[usize], at: usize, decided: usize) -> usize {
        *self.numbers.entry((calls.to_vec(), at, decided)).or_insert_with_key(|start| {
            self.starts.push(start.clone());
            self.starts.len() - 1
        })
    }

    /// Where a call leads, unless that is the driver's or comes from a register.
    fn callee(&self, at: usize) -> Option<usize> {
        match self.kernel.references.get(&at).and_then(|reference| reference.to) {
            Some(Referent::Function(function)) => self.kernel.start_of(&function),
            None if let [_] = self.instructions[at].operands[..] => {
                target(&self.instructions[at]).filter(|_| self.instructions[at].has("REL"))
            }
            _ => None,
        }
    }

    fn division(&self, call: usize) -> Option<Division> {
        let all = self.instructions;
        let start = (all[call].name() == "CALL" && all[call].guard.is_none()).then(|| self.callee(call))??;
        let (_, opcode, limit) = DIVISIONS.iter().find(|(name, ..)| self.kernel.function_at(start) == *name)?;
        let mut straight = (0..call).rev().take_while(|at| !self.targets.contains(&(at + 1)));
        let branch = straight.find(|at| !matches!(all[*at].name(), "MOV" | "IMAD" | "HFMA2" | "FADD"))?;
        let guard = all[branch].guard.as_ref().filter(|guard| guard.is_inverted || limit.is_some())?;
        let sets_guard = |it: &&Instruction| it.operands.iter().any(|operand| operand.kind == guard.kind);
        let setter = straight.map(|at| &all[at]).find(sets_guard)?;
        (all[branch].opcode == "BRA" && all[branch].operands.len() == 1).then_some(())?;
        let is_choice = match &setter.operands[..] {
            [.., own, last] if limit.is_some() => {
                setter.opcode == "ISETP.GT.U32.AND" && own.integer() == *limit && last.truth() == Some(true)
            }
            _ => setter.opcode == "FCHK",
        };
        (is_choice && setter.guard.is_none()).then_some(())?;
        let function = self.kernel.extent(start);
        let argument = if limit.is_some() { Some(first_examined(all.get(function.clone())?)?) } else { None };
        Some(Division { opcode, branch, argument, function })
    }

    fn leaves_block(&self, at: usize) -> bool {
        let instruction = &self.instructions[at];
        let leaves = match instruction.name() {
            "BRA" => !instruction.has("CONV") && !self.never_taken.contains(&at),
            "CALL" => self.callee(at).is_some() && !self.divisions.contains_key(&at),
            name => matches!(name, "BRX" | "BRXU" | "EXIT" | "RET" | "BPT"),
        };
        leaves && !instruction.never_runs()
    }

    fn block(&mut self, (calls, start, decided): Start) -> Result<Block> {
        let is_compilers = |at: usize| self.kernel.function_at(at).starts_with("__cuda_");
        let caller = calls.iter().copied().rfind(|call| !is_compilers(*call)).filter(|_| is_compilers(start));
        for at in start..self.instructions.len() {
            if at != start && self.targets.contains(&at) {
                return Ok(block(start..at, Exit::Jump(self.number(&calls, at, 0)), caller));
            } else if self.leaves_block(at) {
                let unknown = || Refusal(format!("the instruction `{}`", self.instructions[at].opcode));
                let exit = self.exit(&calls, at, if at == start { decided } else { 0 })?.ok_or_else(unknown)?;
                return Ok(block(start..at, exit, caller));
            }
        }
        refuse!("no end")
    }

    fn exit(&mut self, calls: &[usize], at: usize, decided: usize) -> Result<Option<Exit>> {
        let instruction = &self.instructions[at];
        let operands = &instruction.operands[..];
        let has_predicate = operands.first().is_some_and(Operand::is_predicate);
        let is_conditional = instruction.guard.is_some() || has_predicate;
        let jump = match (instruction.opcode, &operands[usize::from(has_predicate)..]) {
            ("BRA" | "BRA.U", [_]) | ("BRA.DIV", [_] | [_, _]) => target(instruction),
            // The compiler also uses a call for a jump that is very long.
            ("CALL.REL.NOINC", [_]) => self.callee(at).filter(|to| !self.kernel.functions.contains_key(to)),
            _ => None,
        };
        if is_conditional && decided == 0 {
            let taken = jump.map_or((at, 1), |to| (to, 0));
            let both = [self.number(calls, taken.0, taken.1), self.number(calls, at + 1, 0)];
            return Ok(Some(if both[0] == both[1] {
                Exit::Jump(both[0])
            } else {
                Exit::Branch(Condition::Runs(at), both)
            }));
        } else if let Some(to) = jump {
            return Ok(Some(Exit::Jump(self.number(calls, to, 0))));
        }
        Ok(match (instruction.opcode, &operands[usize::from(has_predicate)..]) {
            ("EXIT", []) => Some(Exit::Return),
            ("BPT.TRAP", [code]) if code.integer() == Some(1) => Some(Exit::Trap(at)),
            ("CALL.REL.NOINC" | "CALL.ABS.NOINC", [_]) if calls.contains(&at) => refuse!("a recursion"),
            ("CALL.REL.NOINC" | "CALL.ABS.NOINC", [_]) => {
                self.callee(at).map(|to| Exit::Jump(self.number(&[calls, &[at]].concat(), to, 0)))
            }
            ("RET.REL.NODEC" | "RET.ABS.NODEC", [_, _]) => {
                calls.split_last().map(|(call, outer)| Exit::Jump(self.number(outer, call + 1, 0)))
            }
            ("BRX" | "BRXU", [_, Operand { kind: Kind::Integer(back), .. }]) => {
                self.through_table(calls, at, *back, decided - usize::from(is_conditional), decided)
            }
            _ => None,
        })
    }

    /// A jump through a table tries its targets one after another.
    fn through_table(&mut self, calls: &[usize], at: usize, back: i64, tried: usize, decided: usize) -> Option<Exit> {
        let (first, offsets) = self.kernel.jump_tables.get(&at)?;
        (back == -(((at + 1 - first) * INSTRUCTION_BYTES) as i64)).then_some(())?;
        let mut offsets = offsets.clone();
        offsets.sort_unstable();
        offsets.dedup();
        let to = self.number(calls, first + *offsets.get(tried)? as usize / INSTRUCTION_BYTES, 0);
        Some(match tried + 1 == offsets.len() {
            true => Exit::Jump(to),
            false => Exit::Branch(Condition::Target(at, offsets[tried]), [to, self.number(calls, at, decided + 1)]),
        })
    }
}

/// In reverse postorder, which keeps to the machine's own order where it can.
fn ordered(blocks: Vec<Block>) -> Vec<Block> {
    let (mut seen, mut order, mut path) = (vec![false; blocks.len()], Vec::new(), vec![0]);
    while let Some(&last) = path.last() {
        seen[last] = true;
        let unseen = blocks[last].exit.successors().iter().filter(|next| !seen[**next]);
        match unseen.max_by_key(|next| blocks[**next].instructions.start) {
            Some(next) => path.push(*next),
            None => order.extend(path.pop()),
        }
    }
    let mut numbers = vec![0; blocks.len()];
    order.iter().rev().enumerate().for_each(|(new, old)| numbers[*old] = new);
    let mut blocks = Vec::from_iter(blocks.into_iter().zip(&numbers));
    blocks.sort_by_key(|(_, number)| **number);
    let mut blocks = Vec::from_iter(blocks.into_iter().map(|(block, _)| block));
    let mut edges = Vec::new();
    for (from, block) in blocks.iter_mut().enumerate() {
        match &mut block.exit {
            Exit::Jump(next) => *next = numbers[*next],
            Exit::Branch(_, both) => *both = both.map(|next| numbers[next]),
            _ => {}
        }
        edges.extend(block.exit.successors().iter().map(|to| (from as u32, *to as u32)));
    }
    edges.iter().for_each(|&(from, to)| blocks[to as usize].predecessors.push(from as usize));
    let tree = dominators::simple_fast(&DiGraph::<(), ()>::from_edges(edges), NodeIndex::new(0));
    for (number, block) in blocks.iter_mut().enumerate() {
        block.dominator = tree.immediate_dominator(NodeIndex::new(number)).map_or(0, NodeIndex::index);
    }
    blocks
}
