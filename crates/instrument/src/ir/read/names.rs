//! The names in a function's nested scopes.

use crate::ir::code::{Declared, Name, Register};
use crate::ir::program::Symbol;
use crate::{Program, Result, Unsupported};
use culprit_ptx::{StateSpace, Statement, StatementKind, Variable};
use std::collections::HashMap;

#[derive(Default)]
struct Scope<'a> {
    names: HashMap<&'a str, Name>,
    /// Each `%r<N>`. Its registers are made as they are met.
    families: HashMap<&'a str, (u32, Declared)>,
    /// A call's own `.param` variables.
    passed: HashMap<&'a str, Variable>,
}

pub struct Names<'a> {
    program: &'a Program,
    unit: usize,
    text: &'a str,
    scopes: Vec<Scope<'a>>,
    /// The labels of each scope that is yet to open, last first. A label can be used before its place.
    labels: Vec<HashMap<&'a str, Name>>,
    pub registers: Vec<Declared>,
    pub locals: Vec<Variable>,
}

impl<'a> Names<'a> {
    pub fn new(program: &'a Program, symbol: Symbol, statements: &[Statement]) -> Self {
        let (unit, function) = (symbol.unit(), program.function(symbol));
        let text = &*program.units[unit].text;
        let (mut labels, mut open) = (vec![HashMap::new()], vec![0]);
        for (number, statement) in statements.iter().enumerate() {
            match statement.kind {
                StatementKind::Open => {
                    open.push(labels.len());
                    labels.push(HashMap::new());
                }
                StatementKind::Close if open.len() > 1 => _ = open.pop(),
                StatementKind::Label(label) | StatementKind::Targets { label, .. } => {
                    labels[open[open.len() - 1]].insert(&text[label], Name::Label(number));
                }
                _ => {}
            }
        }
        labels.reverse();
        let mut names =
            Self { program, unit, text, scopes: Vec::new(), labels, registers: Vec::new(), locals: Vec::new() };
        names.open();
        for variable in function.parameters.iter().chain(&function.results) {
            let local = names.locals.len();
            names.locals.push(variable.clone());
            let name = match variable.space {
                StateSpace::Register => names.add_register(declared(variable, Some(local))),
                _ => Name::Local(local),
            };
            names.scopes[0].names.insert(&text[variable.name], name);
        }
        names
    }

    pub fn open(&mut self) {
        self.scopes.push(Scope { names: self.labels.pop().unwrap_or_default(), ..Scope::default() });
    }

    pub fn close(&mut self) {
        self.scopes.truncate((self.scopes.len() - 1).max(1));
    }

    fn add_register(&mut self, declared: Declared) -> Name {
        self.registers.push(declared);
        Name::Register(Register(self.registers.len() - 1))
    }

    pub fn declare(&mut self, variable: &Variable) -> Result<()> {
        let (text, depth) = (&self.text[variable.name], self.scopes.len() - 1);
        let name = match (variable.space, variable.count) {
            (StateSpace::Register, Some(count)) => {
                self.scopes[depth].families.insert(text, (count, declared(variable, None)));
                return Ok(());
            }
            (StateSpace::Register, None) => self.add_register(declared(variable, None)),
            (StateSpace::Parameter, None) => {
                self.scopes[depth].passed.insert(text, variable.clone());
                Name::Passed
            }
            (StateSpace::Local | StateSpace::Shared, None) => {
                self.locals.push(variable.clone());
                Name::Local(self.locals.len() - 1)
            }
            _ => return Err(Unsupported(format!("its PTX declares `{text}` inside a function"))),
        };
        self.scopes[depth].names.insert(text, name);
        Ok(())
    }

    /// The declaration of a name that resolves to [`Name::Passed`].
    pub fn passed(&self, name: &str) -> Option<&Variable> {
        self.scopes.iter().rev().find_map(|scope| scope.passed.get(name))
    }

    pub fn resolve(&mut self, whole: &'a str) -> Name {
        let (name, part) = whole.split_once('.').map_or((whole, None), |(name, part)| (name, Some(part)));
        match (self.find(name), part) {
            (Some(Name::Register(register)), Some(part)) => Name::Part(register, part.to_owned()),
            (Some(found), None) => found,
            _ => self.program.resolve(self.unit, whole).map_or_else(|| Name::Special(whole.to_owned()), Name::Symbol),
        }
    }

    fn find(&mut self, name: &'a str) -> Option<Name> {
        let digits = name.trim_end_matches(|c: char| c.is_ascii_digit()).len();
        for depth in (0..self.scopes.len()).rev() {
            let scope = &self.scopes[depth];
            if let Some(found) = scope.names.get(name) {
                return Some(found.clone());
            }
            // A family's own name may end in digits.
            let member = |at: usize| {
                let &(count, declared) = scope.families.get(&name[..at])?;
                name[at..].parse::<u32>().is_ok_and(|number| number < count).then_some(declared)
            };
            if let Some(declared) = (digits..name.len()).find_map(member) {
                let register = self.add_register(declared);
                self.scopes[depth].names.insert(name, register.clone());
                return Some(register);
            }
        }
        None
    }
}

fn declared(variable: &Variable, local: Option<usize>) -> Declared {
    Declared { element: variable.element, vector: variable.vector, local }
}
