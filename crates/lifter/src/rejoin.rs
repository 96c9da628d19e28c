//! Finds the 64-bit values that the machine handles in halves, so that an address can be traced to its pointer.
//!
//! Every rule here is an identity, so a poor choice costs only precision. Where an address cannot be taken apart with
//! confidence it is left packed from its halves, and the checks look it up as they do a pointer that was loaded.

use crate::architecture::Window;
use crate::flow::Flow;
use crate::graph::{Form, Graph, Node, Op, Place, Type, Value};
use crate::schedule::schedule;
use crate::ssa::Body;
use std::collections::{HashMap, HashSet};

/// The terms of a sum, each with whether it is negated.
type SignedTerms = Vec<(Value, bool)>;

/// How far a test looks through choices and sums.
const LOOK_DEPTH: usize = 6;
/// Longer chains stay packed, which spares our own stack.
const MOST_DEPTH: usize = 300;

struct Joiner<'a> {
    graph: &'a Graph,
    flow: &'a Flow,
    joined: HashMap<(Value, Value), Value>,
    resolved: HashMap<Value, Value>,
    /// Words that are to be taken from a 64-bit value, in place of being computed or loaded by themselves.
    halves: HashMap<Value, Node>,
    depth: usize,
}

/// The terms of an upper word that no lower word has claimed yet.
struct Upper {
    terms: Vec<Value>,
    constant: u64,
}

pub fn rejoin(flow: &Flow, body: &mut Body<'_>) {
    let (graph, (joined, resolved, halves)) = (&body.graph, Default::default());
    let mut joiner = Joiner { graph, flow, joined, resolved, halves, depth: 0 };
    let is_store = |value: &Value| graph.node(*value).effect().is_some_and(|it| matches!(it.form, Form::Store { .. }));
    let is_needed = |value: &Value| graph.node(*value).effect().is_some_and(|effect| effect.is_needed);
    let live = schedule(flow, body).concat();
    let mut pending =
        Vec::from_iter(live.iter().copied().filter(is_needed).chain(body.conditions.iter().flatten().copied()));
    pending.reverse();
    let (mut seen, mut changed) = (HashSet::new(), HashMap::new());
    let mut stores = Vec::from_iter(live.iter().copied().filter(is_store));
    loop {
        while let Some(value) = pending.pop() {
            if seen.insert(value) {
                let node = graph.node(value);
                let arguments = Vec::from_iter(node.arguments.iter().map(|argument| joiner.resolve(*argument)));
                let node = Node { arguments, ..(*node).clone() };
                pending.extend(node.inputs());
                changed.insert(value, node);
            }
        }
        // Stores come last, since only the other uses tell a pointer that is copied from two numbers.
        let Some(store) = stores.pop() else { break };
        if let Some(node) = changed.get_mut(&store) {
            joiner.widen_store(node);
            pending.extend(node.inputs());
        }
    }
    changed.into_iter().chain(joiner.halves).for_each(|(value, node)| graph.replace(value, node));
}

