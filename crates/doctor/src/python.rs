//! The frameworks that a Python interpreter has, or that a script imports.

use super::child;
use super::program::Part;
use super::version::Version;
use anyhow::{Context, Result, anyhow};
use culprit_os::executable::locate;
use serde::Deserialize;
use std::path::{Path, PathBuf};
use std::process::Command;

const LISTER: &str = include_str!("frameworks.py");

#[derive(Deserialize)]
struct Framework {
    name: String,
    library: Option<PathBuf>,
    cuda: Option<Version>,
    /// Absent for an extension module that is no known framework.
    compiles: Option<bool>,
    #[serde(default)]
    cpu_only: bool,
}

/// Absent if the file has nothing to do with Python.
pub fn examine(path: &Path, file: &[u8], gpus: &[u32]) -> Option<Result<Vec<Part>>> {
    let first_line =
        file.strip_prefix(b"#!").and_then(|rest| str::from_utf8(rest.split(|&byte| byte == b'\n').next()?).ok());
    let named = first_line.and_then(|line| line.split_whitespace().find(|word| is_interpreter(word.as_ref())));
    let (interpreter, script) = if is_interpreter(path) {
        (std::path::absolute(path).ok(), None)
    } else if named.is_some() || path.extension().is_some_and(|extension| extension == "py") {
        // `python train.py` takes no notice of the first line, and a `.py` file is usually run so.
        let is_installed_tool = path.extension().is_none();
        let names = named.filter(|_| is_installed_tool).into_iter().chain(["python", "python3"]).chain(named);
        (names.filter_map(|name| locate(name.as_ref())).find(|path| path.is_file()), Some(path))
    } else {
        return None;
    };
    Some(interpreter.context("there is no Python on PATH to ask").and_then(|python| ask(&python, script, gpus)))
}

/// `python`, `python3`, `python3.12`.
fn is_interpreter(path: &Path) -> bool {
    let version = path.file_name().and_then(|name| name.to_str()?.strip_prefix("python"));
    version.is_some_and(|version| version.trim_end_matches('t').chars().all(|c| c.is_ascii_digit() || c == '.'))
}

fn ask(python: &Path, script: Option<&Path>, gpus: &[u32]) -> Result<Vec<Part>> {
    let output = child::output(Command::new(python).args(["-B", "-c", LISTER]).args(script));
    let answer = output.and_then(|output| serde_json::from_str(output.lines().last()?).ok());
    let answer: Result<Vec<Framework>, String> =
        answer.with_context(|| format!("{} could not list its packages", python.display()))?;
    let part = |framework: Framework| {
        let part = framework.library.and_then(|library| Part::in_file(&library, gpus)).unwrap_or_default();
        (framework.compiles.is_some() || !part.fatbins.is_empty()).then(|| Part {
            name: framework.name,
            is_library: framework.compiles.is_some(),
            cuda: framework.cuda.or(part.cuda),
            compiles_at_run_time: framework.compiles == Some(true) && !framework.cpu_only,
            is_cpu_only: framework.cpu_only,
            ..part
        })
    };
    Ok(answer.map_err(|why| anyhow!(why))?.into_iter().filter_map(part).collect())
}
