//! Turns a fault's raw positions into names and lines, by reading the functions again. Decoding keeps neither.

use crate::machine::Halt;
use crate::program::FunctionId;
use crate::{Fault, Frame, Kernel, Program, SourceLine, Space, Stop, Unsupported};
use culprit_ptx::{Instruction, Location, OperandKind, StatementKind};
use std::collections::{BTreeSet, HashMap, HashSet};

pub fn unsupported(kernel: &Kernel, what: String) -> Stop {
    Stop::Unsupported(Unsupported { what, kernel: kernel.name.clone() })
}

pub fn stop(program: &Program, kernel: &Kernel, block: [u32; 3], halt: Halt) -> Stop {
    let (kind, mut access, thread, stack) = match halt {
        Halt::Unsupported(what) => return unsupported(kernel, what),
        Halt::Fault { kind, access, thread, stack } => (kind, access, thread, stack),
    };
    let (function, origin) = stack[0];
    let (_, source, syntax) = program.function(function);
    let statement = syntax.statements(source).flatten().find(|statement| statement.span.start == origin);
    let text = statement.as_ref().map_or("", |statement| &source[statement.span]);
    let instruction = text.split_whitespace().collect::<Vec<_>>().join(" ");
    if let (Some(access), Some(StatementKind::Instruction(faulting))) = (&mut access, statement.map(|it| it.kind))
        && access.space == Space::Global
        && function == kernel.function
    {
        access.parameter = parameter_behind(program, kernel, &faulting);
    }
    // Deep recursion repeats a few call sites many times.
    let mut known = HashMap::new();
    let stack = stack.iter().flat_map(|&site| known.entry(site).or_insert_with(|| frames(program, site)).clone());
    Stop::Fault(Box::new(Fault { kind, access, block, thread, stack: stack.collect(), instruction, child: None }))
}

/// The frames of one real function at a statement: those inlined into it, then its own.
fn frames(program: &Program, (function, origin): (FunctionId, u32)) -> Vec<Frame> {
    let (text, source, syntax) = program.function(function);
    let module = &program.texts[text].syntax;
    let before = syntax.statements(source).flatten().take_while(|statement| statement.span.start <= origin);
    let locations: Vec<Location> = before
        .filter_map(|statement| match statement.kind {
            StatementKind::Location(location) => Some(location),
            _ => None,
        })
        .collect();
    let line = |position: culprit_ptx::Position| {
        Some(SourceLine { file: module.file(source, position.file)?, line: position.line, column: position.column })
    };
    let mut frames = Vec::new();
    let mut index = locations.iter().rposition(|location| location.position.line != 0);
    let mut position = index.map(|index| locations[index].position);
    while let Some(at) = index
        && let Location { function: Some((label, offset)), inlined_at: Some(call), .. } = locations[at]
    {
        let function = module.string(source, &source[label], offset).unwrap_or_default();
        frames.push(Frame { function, source: position.and_then(line), inlined: true });
        index = locations[..at].iter().rposition(|location| location.position == call);
        position = Some(call);
    }
    frames.push(Frame { function: source[syntax.name].into(), source: position.and_then(line), inlined: false });
    frames
}

/// Follows an address back through copies and sums. It answers only if every path ends at the same 64-bit parameter.
fn parameter_behind(program: &Program, kernel: &Kernel, faulting: &Instruction) -> Option<u32> {
    let (_, source, syntax) = program.function(kernel.function);
    let mut definitions: HashMap<&str, Vec<Instruction>> = HashMap::new();
    for statement in syntax.statements(source).flatten() {
        let StatementKind::Instruction(instruction) = statement.kind else { continue };
        let outputs = match instruction.operands.first() {
            Some(culprit_ptx::Operand { kind: OperandKind::Vector(parts), .. }) => &parts[..],
            _ => instruction.operands.get(..1).unwrap_or_default(),
        };
        for output in outputs {
            definitions.entry(&source[output.span]).or_default().push(instruction.clone());
        }
    }
    let address = |instruction: &Instruction| {
        instruction.operands.iter().rev().find_map(|operand| match operand.kind {
            OperandKind::Address { base, offset } => Some((&source[base?], offset)),
            _ => None,
        })
    };
    let (mut pending, mut seen, mut found) = (vec![address(faulting)?.0], HashSet::new(), BTreeSet::new());
    while let Some(register) = pending.pop() {
        if !seen.insert(register) {
            continue;
        }
        for definition in definitions.get(register).into_iter().flatten() {
            let opcode = &source[definition.opcode];
            let inputs = match opcode.split('.').next() {
                Some("mov" | "cvta" | "sub") => 1..2,
                Some("add" | "selp" | "and" | "or") => 1..3,
                Some("mad") => 3..4,
                Some("ld") if opcode.ends_with("64") => {
                    let (name, offset) = address(definition)?;
                    let index = syntax.parameters.iter().position(|parameter| &source[parameter.name] == name)?;
                    let element = match &definition.operands[0].kind {
                        OperandKind::Vector(parts) => parts.iter().position(|part| &source[part.span] == register)?,
                        _ => 0,
                    };
                    found.insert(kernel.parameters[index].offset.wrapping_add(offset as u32) + 8 * element as u32);
                    continue;
                }
                _ => continue,
            };
            pending.extend(definition.operands.get(inputs)?.iter().map(|operand| &source[operand.span]));
        }
    }
    found.pop_first().filter(|_| found.is_empty())
}
