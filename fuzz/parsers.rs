//! Fuzzes the target of `crates/testing/fuzz-targets` that `CULPRIT_FUZZ_TARGET` names.

#![no_main]

use culprit_fuzz_targets::{TARGETS, Target, damaged};
use libfuzzer_sys::{fuzz_mutator, fuzz_target, fuzzer_mutate};
use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::sync::{LazyLock, Mutex};

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    Target::named(&std::env::var("CULPRIT_FUZZ_TARGET").unwrap_or_default()).unwrap_or_else(|| {
        eprintln!("the targets are: {}", TARGETS.map(|target| target.name).join(", "));
        std::process::exit(2)
    })
});
static SEEDS: LazyLock<Vec<Vec<u8>>> = LazyLock::new(|| (TARGET.seeds)());
static FOLDER: LazyLock<PathBuf> =
    LazyLock::new(|| std::env::var_os("CULPRIT_FUZZ_FOLDER").expect("`scripts/fuzz` names a folder").into());
static INPUT: Mutex<Vec<u8>> = Mutex::new(Vec::new());

/// Runs before libFuzzer reads the corpus.
fn start() {
    for (number, seed) in SEEDS.iter().enumerate() {
        std::fs::write(FOLDER.join(format!("corpus/seed-{number}")), seed).expect("the corpus is a folder");
    }
    // The first input for each place that panics is kept and the run goes on, so that one run finds them all.
    std::panic::set_hook(Box::new(|panic| {
        let place = panic.location().map(|at| format!("{}-{}", at.file(), at.line())).unwrap_or_default();
        let name = place.rsplit("crates/").next().unwrap_or_default().replace('/', "-");
        if let Ok(mut file) = File::create_new(FOLDER.join(format!("panic-{name}"))) {
            eprintln!("{panic}");
            let _ = INPUT.lock().map(|input| file.write_all(&input));
        }
    }));
}

fuzz_target!(init: start(), |bytes: &[u8]| {
    bytes.clone_into(&mut INPUT.lock().expect("nothing panics while it is held"));
    let _ = std::panic::catch_unwind(|| (TARGET.read)(bytes));
});

// libFuzzer's own faults seldom get past a parser, and ours alone would miss what it learns from comparisons.
fuzz_mutator!(|bytes: &mut [u8], size: usize, most: usize, number: u32| {
    if number.is_multiple_of(3) {
        return fuzzer_mutate(bytes, size, most);
    }
    let new = damaged(&bytes[..size], &SEEDS, number.into());
    let size = new.len().min(most);
    bytes[..size].copy_from_slice(&new[..size]);
    size
});
