//! Device code: loading it, describing it and launching it.

pub mod attached;
pub mod function;
pub mod image;
mod jit;
pub mod launch;
pub mod link;
mod machine_code;
pub mod module;
pub mod occupancy;
pub mod program;
pub mod staged;
