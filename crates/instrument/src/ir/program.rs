//! The PTX texts that make up a module, with their symbols linked.

use super::frames::{self, Starts};
use crate::{Result, Unsupported};
use culprit_ptx::{Datum, Function, Linkage, Module, OperandKind, StatementKind, Variable};
use std::collections::HashMap;
use std::sync::OnceLock;

pub const RUNTIME: &str = include_str!("../../device/runtime.ptx");

/// The variable that [`Program::with_function_table`] adds.
pub const FUNCTION_TABLE: &str = "__culprit_functions";

pub struct Unit {
    pub text: Box<str>,
    pub module: Module,
    /// What each name means here. A name that is only declared here is in the program's `shared`.
    own: HashMap<String, Symbol>,
    frames: OnceLock<HashMap<String, Starts>>,
}

impl Unit {
    pub(crate) fn described_frames(&self) -> &HashMap<String, Starts> {
        let debug_info = self.module.sections.iter().find(|section| &self.text[section.name] == ".debug_info");
        self.frames.get_or_init(|| frames::described_in(debug_info.map_or("", |section| &self.text[section.body])))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Symbol {
    Function { unit: usize, index: usize },
    Variable { unit: usize, index: usize },
}

pub struct Program {
    /// The last is culprit's own runtime.
    pub(crate) units: Vec<Unit>,
    /// The definitions that other units can see.
    shared: HashMap<String, Symbol>,
    address_taken: OnceLock<Vec<Symbol>>,
}

impl Program {
    /// There is one text for each unit of a `-rdc=true` build, and else only one.
    pub fn parse(texts: Vec<String>) -> Result<Self> {
        let mut program = Self { units: Vec::new(), shared: HashMap::new(), address_taken: OnceLock::new() };
        for text in texts.into_iter().chain([RUNTIME.to_owned()]) {
            program.add(text.into())?;
        }
        Ok(program)
    }

    fn add(&mut self, text: Box<str>) -> Result<()> {
        let (module, unit, mut own) = (Module::parse(&text)?, self.units.len(), HashMap::new());
        if module.address_size != Some(64) {
            return Err(Unsupported("its PTX has 32-bit addresses".into()));
        }
        let functions = module.functions.iter().enumerate().map(|(index, function)| {
            (function.name, function.linkage, function.body.is_some(), Symbol::Function { unit, index })
        });
        let variables = module.variables.iter().enumerate().map(|(index, variable)| {
            (variable.name, variable.linkage, variable.linkage != Linkage::Extern, Symbol::Variable { unit, index })
        });
        for (name, linkage, is_defined, symbol) in functions.chain(variables) {
            let name = text[name].to_owned();
            match (is_defined, linkage) {
                (false, _) => _ = own.entry(name).or_insert(symbol),
                (true, Linkage::Internal) => _ = own.insert(name, symbol),
                (true, Linkage::Visible) => _ = (self.shared.insert(name.clone(), symbol), own.insert(name, symbol)),
                (true, _) => _ = (self.shared.entry(name.clone()).or_insert(symbol), own.insert(name, symbol)),
            }
        }
        for &(alias, function) in &module.aliases {
            if let Some(&symbol) = own.get(&text[function]) {
                own.insert(text[alias].to_owned(), symbol);
                self.shared.entry(text[alias].to_owned()).or_insert(symbol);
            }
        }
        self.units.push(Unit { text, module, own, frames: OnceLock::new() });
        Ok(())
    }

    /// The definition that `name` means in a unit, or else its declaration.
    pub(crate) fn resolve(&self, unit: usize, name: &str) -> Option<Symbol> {
        let own = *self.units[unit].own.get(name)?;
        let is_private = match own {
            Symbol::Function { .. } => self.definition(own).is_some_and(|it| it.linkage == Linkage::Internal),
            Symbol::Variable { .. } => self.variable(own).linkage == Linkage::Internal,
        };
        Some(if is_private { own } else { self.shared.get(name).copied().unwrap_or(own) })
    }

    pub(crate) fn is_lifted(&self) -> bool {
        culprit_check_abi::lifted::is_lifted(&self.units[0].text)
    }

    pub(crate) fn runtime(&self) -> usize {
        self.units.len() - 1
    }

    pub(crate) fn declares(&self, name: &str) -> bool {
        self.units[..self.runtime()].iter().any(|unit| unit.own.contains_key(name))
    }

    pub(crate) fn kernel(&self, name: &str) -> Option<Symbol> {
        let is_kernel = |symbol: &Symbol| self.definition(*symbol).is_some_and(|function| function.is_kernel);
        (0..self.runtime()).filter_map(|unit| self.resolve(unit, name)).find(is_kernel)
    }

    /// In bytes of PTX, without what it calls.
    pub fn length_of(&self, kernel: &str) -> usize {
        let own = self.units.iter().flat_map(|unit| {
            unit.module.functions.iter().filter(|it| &unit.text[it.name] == kernel).map(|it| unit.text[it.span].len())
        });
        own.max().unwrap_or(0)
    }

    /// The mangled names of its kernels.
    pub fn kernels(&self) -> impl Iterator<Item = &str> {
        self.units.iter().flat_map(|unit| {
            let kernels = unit.module.functions.iter().filter(|function| function.is_kernel && function.body.is_some());
            kernels.map(|kernel| &unit.text[kernel.name])
        })
    }

    pub(crate) fn function(&self, symbol: Symbol) -> &Function {
        let (Symbol::Function { unit, index } | Symbol::Variable { unit, index }) = symbol;
        &self.units[unit].module.functions[index]
    }

    /// The function, if the symbol is one that has a body.
    pub(crate) fn definition(&self, symbol: Symbol) -> Option<&Function> {
        matches!(symbol, Symbol::Function { .. }).then(|| self.function(symbol)).filter(|it| it.body.is_some())
    }

    pub(crate) fn variable(&self, symbol: Symbol) -> &Variable {
        let (Symbol::Function { unit, index } | Symbol::Variable { unit, index }) = symbol;
        &self.units[unit].module.variables[index]
    }

    pub(crate) fn name(&self, symbol: Symbol) -> &str {
        match symbol {
            Symbol::Function { unit, .. } => &self.units[unit].text[self.function(symbol).name],
            Symbol::Variable { unit, .. } => &self.units[unit].text[self.variable(symbol).name],
        }
    }

    /// The symbols whose addresses are among a variable's initial values.
    pub(crate) fn addresses_in(&self, variable: Symbol) -> Vec<Symbol> {
        let (unit, mut found) = (variable.unit(), Vec::new());
        let text = &self.units[unit].text;
        let _ = self.variable(variable).initial_values(text, |_, datum| {
            if let Datum::Address { name, .. } = datum {
                found.extend(self.resolve(unit, &text[name]));
            }
        });
        found
    }

    /// The functions that a pointer can lead to, in the order of the [`FUNCTION_TABLE`].
    pub(crate) fn address_taken(&self) -> &[Symbol] {
        self.address_taken.get_or_init(|| {
            let mut found = Vec::new();
            for (unit, Unit { text, module, .. }) in self.units[..self.runtime()].iter().enumerate() {
                let variables = (0..module.variables.len()).map(|index| Symbol::Variable { unit, index });
                found.extend(variables.flat_map(|variable| self.addresses_in(variable)));
                for statement in module.functions.iter().flat_map(|function| function.statements(text)).flatten() {
                    if let StatementKind::Instruction(instruction) = statement.kind
                        && text[instruction.opcode].starts_with("mov")
                        && let [_, source] = &instruction.operands[..]
                        && let OperandKind::Name { name, .. } = source.kind
                    {
                        found.extend(self.resolve(unit, &text[name]));
                    }
                }
            }
            found.retain(|&symbol| self.definition(symbol).is_some_and(|function| !function.is_kernel));
            // By name, since adding the table must not change the order.
            found.sort_by_key(|&symbol| self.name(symbol));
            found.dedup();
            found
        })
    }

    /// The module's text with a table of the functions that pointers can lead to, if there are any.
    ///
    /// An instrumented kernel lives in another module, where those functions have other addresses. With the table it
    /// keeps to the original's, so that a function pointer means the same to instrumented kernels, to unchecked kernels
    /// and to the host.
    pub fn with_function_table(&self) -> Option<String> {
        let ([unit, _runtime], functions @ [_, ..]) = (&self.units[..], self.address_taken()) else { return None };
        let names: Vec<&str> = functions.iter().map(|&function| self.name(function)).collect();
        let table =
            format!(".visible .global .align 8 .u64 {FUNCTION_TABLE}[{}] = {{{}}};", names.len(), names.join(", "));
        Some(format!("{}\n{table}\n", unit.text.trim_end_matches('\0')))
    }
}

impl Symbol {
    pub fn unit(self) -> usize {
        let (Self::Function { unit, .. } | Self::Variable { unit, .. }) = self;
        unit
    }
}
