//! The calls themselves.

use crate::support::*;
use std::path::{Path, PathBuf};
use std::process::Command;

macro_rules! programs {
    ($($test:ident: $($argument:literal)+;)+) => {
        $(#[test]
        fn $test() {
            let Some(toolkit) = Toolkit::find() else { return };
            assert_runs(toolkit.build(stringify!($test), &[$($argument),+]));
        })+
    };
}

programs! {
    errors: "errors.cu";
    memory: "memory.cu";
    managed_memory: "managed.cu";
    launches: "launches.cu";
    streams: "streams.cu";
    per_thread_default_stream: "streams.cu" "--default-stream=per-thread";
    graphs: "graphs.cu";
    thrust: "thrust.cu";
}

/// Runs `devices.c` with the shared runtime of the toolkit in `root`, and with its static one.
fn assert_release_works(root: &Path) {
    let include = format!("-I{}/include", root.display());
    let shared = PathBuf::from(shared_runtime(root));
    for runtime in [shared.with_file_name("libcudart_static.a"), shared].iter().filter(|path| path.exists()) {
        let program = build("gcc", "devices", &["devices.c", &include, runtime.to_str().unwrap(), "-lstdc++"]);
        assert_ok(Command::new(program).env("CULPRIT_SIM_DEVICES", "2"));
    }
}

#[test]
fn devices() {
    let Some(toolkit) = Toolkit::find() else { return };
    assert_release_works(&toolkit.root());
}

#[test]
fn older_releases_get_their_own_layouts() {
    let Some(roots) = culprit_prerequisites::needed("CULPRIT_TEST_OLDER_CUDA") else { return };
    std::env::split_paths(&roots).for_each(|root| assert_release_works(&root));
}

#[test]
fn an_unsupported_call_is_named_as_a_limit() {
    let Some(toolkit) = Toolkit::find() else { return };
    assert_beyond_simulator(toolkit.build("arrays", &["arrays.cu"]), "cudaMallocArray");
}

#[test]
fn every_function_of_nvidias_runtime_is_exported() {
    let Some(toolkit) = Toolkit::find() else { return };
    let functions = |library: &Path| {
        let output = Command::new("nm").args(["-D", "--defined-only"]).arg(library).output().unwrap();
        let name = |line: &str| Some(line.split_once(" T ")?.1.split('@').next()?.to_owned());
        String::from_utf8(output.stdout).unwrap().lines().filter_map(name).collect::<Vec<_>>()
    };
    let ours = functions(&built_library("libculprit_sim_libcudart.so"));
    let mut theirs = functions(shared_runtime(&toolkit.root()).as_ref());
    assert!(theirs.len() > 300);
    theirs.retain(|name| !ours.contains(name));
    assert_eq!(theirs, [""; 0]);
}
