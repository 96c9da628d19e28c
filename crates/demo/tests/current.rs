//! `particles.ptx` is what nvcc 13.0 makes of `particles.cu`. To make it again, run this with `CULPRIT_BLESS=1`.

use std::path::Path;
use std::process::Command;

/// The oldest that has `inlined_at`, so that every driver since CUDA 11.2 loads the demo.
const VERSION: &str = ".version 7.2";
/// `_INTERNAL_` as a debug string's bytes. Eight digits of a hash of the source's path follow it.
const INTERNAL: &str = "95,73,78,84,69,82,78,65,76,95,";

/// Removes what depends on the machine. The toolkit's headers get their customary path, by which a report knows them.
fn portable(ptx: &str) -> String {
    let line = |line: &str| match line.split('"').collect::<Vec<_>>()[..] {
        [start, path, ..] if start.trim_start().starts_with(".file") => {
            let name = path.rsplit('/').next().unwrap();
            format!("{start}\"{}{name}\"\n", if name == "particles.cu" { "" } else { "/usr/local/cuda/include/" })
        }
        _ if let Some((before, hashed)) = line.split_once(INTERNAL) => {
            format!("{before}{INTERNAL}{}{}\n", "48,".repeat(8), hashed.splitn(9, ',').last().unwrap())
        }
        _ if line.starts_with(".version") => format!("{VERSION}\n"),
        _ => format!("{}\n", line.trim_end()),
    };
    ptx.lines().skip_while(|line| !line.starts_with(".version")).map(line).collect::<String>().trim_end().to_owned()
        + "\n"
}

#[test]
fn the_committed_ptx_is_current_and_assembles() {
    let Some(nvcc) = culprit_prerequisites::needed("CULPRIT_TEST_NVCC") else { return };
    let (sources, folder) = (Path::new(env!("CARGO_MANIFEST_DIR")), tempfile::tempdir().unwrap());
    let compile = |options: &[&str], source: &str| {
        let output = folder.path().join("output");
        assert!(
            Command::new(&nvcc)
                .args(options)
                .arg(sources.join(source))
                .arg("-o")
                .arg(&output)
                .status()
                .unwrap()
                .success()
        );
        std::fs::read(output).unwrap()
    };
    let fresh =
        portable(&String::from_utf8(compile(&["-ptx", "-lineinfo", "-arch=compute_75"], "particles.cu")).unwrap());
    if std::env::var_os("CULPRIT_BLESS").is_some() {
        std::fs::write(sources.join("particles.ptx"), &fresh).unwrap();
    }
    assert!(std::fs::read_to_string(sources.join("particles.ptx")).unwrap() == fresh, "run this with CULPRIT_BLESS=1");
    assert!(compile(&["-cubin", "-lineinfo", "-arch=sm_90"], "particles.ptx").starts_with(b"\x7fELF"));
}
