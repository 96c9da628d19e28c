//! Building a test program, and running it as the supervisor would.

use std::ffi::OsStr;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::{env, fs};
use tempfile::TempDir;

pub struct Toolkit {
    nvcc: PathBuf,
}

impl Toolkit {
    pub fn find() -> Option<Self> {
        Some(Self { nvcc: culprit_prerequisites::needed("CULPRIT_TEST_NVCC")? })
    }

    pub fn root(&self) -> PathBuf {
        self.nvcc.with_file_name("..")
    }

    pub fn build(&self, output: &str, arguments: &[&str]) -> PathBuf {
        let libraries = format!("-L{}/lib", self.root().display());
        build(&self.nvcc, output, &[arguments, &[&libraries]].concat())
    }
}

/// NVIDIA's `libcudart.so.N` in a toolkit's folder.
pub fn shared_runtime(root: &Path) -> String {
    let files = ["lib", "lib64"].iter().flat_map(|folder| fs::read_dir(root.join(folder))).flatten();
    let mut paths = files.map(|file| file.unwrap().path().display().to_string());
    paths.find(|path| path.contains("/libcudart.so.")).expect("the toolkit has a shared runtime")
}

/// Compiles in the programs' folder, unless the same command has been run on the same sources before.
pub fn build(compiler: impl AsRef<OsStr>, output: &str, arguments: &[&str]) -> PathBuf {
    let sources = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../tests/programs/runtime");
    let version = Command::new(&compiler).arg("--version").output().unwrap().stdout;
    let mut hasher = DefaultHasher::new();
    (version, arguments).hash(&mut hasher);
    for name in arguments.iter().chain(&["check.h"]) {
        fs::read(sources.join(name)).ok().hash(&mut hasher);
    }
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("runtime-{:016x}", hasher.finish()));
    let path = folder.join(output);
    if !path.exists() {
        fs::create_dir_all(&folder).unwrap();
        // Another test may be building the same program, so it appears whole or not at all.
        let scratch = TempDir::new_in(&folder).unwrap();
        let mut command = Command::new(compiler);
        command.current_dir(sources).args(arguments).arg("-o").arg(scratch.path().join(output));
        let result = command.output().unwrap();
        assert!(result.status.success(), "{command:?}: {}", String::from_utf8_lossy(&result.stderr));
        fs::rename(scratch.path().join(output), &path).unwrap();
    }
    path
}

pub fn built_library(name: &str) -> PathBuf {
    env::current_exe().unwrap().with_file_name(name)
}

pub fn simulate(command: &mut Command) -> Output {
    let (folder, runtime) = (TempDir::new().unwrap(), built_library("libculprit_sim_libcudart.so"));
    symlink(built_library("libculprit_sim_libcuda.so"), folder.path().join("libcuda.so.1")).unwrap();
    for name in ["libcudart.so", "libcudart.so.11.0", "libcudart.so.12", "libcudart.so.13"] {
        symlink(&runtime, folder.path().join(name)).unwrap();
    }
    command.env("LD_LIBRARY_PATH", folder.path()).env("LD_PRELOAD", runtime).output().unwrap()
}

/// The command prints "ok" and nothing else.
#[track_caller]
pub fn assert_ok(command: &mut Command) {
    let output = simulate(command);
    assert!(output.status.success() && output.stdout == b"ok\n" && output.stderr.is_empty(), "{output:?}");
}

#[track_caller]
pub fn assert_runs(program: PathBuf) {
    assert_ok(&mut Command::new(program));
}

#[track_caller]
pub fn assert_beyond_simulator(program: PathBuf, named: &str) {
    let output = simulate(&mut Command::new(program));
    assert!(output.status.code() == Some(125) && String::from_utf8_lossy(&output.stderr).contains(named), "{output:?}");
}
