//! Inputs that come from outside the repository.

use std::path::Path;
use std::process::Command;
use std::sync::OnceLock;

pub const KERNELS: &str = include_str!("../programs/kernels.cu");
const ARCHITECTURES: [u32; 7] = [75, 80, 86, 89, 90, 100, 120];

pub fn real_dump(name: &str) -> Option<Vec<u8>> {
    let packed =
        std::fs::read(culprit_prerequisites::recorded("CULPRIT_TEST_CORES")?.join(format!("{name}.core.xz"))).unwrap();
    let mut dump = Vec::new();
    lzma_rs::xz_decompress(&mut packed.as_slice(), &mut dump).unwrap();
    Some(dump)
}

pub fn compile_to(output: &Path, program: &str, options: &[&str]) -> Option<()> {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/programs").join(program);
    let run = Command::new(culprit_prerequisites::needed("CULPRIT_TEST_NVCC")?)
        .args(options)
        .arg(source)
        .arg("-o")
        .arg(output)
        .output()
        .unwrap();
    assert!(run.status.success(), "{}", String::from_utf8_lossy(&run.stderr));
    Some(())
}

pub fn compile(program: &str, options: &[&str]) -> Option<Vec<u8>> {
    let folder = tempfile::tempdir().unwrap();
    let output = folder.path().join("output");
    compile_to(&output, program, options)?;
    Some(std::fs::read(output).unwrap())
}

/// `kernels.cu` for one architecture, optimised with line tables or built with `-G`.
pub struct Build {
    pub name: String,
    pub sm: u32,
    pub is_debug: bool,
    pub cubin: Vec<u8>,
}

/// Empty without nvcc.
pub fn builds() -> &'static [Build] {
    static BUILDS: OnceLock<Vec<Build>> = OnceLock::new();
    let build = |(sm, mode)| {
        let cubin = compile("kernels.cu", &["-cubin", &format!("-arch=sm_{sm}"), mode])?;
        Some(Build { name: format!("sm_{sm} {mode}"), sm, is_debug: mode == "-G", cubin })
    };
    BUILDS.get_or_init(|| {
        ARCHITECTURES.into_iter().flat_map(|sm| [(sm, "-lineinfo"), (sm, "-G")]).map_while(build).collect()
    })
}

pub fn optimised_builds() -> impl Iterator<Item = &'static Build> {
    builds().iter().filter(|build| !build.is_debug)
}

/// The line whose comment is `@marker`.
pub fn line_of(source: &str, marker: &str) -> Option<u32> {
    let index = source.lines().position(|line| line.ends_with(&format!("// @{marker}")));
    Some(index.unwrap_or_else(|| panic!("no line is marked {marker}")) as u32 + 1)
}
