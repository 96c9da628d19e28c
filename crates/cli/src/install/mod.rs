//! Unpacks the libraries that the binary carries, and arranges for a program to load them.

mod cache;
mod driver;
mod environment;
mod exports;
mod nvrtc;
pub mod python;

pub use cache::private_folder;
pub use driver::Driver;
pub use environment::Environment;

use anyhow::Result;
use cache::Entry;
use culprit_journal::annotation::LIBRARY_VARIABLE;
use culprit_journal::link::DRIVER_ALIAS;
use std::ffi::OsStr;
use std::path::PathBuf;

static PRELOAD: &[u8] = include_bytes!(env!("PRELOAD_LIBRARY"));
static INTERPOSER: &[u8] = include_bytes!(env!("INTERPOSER_LIBRARY"));
static SIMULATOR: &[u8] = include_bytes!(env!("SIMULATOR_LIBRARY"));
static RUNTIME: &[u8] = include_bytes!(env!("RUNTIME_LIBRARY"));

const SIMULATOR_NAME: &str = "libculprit_simulator.so";
const PRELOAD_NAME: &str = "libculprit_preload.so";
const RUNTIME_NAME: &str = "libculprit_runtime.so";
const RUNTIME_ALIASES: [&str; 4] = ["libcudart.so", "libcudart.so.13", "libcudart.so.12", "libcudart.so.11.0"];

/// A driver with the interposer in front of it.
pub struct Installation {
    pub driver: PathBuf,
    pub simulated: bool,
    /// These go first on `LD_LIBRARY_PATH`.
    folders: Vec<PathBuf>,
    preloads: Vec<PathBuf>,
}

impl Installation {
    pub fn over(driver: Driver) -> Result<Self> {
        let interposer = exports::hide(&exports::name_spares(INTERPOSER, &driver.unknown)?, &driver.missing)?;
        let folder = cache::folder_with(&[
            ("libcuda.so.1", Entry::File(&interposer)),
            // Taichi opens only this name.
            ("libcuda.so", Entry::Link("libcuda.so.1".as_ref())),
            (DRIVER_ALIAS, Entry::Link(&driver.path)),
            (PRELOAD_NAME, Entry::File(PRELOAD)),
        ])?;
        Ok(Self {
            driver: driver.path,
            simulated: false,
            preloads: vec![folder.join(PRELOAD_NAME)],
            folders: vec![folder],
        })
    }

    pub fn over_simulator() -> Result<Self> {
        let mut entries = vec![(SIMULATOR_NAME, Entry::File(SIMULATOR)), (RUNTIME_NAME, Entry::File(RUNTIME))];
        entries.extend(RUNTIME_ALIASES.map(|alias| (alias, Entry::Link(RUNTIME_NAME.as_ref()))));
        let folder = cache::folder_with(&entries)?;
        let mut installation = Self::over(Driver::at(&folder.join(SIMULATOR_NAME))?)?;
        installation.simulated = true;
        installation.preloads.push(folder.join(RUNTIME_NAME));
        installation.folders.push(folder);
        Ok(installation)
    }

    /// Also stands in front of NVRTC, if `program` uses it.
    pub fn for_program(mut self, program: &OsStr) -> Self {
        self.folders.extend(nvrtc::folder_for(program));
        self
    }

    pub fn add_to(&self, environment: &mut Environment) {
        environment.prepend("LD_LIBRARY_PATH", &self.folders);
        // After theirs, since a sanitizer's library must come first.
        environment.append("LD_PRELOAD", &self.preloads);
        environment.set(LIBRARY_VARIABLE, self.folders[0].join("libcuda.so.1"));
        if !self.simulated {
            environment.name_driver(&self.driver);
        }
    }
}

/// A file with these contents that lasts, for a report to point into.
pub fn unpack(name: &str, contents: &[u8]) -> Result<PathBuf> {
    Ok(cache::folder_with(&[(name, Entry::File(contents))])?.join(name))
}
