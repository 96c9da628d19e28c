//! What the checks cannot see in a kernel that they do check, so that the report of a run with that kernel can say so.

use crate::Program;
use crate::ir::code::{Body, Code, Instruction};
use culprit_check_abi::Check::{self, Nan, Race, Sync};
use culprit_check_abi::Checks;

type Test = fn(&Instruction) -> bool;

fn is_barrier(it: &Instruction) -> bool {
    matches!(it.name(), "bar" | "barrier") && !it.has("warp")
}

const BY_INSTRUCTION: [(Check, Test, &str); 8] = [
    (
        Race,
        |it| it.name() == "st" && !it.is_in_parameters() && !it.has("local") && it.element_bytes() < 4,
        "some races between different bytes of one word",
    ),
    (Sync, |it| is_barrier(it) && it.operands.len() == 2, "which threads come to a barrier that has a count"),
    (Nan, |it| it.opcode.contains(".approx"), "a NaN that a function of the maths library returns as a constant"),
    (Race, Instruction::copies_in_bulk, "most races on the global memory of a bulk copy"),
    (Race, |it| matches!(it.name(), "membar" | "fence"), "a race that a flag or a lock happened to order in this run"),
    (Nan, |it| matches!(it.name(), "mma" | "wmma" | "wgmma"), "a NaN that a tensor core makes or passes on"),
    (Nan, |it| it.opcode.starts_with("cp.async.bulk"), "a NaN that a bulk copy stores"),
    (Nan, |it| matches!(it.name(), "atom" | "red") && it.has_float_type(), "a NaN that an atomic addition makes"),
];

pub fn of(program: &Program, code: &Code, checks: Checks, is_debug_build: bool) -> Vec<&'static str> {
    let by_instruction =
        BY_INSTRUCTION.iter().filter(|(check, test, _)| checks.has(*check) && code.instructions().any(test));
    let has_joined_arrays = program.is_lifted() && code.instructions().any(|it| it.name() == "ld" && it.has("local"));
    // A frame that only holds `printf`'s arguments is never read.
    let reads_frame =
        |body: &Body| body.instructions().any(|(_, it)| it.name() == "ld" && (it.has("local") || is_debug_build));
    let loses_bounds = code.bodies.iter().any(|body| reads_frame(body) && body.stores_local_address());
    let barriers = code.instructions().filter(|it| is_barrier(it)).count();
    let may_pass_many_barriers = barriers > 0 && code.instructions().any(|it| it.name() == "bra");
    let [race, nan, sync] = [Race, Nan, Sync].map(|check| checks.has(check));
    let others = [
        (
            program.is_lifted() && code.instructions().any(|it| it.has("shared")),
            "an overflow from one shared array into the next, with only machine code",
        ),
        (nan && program.is_lifted(), "a NaN or an Inf that machine code gives as a constant"),
        (
            sync && program.is_lifted() && code.instructions().any(|it| matches!(it.name(), "shfl" | "vote")),
            "a wrong warp mask that machine code has not kept",
        ),
        (has_joined_arrays, "an overflow from one local array into the next, with only machine code"),
        (loses_bounds, "an overflow of a local array whose address is kept in memory"),
        (race && may_pass_many_barriers, "a block's races in global memory after hundreds of barriers"),
        (race && code.uses_heap(), "races in blocks from the device heap"),
        (nan && is_debug_build, "a NaN from the maths library or in a half, in a -G build"),
        (sync && barriers > 7, "threads that wait at barriers which are seven apart"),
    ];
    let others = others.into_iter().filter_map(|(has, what)| has.then_some(what));
    by_instruction.map(|(.., what)| *what).chain(others).collect()
}
