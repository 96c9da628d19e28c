//! Tells an access to data from one to a flag or a lock, by its form and by what becomes of its result.

use super::purposes::Purposes;
use crate::ir::code::{Body, Instruction, Operand, Register};
use culprit_check_abi::Purpose;
use culprit_check_abi::RaceUsage::{self, *};
use std::collections::{HashMap, HashSet};

/// Those of a function's loads, stores and atomics that are not plain, by step, each with whether its result is used.
pub struct Usages(HashMap<usize, (RaceUsage, bool)>);

/// The registers whose values can reach one of `ends` through arithmetic.
pub(super) fn sources(body: &Body, mut pending: Vec<Register>) -> HashSet<Register> {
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

impl Instruction {
    /// Of a load or a store.
    pub(super) fn is_atomic(&self) -> bool {
        self.has_any(&["relaxed", "acquire", "release", "mmio"])
    }

    /// Older libraries keep their flags out of the first cache with the last three.
    pub(super) fn is_volatile(&self) -> bool {
        self.has_any(&["volatile", "cg", "cv", "wt"]) && !self.has("nc")
    }
}

impl Usages {
    /// `releases` says that the kernel has fences, so that any atomic whose result is used may be a ticket.
    pub fn of(body: &Body, purposes: &Purposes, releases: bool) -> Self {
        let inputs = |is_wanted: &dyn Fn(&Instruction) -> bool| -> Vec<Register> {
            body.instructions().filter(|(_, it)| is_wanted(it)).flat_map(|(_, it)| it.inputs()).collect()
        };
        let compares = |it: &Instruction| matches!(it.name(), "setp" | "set");
        // What leaves the function may be compared elsewhere.
        let leaves = |it: &Instruction| it.name() == "st" && (it.is_in_parameters() || it.has("local"));
        let used: HashSet<Register> = body.steps.iter().flat_map(|step| step.action.inputs()).collect();
        let deciding = sources(body, inputs(&|it| compares(it) || leaves(it) || it.has("cas")));
        let equated = sources(body, inputs(&|it| compares(it) && (it.has("eq") || it.has("ne"))));

        let usage = |index: usize, it: &Instruction| {
            let reaches = |set: &HashSet<Register>| it.results().iter().any(|result| set.contains(result));
            let (is_atomic, is_volatile, purpose) = (it.is_atomic(), it.is_volatile(), purposes.at(index));
            let adds = it.has_any(&["add", "inc", "dec"]);
            // A word that is tested and then changed as two steps is data, however it is read.
            let is_data = matches!(purpose, Some(Purpose::Update(_) | Purpose::Guard(_)));
            let usage = match it.name() {
                "ld" if matches!(purpose, Some(Purpose::Guard(_))) => return None,
                "ld" if is_atomic || (is_volatile && reaches(&deciding) && !is_data) => Poll,
                "ld" if is_volatile => VolatileRead,
                "ld" if purposes.is_guess(index) => return Some((VolatileRead, false)),
                "st" if is_atomic => Signal,
                "st" if is_volatile => VolatileWrite,
                "atom" if (it.has("add") || it.has("or")) && it.operands.get(2) == Some(&Operand::Integer(0)) => Poll,
                "atom" if !is_data && (it.has("cas") || reaches(&equated) || (releases && reaches(&used))) => Signal,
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
