//! Runs the kernels in `programs/`, which nvcc compiles when the tests run.

#[path = "../common/mod.rs"]
mod common;
mod cooperation;
mod faults;
mod language;
mod primitives;
