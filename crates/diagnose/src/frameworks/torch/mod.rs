//! TODO

pub mod indices;
pub mod probabilities;
