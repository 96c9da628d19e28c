//! Builds the libraries that the binary carries inside it.
//!
//! Cargo cannot yet depend on a `cdylib`, so this runs a second Cargo, with a target folder of its own.

#[allow(dead_code)]
#[path = "../os/src/linux/names.rs"]
mod names;

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

/// Each package, and the variable through which the launcher finds its library.
const LIBRARIES: [(&str, &str); 5] = [
    (PRELOAD, "PRELOAD_LIBRARY"),
    ("culprit-interposer", "INTERPOSER_LIBRARY"),
    ("culprit-sim-libcuda", "SIMULATOR_LIBRARY"),
    ("culprit-sim-libcudart", "RUNTIME_LIBRARY"),
    ("culprit-nvrtc", "NVRTC_LIBRARY"),
];
/// It has no standard library, and so cannot unwind.
const PRELOAD: &str = "culprit-preload";
const PROFILE: &str = "embedded";

fn main() {
    let variable = |name: &str| env::var(name).unwrap_or_else(|_| panic!("Cargo sets {name}"));
    let workspace = Path::new(&variable("CARGO_MANIFEST_DIR")).join("../..");
    let (target, out) = (variable("TARGET"), PathBuf::from(variable("OUT_DIR")));
    // OUT_DIR is TARGET/PROFILE/build/PACKAGE/out. Every profile, and clippy, can share one build of the libraries.
    let folder = out.ancestors().nth(4).unwrap_or(&out).join("libraries");

    let build = |verb: &str, arguments: Vec<&str>| {
        let mut cargo = Command::new(variable("CARGO"));
        cargo.args([verb, "--profile", PROFILE, "--target", &target, "--target-dir"]).arg(&folder);
        // The outer build's flags (coverage, a static C runtime) would not do in somebody else's process.
        for name in ["CARGO_ENCODED_RUSTFLAGS", "RUSTFLAGS", "RUSTC_WORKSPACE_WRAPPER", "CARGO_BUILD_BUILD_DIR"] {
            cargo.env_remove(name);
        }
        let status = cargo.args(arguments).current_dir(&workspace).status().expect("Cargo runs");
        assert!(status.success(), "could not build the embedded libraries");
    };
    build("rustc", vec!["--package", PRELOAD, "--", "-Cpanic=abort", "-Clink-arg=-Wl,-Bsymbolic"]);
    build("build", LIBRARIES[1..].iter().flat_map(|(package, _)| ["--package", package]).collect());

    for (package, name) in LIBRARIES {
        let library = folder.join(&target).join(PROFILE).join(names::library(&package.replace('-', "_")));
        println!("cargo::rustc-env={name}={}", library.display());
        // Cargo lists a library's sources beside it, as a rule for make.
        let rule = std::fs::read_to_string(library.with_extension("d")).unwrap_or_default().replace("\\ ", "\0");
        for source in rule.split_whitespace().skip(1) {
            println!("cargo::rerun-if-changed={}", source.replace('\0', " "));
        }
    }
    println!("cargo::rerun-if-changed={}", workspace.join("Cargo.toml").display());

    let python = workspace.join("python").canonicalize().expect("the workspace has a python folder");
    std::fs::write(out.join("python.rs"), format!("&[{}]", sources(&python, &python))).expect("OUT_DIR is writable");
    println!("cargo::rerun-if-changed={}", python.display());
}

/// A Rust tuple for each Python file under `folder`: its path from `root`, and its bytes.
fn sources(root: &Path, folder: &Path) -> String {
    let entries = std::fs::read_dir(folder).expect("the folder can be listed");
    let mut paths: Vec<PathBuf> = entries.map(|entry| entry.expect("the folder can be listed").path()).collect();
    paths.sort();
    let tuples = paths.iter().map(|path| match path.strip_prefix(root) {
        _ if path.is_dir() => sources(root, path),
        Ok(name) if name.extension() == Some("py".as_ref()) => format!("({name:?}, include_bytes!({path:?})),"),
        _ => String::new(),
    });
    tuples.collect()
}
