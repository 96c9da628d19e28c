//! Works out what a function's reads are for: most of all, those that lead to a store or an atomic on the same word.

mod guards;
mod updates;
mod values;

use crate::Program;
use crate::analysis::blocks::Blocks;
use crate::analysis::branches::Branches;
use crate::analysis::trace::{Flow, Trace};
use crate::ir::access::Space;
use crate::ir::code::{Action, Body, Callee, Code, Instruction, Operand, Passed, Register};
use culprit_check_abi::{Guard, Operation, Purpose, Update};
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use values::{Value, Values};

/// An unrolled loop has many reads and writes of one word. A read is held against this many on each side.
const NEAREST: usize = 4;

/// By step.
#[derive(Default)]
pub struct Purposes {
    all: HashMap<usize, Purpose>,
    /// For a read, the write whose purpose it shares.
    leads_to: HashMap<usize, usize>,
    guesses: HashSet<usize>,
}

/// A load, a store or an atomic. In a debug build an atomic is a call.
struct Touch<'a> {
    step: usize,
    instruction: &'a Instruction,
    operation: Operation,
    address: &'a Operand,
    word: Value,
    /// Where its pointer comes from.
    array: Flow,
    /// What it puts there comes last.
    operands: Vec<&'a Operand>,
    results: Vec<Register>,
}

/// What a read's value goes on to.
struct Reach {
    values: BTreeSet<Register>,
    /// The branches that it decides, by step, each with the basic blocks that depend on it.
    branches: Vec<(usize, BTreeSet<usize>)>,
}

struct Function<'a> {
    body: &'a Body,
    is_kernel: bool,
    blocks: &'a Blocks,
    branches: Branches<'a>,
    values: Values<'a>,
    touches: BTreeMap<usize, Touch<'a>>,
}

/// The atomic of a function that does nothing else to memory.
fn wrapped_atomic<'a>(code: &'a Code, callee: &Callee, depth: usize) -> Option<&'a Instruction> {
    let (Callee::Function(symbol), ..4) = (callee, depth) else { return None };
    let body = &code.bodies[*code.numbers.get(symbol)?];
    let own = Vec::from_iter(body.instructions().map(|(_, it)| it).filter(|it| !body.accesses(it).is_empty()));
    match (&own[..], &Vec::from_iter(body.calls())[..]) {
        ([atomic], []) => matches!(atomic.name(), "atom" | "red").then_some(atomic),
        ([], [call]) => wrapped_atomic(code, &call.callee, depth + 1),
        _ => None,
    }
}

fn passed(argument: &Passed) -> Option<&Operand> {
    match argument {
        Passed::Direct(operand) => Some(operand),
        Passed::Parameter(_, moves) => moves.first()?.operands.get(1),
    }
}

impl Touch<'_> {
    fn inputs(&self) -> Vec<Register> {
        self.operands.iter().flat_map(|operand| operand.registers()).collect()
    }

    fn is_volatile(&self) -> bool {
        self.instruction.is_volatile()
    }
}

impl Reach {
    fn has(&self, operand: &Operand) -> bool {
        operand.registers().iter().any(|register| self.values.contains(register))
    }

    /// Whether the value that a store or an atomic puts there is made from the read's.
    fn feeds(&self, write: &Touch) -> bool {
        write.operands.last().is_some_and(|value| self.has(value))
    }
}

impl<'a> Function<'a> {
    fn new(program: &Program, code: &'a Code, number: usize, trace: &'a Trace, blocks: &'a Blocks) -> Self {
        let body = &code.bodies[number];
        let mut values = Values::new(body, &trace.setters);
        let touch = |(step, action): (usize, &'a Action)| {
            let (instruction, operation, operands) = match action {
                Action::Instruction(it) if matches!(it.name(), "ld" | "st" | "atom" | "red") => {
                    let access =
                        body.accesses(it).pop().filter(|it| !matches!(it.space, Space::Local | Space::Constant))?;
                    let operands = it.operands.iter().skip_while(|it| !matches!(it, Operand::Address(..)));
                    (it, access.operation, Vec::from_iter(operands.take(if it.has("cas") { 3 } else { 2 })))
                }
                Action::Call(call) => {
                    let atomic = wrapped_atomic(code, &call.callee, 0)?;
                    (atomic, Operation::Atomic, call.arguments.iter().map(passed).collect::<Option<_>>()?)
                }
                _ => return None,
            };
            let (&address, operands) = operands.split_first()?;
            let array = trace.settled(&trace.named(program, body, address.names().first()?).1);
            let (word, operands, results) = (values.number(address), operands.to_vec(), action.results());
            Some((step, Touch { step, instruction, operation, address, word, array, operands, results }))
        };
        let touches = body.steps.iter().map(|step| &step.action).enumerate().filter_map(touch).collect();
        Self { body, is_kernel: number == 0, blocks, branches: Branches::new(body, blocks), values, touches }
    }

    fn reach(&self, read: &Touch) -> Reach {
        let values = self.values.made_from(read.results.clone());
        let readers = values.iter().flat_map(|register| self.values.readers(*register));
        let branches = readers.filter(|(_, action)| action.instruction().is_some_and(Instruction::leaves_block));
        let branches = branches.map(|(step, _)| (step, self.branches.decided_by(self.blocks.of(step)))).collect();
        Reach { values, branches }
    }

    /// The step that lets the read decide whether `step` is run: a branch, or `step` itself if it has a guard.
    fn test_of(&self, reach: &Reach, step: usize) -> Option<usize> {
        let guard = self.body.steps[step].action.instruction().and_then(|it| it.guard);
        let branch =
            || reach.branches.iter().find(|(_, decided)| decided.contains(&self.blocks.of(step))).map(|it| it.0);
        guard.filter(|guard| reach.values.contains(&guard.predicate)).map(|_| step).or_else(branch)
    }

