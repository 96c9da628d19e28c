//! TODO

pub mod device;
pub mod host;
