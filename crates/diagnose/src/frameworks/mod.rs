//! What only one framework's kernels mean.

pub mod compiled;
pub mod inductor;
pub mod torch;
