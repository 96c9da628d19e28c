//! Hands PTX to the engine, and tells the host half what is in it.

use crate::memory::Mappings;
use culprit_cuda_abi::Code;
use culprit_cuda_abi::types::Address;
use culprit_images::cubin::Parameter;
use culprit_images::fatbin::Entry;
use culprit_sim_device::limit::{USE_A_GPU, unsupported};
use culprit_sim_device::{EngineData, Kernel, Obstacle, Program, Rejection, Resources, Span, Variable, ptx_units};
use culprit_sim_interpreter as engine;
use std::ffi::CString;
use std::sync::Arc;

pub fn program(entries: &[Entry]) -> Result<Program, Rejection> {
    let Some((units, architecture)) = ptx_units(entries)? else {
        return Ok(Program::obstructed(entries, Obstacle::MachineCodeOnly));
    };
    let rejection = |engine::LoadError(reason)| Rejection { code: Code::INVALID_PTX, reason: Some(reason) };
    let linked = Arc::new(engine::Program::link(units).map_err(rejection)?);
    Ok(Program {
        architecture,
        kernels: (0..linked.kernels().len()).map(|index| kernel(&linked, index)).collect(),
        variables: linked.variables().iter().map(variable).collect(),
        code: Box::new(linked),
        obstacle: None,
    })
}

fn kernel(linked: &Arc<engine::Program>, index: usize) -> Kernel {
    let (kernel, program) = (&linked.kernels()[index], linked.clone());
    let bounds = kernel.max_threads.or(kernel.required_threads);
    Kernel {
        name: CString::new(&*kernel.name).unwrap_or_default(),
        parameters: kernel.parameters.iter().map(|one| Parameter { offset: one.offset, size: one.bytes }).collect(),
        max_threads: bounds.map(|dims| dims.into_iter().fold(1, u32::saturating_mul)),
        required_block: kernel.required_threads,
        resources: Resources::later(move || {
            let engine::Resources { registers, static_shared_bytes, local_bytes } =
                program.resources(engine::KernelId(index));
            Resources { registers, static_shared_bytes, local_bytes }
        }),
    }
}

fn variable(variable: &engine::Variable) -> Variable {
    Variable {
        name: CString::new(&*variable.name).unwrap_or_default(),
        bytes: variable.bytes as usize,
        alignment: variable.alignment as usize,
        constant: variable.constant,
        managed: variable.managed,
        initial: Vec::new(),
    }
}

/// An [`engine::Module`], unless the program cannot run.
pub fn module(program: &Program, variables: &[(Address, Span)]) -> Result<EngineData, Code> {
    let Some(linked) = program.code.downcast_ref::<Arc<engine::Program>>() else { return Ok(Box::new(())) };
    let addresses = variables.iter().map(|&(address, _)| address).collect();
    match engine::Module::load(linked.clone(), addresses, &Mappings::of_variables(variables)) {
        Ok(module) => Ok(Box::new(module)),
        Err(engine::LoadError(why)) => {
            unsupported(&format!("a module whose variables it cannot set ({why})"), USE_A_GPU)
        }
    }
}
