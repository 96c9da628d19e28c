//! The module's variables and the driver's functions, as an instrumented kernel in another module reaches them.
//!
//! A `__device__` or `__constant__` variable must be the one that the program and its other kernels see, so an
//! instrumented kernel borrows it: it has the address among its constants, and uses global loads. Only the compiler's
//! own constants, such as strings, are copied.

use super::print;
use crate::ir::program::Symbol;
use crate::{Program, Result, Unsupported};
use culprit_check_abi as checks;
use culprit_check_abi::CONSTANTS;
use culprit_ptx::{Linkage, StateSpace, Type, Variable};
use std::collections::{BTreeMap, BTreeSet};

/// The state's address, the first site and the shadow maps' tables come before the variables.
const CONSTANTS_HEADER: usize = size_of::<checks::Constants>();
const COMPILERS_OWN: [&str; 4] = ["$str", "__unnamed_", "__cudart_", "_$_str"];

pub struct Symbols<'a> {
    program: &'a Program,
    absent: &'a [String],
    borrowed: Vec<Symbol>,
    /// In the module's order, so that shared memory is laid out as in the original.
    declared: BTreeSet<Symbol>,
    /// By name, since each unit has a declaration.
    system: BTreeMap<&'a str, Symbol>,
    pub described: Vec<checks::Variable>,
}

pub enum Reached {
    Named(String),
    /// Its address is in this place, as an operand of `ld.const`.
    Borrowed(String),
}

impl<'a> Symbols<'a> {
    pub fn new(program: &'a Program, absent: &'a [String]) -> Self {
        let (borrowed, declared, system, described) = Default::default();
        Self { program, absent, borrowed, declared, system, described }
    }

    /// Units may have private symbols of one name.
    pub fn name(&self, symbol: Symbol) -> String {
        let (name, unit) = (self.program.name(symbol), symbol.unit());
        let is_kernel = matches!(symbol, Symbol::Function { .. }) && self.program.function(symbol).is_kernel;
        if unit == 0 || is_kernel { name.to_owned() } else { format!("{name}${unit}") }
    }

    pub fn system(&mut self, symbol: Symbol) -> &'a str {
        let name = self.program.name(symbol);
        self.system.entry(name).or_insert(symbol);
        name
    }

    pub fn variable(&mut self, symbol: Symbol) -> Result<Reached> {
        let (variable, name) = (self.program.variable(symbol), self.program.name(symbol));
        if variable.element == Type::Opaque || variable.space == StateSpace::Texture {
            return Err(Unsupported("it uses a texture or surface reference".into()));
        }
        let is_memory = matches!(variable.space, StateSpace::Global | StateSpace::Constant);
        let is_absent = self.absent.iter().any(|absent| absent == name);
        if is_memory && !is_absent && !COMPILERS_OWN.iter().any(|prefix| name.starts_with(prefix)) {
            let namesakes = || (0..self.program.runtime()).filter_map(|unit| self.program.resolve(unit, name));
            if namesakes().any(|other| other != symbol) {
                return Err(Unsupported(format!("several of its module's files have a variable `{name}`")));
            }
            let index = self.borrowed.iter().position(|known| *known == symbol).unwrap_or(self.borrowed.len());
            self.borrowed.extend((index == self.borrowed.len()).then_some(symbol));
            return Ok(Reached::Borrowed(format!("[{CONSTANTS}+{}]", CONSTANTS_HEADER + 8 * index)));
        }
        if self.declared.insert(symbol)
            && is_memory
            && (variable.linkage == Linkage::Extern || !self.program.addresses_in(symbol).is_empty())
        {
            return Err(Unsupported(format!("the driver does not say where its variable `{name}` is")));
        }
        Ok(Reached::Named(self.name(symbol)))
    }

    /// For a report.
    pub fn describe(&mut self, name: &str, variable: &Variable) -> checks::Variable {
        let (bytes, alignment) = (variable.bytes(), variable.alignment());
        let [is_shared, is_local] = [StateSpace::Shared, StateSpace::Local].map(|space| variable.space == space);
        let described = checks::Variable { name: name.to_owned(), bytes, alignment, is_shared, is_local };
        if !self.described.contains(&described) {
            self.described.push(described.clone());
        }
        described
    }

    pub fn borrowed(&self) -> Vec<String> {
        self.borrowed.iter().map(|symbol| self.program.name(*symbol).to_owned()).collect()
    }

    pub fn declarations(&self) -> String {
        let mut text =
            format!(".visible .const .align 8 .b8 {CONSTANTS}[{}];\n", CONSTANTS_HEADER + 8 * self.borrowed.len());
        for &symbol in self.system.values() {
            text += self.program.units[symbol.unit()].text[self.program.function(symbol).span].trim_end_matches(';');
            text += ";\n";
        }
        for &symbol in &self.declared {
            let mut variable = self.program.variable(symbol).clone();
            if variable.space == StateSpace::Constant {
                variable.space = StateSpace::Global;
            }
            let linkage = if variable.linkage == Linkage::Extern { ".extern " } else { "" };
            let initialiser =
                variable.initialiser.map(|span| format!(" = {}", &self.program.units[symbol.unit()].text[span]));
            let declaration = print::declaration(&variable, &self.name(symbol));
            text += &format!("{linkage}{declaration}{};\n", initialiser.unwrap_or_default());
        }
        text + "\n"
    }
}
