//! Links the runtime so that it passes for each release of `libcudart.so`.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

fn main() {
    // `nodelete`: patched code jumps here for as long as the process lives.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
    let root = env::var("CARGO_MANIFEST_DIR").expect("Cargo sets CARGO_MANIFEST_DIR");
    let versions = format!("-Wl,--version-script={root}/versions.map");
    if linker_accepts(&versions) {
        println!("cargo::rustc-cdylib-link-arg={versions}");
    } else {
        println!("cargo::warning=without lld, `-cudart shared` programs get a harmless loader warning when simulated");
    }
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rerun-if-changed=versions.map");
}

/// rustc passes a version script of its own. lld, its default linker, takes a second one, and GNU ld does not.
fn linker_accepts(argument: &str) -> bool {
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("Cargo sets OUT_DIR"));
    let source = out.join("probe.rs");
    fs::write(&source, "").expect("OUT_DIR is writable");
    let mut rustc = Command::new(env::var_os("RUSTC").expect("Cargo sets RUSTC"));
    rustc.args(["--crate-type=cdylib", "--target", &env::var("TARGET").expect("Cargo sets TARGET")]);
    if let Ok(linker) = env::var("RUSTC_LINKER") {
        rustc.arg(format!("-Clinker={linker}"));
    }
    rustc.args(env::var("CARGO_ENCODED_RUSTFLAGS").unwrap_or_default().split('\x1f').filter(|flag| !flag.is_empty()));
    rustc.arg(format!("-Clink-arg={argument}")).arg(&source).arg("--out-dir").arg(&out);
    rustc.output().expect("rustc runs").status.success()
}
