//! How the libraries that stand in for NVIDIA's are linked. Their build scripts include this file.

#![allow(dead_code)]

#[path = "src/linux/names.rs"]
pub mod names;

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| panic!("Cargo sets {name}"))
}

fn pass(argument: &str) {
    println!("cargo::rustc-cdylib-link-arg={argument}");
}

/// Links an empty library of this name.
fn link_empty(name: &str, argument: &str) -> Option<PathBuf> {
    let (source, library) = ["empty.rs", name].map(|file| PathBuf::from(variable("OUT_DIR")).join(file)).into();
    fs::write(&source, "").expect("OUT_DIR is writable");
    let mut rustc = Command::new(variable("RUSTC"));
    rustc.args(["--crate-type=cdylib", "--target", &variable("TARGET")]);
    rustc.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    rustc.args(env::var("CARGO_ENCODED_RUSTFLAGS").unwrap_or_default().split('\x1f').filter(|flag| !flag.is_empty()));
    rustc.arg(format!("-Clink-arg={argument}")).arg(source).arg("-o").arg(&library);
    rustc.output().expect("rustc runs").status.success().then_some(library)
}

/// Threads, signal handlers and patched code may use the library after the program has closed it.
pub fn never_unload() {
    pass("-Wl,-z,nodelete");
    println!("cargo::rerun-if-changed=build.rs");
}

/// The interposer exports the same names ahead of a driver, and neither must be given the other's functions.
pub fn as_driver() {
    pass(&format!("-Wl,-Bsymbolic,-soname,{}", names::DRIVER));
    never_unload();
}

/// Every symbol that the library does not define falls through to `alias`, a link that the launcher puts beside it. The
/// real library is not there at build time, so an empty one stands in for it.
pub fn in_front_of(alias: &str) {
    let empty = link_empty(alias, &format!("-Wl,-soname,{alias}")).expect("an empty library can be linked");
    // glibc reads past the end of a short path, and valgrind would report that.
    pass("-Wl,-rpath,$ORIGIN////////////////////////,--no-as-needed");
    pass(&empty.to_string_lossy());
}

/// Its own folder comes before the user's search path, which `culprit_take_names` relies on. The launcher renames some
/// exports, and only the SysV sort of hash table can be made again in place.
pub fn as_interposer() {
    as_driver();
    pass("-Wl,--disable-new-dtags,--hash-style=sysv");
    in_front_of(names::DRIVER_ALIAS);
}

/// Gives the exports the versions in the crate's `versions.map`. rustc passes a version script of its own. lld, its
/// default linker, takes a second one, and GNU ld does not.
pub fn with_versions() {
    let versions = format!("-Wl,--version-script={}/versions.map", variable("CARGO_MANIFEST_DIR"));
    match link_empty("probe", &versions) {
        Some(_) => pass(&versions),
        None => println!("cargo::warning=without lld, programs that link this library get a harmless loader warning"),
    }
    println!("cargo::rerun-if-changed=versions.map");
}

/// Sends the library's own calls of `pthread_create` to its `__wrap_pthread_create`.
pub fn wrap_thread_creation() {
    pass("-Wl,--wrap=pthread_create");
}
