//! Prints the blocks, with moves in place of their phis.

use super::lines::Lines;
use crate::Result;
use crate::code::Kernel;
use crate::flow::{Condition, Exit, Flow};
use crate::graph::{Graph, Op, Type, Value};
use crate::schedule::schedule;
use crate::ssa::Body;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::rc::Rc;

pub const TYPES: [(Type, &str, &str); 4] =
    [(Type::Predicate, "pred", "%p"), (Type::B16, "b16", "%rs"), (Type::B32, "b32", "%r"), (Type::B64, "b64", "%rd")];

pub struct Printer<'a> {
    pub kernel: &'a Kernel<'a>,
    pub flow: &'a Flow,
    pub body: &'a Body<'a>,
    pub graph: &'a Graph,
    pub text: String,
    pub lines: Lines<'a>,
    /// The variables that have been named.
    pub names: BTreeSet<Rc<str>>,
    /// The register of each value that has been printed, and of each phi.
    pub registers: HashMap<Value, String>,
    /// The choice between each result of a guarded effect and what its register held before, if there is one.
    pub merges: HashMap<Value, Value>,
    /// The results of each effect that are needed.
    pub results: HashMap<Value, Vec<Value>>,
    /// The register that each line sets, by its place in the text, if it does nothing else.
    pub computed: HashMap<usize, String>,
    pub block: usize,
    blocks: Vec<Vec<Value>>,
    counts: [usize; 4],
}

impl<'a> Printer<'a> {
    pub fn new(kernel: &'a Kernel<'a>, flow: &'a Flow, body: &'a Body<'a>) -> Self {
        let (text, lines, names, registers, merges, results, computed, counts) = Default::default();
        let (graph, blocks) = (&body.graph, schedule(flow, body));
        Self {
            kernel,
            flow,
            body,
            graph,
            text,
            lines,
            names,
            registers,
            merges,
            results,
            computed,
            block: 0,
            blocks,
            counts,
        }
    }

    pub fn declarations(&self) -> String {
        let used = TYPES.iter().zip(self.counts).filter(|(_, count)| *count > 0);
        used.map(|((_, ty, prefix), count)| format!("\t.reg .{ty} {prefix}<{count}>;\n")).collect()
    }

    /// The text without the values that have all gone into addresses, guards and subtractions.
    pub fn needed_lines(&self) -> String {
        let (mut read, mut kept, mut start) = (HashSet::new(), Vec::new(), self.text.len());
        for line in self.text.split_inclusive('\n').rev() {
            start -= line.len();
            if self.computed.get(&start).is_none_or(|register| read.contains(&**register)) {
                read.extend(
                    line.split(|letter: char| letter != '%' && !letter.is_ascii_alphanumeric())
                        .filter(|it| it.starts_with('%')),
                );
                kept.push(line);
            }
        }
        kept.into_iter().rev().collect()
    }

    pub fn fresh(&mut self, ty: Type) -> String {
        self.counts[ty as usize] += 1;
        format!("{}{}", TYPES[ty as usize].2, self.counts[ty as usize] - 1)
    }

    pub fn line(&mut self, line: &str) {
        self.text.extend(["\t", line, ";\n"]);
    }

    pub fn locate(&mut self, instruction: usize) {
        if let Some((_, frames)) = self.kernel.lines.range(..=instruction).next_back() {
            self.lines.move_to(frames, &mut self.text);
        }
    }

    pub fn all(&mut self) -> Result<()> {
        let (graph, blocks) = (self.graph, std::mem::take(&mut self.blocks));
        for &value in blocks.iter().flatten() {
            let node = graph.node(value);
            match (&node.op, &node.arguments[..]) {
                (Op::Phi, _) => {
                    let register = self.fresh(node.ty);
                    self.registers.insert(value, register);
                }
                (Op::Result(_), [effect]) => self.results.entry(*effect).or_default().push(value),
                (Op::Select, &[_, a, b]) => self.merges.extend([(a, value), (b, value)]),
                _ => {}
            }
        }
        for (number, (values, block)) in blocks.iter().zip(&self.flow.blocks).enumerate() {
            self.block = number;
            if block
                .predecessors
                .iter()
                .any(|from| from + 1 != number || self.flow.blocks[*from].exit.successors().len() > 1)
            {
                self.text += &format!("$L{number}:\n");
            }
            values.iter().try_for_each(|value| self.value(*value))?;
            self.exit(block.exit, &blocks)?;
        }
        Ok(())
    }

    fn exit(&mut self, exit: Exit, blocks: &[Vec<Value>]) -> Result<()> {
        match (exit, self.body.conditions[self.block]) {
            (Exit::Trap(at), _) => {
                self.locate(at);
                self.line("trap");
                self.line("ret");
            }
            (Exit::Jump(to), _) => self.go(to, blocks, true)?,
            (Exit::Branch(Condition::Runs(at) | Condition::Target(at, _), [taken, other]), Some(condition)) => {
                let has_moves = |to| !self.moves(to, blocks).is_empty();
                let swaps = (has_moves(taken), taken == self.block + 1) > (has_moves(other), other == self.block + 1);
                let (first, last) = if swaps { (other, taken) } else { (taken, other) };
                let is_direct = !has_moves(first);
                let guard = self.guard(condition, swaps == is_direct)?;
                self.locate(self.flow.blocks[self.block].caller.unwrap_or(at));
                if is_direct {
                    self.line(&format!("{guard}bra $L{first}"));
                } else {
                    self.line(&format!("{guard}bra $L{}_{last}", self.block));
                    self.go(first, blocks, false)?;
                    self.text += &format!("$L{}_{last}:\n", self.block);
                }
                self.go(last, blocks, true)?;
            }
            _ => self.line("ret"),
        }
        Ok(())
    }

    /// Each phi of a successor that changes on the way from this block, with its new value.
    fn moves(&self, to: usize, blocks: &[Vec<Value>]) -> Vec<(Value, Value)> {
        let edge = self.flow.blocks[to].predecessors.iter().position(|from| *from == self.block).unwrap_or_default();
        let phis =
            blocks[to].iter().map(|value| (*value, self.graph.node(*value))).filter(|(_, node)| node.op == Op::Phi);
        let all = phis.map(|(phi, node)| (phi, node.arguments[edge]));
        all.filter(|(phi, source)| phi != source && self.graph.node(*source).op != Op::Undefined).collect()
    }

    fn go(&mut self, to: usize, blocks: &[Vec<Value>], may_fall_through: bool) -> Result<()> {
        let (moves, mut lines) = (self.moves(to, blocks), Vec::new());
        for (index, &(phi, source)) in moves.iter().enumerate() {
            let (ty, mut from) = self.moved(phi, source)?;
            // The moves happen at once, so a phi that an earlier one sets is copied first.
            if moves[..index].iter().any(|(earlier, _)| *earlier == source) {
                from = self.compute(&format!("mov.{ty}"), self.graph.ty(phi), &from);
            }
            lines.push(format!("mov.{ty} {}, {from}", self.registers[&phi]));
        }
        lines.iter().for_each(|line| self.line(line));
        if !may_fall_through || to != self.block + 1 {
            self.line(&format!("bra $L{to}"));
        }
        Ok(())
    }
}
