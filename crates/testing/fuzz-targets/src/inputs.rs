//! Where sound inputs come from: the project's own files, and nvcc.

use std::path::{Path, PathBuf};
use std::process::Command;

/// A path from the project's root.
pub fn own(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../..").join(path)
}

pub fn text(path: &str) -> String {
    std::fs::read_to_string(own(path)).unwrap()
}

/// The files in a folder whose names end so, in order.
pub fn files(folder: &Path, ending: &str) -> Vec<PathBuf> {
    let mut paths: Vec<_> = folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.retain(|path| path.to_string_lossy().ends_with(ending));
    paths.sort();
    paths
}

/// The contents of the files in the folder that a variable names, if it is set.
pub fn recorded(variable: &str, ending: &str) -> Vec<Vec<u8>> {
    let paths = configured(variable).map(|folder| files(&folder, ending)).unwrap_or_default();
    paths.iter().map(|path| std::fs::read(path).unwrap()).collect()
}

pub fn compiled(source: &str, options: &[&str]) -> Option<Vec<u8>> {
    let (nvcc, folder) = (configured("CULPRIT_TEST_NVCC")?, tempfile::tempdir().unwrap());
    let output = folder.path().join("output");
    let run = Command::new(nvcc).args(options).arg(own(source)).arg("-o").arg(&output).output().unwrap();
    assert!(run.status.success(), "{}", String::from_utf8_lossy(&run.stderr));
    Some(std::fs::read(output).unwrap())
}

fn configured(variable: &str) -> Option<PathBuf> {
    let value = std::env::var_os(variable).filter(|value| !value.is_empty());
    if value.is_none() {
        eprintln!("some inputs are left out: {variable} is not set");
    }
    value.map(PathBuf::from)
}

pub const SAVED_CASE: &str = "tests/cases/format-1";

/// The first of the saved case's files in `folder` whose name ends so.
pub fn saved(folder: &str, ending: &str) -> Vec<u8> {
    std::fs::read(&files(&own(SAVED_CASE).join(folder), ending)[0]).unwrap()
}
