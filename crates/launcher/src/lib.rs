//! Unpacks the libraries that the binary carries, and arranges for a program to load them.

mod cache;
pub mod device;
mod driver;
mod environment;
pub mod program;
pub mod python;

use anyhow::{Context, Result};
use cache::Entry;
pub use cache::private_folder;
use culprit_cuda_abi::unknown::SPARE_PREFIX;
use culprit_journal::annotation::LIBRARY_VARIABLE;
use culprit_os::names::DRIVER_ALIAS;
use culprit_os::{exports, names};
pub use driver::Driver;
pub use environment::Environment;
use std::path::PathBuf;

static PRELOAD: &[u8] = include_bytes!(env!("PRELOAD_LIBRARY"));
static INTERPOSER: &[u8] = include_bytes!(env!("INTERPOSER_LIBRARY"));
static NVRTC_WRAPPER: &[u8] = include_bytes!(env!("NVRTC_LIBRARY"));
static SIMULATOR: &[u8] = include_bytes!(env!("SIMULATOR_LIBRARY"));
static RUNTIME: &[u8] = include_bytes!(env!("RUNTIME_LIBRARY"));

/// A driver with the interposer in front of it.
pub struct Installation {
    pub driver: PathBuf,
    pub simulated: bool,
    /// These go first on the loader's search path.
    folders: Vec<PathBuf>,
    preloads: Vec<PathBuf>,
}

impl Installation {
    pub fn over(driver: Driver) -> Result<Self> {
        // The interposer then has the real driver's exports: it learns of calls that culprit does not know, and a program
        // that probes for one gets the answer that it would get without culprit.
        let missing = driver.missing.iter().map(|call| call.symbol()).collect();
        let interposer =
            exports::rename(INTERPOSER, SPARE_PREFIX, &driver.unknown).and_then(|it| exports::hide(&it, &missing));
        let (interposer, preload) =
            (interposer.context("the interposer is damaged")?, names::library("culprit_preload"));
        let folder = cache::folder_with(&[
            (names::DRIVER, Entry::File(&interposer)),
            (names::DRIVER_UNVERSIONED, Entry::Link(names::DRIVER.as_ref())),
            (DRIVER_ALIAS, Entry::Link(&driver.path)),
            (&preload, Entry::File(PRELOAD)),
            (names::NVRTC_WRAPPER, Entry::File(NVRTC_WRAPPER)),
        ])?;
        Ok(Self { driver: driver.path, simulated: false, preloads: vec![folder.join(&preload)], folders: vec![folder] })
    }

    pub fn over_simulator() -> Result<Self> {
        let [simulator, runtime] = ["culprit_simulator", "culprit_runtime"].map(names::library);
        let mut entries = vec![(simulator.as_str(), Entry::File(SIMULATOR)), (&runtime, Entry::File(RUNTIME))];
        entries.extend(names::CUDART.map(|alias| (alias, Entry::Link(runtime.as_ref()))));
        // Not the simulator's driver: a program that loaded that first would get its calls without the interposer.
        entries.extend([names::NVML, names::NVML_UNVERSIONED].map(|alias| (alias, Entry::Link(runtime.as_ref()))));
        let folder = cache::folder_with(&entries)?;
        let mut installation = Self::over(Driver::at(&folder.join(&simulator))?)?;
        installation.simulated = true;
        installation.preloads.push(folder.join(&runtime));
        installation.folders.push(folder);
        Ok(installation)
    }

    pub fn add_to(&self, environment: &mut Environment) {
        environment.prepend(names::SEARCH_VARIABLE, &self.folders);
        // After theirs, since a sanitizer's library must come first.
        environment.append(names::PRELOAD_VARIABLE, &self.preloads);
        environment.set(LIBRARY_VARIABLE, self.folders[0].join(names::DRIVER));
        if !self.simulated {
            environment.name_driver(&self.driver);
        }
    }
}

/// A file with these contents that lasts, for a report to point into.
pub fn unpack(name: &str, contents: &[u8]) -> Result<PathBuf> {
    Ok(cache::folder_with(&[(name, Entry::File(contents))])?.join(name))
}
