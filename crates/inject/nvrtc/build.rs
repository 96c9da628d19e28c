//! Links the library so that every symbol it does not define falls through to the real NVRTC, as the interposer's build
//! script does for the driver.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

const ALIAS: &str = "libculprit-nvrtc.so";

fn main() {
    let variable = |name: &str| env::var(name).unwrap_or_else(|_| panic!("Cargo sets {name}"));
    let out = PathBuf::from(variable("OUT_DIR"));
    let (source, alias) = (out.join("empty.rs"), out.join(ALIAS));
    fs::write(&source, "").expect("OUT_DIR is writable");
    let link_alias = |extra: &[&str]| {
        let mut rustc = Command::new(variable("RUSTC"));
        rustc.args(["--crate-type=cdylib", "--target", &variable("TARGET")]);
        rustc.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
        rustc.args(extra.iter().map(|argument| format!("-Clink-arg={argument}")));
        rustc.arg(format!("-Clink-arg=-Wl,-soname,{ALIAS}")).arg(&source).arg("-o").arg(&alias);
        rustc.output().expect("rustc runs").status.success()
    };
    // GNU ld takes no second version script. Without one, a program that is linked to NVRTC gets a loader warning.
    let versions = format!("-Wl,--version-script={}/versions.map", variable("CARGO_MANIFEST_DIR"));
    if link_alias(&[&versions]) {
        println!("cargo::rustc-cdylib-link-arg={versions}");
    }
    assert!(link_alias(&[]), "could not build {ALIAS}");
    // The slashes are for valgrind, as in the interposer's build script.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-rpath,$ORIGIN////////////////////////,--no-as-needed");
    println!("cargo::rustc-cdylib-link-arg={}", alias.display());
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rerun-if-changed=versions.map");
}
