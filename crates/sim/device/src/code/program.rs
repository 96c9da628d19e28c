//! What an image holds, whatever form its code takes.

use crate::engine::{EngineData, Rejection, engine};
use crate::limit::{USE_A_GPU, kernel_phrase, unsupported};
use culprit_cuda_abi::Code;
use culprit_cuda_abi::image::FATBIN_MAGIC;
use culprit_cuda_abi::types::Address;
use culprit_images::cubin::Parameter;
use culprit_images::fatbin::{Entry, Kind};
use std::ffi::{CStr, CString};
use std::sync::{Arc, LazyLock};

pub(crate) const NEEDS_PTX: &str =
    "build it with PTX, as nvcc does by default and with `-arch=sm_90`, or run it on a real GPU";

/// Loaded code.
pub struct Program {
    /// The engine's own form of it. From [`Program::from_machine_code`], the cubin as a `Vec<u8>`.
    pub code: EngineData,
    /// What it was compiled for, such as 90.
    pub architecture: u32,
    pub kernels: Vec<Kernel>,
    pub variables: Vec<Variable>,
    pub obstacle: Option<Obstacle>,
}

/// Why a program loads but cannot run. That matters only once one of its kernels is needed.
pub enum Obstacle {
    MachineCodeOnly,
    /// The engine's complaint about PTX that NVIDIA's tools wrote.
    Unreadable(String),
}

pub struct Kernel {
    /// Mangled.
    pub name: CString,
    pub parameters: Vec<Parameter>,
    /// From `__launch_bounds__`.
    pub max_threads: Option<u32>,
    /// From `.reqntid`.
    pub required_block: Option<[u32; 3]>,
    /// Found on first use, since a program may hold thousands of kernels and launch one.
    pub resources: LazyResources,
}

type LazyResources = LazyLock<Resources, Box<dyn FnOnce() -> Resources + Send>>;

#[derive(Clone, Copy, Default)]
pub struct Resources {
    pub registers: u32,
    pub static_shared_bytes: u32,
    pub local_bytes: u32,
}

/// A `__device__`, `__constant__` or `__managed__` variable.
#[derive(Default)]
pub struct Variable {
    pub name: CString,
    pub bytes: usize,
    pub alignment: usize,
    pub constant: bool,
    pub managed: bool,
    /// Its first bytes, unless [`Engine::instantiate`](crate::Engine::instantiate) writes them. The rest are zero.
    pub initial: Vec<u8>,
}

/// A program in one context.
pub struct Instance {
    /// Where each of the program's variables is.
    pub variables: Vec<Address>,
    /// What [`Engine::instantiate`](crate::Engine::instantiate) gave.
    pub code: EngineData,
}

impl Resources {
    pub fn later(find: impl FnOnce() -> Self + Send + 'static) -> LazyResources {
        LazyLock::new(Box::new(find))
    }
}

impl Program {
    /// A program that cannot run, described as far as its machine code allows.
    pub fn obstructed(entries: &[Entry], obstacle: Obstacle) -> Self {
        let cubin = entries.iter().filter(|entry| entry.kind == Kind::Cubin).max_by_key(|entry| entry.architecture);
        let (architecture, kernels, variables) = match cubin.map(Self::from_cubin) {
            Some(Ok(described)) => (described.architecture, described.kernels, described.variables),
            _ => Default::default(),
        };
        Self { code: Box::new(()), architecture, kernels, variables, obstacle: Some(obstacle) }
    }

    /// Ends the process if the kernel of this name cannot run.
    pub(crate) fn require_runnable(&self, name: &CStr) {
        let Some(obstacle) = &self.obstacle else { return };
        let kernel = kernel_phrase(&name.to_string_lossy());
        let (why, advice) = match obstacle {
            Obstacle::MachineCodeOnly => ("which has machine code but no PTX".into(), NEEDS_PTX),
            Obstacle::Unreadable(why) => (format!("whose PTX it cannot read ({why})"), USE_A_GPU),
        };
        unsupported(&format!("{kernel}, {why}"), advice)
    }
}

pub(crate) fn compile(image: &[u8]) -> Result<Arc<Program>, Rejection> {
    let entries = |image| culprit_images::fatbin::entries(image).map_err(|_| Code::INVALID_IMAGE);
    let attached = super::attached::ptx_of(image);
    let program = match engine()?.load(&entries(attached.as_deref().unwrap_or(image))?) {
        // Only a compiler makes fatbins and machine code, so the fault is the simulator's.
        Err(Rejection { reason: Some(why), .. }) if attached.is_some() || image.starts_with(&FATBIN_MAGIC) => {
            Program::obstructed(&entries(image)?, Obstacle::Unreadable(why))
        }
        other => other?,
    };
    Ok(Arc::new(program))
}