    /// The stores and atomics on other words that hang on the same read as `write`.
    fn beside(&self, reach: &Reach, write: &Touch) -> Vec<&Touch<'a>> {
        const MOST: usize = 32;
        let near = self.touches.range(..write.step).rev().take(MOST).chain(self.touches.range(write.step..).take(MOST));
        let others = near.map(|(_, it)| it).filter(|it| it.operation != Operation::Read && it.word != write.word);
        others.filter(|it| self.test_of(reach, it.step).is_some()).collect()
    }

    /// The reads whose values are stored, where an atomic could be changing them.
    fn outputs(&self) -> Vec<usize> {
        let of = |operation| self.touches.values().filter(move |it| it.operation == operation);
        let sources = |all: Vec<Register>| super::usage::sources(self.body, all);
        let stored = sources(of(Operation::Write).flat_map(Touch::inputs).collect());
        let steering =
            sources(of(Operation::Atomic).flat_map(|it| [it.inputs(), it.address.registers()].concat()).collect());
        let is_output = |read: &&Touch| read.results.iter().any(|it| stored.contains(it) && !steering.contains(it));
        of(Operation::Read).filter(is_output).map(|read| read.step).collect()
    }
}

/// Of a write that two reads lead to. A volatile word, or any in a debug build, is read once for the test and once for the sum.
fn both(earlier: Purpose, later: Purpose) -> Purpose {
    match (earlier, later) {
        (Purpose::Update(Update::Other | Update::Claim), Purpose::Update(Update::Add)) => {
            Purpose::Update(Update::TestedAdd)
        }
        (Purpose::Guard(Guard::Add), _) => earlier,
        _ => later,
    }
}

impl Purposes {
    /// `releases` says that the kernel has fences, so that any volatile word may be a flag.
    pub fn of(program: &Program, code: &Code, number: usize, trace: &Trace, releases: bool) -> Self {
        let blocks = Blocks::new(&code.bodies[number]);
        let (function, mut purposes) = (Function::new(program, code, number, trace, &blocks), Self::default());
        let touches =
            || function.touches.values().filter(|it| it.operation == Operation::Atomic || !it.instruction.is_atomic());
        let mut writes = HashMap::<Value, Vec<&Touch>>::new();
        touches()
            .filter(|it| it.operation != Operation::Read)
            .for_each(|it| writes.entry(it.word).or_default().push(it));
        for read in touches().filter(|it| it.operation == Operation::Read && !(releases && it.is_volatile())) {
            let Some(writes) = writes.get(&read.word) else { continue };
            let (earlier, later) = writes.split_at(writes.partition_point(|it| it.step < read.step));
            // Only a loop can put a write after the read and ahead of it in the text.
            let earlier = earlier.iter().rev().take(NEAREST * usize::from(function.branches.is_in_loop(read.step)));
            purposes.follow(&function, read, Vec::from_iter(later.iter().take(NEAREST).chain(earlier).copied()));
        }
        if code.instructions().any(|it| matches!(it.name(), "atom" | "red")) {
            function.outputs().into_iter().for_each(|step| _ = purposes.all.entry(step).or_insert(Purpose::Output));
        }
        purposes
    }

    fn follow(&mut self, function: &Function, read: &Touch, writes: Vec<&Touch>) {
        let reach = function.reach(read);
        let (atomics, stores): (Vec<&Touch>, _) = writes.into_iter().partition(|it| it.operation == Operation::Atomic);
        if !read.is_volatile() && atomics.iter().any(|atomic| function.confirms(&reach, atomic)) {
            self.guesses.insert(read.step);
            return;
        }
        let guards = atomics.into_iter().filter_map(|it| Some((it, Purpose::Guard(function.guard(&reach, it)?))));
        let updates =
            stores.into_iter().filter_map(|it| Some((it, Purpose::Update(function.update(read, &reach, it)?))));
        for (write, purpose) in guards.chain(updates) {
            let is_extreme = matches!(purpose, Purpose::Update(Update::Minimum { .. } | Update::Maximum { .. }));
            // A volatile read in a loop may be waiting for its turn, and one before an atomic is the usual cure.
            let may_wait = function.branches.is_in_loop(read.step) && !reach.branches.is_empty() && !is_extreme;
            let is_sound = || match purpose {
                Purpose::Guard(guard) => guard != Guard::Add || function.confirms(&reach, write),
                _ => false,
            };
            if read.is_volatile() && (may_wait || is_sound()) {
                continue;
            }
            self.leads_to.entry(read.step).or_insert(write.step);
            self.all.insert(write.step, self.all.get(&write.step).map_or(purpose, |known| both(*known, purpose)));
            if is_extreme || (purpose == Purpose::Guard(Guard::Harmless) && write.instruction.has_any(&["min", "max"]))
            {
                let stores = function.beside(&reach, write).into_iter().filter(|it| it.operation == Operation::Write);
                stores.for_each(|store| _ = self.all.entry(store.step).or_insert(Purpose::Companion));
            }
        }
    }

    pub fn at(&self, step: usize) -> Option<Purpose> {
        self.all.get(self.leads_to.get(&step).unwrap_or(&step)).copied()
    }

    /// Whether it is a read whose value an atomic will confirm, as before a compare-and-swap.
    pub fn is_guess(&self, step: usize) -> bool {
        self.guesses.contains(&step)
    }
}
