//! What the checks cannot see in a kernel that they do check, so that the report of a run with that kernel can say so.

use crate::ir::code::{Code, Instruction};
use culprit_check_abi::{Check, Checks};
use culprit_ptx::StateSpace;

type Test = fn(&Instruction) -> bool;

fn is_barrier(it: &Instruction) -> bool {
    matches!(it.name(), "bar" | "barrier") && !it.has("warp")
}

const BY_INSTRUCTION: [(Check, Test, &str); 10] = [
    (
        Check::Race,
        |it| it.name() == "st" && !it.is_in_parameters() && !it.has("local") && it.element_bytes() < 4,
        "some races between different bytes of one word",
    ),
    (Check::Sync, |it| is_barrier(it) && it.operands.len() == 2, "which threads come to a barrier that has a count"),
    (
        Check::Nan,
        |it| it.opcode.contains(".approx"),
        "a NaN that a function of the maths library returns as a constant",
    ),
    (Check::Init, Instruction::moves_matrix, "unwritten memory in a tensor core's tiles"),
    (Check::Race, Instruction::moves_matrix, "races on a tensor core's tiles"),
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
    let barriers = instructions().filter(|it| is_barrier(it)).count();
    let may_pass_many_barriers = barriers > 0 && instructions().any(|it| it.name() == "bra");
    let others = [
        (has_arrays, "an overflow from one local array into the next"),
        (
            checks.has(Check::Race) && may_pass_many_barriers,
            "a block's races in global memory after hundreds of barriers",
        ),
        (checks.has(Check::Race) && code.uses_heap(), "races in blocks from the device heap"),
        (checks.has(Check::Nan) && is_debug_build, "a NaN from the maths library or in a half, in a -G build"),
        (checks.has(Check::Sync) && barriers > 7, "threads that wait at barriers which are seven apart"),
    ];
    by_instruction
        .map(|(.., what)| *what)
        .chain(others.into_iter().filter_map(|(has, what)| has.then_some(what)))
        .collect()
}
