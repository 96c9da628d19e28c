//! What the checks cannot see in a kernel that they do check, so that the report of a run that has it can say so.

use crate::code::{Code, Instruction};
use culprit_journal::checks::{Check, Checks};
use culprit_ptx::StateSpace;

type Test = fn(&Instruction) -> bool;

fn moves_tile(it: &Instruction) -> bool {
    matches!(it.name(), "ldmatrix" | "stmatrix")
        || it.opcode.starts_with("wmma.load")
        || it.opcode.starts_with("wmma.store")
}

const BY_INSTRUCTION: [(Check, Test, &str); 7] = [
    (Check::Init, moves_tile, "unwritten memory in a tensor core's tiles"),
    (Check::Race, moves_tile, "races on a tensor core's tiles"),
    (
        Check::Race,
        |it| it.opcode.starts_with("cp.async"),
        "a missing wait for an asynchronous copy, or a race with a bulk one",
    ),
    (
        Check::Race,
        |it| matches!(it.name(), "membar" | "fence"),
        "a race that a flag or a lock happened to order in this run",
    ),
    (Check::Nan, |it| matches!(it.name(), "mma" | "wmma" | "wgmma"), "a NaN that a tensor core makes or passes on"),
    (Check::Nan, |it| it.opcode.starts_with("cp.async.bulk"), "a NaN that a bulk copy stores"),
    (
        Check::Nan,
        |it| {
            matches!(it.name(), "atom" | "red") && it.modifiers().any(|it| it.starts_with('f') || it.starts_with("bf"))
        },
        "a NaN that an atomic addition makes",
    ),
];

pub fn of(code: &Code, checks: Checks, is_debug_build: bool) -> Vec<&'static str> {
    let instructions = || code.bodies.iter().flat_map(|body| body.instructions()).map(|(_, it)| it);
    let by_instruction =
        BY_INSTRUCTION.iter().filter(|(check, test, _)| checks.has(*check) && instructions().any(test));
    // The compiler joins a function's arrays into one frame. A frame that only holds `printf`'s arguments is never read.
    let has_arrays = code.bodies.iter().any(|body| {
        body.locals.iter().any(|variable| variable.space == StateSpace::Local)
            && body.instructions().any(|(_, it)| it.name() == "ld" && (it.has("local") || is_debug_build))
    });
    let barriers = instructions().filter(|it| matches!(it.name(), "bar" | "barrier") && !it.has("warp")).count();
    let others = [
        (has_arrays, "an overflow from one local array into the next"),
        (checks.has(Check::Race) && code.uses_heap(), "races in blocks from the device heap"),
        (checks.has(Check::Nan) && is_debug_build, "a NaN from the maths library or in a half, in a -G build"),
        (checks.has(Check::Sync) && barriers > 7, "threads that wait at barriers which are seven apart"),
    ];
    by_instruction
        .map(|(.., what)| *what)
        .chain(others.into_iter().filter_map(|(has, what)| has.then_some(what)))
        .collect()
}
