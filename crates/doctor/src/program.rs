//! The device code in a program and in the libraries that it loads. Nothing of the program is run.

use super::version::Version;
use super::{child, python};
use anyhow::{Context, Result, ensure};
use culprit_images::fatbin::{self, Build, Entry, Kind};
use culprit_images::host::HostObject;
use culprit_launcher::program::holds_ptx;
use culprit_os::executable::locate;
use culprit_os::files::map;
use culprit_os::names;
use object::{Object, ObjectSymbol};
use serde::Serialize;
use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

/// A library may have thousands of fatbins. Only this many are unpacked.
const FATBINS_UNPACKED: usize = 24;
/// How NVIDIA's own libraries are named. Their versions go with the runtime's, and they have no PTX to check.
const NVIDIA_LIBRARIES: [&str; 5] = ["libcu", "libnv", "libnccl", "libnpp", "libtorch_cuda"];

#[derive(Default, Serialize)]
pub struct Program {
    pub path: String,
    pub is_python: bool,
    /// The program itself, its libraries, or a script's frameworks.
    pub parts: Vec<Part>,
    /// Whether it has DWARF. Absent if it is no executable or library.
    pub has_host_lines: Option<bool>,
    pub has_ptx: bool,
    /// NVIDIA's runtime is linked in with no symbols, so the simulator cannot take its place.
    #[serde(skip)]
    pub has_hidden_runtime: bool,
    pub missing_libraries: Vec<String>,
    /// The libcuda that its own search path finds.
    #[serde(skip)]
    pub driver: Option<PathBuf>,
    /// Why its code could not be examined.
    pub unchecked: Option<String>,
}

#[derive(Default, Serialize)]
pub struct Part {
    pub name: String,
    /// Whether somebody else built it, so that it is replaced rather than rebuilt.
    pub is_library: bool,
    /// The version that it was built with. Only the major version is sure.
    pub cuda: Option<Version>,
    pub machine_code: Vec<String>,
    pub ptx: Vec<String>,
    pub ptx_version: Option<Version>,
    pub has_line_tables: Option<bool>,
    /// A framework that compiles its kernels while it runs.
    pub compiles_at_run_time: bool,
    /// A framework's build for processors alone.
    pub is_cpu_only: bool,
    #[serde(skip)]
    pub fatbins: Vec<Vec<Code>>,
}

/// One entry of a fatbin.
pub struct Code {
    /// The architectures that can run it.
    pub runs_on: Vec<u32>,
    /// Present for PTX.
    pub oldest_driver: Option<Version>,
}

impl Program {
    /// `gpus` are the architectures to try its code against.
    pub fn read(name: &OsStr, gpus: &[u32]) -> Result<Self> {
        let here = Path::new(name);
        let path = if here.is_file() { here.to_owned() } else { locate(name).unwrap_or(here.to_owned()) };
        ensure!(std::fs::metadata(&path)?.is_file(), "it is not a file");
        let file = map(&path)
            .with_context(|| std::fs::File::open(&path).map_or_else(|it| it.to_string(), |_| "it is empty".into()))?;
        let mut program = Self { path: path.to_string_lossy().into_owned(), ..Self::default() };
        if let Some(found) = python::examine(&path, &file, gpus) {
            program.is_python = true;
            match found {
                Ok(parts) => program.parts = parts,
                Err(error) => program.unchecked = Some(format!("{error:#}")),
            }
            program.has_ptx = program.parts.iter().any(|part| part.compiles_at_run_time || !part.ptx.is_empty());
        } else if let Ok(entries) = fatbin::entries(&file) {
            program.parts.push(Part::of(&path, vec![entries], gpus));
            program.has_ptx = !program.parts[0].ptx.is_empty();
        } else if file.starts_with(b"#!") {
            program.unchecked = Some("it is a script: name the program that it starts".into());
        } else {
            program.read_host_file(&path, gpus)?;
        }
        Ok(program)
    }

