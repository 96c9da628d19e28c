//! Links the interposer so that every symbol it does not define falls through to the real driver.
//!
//! The interposer needs the driver under an alias, which the supervisor makes as a symlink beside it. No driver is
//! present at build time, so an empty library of that name stands in for it.

use culprit_journal::link::DRIVER_ALIAS;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

fn main() {
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("Cargo sets OUT_DIR"));
    let (source, alias) = (out.join("empty.rs"), out.join(DRIVER_ALIAS));
    fs::write(&source, "").expect("OUT_DIR is writable");
    let mut rustc = Command::new(env::var_os("RUSTC").expect("Cargo sets RUSTC"));
    rustc.args(["--crate-type=cdylib", "--target", &env::var("TARGET").expect("Cargo sets TARGET")]);
    if let Ok(linker) = env::var("RUSTC_LINKER") {
        rustc.arg(format!("-Clinker={linker}"));
    }
    rustc.arg(format!("-Clink-arg=-Wl,-soname,{DRIVER_ALIAS}")).arg(&source).arg("-o").arg(&alias);
    assert!(rustc.status().expect("rustc runs").success(), "could not build {DRIVER_ALIAS}");

    // `nodelete`: the agent thread and the signal handlers must survive a `dlclose`.
    // `disable-new-dtags`: our own folder comes before LD_LIBRARY_PATH, which `culprit_take_names` relies on.
    // The slashes: glibc reads past the end of a short path, and valgrind would report that.
    let arguments = [
        "-soname,libcuda.so.1",
        "-Bsymbolic",
        "-z,nodelete",
        "-rpath,$ORIGIN////////////////////////,--disable-new-dtags",
    ];
    // `hash-style`: installing renames some exports, and only this sort of table can be made again in place.
    for argument in arguments.into_iter().chain(["--hash-style=sysv", "--no-as-needed"]) {
        println!("cargo::rustc-cdylib-link-arg=-Wl,{argument}");
    }
    println!("cargo::rustc-cdylib-link-arg={}", alias.display());
    println!("cargo::rerun-if-changed=build.rs");
}
