//! The launch calls that CUDA has deprecated, with which a function keeps its block's shape and its arguments.

use super::launch::{Shape, argument_bytes, within};
use super::module::Api;
use crate::boundary::In;
use crate::device::{MAX_BLOCK, MAX_THREADS};
use crate::state::Sim;
use crate::{Result, require};
use culprit_cuda_abi::types::Handle;

const MOST_ARGUMENT_BYTES: usize = 32_764;

/// What the function's next such launch gets. CUDA leaves it undefined after any other launch, and here it stays.
#[derive(Clone, Default)]
pub struct Staged {
    block: [u32; 3],
    shared_bytes: u32,
    arguments: Vec<u8>,
    /// How many bytes the program says that the arguments have.
    argument_bytes: usize,
}

impl Sim {
    fn staged(&mut self, function: Handle) -> Result<&mut Staged> {
        self.check_sticky()?;
        Ok(&mut self.modules.function(function, Api::Module)?.staged)
    }

    fn stage_argument(&mut self, function: Handle, offset: u32, value: &[u8]) -> Result {
        let (arguments, end) = (&mut self.staged(function)?.arguments, offset as usize + value.len());
        require(end <= MOST_ARGUMENT_BYTES)?;
        arguments.resize(end.max(arguments.len()), 0);
        arguments[offset as usize..end].copy_from_slice(value);
        Ok(())
    }

    fn launch_staged(&mut self, function: Handle, grid: [u32; 3], given: Handle) -> Result {
        let Staged { block, shared_bytes, mut arguments, argument_bytes: declared } = self.staged(function)?.clone();
        let (stream, context) = self.stream(given)?;
        let launch = self.check_launch(context, function, Shape { grid, block, shared_bytes }, false, |kernel| {
            arguments.resize(argument_bytes(kernel), 0);
            require(declared >= arguments.len()).map(|()| arguments)
        })?;
        self.submit_launch(launch, stream)
    }
}

exports! {
    fn [cuFuncSetBlockShape](sim, function: Handle, x: u32, y: u32, z: u32) {
        let staged = sim.staged(function)?;
        require(within([x, y, z], MAX_BLOCK) && x * y * z <= MAX_THREADS)?;
        staged.block = [x, y, z];
        Ok(())
    }

    fn [cuFuncSetSharedSize](sim, function: Handle, bytes: u32) {
        sim.staged(function)?.shared_bytes = bytes;
        Ok(())
    }

    fn [cuParamSetSize](sim, function: Handle, bytes: u32) {
        let staged = sim.staged(function)?;
        require(bytes as usize <= MOST_ARGUMENT_BYTES)?;
        staged.argument_bytes = bytes as usize;
        Ok(())
    }

    fn [cuParamSeti](sim, function: Handle, offset: u32, value: u32) {
        sim.stage_argument(function, offset, &value.to_le_bytes())
    }

    fn [cuParamSetf](sim, function: Handle, offset: u32, value: f32) {
        sim.stage_argument(function, offset, &value.to_le_bytes())
    }

    fn [cuParamSetv](sim, function: Handle, offset: u32, value: In<u8>, bytes: u32) {
        require(bytes as usize <= MOST_ARGUMENT_BYTES)?;
        sim.stage_argument(function, offset, if bytes == 0 { &[] } else { value.bytes(bytes as usize)? })
    }

    fn [cuLaunch](sim, function: Handle) {
        sim.launch_staged(function, [1; 3], 0)
    }

    fn [cuLaunchGrid](sim, function: Handle, width: u32, height: u32) {
        sim.launch_staged(function, [width, height, 1], 0)
    }

    fn [cuLaunchGridAsync](sim, function: Handle, width: u32, height: u32, stream: Handle) {
        sim.launch_staged(function, [width, height, 1], stream)
    }
}
