//! What the checks saw: those in a kernel, those on the host, and what both left out.

pub mod coverage;
pub mod device;
pub mod host;
