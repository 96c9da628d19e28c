//! A kernel's code with that of the functions that it refers to, and what the cubin says about them.

use crate::Result;
use crate::architecture::Architecture;
use crate::attributes::{Attributes, Note};
use culprit_images::cubin::{Cubin, Frame, Function, Parameter, Reference, Referent, Variable};
use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

pub const INSTRUCTION_BYTES: usize = 16;
/// `nvdisasm` reads about a megabyte in a second, and the rest takes far longer.
const MOST_BYTES: usize = 4 << 20;

/// Instructions go by their numbers, through all its sections.
pub struct Kernel<'a> {
    pub(crate) name: &'a str,
    pub(crate) sm: u32,
    pub(crate) architecture: &'static Architecture,
    pub(crate) bytes: Vec<u8>,
    pub(crate) entry: usize,
    /// By their first instructions.
    pub(crate) functions: BTreeMap<usize, Function<'a>>,
    pub(crate) notes: HashMap<usize, Note>,
    pub(crate) references: HashMap<usize, Reference<'a>>,
    /// Each jump's first instruction of its section, and its targets' offsets from that.
    pub(crate) jump_tables: HashMap<usize, (usize, Vec<u32>)>,
    /// The inline chains, by the first instruction that each holds for.
    pub(crate) lines: BTreeMap<usize, Vec<Frame>>,
    pub(crate) parameters: Vec<Parameter>,
    pub(crate) tuning: String,
    /// Without what the system reserves.
    pub(crate) shared_bytes: u64,
    pub(crate) literals: &'a [u8],
    pub(crate) constants: Vec<Variable<'a>>,
    pub(crate) addresses: HashMap<u64, Reference<'a>>,
}

impl<'a> Kernel<'a> {
    pub fn new(cubin: &Cubin<'a>, name: &str) -> Result<Self> {
        let sm = cubin.architecture().sm;
        let Some(architecture) = Architecture::of(sm) else { refuse!("the instructions of sm_{sm}") };
        let Some((function, layout)) = cubin.function(name).zip(cubin.parameters(name)) else {
            refuse!("no kernel of this name")
        };
        if !layout.parameters.is_empty() && layout.base != architecture.parameters {
            refuse!("its parameters at {:#x}", layout.base);
        }
        let (bytes, functions, notes, references, jump_tables, lines, tuning) = Default::default();
        let mut kernel = Self {
            name: function.name,
            sm,
            architecture,
            entry: 0,
            parameters: layout.parameters,
            shared_bytes: cubin.shared_bytes(function).saturating_sub(architecture.shared_start.into()),
            literals: cubin.literals(function),
            constants: cubin.constant_variables(),
            addresses: cubin.address_table(),
            bytes,
            functions,
            notes,
            references,
            jump_tables,
            lines,
            tuning,
        };
        let mut pending = vec![*function];
        while let Some(next) = pending.pop() {
            if kernel.start_of(&next).is_none() {
                pending.extend(kernel.add_section(cubin, &next)?);
            }
        }
        kernel.entry = kernel.start_of(function).unwrap_or_default();
        Ok(kernel)
    }

    /// Gives the functions that the section refers to.
    fn add_section(&mut self, cubin: &Cubin<'a>, function: &Function<'a>) -> Result<Vec<Function<'a>>> {
        let (first, (code, functions)) = (self.bytes.len() / INSTRUCTION_BYTES, cubin.section_of(function));
        let number = |offset: usize| first + offset / INSTRUCTION_BYTES;
        self.bytes.extend(code.as_chunks::<INSTRUCTION_BYTES>().0.as_flattened());
        if self.bytes.len() > MOST_BYTES {
            refuse!("more than {} instructions", MOST_BYTES / INSTRUCTION_BYTES);
        }
        let attributes = Attributes::read(cubin.attributes(function))?;
        self.notes.extend(attributes.notes.into_iter().map(|(at, note)| (number(at), note)));
        self.tuning += &attributes.tuning;
        let tables = cubin.jump_tables(function).into_iter();
        self.jump_tables.extend(tables.map(|(at, targets)| (number(at as usize), (first, targets))));
        self.lines.insert(first, Vec::new());
        for (offset, own) in functions.into_iter().filter(|(offset, _)| *offset < code.len()) {
            self.functions.insert(number(offset), own);
            let rows = cubin.all_frames(&own).into_iter().filter(|(address, _)| own.contains(*address));
            self.lines.extend(rows.map(|(at, frames)| (number(offset + (at - own.address) as usize), frames)));
        }
        let references = BTreeMap::from_iter(cubin.references_in(function));
        self.references.extend(references.iter().map(|(at, it)| (number(*at as usize), *it)));
        let called = |it: Reference<'a>| if let Some(Referent::Function(to)) = it.to { Some(to) } else { None };
        Ok(references.into_values().filter_map(called).filter(|callee| !callee.is_kernel).collect())
    }

    pub(crate) fn start_of(&self, function: &Function<'_>) -> Option<usize> {
        self.functions.iter().find(|(_, known)| known.address == function.address).map(|(start, _)| *start)
    }

    /// The instructions of the function that starts here.
    pub(crate) fn extent(&self, start: usize) -> Range<usize> {
        start..start + self.functions.get(&start).map_or(0, |function| function.code.len() / INSTRUCTION_BYTES)
    }

    /// The name of the innermost function that holds an instruction.
    pub(crate) fn function_at(&self, instruction: usize) -> &'a str {
        self.functions.range(..=instruction).next_back().map_or("", |(_, function)| function.name)
    }
}
