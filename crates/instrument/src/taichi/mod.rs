//! Edits to a module that Taichi has compiled with its own index checks, which `culprit check` switches on.

mod asserts;
mod temporaries;

use culprit_ptx::{Instruction, Module, Statement, StatementKind};

pub(crate) const ASSERT: &str = "taichi_assert_format";

/// Where it starts and ends in the text, and what goes there.
type Edit = (u32, u32, String);

/// Whether this is the function that records a failed check. Its threads look at a flag before they lock it. culprit
/// turns those checks on, so neither that race nor that lock's fences are the program's.
pub fn is_assert(function: &str) -> bool {
    function == ASSERT
}

/// The module with its checks made cheap and harmless, if it has any.
pub fn mend_taichi(text: &str) -> Option<String> {
    let module = text.contains(ASSERT).then(|| Module::parse(text).ok())??;
    let bodies = module.functions.iter().map(|function| function.statements(text).collect());
    let bodies: Vec<Vec<Statement>> = bodies.collect::<Result<_, _>>().ok()?;
    let mut edits = temporaries::align(text, &bodies);
    bodies.iter().for_each(|statements| asserts::guard(text, statements, &mut edits));
    edits.sort_by_key(|(start, end, _)| (*start, *end));
    let (mut mended, mut done) = (String::new(), 0);
    for (start, end, new) in &edits {
        mended.extend([text.get(done..*start as usize)?, new]);
        done = *end as usize;
    }
    (!edits.is_empty()).then(|| mended + &text[done..])
}

fn instruction(statement: &Statement) -> Option<&Instruction> {
    if let StatementKind::Instruction(instruction) = &statement.kind { Some(instruction) } else { None }
}
