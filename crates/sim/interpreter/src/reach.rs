//! Finds the shared variables that a kernel can reach through its calls, and lays them out.

use crate::address::RESERVED_SHARED;
use crate::program::{FunctionId, Symbol};
use crate::{Program, Resources};
use culprit_ptx::{self as ptx, Linkage, OperandKind, StateSpace, StatementKind};
use std::collections::{BTreeMap, HashMap, HashSet};

/// What one function's body mentions.
#[derive(Default)]
pub(crate) struct Summary {
    callees: Vec<FunctionId>,
    /// Functions whose address it takes.
    pointees: Vec<FunctionId>,
    calls_indirectly: bool,
    shared: Vec<(usize, ptx::Variable)>,
    local_bytes: u64,
    instructions: u32,
}

/// A shared variable's identity: its text, and where its name is declared.
type SharedKey = (usize, u32);

pub(crate) struct Footprint {
    pub resources: Resources,
    pub functions: HashSet<FunctionId>,
    shared_offsets: HashMap<SharedKey, u32>,
    pub dynamic_shared_offset: u32,
}

impl Footprint {
    pub fn of(program: &Program, kernel: FunctionId) -> Self {
        let mut shared = BTreeMap::new();
        let (mut pending, mut seen, mut indirect) = (vec![kernel], HashSet::new(), false);
        while let Some(function) = pending.pop() {
            if !seen.insert(function) {
                continue;
            }
            let summary = summary(program, function);
            shared.extend(summary.shared.iter().map(|(text, variable)| ((*text, variable.name.start), variable)));
            pending.extend(&summary.callees);
            if summary.calls_indirectly && !std::mem::replace(&mut indirect, true) {
                pending.extend(address_taken(program));
            }
        }

        let mut shared_offsets = HashMap::new();
        let mut end = u64::from(RESERVED_SHARED);
        let clamp = |bytes: u64| bytes.min(1 << 30) as u32;
        // ptxas ignores `.extern` on an array that has a size, which is how Taichi declares a static one.
        let is_dynamic = |variable: &ptx::Variable| variable.linkage == Linkage::Extern && variable.bytes() == 0;
        for (&key, variable) in shared.iter().filter(|(_, variable)| !is_dynamic(variable)) {
            let offset = end.next_multiple_of(variable.alignment().into());
            shared_offsets.insert(key, clamp(offset));
            end = clamp(offset.saturating_add(variable.bytes())).into();
        }
        shared.retain(|_, variable| is_dynamic(variable));
        let alignment = shared.values().map(|variable| variable.alignment()).fold(16, u32::max);
        let dynamic_shared_offset = clamp(end.next_multiple_of(alignment.into()));
        shared_offsets.extend(shared.keys().map(|&key| (key, dynamic_shared_offset)));

        let own = summary(program, kernel);
        let (_, source, syntax) = program.function(kernel);
        let ceiling = syntax.tuning(source, ".maxnreg").and_then(|values| values.first().copied());
        let resources = Resources {
            static_shared_bytes: clamp(end) - RESERVED_SHARED,
            local_bytes: clamp(own.local_bytes),
            // 32 leaves occupancy unlimited by registers, so that no cooperative launch is refused for a guess.
            registers: (8 + own.instructions / 8 * 2).min(32).min(ceiling.unwrap_or(u32::MAX)),
        };
        Self { resources, functions: seen, shared_offsets, dynamic_shared_offset }
    }

    pub fn shared_offset(&self, text: usize, variable: &ptx::Variable) -> Option<u32> {
        self.shared_offsets.get(&(text, variable.name.start)).copied()
    }
}

/// A pointer may have been made by any kernel or initialiser of the program.
fn address_taken(program: &Program) -> Vec<FunctionId> {
    let everywhere = (0..program.functions.len() as u32).map(|id| summary(program, FunctionId(id)));
    let mut taken: Vec<_> = everywhere.flat_map(|summary| summary.pointees.iter().copied()).collect();
    for variable in program.variables() {
        let source = program.texts[variable.text].source.as_str();
        // A malformed initialiser is reported when the module is loaded.
        let _ = variable.declaration.initial_values(source, |_, datum| {
            if let ptx::Datum::Address { name, .. } = datum
                && let Some(Symbol::Function(id)) = program.symbol(variable.text, &source[name])
            {
                taken.push(id);
            }
        });
    }
    taken.retain(|&id| !program.function(id).2.is_kernel);
    taken
}

fn summary(program: &Program, id: FunctionId) -> &Summary {
    program.functions[id.0 as usize].summary.get_or_init(|| {
        let (text, source, function) = program.function(id);
        let mut summary = Summary::default();
        for statement in function.statements(source).flatten() {
            match statement.kind {
                StatementKind::Variables(variables) => {
                    variables.into_iter().for_each(|each| summary.declare(text, each))
                }
                StatementKind::Instruction(instruction) => summary.mention(program, text, &instruction),
                _ => {}
            }
        }
        summary
    })
}

impl Summary {
    fn declare(&mut self, text: usize, variable: ptx::Variable) {
        match variable.space {
            StateSpace::Shared => self.shared.push((text, variable)),
            StateSpace::Local => self.local_bytes = self.local_bytes.saturating_add(variable.bytes()),
            _ => {}
        }
    }

    fn mention(&mut self, program: &Program, text: usize, instruction: &ptx::Instruction) {
        let source = program.texts[text].source.as_str();
        let is_call = source[instruction.opcode].starts_with("call");
        let callees = self.callees.len();
        self.instructions += 1;
        for operand in &instruction.operands {
            let (OperandKind::Name { name, .. }
            | OperandKind::Element { name, .. }
            | OperandKind::Address { base: Some(name), .. }) = operand.kind
            else {
                continue;
            };
            match Some(&source[name]).filter(|name| !name.starts_with('%')).and_then(|name| program.symbol(text, name))
            {
                Some(Symbol::Function(id)) if is_call => self.callees.push(id),
                Some(Symbol::Function(id)) => self.pointees.push(id),
                Some(Symbol::Shared(text, index)) => {
                    self.shared.push((text, program.texts[text].syntax.variables[index].clone()));
                }
                _ => {}
            }
        }
        self.calls_indirectly |= is_call && self.callees.len() == callees;
    }
}
