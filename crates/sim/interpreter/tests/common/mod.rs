// Each test binary uses its own part of this.
#![allow(dead_code)]

mod device;

use culprit_sim_interpreter::Module;
pub use device::*;
use std::path::Path;
use std::process::Command;

/// Compiles a file, named from the crate's folder, to PTX. It gives `None`, with a note, if there is no nvcc.
pub fn compile(file: &str, flags: &[&str]) -> Option<String> {
    let nvcc = culprit_prerequisites::needed("CULPRIT_TEST_NVCC")?;
    let folder = tempfile::tempdir().unwrap();
    let (source, ptx) = (Path::new(env!("CARGO_MANIFEST_DIR")).join(file), folder.path().join("out.ptx"));
    let output =
        Command::new(nvcc).args(["-ptx", "-std=c++17"]).args(flags).arg(source).arg("-o").arg(&ptx).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Some(std::fs::read_to_string(ptx).unwrap())
}

pub fn on_each_build(builds: &[Option<String>], test: impl Fn(&Device, &Module)) {
    for ptx in builds.iter().flatten() {
        let device = Device::default();
        test(&device, &device.load(&[ptx]));
    }
}

/// A file's optimised build for Hopper, and its debug build for the default target.
pub fn builds(file: &str) -> [Option<String>; 2] {
    std::thread::scope(|scope| {
        let optimised = scope.spawn(|| compile(file, &["-O3", "-lineinfo", "-arch=sm_90"]));
        let debug = compile(file, &["-G"]);
        [optimised.join().unwrap(), debug]
    })
}
