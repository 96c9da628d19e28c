//! The names in a function's nested scopes.

use crate::ir::code::{Declared, Name, Register};
use crate::ir::program::Symbol;
use crate::{Program, Result, Unsupported};
use culprit_ptx::{Scopes, StateSpace, Statement, StatementKind, Variable};
use std::collections::HashMap;

enum Binding {
    Name(Name),
    /// A `%r<N>`, with its own number among the function's. Its registers are made as they are met.
    Family(usize, Declared),
    /// One of a call's own `.param` variables.
    Passed(Variable),
}

pub struct Names<'a> {
    program: &'a Program,
    unit: usize,
    text: &'a str,
    scopes: Scopes<'a, Binding>,
    members: HashMap<(usize, u32), Name>,
    families: usize,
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
        let (scopes, members, families, registers, locals) = Default::default();
        let mut names = Self { program, unit, text, scopes, members, families, labels, registers, locals };
        names.open();
        for variable in function.parameters.iter().chain(&function.results) {
            let local = names.locals.len();
            names.locals.push(variable.clone());
            let name = match variable.space {
                StateSpace::Register => names.add_register(declared(variable, Some(local))),
                _ => Name::Local(local),
            };
            names.scopes.declare(&text[variable.name], None, Binding::Name(name));
        }
        names
    }

    pub fn open(&mut self) {
        self.scopes.open();
        for (text, label) in self.labels.pop().unwrap_or_default() {
            self.scopes.declare(text, None, Binding::Name(label));
        }
    }

    pub fn close(&mut self) {
        self.scopes.close();
    }

    fn add_register(&mut self, declared: Declared) -> Name {
        self.registers.push(declared);
        Name::Register(Register(self.registers.len() - 1))
    }

    pub fn declare(&mut self, variable: &Variable) -> Result<()> {
        let text = &self.text[variable.name];
        let binding = match (variable.space, variable.count) {
            (StateSpace::Register, Some(_)) => {
                self.families += 1;
                Binding::Family(self.families, declared(variable, None))
            }
            (StateSpace::Register, None) => Binding::Name(self.add_register(declared(variable, None))),
            (StateSpace::Parameter, None) => Binding::Passed(variable.clone()),
            (StateSpace::Local | StateSpace::Shared, None) => {
                self.locals.push(variable.clone());
                Binding::Name(Name::Local(self.locals.len() - 1))
            }
            _ => return Err(Unsupported(format!("its PTX declares `{text}` inside a function"))),
        };
        self.scopes.declare(text, variable.count, binding);
        Ok(())
    }

    /// The declaration of a name that resolves to [`Name::Passed`].
    pub fn passed<'s>(&'s self, name: &'s str) -> Option<&'s Variable> {
        if let (Binding::Passed(variable), _) = self.scopes.find(name)? { Some(variable) } else { None }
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
        let (key, declared) = match self.scopes.find(name)? {
            (Binding::Name(name), _) => return Some(name.clone()),
            (Binding::Passed(_), _) => return Some(Name::Passed),
            (&Binding::Family(family, declared), number) => ((family, number?), declared),
        };
        let member = self.members.get(&key).cloned().unwrap_or_else(|| self.add_register(declared));
        Some(self.members.entry(key).or_insert(member).clone())
    }
}

fn declared(variable: &Variable, local: Option<usize>) -> Declared {
    Declared { element: variable.element, vector: variable.vector, local }
}
