//! Tells an access to data from one to a flag or a lock, by its form and by what becomes of its result.

use crate::ir::code::{Body, Instruction, Name, Operand, Register};
use culprit_check_abi::RaceUsage::{self, *};
use std::collections::{HashMap, HashSet};

/// Those of a function's loads, stores and atomics that are not plain, by step, each with whether its result is used.
pub struct Usages(HashMap<usize, (RaceUsage, bool)>);

/// The registers whose values can reach one of `ends` through arithmetic.
fn sources(body: &Body, mut pending: Vec<Register>) -> HashSet<Register> {
    let mut setters: HashMap<Register, Vec<&Instruction>> = HashMap::new();
    for (_, instruction) in body.instructions().filter(|(_, it)| !matches!(it.name(), "ld" | "ldu" | "atom")) {
        instruction.results().into_iter().for_each(|result| setters.entry(result).or_default().push(instruction));
    }
    let mut found = HashSet::new();
    while let Some(register) = pending.pop() {
        if found.insert(register) {
            pending.extend(setters.get(&register).into_iter().flatten().flat_map(|setter| setter.inputs()));
        }
    }
    found
}

/// The registers that are only ever another name and a constant, in some state space.
type Aliases<'a> = HashMap<Register, Option<(&'a Name, i64)>>;

fn aliases(body: &Body) -> Aliases<'_> {
    let mut all = Aliases::new();
    for (_, it) in body.instructions() {
        let alias = match (it.name(), &it.operands[..]) {
            ("add", [_, Operand::Name(base, 0), Operand::Integer(offset)]) => Some((base, *offset)),
            ("mov" | "cvta", [_, Operand::Name(base, offset)]) => Some((base, *offset)),
            _ => None,
        };
        it.results().into_iter().for_each(|result| _ = all.entry(result).and_modify(|it| *it = None).or_insert(alias));
    }
    all
}

/// An access's address in a form that does not depend on where the compiler added a member's offset.
fn address<'a>(instruction: &'a Instruction, aliases: &Aliases<'a>) -> Option<(&'a Name, i64)> {
    const LONGEST_CHAIN: usize = 8;
    let own = instruction.operands.iter().find_map(|operand| match operand {
        Operand::Address(base, offset) => Some((base.as_ref()?, *offset)),
        _ => None,
    });
    let before = |&(base, offset): &(&'a Name, i64)| {
        let Name::Register(register) = base else { return None };
        aliases.get(register).copied()?.map(|(base, more)| (base, offset.wrapping_add(more)))
    };
    std::iter::successors(own, before).take(LONGEST_CHAIN).last()
}

impl Usages {
    /// `releases` says that the kernel has fences, so that any atomic whose result is used may be a ticket.
    pub fn of(body: &Body, releases: bool) -> Self {
        let inputs = |is_wanted: &dyn Fn(&Instruction) -> bool| -> Vec<Register> {
            body.instructions().filter(|(_, it)| is_wanted(it)).flat_map(|(_, it)| it.inputs()).collect()
        };
        let compares = |it: &Instruction| matches!(it.name(), "setp" | "set");
        // What leaves the function may be compared elsewhere.
        let leaves = |it: &Instruction| it.name() == "st" && (it.is_in_parameters() || it.has("local"));
        let used: HashSet<Register> = body.steps.iter().flat_map(|step| step.action.inputs()).collect();
        let deciding = sources(body, inputs(&|it| compares(it) || leaves(it) || it.has("cas")));
        let equated = sources(body, inputs(&|it| compares(it) && (it.has("eq") || it.has("ne"))));
        let atomics = body.instructions().filter(|(_, it)| matches!(it.name(), "atom" | "red"));
        let aliases = aliases(body);
        let atomics: Vec<_> = atomics.map(|(at, it)| (at, address(it, &aliases))).collect();

        let usage = |index: usize, it: &Instruction| {
            let reaches = |set: &HashSet<Register>| it.results().iter().any(|result| set.contains(result));
            let is_atomic = it.has_any(&["relaxed", "acquire", "release", "mmio"]);
            // Older libraries keep their flags out of the first cache with these.
            let is_volatile = it.has_any(&["volatile", "cg", "cv", "wt"]) && !it.has("nc");
            let adds = it.has_any(&["add", "inc", "dec"]);
            let has_later_atomic = || atomics.iter().any(|(at, to)| *at > index && *to == address(it, &aliases));
            let usage = match it.name() {
                "ld" if is_atomic || (is_volatile && reaches(&deciding)) => Poll,
                "ld" if is_volatile => VolatileRead,
                // A guess that an atomic will confirm, as before a compare-and-swap.
                "ld" if reaches(&deciding) && has_later_atomic() => return Some((VolatileRead, false)),
                "st" if is_atomic => Signal,
                "st" if is_volatile => VolatileWrite,
                "atom" if (it.has("add") || it.has("or")) && it.operands.get(2) == Some(&Operand::Integer(0)) => Poll,
                "atom" if it.has("cas") || reaches(&equated) || (releases && reaches(&used)) => Signal,
                "atom" | "red" if adds => Sum,
                "atom" | "red" => Update,
                _ => return None,
            };
            Some((usage, reaches(&used)))
        };
        Self(body.instructions().filter_map(|(index, it)| Some((index, usage(index, it)?))).collect())
    }

    pub fn at(&self, index: usize) -> Option<RaceUsage> {
        self.0.get(&index).map(|(usage, _)| *usage)
    }

    /// Whether the step can tell its thread of another's progress.
    pub fn observes(&self, index: usize) -> bool {
        self.0.get(&index).is_some_and(|(_, is_used)| *is_used)
    }

    pub fn observations(&self) -> impl Iterator<Item = RaceUsage> {
        self.0.values().filter(|(usage, is_used)| *is_used && *usage != Sum).map(|(usage, _)| *usage)
    }
}
