//! Chooses between the GPU and the simulator.

use crate::{Driver, Installation};
use anyhow::Result;
use culprit_console as console;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Device {
    Auto,
    Gpu,
    Sim,
}

pub fn has_hardware() -> bool {
    culprit_os::machine::has_nvidia_hardware("/".as_ref())
}

/// The inner error says why the program will run unrecorded. The outer one keeps it from running.
///
/// `suits_simulator` is asked only on a machine with no NVIDIA hardware. A script is never simulated unasked, because
/// it might have chosen the CPU.
pub fn choose(device: Device, suits_simulator: impl FnOnce() -> bool) -> Result<Result<Installation, String>> {
    if device == Device::Sim {
        return Installation::over_simulator().map(Ok);
    }
    let has_hardware = has_hardware();
    if device == Device::Auto && !has_hardware && suits_simulator() {
        console::say("this machine has no NVIDIA GPU, so the kernels run on the simulator");
        return Installation::over_simulator().map(Ok);
    }
    match Driver::find() {
        Ok(driver) => Ok(Installation::over(driver).map_err(|error| format!("{error:#}"))),
        Err(error) if device == Device::Gpu => Err(error.context("cannot load the NVIDIA driver")),
        Err(error) if has_hardware => Ok(Err(format!(
            "this machine has an NVIDIA GPU, but its driver cannot be loaded ({error}): install the driver, start the \
             container with --gpus, or use --device sim"
        ))),
        Err(_) => {
            Ok(Err("this machine has no NVIDIA GPU or driver; --device sim offers the program a simulated one".into()))
        }
    }
}
