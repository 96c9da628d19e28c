//! PTX texts, linked and not yet on any device.

use crate::reach::{Footprint, Summary};
use culprit_ptx::{self as ptx, Linkage, StateSpace, Type};
use std::collections::HashMap;
use std::fmt;
use std::sync::OnceLock;

/// The most argument bytes that any GPU takes.
const MAX_PARAMETER_BYTES: u64 = 32 << 10;

/// Why PTX could not be linked or loaded.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LoadError(pub String);

impl fmt::Display for LoadError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for LoadError {}

/// A kernel's place in [`Program::kernels`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct KernelId(pub usize);

#[derive(Clone, Debug)]
pub struct Kernel {
    /// The mangled name.
    pub name: String,
    pub parameters: Vec<Parameter>,
    /// Where the last parameter ends.
    pub parameter_bytes: u32,
    /// `.maxntid`: only the product of the three limits a launch.
    pub max_threads: Option<[u32; 3]>,
    /// `.reqntid`.
    pub required_threads: Option<[u32; 3]>,
    /// The number in its text's `.target sm_NN`.
    pub target: u32,
    pub(crate) function: FunctionId,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Parameter {
    pub offset: u32,
    pub bytes: u32,
}

/// What a kernel and the functions that it can call need.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Resources {
    pub static_shared_bytes: u32,
    /// The kernel's own frame.
    pub local_bytes: u32,
    /// An estimate, never above 64, so that a block of 1,024 threads always fits.
    pub registers: u32,
}

/// A `.global` or `.const` variable.
#[derive(Clone, Debug)]
pub struct Variable {
    pub name: String,
    pub bytes: u64,
    pub alignment: u64,
    /// `.const`. A GPU does not fault on a read just past one, so these are best placed together in one 64 KiB span.
    pub constant: bool,
    /// `.attribute(.managed)`.
    pub managed: bool,
    pub(crate) text: usize,
    pub(crate) declaration: ptx::Variable,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct FunctionId(pub u32);

/// What a name at the top level of a text stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Symbol {
    /// It has no body if no text defines it.
    Function(FunctionId),
    /// An index into [`Program::variables`].
    Variable(usize),
    /// A text, and an index into its variables.
    Shared(usize, usize),
    /// A texture or surface reference.
    Texture,
}

pub(crate) struct Text {
    pub source: String,
    pub syntax: ptx::Module,
    symbols: HashMap<String, Symbol>,
}

pub(crate) struct Function {
    text: usize,
    index: usize,
    pub summary: OnceLock<Summary>,
}

/// One or more PTX texts with their symbols resolved. It holds no device state, so devices can share it.
#[derive(Default)]
pub struct Program {
    pub(crate) texts: Vec<Text>,
    pub(crate) functions: Vec<Function>,
    exported: HashMap<String, Symbol>,
    kernels: Vec<Kernel>,
    footprints: Vec<OnceLock<Footprint>>,
    variables: Vec<Variable>,
}

impl Program {
    /// Reads the declarations only. A function's body is decoded when a launch first needs it.
    pub fn link(texts: Vec<String>) -> Result<Self, LoadError> {
        let parsed = texts.into_iter().map(|source| match ptx::Module::parse(&source) {
            Ok(syntax) if syntax.address_size == Some(32) => Err(LoadError("the PTX has 32-bit addresses".into())),
            Ok(syntax) => Ok(Text { source, syntax, symbols: HashMap::new() }),
            Err(error) => Err(LoadError(format!("PTX {error}"))),
        });
        let mut texts = parsed.collect::<Result<Vec<_>, _>>()?;
        let mut program = Self::default();
        // The first definition of an exported name wins, so the stronger linkages go first.
        for linkage in [Linkage::Internal, Linkage::Visible, Linkage::Weak, Linkage::Common, Linkage::Extern] {
            for (index, text) in texts.iter_mut().enumerate() {
                program.define(index, text, linkage)?;
            }
        }
        for text in &mut texts {
            program.resolve_aliases(text);
        }
        for (index, text) in texts.iter_mut().enumerate() {
            program.declare_missing(index, text);
        }
        program.texts = texts;
        program.footprints.resize_with(program.kernels.len(), OnceLock::new);
        Ok(program)
    }

