//! Compares the engine with a recording of a real GPU's answers. The example `record` makes the recording.

mod catalogue;
#[path = "../common/mod.rs"]
mod common;
mod form;
mod lifted;
mod operands;

use culprit_sim_interpreter::{Program, Vectors};
use std::collections::HashMap;

fn check(vectors: Vectors) {
    let lines = include_str!("recording.tsv").lines().filter(|line| !line.starts_with('#'));
    let recording: HashMap<_, _> = lines.map(|line| line.split_once('\t').unwrap()).collect();
    let mut wrong = Vec::new();
    for form in catalogue::forms() {
        let recorded = recording.get(&form.code[..]).unwrap_or_else(|| panic!("`{}` has not been recorded", form.code));
        let theirs: Vec<_> = recorded.split(' ').map(|value| u64::from_str_radix(value, 16).unwrap()).collect();
        let ours = form.simulate(vectors).map(|answers| form.digest(&answers));
        if !ours.as_ref().is_ok_and(|ours| form.digests_agree(ours, &theirs)) {
            wrong.push(format!("{} {}", form.code, ours.err().unwrap_or_default()));
        }
    }
    assert!(wrong.is_empty(), "{} forms differ from the GPU:\n{}", wrong.len(), wrong.join("\n"));
}

/// Damaged PTX may be refused, be unsupported or fault, but must not panic. In a debug build, each use of a register
/// also checks that decoding gave it the right width, on which the engine's memory safety rests.
#[test]
fn damaged_forms_never_panic() {
    let forms: Vec<_> = catalogue::forms().into_iter().filter(|form| !form.code.contains("bra")).collect();
    fn words(code: &str) -> Vec<&str> {
        code.split_inclusive([' ', '.', '[']).collect()
    }
    let (mut random, mut finished) = (operands::Random(7), 0);
    let mut pick = |count: usize| random.below(count as u64) as usize;
    for _ in 0..8000 {
        let (form, donor) = (&forms[pick(forms.len())], words(&forms[pick(forms.len())].code));
        let mut code = words(&form.code);
        let at = pick(code.len());
        code[at] = donor[if at < donor.len() && pick(2) == 0 { at } else { pick(donor.len()) }];
        let text = form::Form { code: code.concat(), inputs: Vec::new(), accuracy: form.accuracy }.module();
        if Program::link(vec![text.clone()]).is_ok() {
            let device = common::Device::default();
            let buffers = [device.zeroed(4096), device.zeroed(4096)];
            finished += u32::from(device.run(&device.load(&[&text]), "form", common::line(1, 33), &buffers).is_ok());
        }
    }
    assert!((100..7000).contains(&finished), "{finished} of the damaged forms ran to their end");
}

#[test]
fn the_widest_vectors_agree_with_the_gpu() {
    check(Vectors::best());
}

#[test]
fn avx2_agrees_with_the_gpu() {
    check(Vectors::Bits256);
}

#[test]
fn portable_code_agrees_with_the_gpu() {
    check(Vectors::Portable);
}
