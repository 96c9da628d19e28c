//! `device/runtime.ptx` is what nvcc 13.0 makes of `device/runtime.cu`. To make it again, run this with `CULPRIT_BLESS=1`.

use std::path::Path;
use std::process::Command;

#[test]
fn the_committed_runtime_is_current() {
    let Some(nvcc) = culprit_prerequisites::needed("CULPRIT_TEST_NVCC") else { return };
    let device = Path::new(env!("CARGO_MANIFEST_DIR")).join("device");
    let options = ["-ptx", "-rdc=true", "-std=c++17", "-arch=compute_75", "runtime.cu", "-o", "/dev/stdout"];
    let output = Command::new(nvcc).args(options).current_dir(&device).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let ptx = String::from_utf8(output.stdout).unwrap();
    let lines = ptx.lines().map(|line| line.split("//").next().unwrap().trim_end()).filter(|line| !line.is_empty());
    let fresh: String = lines.flat_map(|line| [line, "\n"]).collect();
    if std::env::var_os("CULPRIT_BLESS").is_some() {
        std::fs::write(device.join("runtime.ptx"), &fresh).unwrap();
    }
    assert!(std::fs::read_to_string(device.join("runtime.ptx")).unwrap() == fresh, "run this with CULPRIT_BLESS=1");
}

/// `device/scratch.h` says why. Only a GPU shows the deadlock.
#[test]
fn no_function_asks_which_lanes_are_in_it() {
    assert!(!include_str!("../device/runtime.ptx").contains("activemask"));
}
