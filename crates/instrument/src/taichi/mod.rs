//! Edits to a module that Taichi has compiled with its own index checks, which `culprit check` switches on.

mod asserts;
mod failures;
mod loads;
mod temporaries;

use culprit_ptx::{Instruction, Module, Statement, StatementKind};

/// The end of the name of the function that records a failed check, in Taichi and in Quadrants.
const ASSERT: &str = "_assert_format";

/// Where it starts and ends in the text, and what goes there.
type Edit = (u32, u32, String);

pub fn is_assert(function: &str) -> bool {
    function.strip_suffix(ASSERT).is_some_and(|start| matches!(start, "taichi" | "quadrants"))
}

/// Whether the function only records a failed check. Its threads look at a flag before they lock it. culprit turns those
/// checks on, so neither that race nor that lock's fences are the program's.
pub fn is_trusted(function: &str) -> bool {
    is_assert(function) || function.starts_with(failures::HELPER)
}

/// The module with its checks made cheap and harmless, and their failures posted, if it has any.
pub fn mend_taichi(text: &str) -> Option<String> {
    let module = text.contains(ASSERT).then(|| Module::parse(text).ok())??;
    let bodies = module.functions.iter().map(|function| function.statements(text).collect());
    let bodies: Vec<Vec<Statement>> = bodies.collect::<Result<_, _>>().ok()?;
    let mut edits = if text.contains("taichi_assert_format") { temporaries::align(text, &bodies) } else { Vec::new() };
    edits.extend(failures::post(text, &module, &bodies).unwrap_or_default());
    // A load whose address has been moved stays as it is.
    let moved = Vec::from_iter(edits.iter().map(|(start, ..)| *start));
    for (_, statements) in module.functions.iter().zip(&bodies).filter(|(it, _)| !is_assert(&text[it.name])) {
        asserts::guard(text, statements, &mut edits);
        let mut reused = Vec::new();
        loads::reuse(text, statements, &mut reused);
        edits.extend(reused.into_iter().filter(|(start, end, _)| !moved.iter().any(|at| (*start..*end).contains(at))));
    }
    edits.sort_by_key(|(start, end, _)| (*start, *end));
    let (mut mended, mut done) = (String::new(), 0);
    for (start, end, new) in &edits {
        mended.extend([text.get(done..*start as usize)?, new]);
        done = *end as usize;
    }
    (!edits.is_empty()).then(|| mended + &text[done..])
}

/// The registers that it writes, and perhaps more.
fn results<'a>(text: &'a str, instruction: &Instruction) -> impl Iterator<Item = &'a str> + use<'a> {
    let first = instruction.operands.first().map_or("", |operand| &text[operand.span]);
    first.split(|c: char| "{}(),|".contains(c) || c.is_whitespace()).filter(|word| word.starts_with('%'))
}

fn instruction(statement: &Statement) -> Option<&Instruction> {
    if let StatementKind::Instruction(instruction) = &statement.kind { Some(instruction) } else { None }
}
