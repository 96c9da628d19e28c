//! Whether this machine's driver, GPUs and toolkit fit each other and a program.
//!
//! `machine`, `driver`, `toolkit` and `program` gather the facts. `startup` and `fit` turn them into findings, and
//! `features` says what follows for culprit itself.

mod child;
pub mod driver;
mod features;
mod fit;

mod program;
mod python;
mod startup;
mod text;
mod toolkit;
mod version;

use anyhow::{Context, Result};
use culprit_explain::Advice;
use culprit_launcher::Installation;
use culprit_os::machine::Machine;
use culprit_report::{Finding, Kind, Severity};
use driver::{Driver, Gpu};
use features::Feature;
use program::Program;
use serde::Serialize;
use std::ffi::OsStr;
use std::path::Path;
use toolkit::Toolkit;

#[derive(Serialize)]
pub struct Checkup {
    machine: Machine,
    driver: Driver,
    devices: Vec<Gpu>,
    toolkit: Option<Toolkit>,
    /// The `nvdisasm` that would read machine code.
    decoder: Option<String>,
    program: Option<Program>,
    features: Vec<Feature>,
    findings: Vec<Finding>,
}

impl Checkup {
    /// Fails only on a program that it cannot read.
    pub fn make(root: &Path, simulated: bool, program: Option<&OsStr>) -> Result<Self> {
        let simulator = simulated.then(Installation::over_simulator).transpose()?;
        let (driver, devices) = driver::examine(simulator.map(|simulator| simulator.driver).as_deref());
        let gpus: Vec<u32> = devices.iter().map(|gpu| gpu.architecture).collect();
        let read =
            |name: &OsStr| Program::read(name, &gpus).with_context(|| format!("cannot examine {}", name.display()));
        let program = program.map(read).transpose()?;
        let (machine, toolkit) = (Machine::examine(root), Toolkit::find(root));
        let decoder =
            culprit_lifter::Decoder::all(root, std::iter::empty()).first().map(|it| it.0.display().to_string());
        let mut checkup =
            Self { machine, driver, devices, toolkit, decoder, program, features: Vec::new(), findings: Vec::new() };
        checkup.findings = checkup.startup_failure().into_iter().chain(checkup.mismatches()).collect();
        checkup.findings.sort_by_key(|finding| finding.severity != Severity::Error);
        checkup.features = checkup.features();
        Ok(checkup)
    }

    pub fn has_error(&self) -> bool {
        self.findings.iter().any(|finding| finding.severity == Severity::Error)
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(self).expect("a checkup is plain data") + "\n"
    }

    /// What `culprit explain` says of a cause, worded for this machine.
    fn advice(&self, cause: &str, values: &[(&str, &str)]) -> Advice {
        culprit_explain::advice_on(&self.machine.sorts(), cause, values)
    }

    /// That as a finding.
    fn known_problem(&self, cause: &str) -> Finding {
        let Advice { why, fix } = self.advice(cause, &[]);
        problem(why).help(fix)
    }

    fn has_real_gpu(&self) -> bool {
        !self.devices.is_empty() && !self.driver.simulated
    }
}

fn problem(message: impl Into<String>) -> Finding {
    Finding::new(Kind::Setup, message)
}
