//! A C program, built against `cuda.h` and linked to the test driver, runs real cubins on it.

use culprit_images::dump::{Dump, Fault};
use std::path::{Path, PathBuf};
use std::process::Command;
use tempfile::TempDir;

const KERNELS: &str = include_str!("../kernels.cu");
const CUBIN: &[&str] = &["-cubin", "-arch=sm_90", "-lineinfo"];

struct Client {
    folder: TempDir,
}

fn succeed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {output:?}");
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

impl Client {
    fn build(source: &str, options: &[&str]) -> Option<Self> {
        let nvcc = culprit_prerequisites::needed("CULPRIT_TEST_NVCC")?;
        let client = Self { folder: TempDir::new().unwrap() };
        let sources = Path::new(env!("CARGO_MANIFEST_DIR"));
        let driver = std::env::current_exe().unwrap().with_file_name("libculprit_mock_driver.so");
        std::os::unix::fs::symlink(&driver, client.path("libcuda.so.1")).unwrap();
        succeed(Command::new(&nvcc).args(options).arg(sources.join(source)).arg("-o").arg(client.path("image")));
        let mut gcc = Command::new("gcc");
        gcc.arg(sources.join("tests/client.c")).arg(driver).arg("-I").arg(nvcc.with_file_name("../include"));
        succeed(gcc.arg("-o").arg(client.path("client")));
        Some(client)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn command(&self, scene: &str) -> Command {
        let mut command = Command::new(self.path("client"));
        command.arg(self.path("image")).arg(scene).env("LD_LIBRARY_PATH", self.folder.path());
        command
    }

    fn play(&self, scene: &str) -> String {
        succeed(&mut self.command(scene))
    }

    /// What the scene prints with dumps on, and the dump.
    fn dump(&self, scene: &str, variation: &str) -> (String, Vec<u8>) {
        let path = self.path(&format!("{scene}-{variation}.core"));
        let printed = succeed(self.command(scene).arg(&path).env("CULPRIT_TEST_DUMP", variation));
        (printed, std::fs::read(path).unwrap_or_default())
    }
}

fn fault_in(dump: &[u8]) -> Fault {
    Dump::parse(dump).unwrap().faults().remove(0)
}

fn source_line(fault: &Fault) -> &'static str {
    KERNELS.lines().nth(fault.frames[0].line.unwrap() as usize - 1).unwrap().trim()
}

#[test]
fn kernels_compute_and_faults_give_their_true_codes() {
    let Some(client) = Client::build("kernels.cu", CUBIN) else { return };
    assert_eq!(client.play("correct"), "31 42 1");
    assert_eq!(client.play("forever"), "600");
    for (scene, code) in [("scatter", 700), ("null-row", 700), ("misaligned", 716), ("assert", 710), ("watchdog", 702)]
    {
        assert_eq!(client.play(scene), format!("{code} 0 {code}"), "{scene}");
    }
    let assertion = String::from_utf8(client.command("assert").output().unwrap().stderr).unwrap();
    assert!(assertion.contains("block: [2,0,0], thread: [5,0,0] Assertion `index[i] < n` failed."), "{assertion}");
    assert_eq!(succeed(client.command("correct").env("CULPRIT_TEST_INIT_ERROR", "803")), "803");
    assert_eq!(succeed(client.command("correct").env("CULPRIT_SIM_DEVICES", "0")), "100");
    assert_eq!(client.play("lifetime"), "Returning 101 (CUDA_ERROR_INVALID_DEVICE) from cuDeviceGet\n3 4");
}

#[test]
fn a_dump_names_the_faulting_line_and_hides_the_error_for_a_while() {
    let Some(client) = Client::build("kernels.cu", CUBIN) else { return };
    for (scene, code, line, block, thread) in [
        ("scatter", 700, "out[target] = 1;", 2, 5),
        ("gather", 700, "float value = table[source];", 2, 5),
        ("null-row", 700, "row[0] = 1;", 0, 0),
        ("misaligned", 716, "x[i] = i * 0.5f;", 0, 0),
        ("assert", 719, "assert(index[i] < n);", 2, 5),
    ] {
        let (printed, dump) = client.dump(scene, "");
        let fault = fault_in(&dump);
        assert_eq!(printed, format!("0 0 1 {code}"), "{scene}");
        assert_eq!((source_line(&fault), fault.block, fault.thread), (line, Some([block, 0, 0]), Some([thread, 0, 0])));
    }
    let fault = fault_in(&client.dump("scatter", "").1);
    let out = u64::from_le_bytes(*fault.grid.unwrap().parameter_bytes.unwrap().first_chunk().unwrap());
    assert_eq!(fault.access.unwrap().addresses[0].address, out + (4 << 28));
    assert_eq!(client.dump("watchdog", ""), ("0 702 0 702".to_owned(), Vec::new()));
}

#[test]
fn dumps_go_wrong_on_request() {
    let Some(client) = Client::build("kernels.cu", CUBIN) else { return };
    let (printed, dump) = client.dump("unnoticed", "no-warps");
    let fault = fault_in(&dump);
    assert_eq!((&*printed, source_line(&fault), fault.thread), ("0 0 0 600 0 1 700", "out[target] = 1;", None));
    assert_eq!(client.dump("scatter", "truncated").1.len(), client.dump("scatter", "").1.len() / 2);
    assert_eq!(client.dump("scatter", "silent").0, "0 700 0 700");
    assert_eq!(client.dump("scatter", "unsupported").0, "801 700 0 700");
}

#[test]
fn a_fatbin_gives_resources_and_variables() {
    let options = ["-fatbin", "-gencode=arch=compute_80,code=sm_80", "-gencode=arch=compute_90,code=sm_90"];
    let Some(client) = Client::build("tests/resources.cu", &options) else { return };
    assert_eq!(client.play("resources"), "400 128 1 5");
}

#[test]
fn code_for_another_architecture_does_not_load() {
    let Some(client) = Client::build("tests/resources.cu", &["-cubin", "-arch=sm_80"]) else { return };
    assert_eq!(client.play("resources"), "209");
}
