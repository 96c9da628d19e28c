//! The decoder of machine code, held against NVIDIA's disassembler.

use crate::support::compile_to;
use culprit_images::cubin::Cubin;
use culprit_images::sass::{Code, Registers};
use std::process::Command;

/// The base register and the displacement of an operand such as `desc[UR4][R2.64+-0x1c]`.
fn address(instruction: &str) -> (u64, i64) {
    let inside = instruction.rsplit_once("[R").unwrap().1.split(']').next().unwrap();
    let displacement =
        inside.split_once('+').map_or(0, |(_, it)| i64::from_str_radix(&it.replace("0x", ""), 16).unwrap());
    (inside.split(['.', '+']).next().unwrap().parse().unwrap(), displacement)
}

#[test]
fn every_global_access_has_the_disassemblers_address() {
    let Some(toolkit) = culprit_prerequisites::needed("CULPRIT_TEST_NEWEST_CUDA") else { return };
    let (folder, registers) =
        (tempfile::tempdir().unwrap(), Registers { general: Vec::from_iter(0..255), ..Registers::default() });
    for sm in [80, 90, 100, 120] {
        let path = folder.path().join("accesses.cubin");
        let Some(()) = compile_to(&path, "accesses.cu", &["-cubin", &format!("-arch=sm_{sm}")]) else { return };
        let listing = Command::new(toolkit.join("bin/nvdisasm")).arg("-c").arg(&path).output().unwrap().stdout;
        let (listing, bytes) = (String::from_utf8(listing).unwrap(), std::fs::read(&path).unwrap());
        let cubin = Cubin::parse(&bytes).unwrap();
        let (mut kernel, mut compared, mut wide) = ("", 0, 0);
        for line in listing.lines().map(str::trim) {
            kernel = line.strip_prefix(".text.").map_or(kernel, |label| label.trim_end_matches(':'));
            let is_global =
                ["LDG.E", "STG.E", "ATOM.E", "ATOMG.E", "RED.E", "REDG.E"].iter().any(|it| line.contains(it));
            let Some((offset, instruction)) = line.split_once("*/").filter(|_| is_global) else { continue };
            let at = cubin.function(kernel).unwrap().address + u64::from_str_radix(&offset[2..], 16).unwrap();
            let code = Code::around(&cubin, at).unwrap();
            let (access, (base, displacement)) = (code.access(at).expect(line), address(instruction));
            let expected = ((base + 1) << 32 | base).wrapping_add_signed(displacement);
            assert_eq!(access.address(&registers), Some(expected), "sm_{sm} {line}");
            assert_eq!(access.bytes == 32, line.contains(".256"), "sm_{sm} {line}");
            if kernel == "wide" {
                let origin = code.origin(at, &cubin.parameters(kernel).unwrap());
                assert_eq!(origin, Some(if line.contains("STG") { 0 } else { 8 }), "sm_{sm} {line}");
            }
            (compared, wide) = (compared + 1, wide + usize::from(access.bytes == 32));
        }
        assert!(compared > 20 && (wide > 0) == (sm >= 100), "sm_{sm}: {compared} and {wide}");
    }
}
