//! TODO

pub mod torch;
