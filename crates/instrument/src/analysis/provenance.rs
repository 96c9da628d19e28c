//! Follows one thread's bad address, or a value that it stored, back to the loads and the arguments that made it.
//!
//! The thread is evaluated on memory as it was saved after the fault. That may differ from what the thread read, so the
//! result counts only if the evaluation arrives at the very address, or the very index, that was reported.

use super::slice::thread::{Observations, Observer, Thread};
use super::slice::value::Value::{self, *};
use super::slice::value::{Half, Operator, Type};
use super::slice::{ARGUMENTS, Access, Effect, KernelSlice, PRIVATE, SliceStep, Source};
use culprit_journal::event::Launch;
use culprit_stream_order::Usage;
use std::collections::{BinaryHeap, HashMap, HashSet};

const STEPS_OF_A_THREAD: u64 = 1_000_000;
/// For all the threads that are tried, when the guilty one is not known.
const STEPS_OF_A_SEARCH: u64 = 60_000_000;
const MOST_LOADS: usize = 64;
/// In steps: one side of a choice that was compiled to a branch.
const LONGEST_CHOICE: usize = 32;
/// In steps: how long after its value was computed a store is looked for.
const LATEST_STORE: usize = 32;
const MOST_ASSERT_VALUES: u64 = 32;

pub enum Goal<'a> {
    /// The address of an access, with the file and line that it is on if those are known.
    Address(u64, Option<(&'a str, u32)>),
    /// The value that was stored at this address.
    Stored(u64),
    /// The index that failed one of Taichi's own checks.
    TaichiIndex(&'a [i64]),
    /// The test of the `assert` in a Taichi kernel that the thread failed.
    TaichiAssert,
}

#[derive(Default)]
pub struct Provenance {
    /// The nearest first.
    pub loads: Vec<Load>,
    /// By their number among the kernel's parameters.
    pub arguments: Vec<usize>,
    /// Each sum or product on the way that did not fit in 32 bits.
    pub overflows: Vec<Overflow>,

    /// Counted from zero, if the kernel is a loop that strides by the size of its grid.
    pub iteration: u64,
}

/// Its operands, its sign, and its true result.
pub type Overflow = (i64, char, i64, i128);

pub struct Load {
    pub address: u64,
    pub bytes: u64,
    /// How many loads lie between this one and the goal. One that is further away gave a nearer one's index.
    pub depth: u32,
    /// Whether the thread computed with it as a float. Absent if it went into an instruction that does not tell.
    pub is_float: Option<bool>,
    /// It is the counter that an atomic gave the old value of.
    pub is_atomic: bool,
    /// What its own index was multiplied by, which in an array of structs is a struct's size.
    pub stride: Option<u64>,
}

/// Numbers a node. Zero stands for a constant, or for something whose history is lost.
type Id = u32;

/// By step, the stores further on whose values and addresses are ready there. A compiler may put a store after other
/// uses of its value.
type LateStores = HashMap<usize, Vec<usize>>;

/// A value that the thread computed or loaded.
#[derive(Default)]
struct Node {
    step: usize,
    inputs: Vec<Id>,
    /// Where it was loaded from, and how many bytes.
    loaded: Option<(u64, u64)>,
    operands: [Option<u64>; 3],
    /// It was computed from constants alone, so only the way that the thread took can have decided it.
    is_constant: bool,
}

struct Tracer<'a> {
    goal: &'a Goal<'a>,
    memory: &'a dyn Fn(u64, u64) -> Option<u64>,
    /// Takes what memory holds for the value of each store, in place of what the evaluation gives. That mends an update
    /// in place, whose load would otherwise get the updated value.
    trusts_stores: bool,
    late_stores: &'a LateStores,
    nodes: Vec<Node>,
    registers: Vec<Id>,
    /// What the thread has stored, by address. The value matters only in global memory.
    stored: HashMap<u64, (u64, Value, Id)>,
    /// The operands of the step that is under way, and their nodes.
    operands: ([Option<u64>; 3], Vec<Id>),
    found: Option<Vec<Id>>,
    /// The test of the last branch that could have gone either way.
    test: Id,
    who: [u64; 2],
    /// How many blocks there are, and how many threads each has.
    size: [u64; 2],
    /// The accesses on the goal's line whose addresses could not be computed.
    unknown: Vec<Id>,
}

fn known(value: Value) -> Option<u64> {
    if let Known(bits) = value { Some(bits) } else { None }
}

/// The library's own NaNs, which are unlikely integers.
fn is_nan(bits: u64) -> bool {
    [0x7fff_ffff, 0xfff8 << 48].contains(&bits)
}

impl KernelSlice {
    /// Whether it turns any float into an integer, without which no NaN can give an index.
    pub fn truncates_floats(&self) -> bool {
        self.truncates_floats
    }

    fn late_stores(&self) -> LateStores {
        let mut all = LateStores::new();
        for (at, step) in self.items.iter().enumerate().filter(|(_, step)| step.guard.is_none()) {
            let Effect::Access(access @ Access { usage: Usage::Write, .. }) = &step.effect else { continue };
            let sets = |register: &usize| {
                access
                    .stored
                    .iter()
                    .chain([&access.base])
                    .any(|it| matches!(it, Source::Register(own) if own == register))
            };
            let may_pass = |earlier: &&SliceStep| {
                !matches!(earlier.effect, Effect::Jump(_) | Effect::Switch(_))
                    && !earlier.results.iter().flatten().any(sets)
            };
            let passed = self.items[..at].iter().rev().take(LATEST_STORE).take_while(may_pass).count();
            if passed > 0 {
                all.entry(at - passed).or_default().push(at);
            }
        }
        all
    }

    /// `who` is the thread's block and its own number in that. `memory` reads up to eight bytes of global memory.
    pub fn provenance(
        &self,
        launch: &Launch,
        who: Option<[u64; 2]>,
        goal: &Goal,
        memory: &dyn Fn(u64, u64) -> Option<u64>,
    ) -> Option<Provenance> {
        let (blocks, threads) = (launch.shape.blocks(), launch.shape.threads_per_block());
        (blocks > 0 && threads > 0).then_some(())?;
        let (mut steps, late_stores) = (0, &self.late_stores());
        let mut trace = |[block, thread]: [u64; 2], trusts_stores| {
            let (mut seen, (stored, operands, found, unknown)) = (Observations::default(), Default::default());
            let (nodes, registers) = (vec![Node::default()], vec![0; self.registers]);
            let (who, size) = ([block, thread], [blocks, threads]);
            let mut tracer = Tracer {
                test: 0,
                who,
                size,
                goal,
                memory,
                trusts_stores,
                late_stores,
                nodes,
                registers,
                stored,
                operands,
                found,
                unknown,
            };
            Thread::new(self, launch, block, thread, STEPS_OF_A_THREAD, &mut seen).run(&mut tracer);
            steps += seen.steps;
            (steps < STEPS_OF_A_SEARCH).then_some(tracer)
        };
        let Some(who) = who else {
            let all = (0..blocks).flat_map(|block| (0..threads).map(move |thread| [block, thread]));
            let tracers = all.flat_map(|who| [(who, false), (who, true)]).map_while(|(who, trusts)| trace(who, trusts));
            return tracers.filter_map(|tracer| Some(tracer.follow(self, tracer.found.as_ref()?))).next();
        };
        let tracers = [trace(who, false)?, trace(who, true)?];
        let exact = tracers.iter().find_map(|tracer| Some((tracer, tracer.found.as_ref()?)));
        // An atomic's old value is gone, so an address that was made from it cannot be confirmed. If the thread made no
        // other such access on that line, this is the one.
        let (tracer, roots) = exact.or((tracers[0].unknown.len() == 1).then_some((&tracers[0], &tracers[0].unknown)))?;
        let provenance = tracer.follow(self, roots);
        (exact.is_some() || provenance.loads.iter().any(|load| load.is_atomic)).then_some(provenance)
    }
}

impl Observer for Tracer<'_> {
    fn load(&mut self, address: u64, bytes: u64) -> Value {
        match self.stored.get(&address) {
            Some(&(size, value, _)) if size == bytes => value,
            _ => (self.memory)(address, bytes).map_or(Unknown, Known),
        }
    }

    fn before(&mut self, thread: &mut Thread, at: usize, is_sure: bool) -> bool {
        let step = &thread.slice.items[at];
        if self.trusts_stores && is_sure {
            self.late_stores.get(&at).into_iter().flatten().for_each(|store| self.trust(thread, *store));
        }
        if let Some(values) = thread.slice.asserts.get(&at).filter(|_| is_sure).and_then(|it| failed_assert(thread, it))
        {
            self.found = match self.goal {
                Goal::TaichiIndex(index) => self.failed_index(thread, values, index),
                Goal::TaichiAssert => {
                    let own = thread.slice.asserts[&at]
                        .get(1)
                        .and_then(|test| self.stored.get(test))
                        .filter(|it| it.0 == 4 && it.2 != 0 && !self.nodes[it.2 as usize].is_constant);
                    Some(vec![own.map_or(self.test, |(.., node)| *node)])
                }
                _ => None,
            };
        }
        self.operands = match &step.effect {
            // A choice between two constants is a test's result as a number.
            Effect::Compute(Operator::Select, _, [Source::Constant(_), Source::Constant(_), choice])
                if matches!(self.goal, Goal::TaichiAssert) =>
            {
                ([None; 3], vec![self.node_of(*choice)])
            }
            Effect::Compute(Operator::Select, _, [first, second, choice]) if let Known(bit) = thread.get(*choice) => {
                let chosen = *if bit & 1 != 0 { first } else { second };
                // A constant has no history but the test that chose it, and the maths library chooses its NaNs.
                let is_decided = matches!(chosen, Source::Constant(_)) || known(thread.get(chosen)).is_some_and(is_nan);
                let sources = [chosen].into_iter().chain(is_decided.then_some(*choice));
                ([None; 3], sources.map(|it| self.node_of(it)).collect())
            }
            // So has one that the skipped steps would have replaced.
            &Effect::Jump(target) if is_sure && let Some((test, _)) = step.guard => {
                let skipped = thread.slice.items.iter().take(target).skip(at + 1).take(LONGEST_CHOICE);
                for &register in skipped.flat_map(|it| it.results.iter().flatten()) {
                    if self.nodes[self.registers[register] as usize].is_constant {
                        let inputs = vec![self.registers[test]];
                        self.registers[register] = self.add(Node { step: at, inputs, ..Node::default() });
                    }
                }
                Default::default()
            }
            Effect::Compute(_, _, sources) | Effect::Float(_, sources) => {
                (sources.map(|it| known(thread.get(it))), sources.map(|it| self.node_of(it)).into())
            }
            Effect::Access(access) => {
                let address = known(thread.get(access.base)).map(|base| base.wrapping_add_signed(access.offset));
                self.access(thread, at, access, address, is_sure);
                ([address, None, None], vec![self.node_of(access.base)])
            }
            &Effect::MayRead(base, offset) => {
                let is_it = |bad: u64| known(thread.get(base)) == Some(bad.wrapping_sub(offset as u64));
                if matches!(self.goal, Goal::Address(bad, _) if is_it(*bad)) {
                    self.found = Some(vec![self.node_of(base)]);
                }
                Default::default()
            }
            _ => ([None; 3], step.inputs.iter().map(|register| self.registers[*register]).collect()),
        };
        self.found.is_none()
    }

    fn after(&mut self, thread: &Thread, at: usize, is_guessed: bool) {
        let (step, (operands, inputs)) = (&thread.slice.items[at], std::mem::take(&mut self.operands));
        let is_fixed = |source: &Source| {
            matches!(source, Source::Constant(_)) || self.nodes[self.node_of(*source) as usize].is_constant
        };
        let is_constant = matches!(&step.effect, Effect::Compute(_, _, sources) if sources.iter().all(is_fixed));
        for (index, result) in (0..).zip(&step.results).filter_map(|(index, result)| Some((index, (*result)?))) {
            let loaded = match (&step.effect, operands[0]) {
                (Effect::Access(access), Some(start)) => Some((start.wrapping_add(index * size(access)), size(access))),
                _ => None,
            };
            self.registers[result] = match loaded.and_then(|(address, _)| self.stored.get(&address)) {
                _ if is_guessed => 0,
                Some((.., node)) => *node,
                None => self.add(Node { step: at, inputs: inputs.clone(), loaded, operands, is_constant }),
            };
        }
    }

    fn test(&mut self, predicate: usize) {
        if !self.nodes[self.registers[predicate] as usize].is_constant {
            self.test = self.registers[predicate];
        }
    }

    fn forget(&mut self, register: usize) {
        self.registers[register] = 0;
    }
}

