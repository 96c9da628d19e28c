//! The simulated GPU as a `libcuda.so.1`: the simulator's host half, with the PTX engine to run its kernels.
//!
//! [`culprit_sim_device`] lists the environment variables that it reads.

mod dump;
mod fault;
mod load;
mod memory;
mod missing;
mod run;
mod texture;
#[cfg(not(test))]
mod threads;

use culprit_cuda_abi::Code;
use culprit_cuda_abi::types::Address;
use culprit_images::fatbin::Entry;
use culprit_sim_device::{DeviceMemory, Engine, EngineData, Launch, Outcome, Program, Rejection, Span};
use std::ffi::c_void;
use std::sync::Arc;
use std::time::Duration;

struct Ptx;

impl Engine for Ptx {
    fn run(&self, launch: &Arc<Launch>, memory: &DeviceMemory) -> Outcome {
        let (launch, memory) = (launch.clone(), *memory);
        Outcome::Running(Box::new(move |control| run::run(&launch, memory, control)))
    }

    fn load(&self, entries: &[Entry]) -> Result<Program, Rejection> {
        load::program(entries)
    }

    fn instantiate(&self, program: &Program, variables: &[(Address, Span)]) -> Result<EngineData, Code> {
        load::module(program, variables)
    }

    /// Long enough for a last kernel to print, yet a program with an endless one still ends.
    fn grace(&self) -> Duration {
        Duration::from_secs(10)
    }

    fn supports_dumps(&self) -> bool {
        true
    }

    fn symbol(&self, name: &str) -> Option<*const c_void> {
        missing::symbol(name)
    }
}

culprit_os::at_load!(culprit_sim_device::install(Ptx));
