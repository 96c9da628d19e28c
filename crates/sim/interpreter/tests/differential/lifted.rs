//! Holds the lifter to the engine: each form is assembled, lifted again, and must give the answers that it gave as PTX.
//!
//! The forms are dealt out among the architectures and the assemblers. `CULPRIT_TEST_EVERY_FORM` gives all to each.

use crate::catalogue;
use crate::form::Form;
use culprit_images::cubin::Cubin;
use culprit_lifter::{Decoder, Kernel};
use culprit_sim_interpreter::Vectors;
use std::path::{Path, PathBuf};
use std::process::Command;

const ARCHITECTURES: [u32; 7] = [75, 80, 86, 89, 90, 100, 120];
/// The rest are such things as textures, clusters and tensor maps.
const LEAST_LIFTED: f64 = 0.9;

/// CUDA 12's and CUDA 13's, and the decoder.
fn tools() -> Option<([PathBuf; 2], Decoder)> {
    let named = culprit_prerequisites::needed;
    let older = std::env::split_paths(&named("CULPRIT_TEST_OLDER_CUDA")?).last()?.with_file_name("cuda_nvcc/bin/ptxas");
    let newest = named("CULPRIT_TEST_NEWEST_CUDA")?.join("bin");
    Some(([older, newest.join("ptxas")], Decoder(newest.join("nvdisasm"))))
}

/// Drops the forms that the architecture lacks.
fn assemble(assembler: &Path, sm: u32, forms: &mut Vec<(String, Form)>) -> Vec<u8> {
    // It needs sm_90. CUDA 12 does not say so, and assembles a conversion from the other sort of half.
    forms.retain(|(_, form)| sm >= 90 || !form.code.starts_with("cvt.ftz.f32.bf16"));
    let folder = tempfile::tempdir().unwrap();
    loop {
        let kernels = forms.iter().map(|(name, form)| form.ptx(name).replace('\n', " ") + "\n");
        let text = format!(".version 8.7\n.target sm_{sm}\n.address_size 64\n{}", String::from_iter(kernels));
        std::fs::write(folder.path().join("forms.ptx"), text).unwrap();
        let arguments = ["forms.ptx", "--output-file=forms.cubin", &format!("--gpu-name=sm_{sm}")];
        let output = Command::new(assembler).args(arguments).current_dir(&folder).output().unwrap();
        if output.status.success() {
            return std::fs::read(folder.path().join("forms.cubin")).unwrap();
        }
        let (log, mut line, before) = (String::from_utf8_lossy(&output.stderr), 3, forms.len());
        forms.retain(|_| {
            line += 1;
            !log.contains(&format!("line {line}; error"))
        });
        assert!(forms.len() < before, "{log}");
    }
}

/// Gives how many there are, and what is wrong and what was refused.
fn compare(assembler: &Path, decoder: &Decoder, sm: u32, mut forms: Vec<(String, Form)>) -> (usize, [Vec<String>; 2]) {
    let bytes = assemble(assembler, sm, &mut forms);
    let (cubin, mut wrong, mut refused, mut kernels) =
        (Cubin::parse(&bytes).unwrap(), Vec::new(), Vec::new(), Vec::new());
    for (name, form) in &forms {
        match Kernel::new(&cubin, name) {
            Ok(kernel) => kernels.push((name, form, kernel)),
            Err(refusal) => refused.push(format!("sm_{sm} {}: {}", form.code, refusal.0)),
        }
    }
    let listings = decoder.listings(&Vec::from_iter(kernels.iter().map(|(.., kernel)| kernel))).unwrap();
    for ((name, form, kernel), listing) in kernels.iter().zip(listings) {
        let ptx = match kernel.lift(&listing, (8, 7)) {
            Ok(ptx) => ptx,
            Err(refusal) => {
                refused.push(format!("sm_{sm} {}: {}", form.code, refusal.0));
                continue;
            }
        };
        let theirs = form.simulate(Vectors::best()).unwrap();
        let fault = form.simulate_as(&ptx, name, Vectors::best()).map(|ours| {
            let (at, (ours, theirs)) =
                ours.iter().zip(&theirs).enumerate().find(|(_, (a, b))| !form.agree(**a, **b))?;
            Some(format!("{:x?} gave {ours:x}, not {theirs:x}", &form.operands()[at / 2 * 4..][..4]))
        });
        wrong.extend(fault.unwrap_or_else(Some).map(|fault| format!("sm_{sm} {}: {fault}", form.code)));
    }
    (forms.len(), [wrong, refused])
}

fn check(toolkit: usize) {
    let Some((assemblers, decoder)) = tools() else { return };
    let (mut total, mut wrong, mut refused) = (0, Vec::new(), Vec::new());
    for (index, sm) in ARCHITECTURES.into_iter().enumerate() {
        let all = catalogue::forms().into_iter().enumerate().map(|(number, form)| (format!("form{number}"), form));
        let forms = match std::env::var("CULPRIT_TEST_EVERY_FORM") {
            Ok(only) => all.filter(|_| only.is_empty() || only == format!("{sm}")).collect(),
            Err(_) => all.skip(2 * index + toolkit).step_by(2 * ARCHITECTURES.len()).collect(),
        };
        let (count, [own_wrong, own_refused]) = compare(&assemblers[toolkit], &decoder, sm, forms);
        total += count;
        wrong.extend(own_wrong);
        refused.extend(own_refused);
    }
    println!("refused:\n{}", refused.join("\n"));
    assert!(wrong.is_empty(), "{} forms differ once lifted:\n{}", wrong.len(), wrong.join("\n"));
    assert!(
        ((total - refused.len()) as f64) > LEAST_LIFTED * total as f64,
        "{} of {total} were refused",
        refused.len()
    );
}

#[test]
fn forms_that_cuda_12_assembles_lift_to_the_same_answers() {
    check(0);
}

#[test]
fn forms_that_cuda_13_assembles_lift_to_the_same_answers() {
    check(1);
}
