//! The form of a module that the passes work on, and the reading of PTX into it.

pub mod access;
pub mod code;
pub mod frames;
pub mod matrix;
pub mod program;
pub mod read;
