//! Failed asserts in PyTorch's kernels.

pub mod indices;
pub mod probabilities;