    fn define(&mut self, text_index: usize, text: &mut Text, linkage: Linkage) -> Result<(), LoadError> {
        let Text { source, syntax, symbols } = text;
        let source = source.as_str();
        let table = if linkage == Linkage::Internal { symbols } else { &mut self.exported };
        for (index, function) in syntax.functions.iter().enumerate() {
            let name = &source[function.name];
            if function.linkage != linkage || function.body.is_none() || table.contains_key(name) {
                continue;
            }
            let id = FunctionId(self.functions.len() as u32);
            self.functions.push(Function { text: text_index, index, summary: OnceLock::new() });
            table.insert(name.into(), Symbol::Function(id));
            if function.is_kernel {
                self.kernels.push(describe_kernel(source, function, id, syntax.architecture(source).unwrap_or(0))?);
            }
        }
        for (index, variable) in syntax.variables.iter().enumerate() {
            let name = &source[variable.name];
            if variable.linkage != linkage || table.contains_key(name) {
                continue;
            }
            let symbol = match variable.space {
                _ if variable.element == Type::Opaque => Symbol::Texture,
                StateSpace::Shared => Symbol::Shared(text_index, index),
                StateSpace::Global | StateSpace::Constant if linkage != Linkage::Extern => {
                    self.variables.push(Variable {
                        name: name.into(),
                        bytes: variable.bytes(),
                        alignment: variable.alignment().into(),
                        constant: variable.space == StateSpace::Constant,
                        managed: variable.managed,
                        text: text_index,
                        declaration: variable.clone(),
                    });
                    Symbol::Variable(self.variables.len() - 1)
                }
                _ => continue,
            };
            table.insert(name.into(), symbol);
        }
        Ok(())
    }

    fn resolve_aliases(&mut self, Text { source, syntax, symbols }: &mut Text) {
        let source = source.as_str();
        for &(alias, target) in &syntax.aliases {
            let (alias, target) = (&source[alias], &source[target]);
            let Some(&symbol) = symbols.get(target).or_else(|| self.exported.get(target)) else { continue };
            symbols.insert(alias.into(), symbol);
            let exported = |function: &ptx::Function| function.linkage != Linkage::Internal;
            if syntax.functions.iter().any(|function| &source[function.name] == alias && exported(function)) {
                self.exported.entry(alias.into()).or_insert(symbol);
            }
        }
    }

    /// Gives an identity to functions that nobody defines: the driver's own, and those that only matter if called.
    fn declare_missing(&mut self, text_index: usize, Text { source, syntax, symbols }: &mut Text) {
        for (index, function) in syntax.functions.iter().enumerate().filter(|(_, function)| function.body.is_none()) {
            let name = &source.as_str()[function.name];
            if !symbols.contains_key(name) && !self.exported.contains_key(name) {
                symbols.insert(name.into(), Symbol::Function(FunctionId(self.functions.len() as u32)));
                self.functions.push(Function { text: text_index, index, summary: OnceLock::new() });
            }
        }
    }

    pub fn kernels(&self) -> &[Kernel] {
        &self.kernels
    }

    pub fn find_kernel(&self, name: &str) -> Option<KernelId> {
        self.kernels.iter().position(|kernel| kernel.name == name).map(KernelId)
    }

    /// Reads the kernel's code on the first call, so ask only about kernels that are used.
    pub fn resources(&self, kernel: KernelId) -> Resources {
        self.footprint(kernel).resources
    }

    pub fn variables(&self) -> &[Variable] {
        &self.variables
    }

    /// The variable's place in [`Program::variables`].
    pub fn find_variable(&self, name: &str) -> Option<usize> {
        self.variables.iter().position(|variable| variable.name == name)
    }

    pub(crate) fn footprint(&self, kernel: KernelId) -> &Footprint {
        self.footprints[kernel.0].get_or_init(|| Footprint::of(self, self.kernels[kernel.0].function))
    }

    pub(crate) fn symbol(&self, text: usize, name: &str) -> Option<Symbol> {
        self.texts[text].symbols.get(name).or_else(|| self.exported.get(name)).copied()
    }

    /// The index of a function's text, that text's source, and the function's syntax.
    pub(crate) fn function(&self, id: FunctionId) -> (usize, &str, &ptx::Function) {
        let Function { text, index, .. } = self.functions[id.0 as usize];
        (text, &self.texts[text].source, &self.texts[text].syntax.functions[index])
    }
}

fn describe_kernel(source: &str, function: &ptx::Function, id: FunctionId, target: u32) -> Result<Kernel, LoadError> {
    let name = &source[function.name];
    let mut end = 0u64;
    let mut parameters = Vec::new();
    for parameter in &function.parameters {
        let offset = end.next_multiple_of(parameter.alignment().into());
        end = offset.saturating_add(parameter.bytes());
        if end > MAX_PARAMETER_BYTES {
            return Err(LoadError(format!("the parameters of `{name}` take more than {MAX_PARAMETER_BYTES} bytes")));
        }
        parameters.push(Parameter { offset: offset as u32, bytes: parameter.bytes() as u32 });
    }
    let extents = |directive| {
        let values = function.tuning(source, directive)?;
        Some(std::array::from_fn(|axis| values.get(axis).copied().unwrap_or(1)))
    };
    Ok(Kernel {
        name: name.into(),
        parameters,
        parameter_bytes: end as u32,
        max_threads: extents(".maxntid"),
        required_threads: extents(".reqntid"),
        target,
        function: id,
    })
}