impl Joiner<'_> {
    /// A value with its packs joined and its sums flat.
    fn resolve(&mut self, value: Value) -> Value {
        let (graph, node) = (self.graph, self.graph.node(value));
        if let Some(known) = self.resolved.get(&value) {
            return *known;
        } else if node.ty != Type::B64 || self.depth > MOST_DEPTH {
            return value;
        }
        let outer = graph.here.replace(graph.place(value));
        self.depth += 1;
        let result = match (&node.op, &node.arguments[..]) {
            (Op::Pack { is_float: true }, &[low, high]) if !self.are_halves(low, high, LOOK_DEPTH) => value,
            (Op::Pack { .. }, &[low, high]) => self.join(low, high),
            (Op::Add(constant), terms) => {
                let terms = Vec::from_iter(terms.iter().map(|term| self.resolve(*term)));
                self.sum(&terms, *constant).unwrap_or_else(|| {
                    let whole = graph.sum(Type::B64, &terms, *constant);
                    self.resolved.insert(whole, whole);
                    let [low, high] = [Op::Low, Op::High].map(|half| graph.make(half, Type::B32, &[whole]));
                    self.packed(low, high)
                })
            }
            _ => value,
        };
        self.depth -= 1;
        graph.here.set(outer);
        self.resolved.insert(value, result);
        self.resolved.entry(result).or_insert(result);
        result
    }

    fn packed(&mut self, low: Value, high: Value) -> Value {
        let packed = self.graph.make(Op::Pack { is_float: false }, Type::B64, &[low, high]);
        *self.resolved.entry(packed).or_insert(packed)
    }

    /// Absent if a term that could not be joined may be a difference of pointers. The sum may then lead anywhere.
    fn sum(&mut self, terms: &[Value], constant: u64) -> Option<Value> {
        let (graph, mut flat) = (self.graph, Vec::new());
        for term in terms {
            match graph.made_by(*term, Op::Pack { is_float: false }) {
                Some([low, high]) if !self.may_be_of_pointer(high, LOOK_DEPTH) => {
                    flat.extend([graph.extend(low, false), self.as_upper(high)])
                }
                Some(_) if terms.iter().any(|other| other != term && self.may_be_pointer(*other)) => return None,
                _ => flat.push(*term),
            }
        }
        let local = graph.make(Op::Window(Window::Local), Type::B64, &[]);
        if let [a, b] = flat[..]
            && let Some([address]) = graph.made_by(if a == local { b } else { a }, Op::Extend { is_signed: false })
            && flat.contains(&local)
        {
            flat = vec![graph.ptx("cvta.local.u64", Type::B64, &[graph.extend(address, false)])];
        }
        let sum = graph.sum(Type::B64, &flat, constant);
        self.resolved.entry(sum).or_insert(sum);
        Some(sum)
    }

    fn as_upper(&self, word: Value) -> Value {
        self.graph.shift_left(self.graph.extend(word, false), self.graph.word(32))
    }

    fn may_be_pointer(&self, wide: Value) -> bool {
        let node = self.graph.node(wide);
        match node.op {
            Op::Constant(_) | Op::MultiplyWide { .. } | Op::Extend { .. } | Op::ShiftLeft | Op::ShiftRight { .. } => {
                false
            }
            Op::Add(_) | Op::Negate => node.arguments.iter().any(|term| self.may_be_pointer(*term)),
            _ => true,
        }
    }

    /// Whether a word may come from a pointer's upper one by sums and choices.
    fn may_be_of_pointer(&self, word: Value, depth: usize) -> bool {
        let node = self.graph.node(word);
        let any = |words: &[Value]| depth == 0 || words.iter().any(|it| self.may_be_of_pointer(*it, depth - 1));
        match node.op {
            Op::Parameter(offset) => offset % 8 == 4,
            Op::Result(_) => true,
            Op::High => self.may_be_pointer(node.arguments[0]),
            Op::Add(_) | Op::Negate | Op::Not | Op::And | Op::Or | Op::Xor | Op::Phi => any(&node.arguments),
            Op::Select => any(&node.arguments[1..]),
            _ => false,
        }
    }

    fn join(&mut self, low: Value, high: Value) -> Value {
        let graph = self.graph;
        if let Some(known) = self.joined.get(&(low, high)) {
            return *known;
        } else if self.depth > MOST_DEPTH {
            return self.packed(low, high);
        }
        let places = [low, high].into_iter().filter(|it| graph.known(*it).is_none()).map(|it| graph.place(it));
        let outer = graph.here.replace(places.max().unwrap_or_default());
        self.depth += 1;
        let whole = self.join_anew(low, high).unwrap_or_else(|| self.packed(low, high));
        self.depth -= 1;
        graph.here.set(outer);
        self.joined.insert((low, high), whole);
        self.resolved.entry(whole).or_insert(whole);
        whole
    }

    fn join_anew(&mut self, low: Value, high: Value) -> Option<Value> {
        let graph = self.graph;
        if let Some(whole) = self.join_directly(low, high) {
            return Some(whole);
        }
        let (terms, constant) = graph.terms(high);
        let mut upper = Upper { terms, constant };
        let first = match self.claim(low, &mut upper) {
            None if upper.terms.is_empty() => graph.extend(low, false),
            claimed => claimed?,
        };
        // What is left is mostly the cross terms of a 64-bit product.
        (!upper.terms.iter().any(|term| self.may_be_of_pointer(*term, LOOK_DEPTH))).then_some(())?;
        let rest = self.as_upper(graph.sum(Type::B32, &upper.terms, 0));
        self.sum(&[first, rest], upper.constant << 32)
    }

    /// The carry out of the sum that `low` is, if this term of an upper word is that.
    fn carry_of(&self, term: Value, low: Value) -> Option<(Value, SignedTerms, u64)> {
        let [carry] = self.graph.made_by(term, Op::Bit)?;
        let node = self.graph.node(carry);
        let Op::Carry { constant, negated, above: 0 } = node.op else { return None };
        let terms = Vec::from_iter(node.arguments.iter().zip(0..).map(|(term, bit)| (*term, negated >> bit & 1 != 0)));
        (self.graph.signed_sum(&terms, constant) == low).then_some((carry, terms, constant))
    }

    /// A value whose lower word is `low`, and whose upper word is the sum of the terms that this takes out of `upper`.
    fn claim(&mut self, low: Value, upper: &mut Upper) -> Option<Value> {
        let graph = self.graph;
        if let Some((index, (carry, terms, mut constant))) =
            upper.terms.iter().enumerate().find_map(|(index, term)| Some((index, self.carry_of(*term, low)?)))
        {
            let Node { op: Op::Carry { constant: own, negated, .. }, ty, arguments } = &*graph.node(carry) else {
                return None;
            };
            // The compiler leaves the second carry out only where there can be none.
            let second = graph.find(Op::Carry { constant: *own, negated: *negated, above: 1 }, *ty, arguments);
            let second = second.map(|second| upper.terms.iter().position(|term| *term == graph.bit(second)));
            let taken = [Some(index), second.map_or(Some(None), |found| found.map(Some))?];
            upper.terms =
                (0..).zip(&upper.terms).filter(|(at, _)| !taken.contains(&Some(*at))).map(|it| *it.1).collect();
            let mut wide = Vec::new();
            for (term, is_negated) in terms {
                let is_mate =
                    |mate: &Value| graph.made_by(*mate, Op::Not).is_some_and(|[it]| self.fit(term, it, LOOK_DEPTH));
                wide.push(match (is_negated, upper.terms.iter().position(is_mate)) {
                    (false, _) => self.claim(term, upper).unwrap_or_else(|| graph.extend(term, false)),
                    (true, Some(mate)) => graph.negate(self.join(term, graph.not(upper.terms.remove(mate)))),
                    (true, None) => {
                        constant += 1 << 32;
                        graph.negate(graph.extend(term, false))
                    }
                });
            }
            return self.sum(&wide, constant);
        }
        let mate = upper.terms.iter().position(|term| self.fit(low, *term, LOOK_DEPTH))?;
        let mate = upper.terms.remove(mate);
        let whole = match self.joined.get(&(low, mate)) {
            Some(known) => *known,
            None if matches!(graph.node(mate).op, Op::Add(_)) => self.join(low, mate),
            None => self.join_directly(low, mate).unwrap_or_else(|| self.packed(low, mate)),
        };
        // A product by one leaves a pointer's upper word to be added later.
        let (mut terms, constant) = graph.terms(whole);
        for term in &mut terms {
            let word = graph.made_by(*term, Op::Extend { is_signed: false });
            *term = word.and_then(|[word]| self.claim(word, upper)).unwrap_or(*term);
        }
        Some(graph.sum(Type::B64, &terms, constant))
    }

    /// Whether `high` is the upper word for `low`, or a sum that has it.
    fn fit(&self, low: Value, high: Value, depth: usize) -> bool {
        let (mut terms, _) = self.graph.terms(high);
        terms.retain(|term| *term != high);
        self.carry_of(high, low).is_some()
            || self.are_halves(low, high, depth)
            || (depth > 0 && terms.iter().any(|term| self.fit(low, *term, depth - 1)))
    }

    /// Whether [`Self::join_directly`] has a rule for them, and they seem to belong together.
    fn are_halves(&self, low: Value, high: Value, depth: usize) -> bool {
        let graph = self.graph;
        let (lower, upper) = (graph.node(low), graph.node(high));
        if graph.known(low).is_some() && graph.known(high).is_some() {
            return false;
        } else if self.joined.get(&(low, high)).is_some_and(|it| !matches!(graph.node(*it).op, Op::Pack { .. })) {
            return true;
        }
        let fit = |low: Value, high: Value| depth > 0 && self.fit(low, high, depth - 1);
        match (&lower.op, &lower.arguments[..], &upper.op, &upper.arguments[..]) {
            _ if graph.whole(low, high).is_some() || self.loaded_pair(low, high).is_some() => true,
            _ if self.shifted(low, high).is_some() => true,
            (Op::Phi, lows, Op::Phi, highs) if graph.place(low).block == graph.place(high).block => {
                lows.iter().zip(highs).take(4).any(|(low, high)| fit(*low, *high))
            }
            (Op::Select, &[p, a, b], Op::Select, &[q, c, d]) if p == q => fit(a, c) || fit(b, d),
            (Op::Not, &[a], Op::Not, &[b]) => fit(a, b),
            (Op::And | Op::Or | Op::Xor, &[a, _], _, &[c, _]) if lower.op == upper.op && fit(a, c) => true,
            (Op::And | Op::Or, &[a, mask], ..) if graph.known(mask).is_some() => fit(a, high),
            (.., Op::High, &[window]) => {
                graph.node(window).op == Op::Window(Window::Shared) && self.has_aligned_window()
            }
            _ => false,
        }
    }

    /// Newer code never reads the lower word of the shared window, since that is zero.
    fn has_aligned_window(&self) -> bool {
        let window = self.graph.make(Op::Window(Window::Shared), Type::B64, &[]);
        self.graph.find(Op::Low, Type::B32, &[window]).is_none()
    }

    /// The load whose even word and the next these are.
    fn loaded_pair(&self, low: Value, high: Value) -> Option<(Value, u8)> {
        let (lower, upper) = (self.graph.node(low), self.graph.node(high));
        let (&Op::Result(first), &Op::Result(second)) = (&lower.op, &upper.op) else { return None };
        let Form::Load { count, .. } = self.graph.node(lower.arguments[0]).effect()?.form else { return None };
        (lower.arguments == upper.arguments && first % 2 == 0 && second == first + 1)
            .then_some((lower.arguments[0], count))
    }

    /// The shift or the product whose halves these are.
    fn shifted(&self, low: Value, high: Value) -> Option<Value> {
        let graph = self.graph;
        let (lower, upper) = (graph.node(low), graph.node(high));
        match (&lower.op, &lower.arguments[..], &upper.op, &upper.arguments[..]) {
            (Op::ShiftLeft, &[word, count], Op::High, &[wide]) => {
                let [source, own] = graph.made_by(wide, Op::ShiftLeft)?;
                (own == count && graph.low(source) == word).then_some(wide)
            }
            (Op::ShiftLeft, &[word, count], Op::ShiftRight { is_signed }, &[same, rest]) if word == same => {
                let is_rest = graph.known(count)? + graph.known(rest)? == 32;
                is_rest.then(|| graph.shift_left(graph.extend(word, *is_signed), count))
            }
            (Op::Low, &[wide], Op::ShiftRight { .. }, &[word, count]) => {
                let [source, own] = graph.made_by(wide, upper.op.clone())?;
                (own == count && graph.high(source) == word).then_some(wide)
            }
            (Op::Multiply, factors, Op::High, &[wide]) => {
                let product = graph.node(wide);
                (matches!(product.op, Op::MultiplyWide { .. }) && product.arguments == factors).then_some(wide)
            }
            _ => None,
        }
    }

    /// By the rules in which the upper word is no sum.
    fn join_directly(&mut self, low: Value, high: Value) -> Option<Value> {
        let graph = self.graph;
        let (lower, upper) = (graph.node(low), graph.node(high));
        if let Some(whole) = graph.whole(low, high).or_else(|| self.shifted(low, high)) {
            return Some(self.resolve(whole));
        } else if let Some((load, count)) = self.loaded_pair(low, high) {
            for first in (0..count.into()).step_by(2) {
                let words = [first, first + 1].map(|word| graph.result(load, word, Type::B32));
                self.take_from(graph.result(load, first, Type::B64), words);
            }
            return self.joined.get(&(low, high)).copied();
        }
        Some(match (&lower.op, &lower.arguments[..], &upper.op, &upper.arguments[..]) {
            (Op::Phi, lows, Op::Phi, highs) if graph.place(low).block == graph.place(high).block => {
                let (place, phi) = (graph.place(low), graph.unique(Op::Phi, Type::B64, &[]));
                graph.move_to(phi, place);
                self.take_from(phi, [low, high]);
                let inputs = lows.iter().zip(highs).zip(&self.flow.blocks[place.block].predecessors);
                let arguments = inputs.map(|((low, high), from)| {
                    graph.here.set(Place { block: *from, order: usize::MAX, ..place });
                    self.join_or_undefined(*low, *high)
                });
                graph.replace(phi, Node { op: Op::Phi, ty: Type::B64, arguments: arguments.collect() });
                phi
            }
            (Op::Select, &[p, a, b], Op::Select, &[q, c, d]) if p == q => {
                graph.select(p, self.join_or_undefined(a, c), self.join_or_undefined(b, d))
            }
            (Op::Not, &[a], Op::Not, &[b]) => graph.not(self.join(a, b)),
            (Op::And | Op::Or | Op::Xor, &[a, b], _, &[c, d]) if lower.op == upper.op && self.fit(a, c, LOOK_DEPTH) => {
                graph.bitwise(lower.op.clone(), self.join(a, c), self.join(b, d))
            }
            (.., Op::High, &[window])
                if graph.node(window).op == Op::Window(Window::Shared) && self.has_aligned_window() =>
            {
                graph.add(window, graph.extend(low, false))
            }
            (Op::And | Op::Or, &[word, mask], ..)
                if let Some(mask) = graph.known(mask)
                    && self.fit(word, high, LOOK_DEPTH) =>
            {
                let mask = if lower.op == Op::And { mask | u64::MAX << 32 } else { mask };
                graph.bitwise(lower.op.clone(), self.join(word, high), graph.constant(Type::B64, mask))
            }
            _ => return None,
        })
    }

    fn join_or_undefined(&mut self, low: Value, high: Value) -> Value {
        let is_undefined = [low, high].iter().all(|word| self.graph.node(*word).op == Op::Undefined);
        if is_undefined { self.graph.undefined(Type::B64) } else { self.join(low, high) }
    }

    fn take_from(&mut self, whole: Value, [low, high]: [Value; 2]) {
        self.joined.insert((low, high), whole);
        for (word, op) in [(low, Op::Low), (high, Op::High)] {
            self.halves.entry(word).or_insert(Node { op, ty: Type::B32, arguments: vec![whole] });
        }
    }

    /// Doubles and pointers are stored whole.
    fn widen_store(&mut self, store: &mut Node) {
        let (pairs, []) = store.arguments[1..].as_chunks::<2>() else { return };
        let is_whole = |&[low, high]: &[Value; 2]| {
            let is_copy = self.loaded_pair(low, high).is_some() || self.graph.known(high).is_some();
            self.joined.contains_key(&(low, high)) || (!is_copy && self.is_computed_whole(low, high, LOOK_DEPTH))
        };
        if pairs.iter().all(is_whole) {
            let wide = Vec::from_iter(pairs.iter().map(|&[low, high]| self.join(low, high)));
            store.arguments.splice(1.., wide);
        }
    }

    /// As [`Self::fit`], but two floats that were only loaded together are not taken for one value.
    fn is_computed_whole(&self, low: Value, high: Value, depth: usize) -> bool {
        let (lower, upper) = (self.graph.node(low), self.graph.node(high));
        match (&lower.op, &upper.op) {
            (Op::Result(_), _) | (Op::Parameter(_), _) => false,
            (Op::Phi, Op::Phi) | (Op::Select, Op::Select) => {
                let mut arms =
                    lower.arguments.iter().zip(&upper.arguments).filter(|it| self.graph.ty(*it.0) == Type::B32);
                depth > 0 && self.fit(low, high, depth) && arms.any(|(a, b)| self.is_computed_whole(*a, *b, depth - 1))
            }
            _ => self.fit(low, high, depth),
        }
    }
}