/// The place of its last argument, if the assert fails. Its second is its test, unless it is only called on a failure.
fn failed_assert(thread: &Thread, arguments: &[u64]) -> Option<u64> {
    let test = arguments.get(1).filter(|test| thread.bytes_at(**test) == Some(4));
    test.is_none_or(|test| known(thread.load(*test, 1)).is_some_and(|it| it & 1 == 0)).then_some(*arguments.last()?)
}

fn size(access: &Access) -> u64 {
    u64::from(access.element.bits / 8).max(1)
}

/// Each value of a store, with its address.
fn stores(access: &Access, start: u64) -> impl Iterator<Item = (u64, Source)> {
    (0..).zip(&access.stored).map(move |(index, source)| (start.wrapping_add(index * size(access)), *source))
}

impl Tracer<'_> {
    fn add(&mut self, node: Node) -> Id {
        self.nodes.push(node);
        self.nodes.len() as Id - 1
    }

    fn node_of(&self, source: Source) -> Id {
        if let Source::Register(register) = source { self.registers[register] } else { 0 }
    }

    fn access(&mut self, thread: &mut Thread, at: usize, access: &Access, address: Option<u64>, is_sure: bool) {
        let base = self.node_of(access.base);
        match (self.goal, address) {
            (Goal::Address(bad, _), Some(start)) if bad.wrapping_sub(start) < access.bytes => {
                self.found = Some(vec![base])
            }
            (Goal::Address(_, Some((file, line))), None) if matches!(thread.get(access.base), Near(..ARGUMENTS)) => {
                let is_there =
                    thread.slice.lines[thread.slice.items[at].line].iter().any(|it| (&*it.0, it.1) == (*file, *line));
                self.unknown.extend((is_there && !self.unknown.contains(&base)).then_some(base));
            }
            _ => {}
        }
        let Some(start) = address.filter(|_| access.usage == Usage::Write) else { return };
        if let Goal::Stored(wanted) = self.goal
            && let Some((_, source)) = stores(access, start).find(|(address, _)| address == wanted)
        {
            self.found = Some(vec![self.node_of(source)]);
        }
        if self.trusts_stores && is_sure {
            self.trust(thread, at);
        }
        for (address, source) in stores(access, start) {
            let (value, node) = if is_sure { (thread.get(source), self.node_of(source)) } else { (Unknown, 0) };
            self.stored.insert(address, (size(access), value, node));
        }
    }

    /// Gives the registers that this step stores the values that memory holds.
    fn trust(&mut self, thread: &mut Thread, at: usize) {
        let Effect::Access(access) = &thread.slice.items[at].effect else { return };
        let (Known(start), base, bytes) = (thread.get(access.base), self.node_of(access.base), size(access)) else {
            return;
        };
        for (address, source) in stores(access, start.wrapping_add_signed(access.offset)) {
            // The way to the value that is asked about must not be cut short.
            if let Source::Register(register) = source
                && address < ARGUMENTS
                && !matches!(self.goal, Goal::Stored(wanted) if *wanted == address)
                && let Some(bits) = (self.memory)(address, bytes)
            {
                thread.registers[register] = Known(access.element.read(bits) as u64);
                let loaded = Some((address, bytes));
                self.registers[register] = self.add(Node { step: at, inputs: vec![base], loaded, ..Node::default() });
            }
        }
    }

    /// `values` is where the assert has the pointer to the values for its message, a word each.
    fn failed_index(&self, thread: &Thread, values: u64, index: &[i64]) -> Option<Vec<Id>> {
        let word = |address: u64, bytes| known(thread.load(address.max(PRIVATE), bytes));
        let start = word(values, 8)?;
        let places = (0..MOST_ASSERT_VALUES).map(|it| start.wrapping_add(8 * it));
        // The shape is among those values, and may equal the index. It is a constant, which has no node.
        let node = |wanted: &i64| {
            let equal = places.clone().filter(|place| word(*place, 4).is_some_and(|it| it as i32 == *wanted as i32));
            equal.filter_map(|place| Some(self.stored.get(&place)?.2)).min_by_key(|node| *node == 0)
        };
        index.iter().map(node).collect()
    }

    /// Visits the latest nodes first, and goes behind a load only when none is left at its depth.
    fn follow(&self, slice: &KernelSlice, roots: &[Id]) -> Provenance {
        use std::cmp::Reverse;
        let (mut found, mut seen) = (Provenance::default(), HashSet::from([0]));
        let mut pending = BinaryHeap::from_iter(roots.iter().map(|id| (Reverse(0), *id, Some(false))));
        while let Some((Reverse(depth), id, is_float)) = pending.pop().filter(|_| found.loads.len() < MOST_LOADS) {
            let Some(node) = seen.insert(id).then(|| &self.nodes[id as usize]) else { continue };
            let effect = &slice.items[node.step].effect;
            let reads_floats = match effect {
                Effect::Float(operation, _) => Some(operation.reads_floats()),
                Effect::Compute(Operator::Move | Operator::Select, ..) => is_float,
                Effect::Compute(Operator::Split, ..) => None,
                Effect::Compute(..) | Effect::Access(_) => Some(false),
                _ => None,
            };
            match (node.loaded, effect) {
                (Some((address @ ARGUMENTS..PRIVATE, bytes)), _) => {
                    let is_whole = |it: &culprit_cuda_abi::launch::Parameter| {
                        (u64::from(it.offset), it.bytes.into()) == (address - ARGUMENTS, bytes)
                    };
                    found.arguments.extend(slice.parameters.iter().position(is_whole));
                }
                // The value that an update in place began with is gone.
                (Some((address, _)), _) if matches!(self.goal, Goal::Stored(stored) if *stored == address) => {}
                (Some((address @ ..ARGUMENTS, bytes)), Effect::Access(access)) => {
                    let (is_atomic, stride) = (access.usage == Usage::Atomic, self.stride(slice, node.inputs[0], 0));
                    found.loads.push(Load { address, bytes, depth, is_float, is_atomic, stride });
                }
                (_, Effect::Compute(operator, of, _)) if depth == 0 => {
                    found.overflows.extend(overflow(*operator, *of, node.operands))
                }
                _ => {}
            }
            let depth = depth + u32::from(matches!(effect, Effect::Access(_)));
            pending.extend(node.inputs.iter().map(|id| (Reverse(depth), *id, reads_floats)));
        }
        let ([block, thread], [blocks, threads]) = (self.who, self.size);
        let first = self.strides(slice, &seen).saturating_mul(blocks).saturating_add(block);
        Provenance { iteration: first.saturating_mul(threads).saturating_add(thread), ..found }
    }

    /// How often the thread had added the size of the grid to its index. A compiler may add it early, so what went into
    /// the goal, which is `used`, counts first.
    fn strides(&self, slice: &KernelSlice, used: &HashSet<Id>) -> u64 {
        let is_size = |id: &Id| {
            let (mut node, [blocks, threads]) = (&self.nodes[*id as usize], self.size.map(Some));
            if let (Effect::Compute(Operator::Convert(_) | Operator::Move, ..), [narrow, ..]) =
                (&slice.items[node.step].effect, &node.inputs[..])
            {
                node = &self.nodes[*narrow as usize];
            }
            let is_product = matches!(slice.items[node.step].effect, Effect::Compute(Operator::Multiply(_), ..));
            is_product && [[blocks, threads], [threads, blocks]].contains(&[node.operands[0], node.operands[1]])
        };
        let mut by_step: HashMap<usize, (u64, u64)> = HashMap::new();
        for (id, node) in (0..).zip(&self.nodes).skip(1) {
            if matches!(slice.items[node.step].effect, Effect::Compute(Operator::Add, ..))
                && node.inputs.iter().any(is_size)
            {
                let (into_goal, all) = by_step.entry(node.step).or_default();
                (*into_goal, *all) = (*into_goal + u64::from(used.contains(&id)), *all + 1);
            }
        }
        by_step
            .into_values()
            .max()
            .map_or(0, |(into_goal, all)| if into_goal + 1 == all && all > 1 { into_goal } else { all })
    }

    fn stride(&self, slice: &KernelSlice, address: Id, depth: u32) -> Option<u64> {
        const LONGEST_SUM: u32 = 6;
        let node = (address != 0 && depth < LONGEST_SUM).then(|| &self.nodes[address as usize])?;
        match &slice.items[node.step].effect {
            Effect::Compute(Operator::Multiply(_), _, [_, Source::Constant(stride), _]) => Some(*stride),
            Effect::Compute(Operator::ShiftLeft, _, [_, Source::Constant(shift @ ..32), _]) => Some(1 << shift),
            Effect::Compute(Operator::Add | Operator::Move, ..) => {
                node.inputs.iter().find_map(|id| self.stride(slice, *id, depth + 1))
            }
            _ => None,
        }
    }
}

fn overflow(operator: Operator, of: Type, operands: [Option<u64>; 3]) -> Option<Overflow> {
    let [a, b, c] = operands.map(|bits| Some(i64::from(bits? as i32)));
    let (a, (sign, b)) = (
        a.filter(|_| of.bits == 32)?,
        match operator {
            Operator::Add => ('+', b?),
            Operator::Multiply(Half::Low) => ('×', b?),
            Operator::ShiftLeft => ('×', 1 << b.filter(|shift| (0..32).contains(shift))?),
            _ => return None,
        },
    );
    let result = if sign == '+' { i128::from(a + b) } else { i128::from(a) * i128::from(b) + i128::from(c?) };
    (a >= 0 && b >= 0 && result > i32::MAX.into()).then_some((a, sign, b, result))
}
