//! Each target on its sound inputs with seeded faults. `CULPRIT_TEST_ROUNDS` multiplies the number of inputs.

use culprit_fuzz_targets::{TARGETS, Target, damaged};
use std::path::Path;

fn survives(name: &str, count: u64) {
    let target = Target::named(name).unwrap();
    let rounds = std::env::var("CULPRIT_TEST_ROUNDS").map_or(1, |rounds| rounds.parse().unwrap());
    let seeds = (target.seeds)();
    // Written first, since a stack overflow or a huge allocation ends the process.
    let last = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{name}.input"));
    for (number, seed) in (0..count * rounds).zip(seeds.iter().cycle()) {
        let input = damaged(seed, &seeds, number);
        std::fs::write(&last, &input).unwrap();
        let outcome = std::panic::catch_unwind(|| (target.read)(&input));
        assert!(outcome.is_ok(), "input {number} broke `{name}`, and is in {}", last.display());
    }
}

macro_rules! tests {
    ($($name:ident: $count:expr,)+) => {
        $(#[test] fn $name() { survives(stringify!($name), $count) })+
        const _: () = assert!([$($count),+].len() == TARGETS.len(), "each target has a test");
    };
}

tests! {
    dump: 400,
    fatbin: 1500,
    cubin: 100,
    host: 100,
    name: 3000,
    ptx: 2000,
    instrument: 200,
    engine: 1500,
    journal: 1500,
    log: 500,
    report: 150,
    calls: 200,
    array: 300,
    recipe: 200,
}

#[test]
fn an_instruction_may_lack_any_of_its_operands() {
    let opcodes = ["add.f32", "cvt.f16.f32", "ld.global.f32", "wmma.load.a.row.m16n16k16.f16", "stmatrix.m8n8.x1.b16"];
    for (opcode, operands) in opcodes.iter().flat_map(|opcode| ["", "a", "[a]", "a, [a]"].map(|it| (opcode, it))) {
        let text = format!(
            ".version 8.7\n.target sm_90\n.address_size 64\n.entry k() {{ .reg .b32 a; {opcode} {operands}; }}"
        );
        // The length picks the checks.
        for padding in ["", " "] {
            (Target::named("instrument").unwrap().read)((text.clone() + padding).as_bytes());
        }
    }
}