    fn read_host_file(&mut self, path: &Path, gpus: &[u32]) -> Result<()> {
        let object = HostObject::open(path).ok().with_context(|| {
            format!("it is no {} executable or library, Python script, PTX, cubin or fatbin", names::SYSTEM)
        })?;
        let mut own = Part::of(path, all_fatbins(object.bytes())?, gpus);
        self.has_host_lines = Some(object.has_debug_info());
        let path = path.canonicalize()?;
        let libraries = culprit_os::executable::all_libraries(&path, child::output);
        for (name, found) in &libraries {
            let Some(found) = found else {
                self.missing_libraries.push(name.clone());
                continue;
            };
            if names::is_driver(name) {
                self.driver = Some(found.clone());
            } else if let Some(mut part) = Part::in_file(found, gpus).filter(|part| !part.fatbins.is_empty()) {
                part.is_library = NVIDIA_LIBRARIES.iter().any(|prefix| name.starts_with(prefix));
                self.parts.push(part);
            }
        }
        let runtime_version = |name: &str| Version::parse(name.strip_prefix(names::CUDART[0])?.strip_prefix('.')?);
        own.cuda = own.cuda.or(libraries.iter().find_map(|(name, _)| runtime_version(name)));
        let is_launcher = |symbol: object::Symbol| symbol.name().is_ok_and(|name| name.starts_with("__cudaRegister"));
        let names_runtime = |file: object::File| file.symbols().chain(file.dynamic_symbols()).any(is_launcher);
        self.has_hidden_runtime =
            !own.fatbins.is_empty() && !object::File::parse(object.bytes()).is_ok_and(names_runtime);
        if !own.fatbins.is_empty() || own.cuda.is_some() {
            self.parts.insert(0, own);
        }
        self.has_ptx = (self.parts.iter().all(|part| part.fatbins.is_empty()) && holds_ptx(path.as_os_str()))
            || self.parts.iter().any(|part| !part.is_library && !part.ptx.is_empty());
        Ok(())
    }
}

/// A fatbin that was linked from relocatable objects is given their PTX.
fn all_fatbins(file: &[u8]) -> Result<Vec<Vec<Entry<'_>>>> {
    let mut fatbins = fatbin::in_host_file(file)?;
    let objects = fatbin::relocatable_in_host_file(file).unwrap_or_default();
    let is_ptx = |entry: &Entry| entry.kind == Kind::Ptx;
    let mut ptx: Vec<Entry> = objects.iter().flatten().copied().filter(is_ptx).collect();
    ptx.sort_by_key(|entry| (entry.architecture, entry.ptx_version));
    ptx.dedup_by_key(|entry| (entry.architecture, entry.ptx_version));
    let linked = fatbins.iter_mut().filter(|entries| !entries.is_empty() && !entries.iter().any(is_ptx));
    linked.for_each(|entries| entries.extend(&ptx));
    Ok(if fatbins.is_empty() { objects } else { fatbins })
}

impl Part {
    pub fn in_file(path: &Path, gpus: &[u32]) -> Option<Self> {
        Some(Self::of(path, all_fatbins(&map(path)?).ok()?, gpus))
    }

    fn of(path: &Path, mut fatbins: Vec<Vec<Entry>>, gpus: &[u32]) -> Self {
        let (mut builds, mut unpacked) = (Vec::<Build>::new(), 0);
        fatbins.retain(|entries| {
            unpacked += 1;
            let sample = entries.iter().max_by_key(|entry| entry.kind == Kind::Cubin);
            let build = sample.filter(|_| unpacked <= FATBINS_UNPACKED).and_then(|entry| entry.build().ok());
            builds.extend(build.filter(|build| build.has_kernels));
            sample.is_some() && build.is_none_or(|build| build.has_kernels)
        });
        let entries = || fatbins.iter().flatten();
        let targets = |kind| {
            let targets: BTreeSet<_> =
                entries().filter(|entry| entry.kind == kind).map(|entry| entry.architecture).collect();
            targets.iter().map(ToString::to_string).collect()
        };
        let toolkits = builds.iter().filter_map(|build| build.toolkit);
        let code = |entry: &Entry| Code {
            runs_on: gpus.iter().copied().filter(|&sm| entry.runs_on(sm)).collect(),
            oldest_driver: entry.oldest_driver().map(Version::new),
        };
        Self {
            name: path.file_name().unwrap_or_default().to_string_lossy().into_owned(),
            // nvcc writes the newest PTX that it knows.
            cuda: toolkits.chain(entries().filter_map(Entry::oldest_driver)).max().map(Version::new),
            machine_code: targets(Kind::Cubin),
            ptx: targets(Kind::Ptx),
            ptx_version: entries().filter_map(|entry| entry.ptx_version).max().map(Version::new),
            has_line_tables: builds.iter().map(|build| build.has_line_tables).max(),
            fatbins: fatbins.iter().map(|entries| entries.iter().map(code).collect()).collect(),
            ..Self::default()
        }
    }
}
