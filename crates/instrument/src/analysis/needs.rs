//! What a replay must know of a kernel and of the functions that it calls: its lines, and its use of textures and the heap.

use super::gather::gather;
use super::trace::{self, Flow};
use crate::ir::code::{Action, Body, Callee, Name, Register, Step};
use crate::{Program, Result};
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

/// A kernel's signature, which names its parameters, may begin this many lines before its first instruction's.
const SIGNATURE_LINES: u32 = 12;
const ALLOCATORS: [&str; 3] = ["malloc", "_Znwm", "_Znam"];
const TEXTURE_INSTRUCTIONS: [&str; 7] = ["tex", "tld4", "txq", "suld", "sust", "sured", "suq"];

type Line = (String, u32);

#[derive(Default)]
pub struct KernelNeeds {
    /// In the kernel itself, and not in a function that is inlined there.
    pub first_line: Option<Line>,
    pub lines: BTreeMap<String, BTreeSet<u32>>,
    pub uses_textures: bool,
    pub allocates: bool,
    /// The lines that call `malloc` or `new`.
    pub allocations: Vec<Line>,
    /// The lines that access nothing but what those gave, with no test for null.
    pub unguarded: Vec<Line>,
    /// Whether any access, on whatever line, is through such a result.
    pub has_unguarded: bool,
}

fn lines(step: &Step) -> impl Iterator<Item = Line> {
    step.frames.iter().filter_map(|frame| frame.file.clone().zip(frame.line))
}

/// The step of the call that a pointer came from.
fn allocation(flow: &Flow, calls: &HashMap<Register, usize>) -> Option<usize> {
    match flow {
        Flow::Copy(register) => calls.get(register).copied(),
        Flow::Sum(both) => both.iter().find_map(|flow| allocation(flow, calls)),
        _ => None,
    }
}

impl Program {
    pub fn needs(&self, kernel: &str) -> Result<KernelNeeds> {
        let (code, mut needs) = (gather(self, kernel)?, KernelNeeds::default());
        needs.first_line = code.bodies[0].steps.iter().find_map(|step| lines(step).last());
        if let Some((file, first)) = needs.first_line.clone() {
            let signature = first.saturating_sub(SIGNATURE_LINES)..=first.saturating_add(SIGNATURE_LINES);
            needs.lines.insert(file, signature.collect());
        }
        for body in &code.bodies {
            for (file, line) in body.steps.chunk_by(|a, b| a.frames == b.frames).flat_map(|same| lines(&same[0])) {
                needs.lines.entry(file).or_default().insert(line);
            }
            needs.uses_textures |= body.instructions().any(|(_, it)| TEXTURE_INSTRUCTIONS.contains(&it.name()));
            if body.steps.iter().any(|step| self.allocates(step)) {
                self.follow_allocations(body, &mut needs);
            }
        }
        Ok(needs)
    }

    fn allocates(&self, step: &Step) -> bool {
        let Action::Call(call) = &step.action else { return false };
        matches!(call.callee, Callee::Function(it) | Callee::System(_, it) if ALLOCATORS.contains(&self.name(it)))
    }

    fn follow_allocations(&self, body: &Body, needs: &mut KernelNeeds) {
        let (mut calls, mut tested, mut accesses) = (HashMap::new(), HashSet::new(), Vec::new());
        for (index, (step, flows)) in body.steps.iter().zip(trace::trace(self, body).flows).enumerate() {
            let own = self.allocates(step).then_some(index);
            needs.allocations.extend(own.and_then(|_| lines(step).find(|(file, _)| !file.contains("/include/c"))));
            if let Action::Instruction(instruction) = &step.action {
                let inputs = instruction.inputs().into_iter().filter(|_| instruction.name() == "setp");
                tested.extend(inputs.filter_map(|register| calls.get(&register).copied()));
                for access in body.accesses(instruction) {
                    let call = if let Some(Name::Register(base)) = access.base { calls.get(&base) } else { None };
                    accesses.push((step, call.copied()));
                }
            }
            for (register, flow) in flows {
                calls.extend(own.or(allocation(&flow, &calls)).map(|call| (register, call)));
            }
        }
        let (unguarded, others): (Vec<_>, Vec<_>) =
            accesses.into_iter().partition(|(_, call)| call.is_some_and(|call| !tested.contains(&call)));
        let others: HashSet<Line> = others.into_iter().flat_map(|(step, _)| lines(step)).collect();
        (needs.allocates, needs.has_unguarded) = (true, needs.has_unguarded || !unguarded.is_empty());
        let unguarded = unguarded.into_iter().flat_map(|(step, _)| lines(step));
        needs.unguarded.extend(unguarded.filter(|it| !others.contains(it)));
    }
}
