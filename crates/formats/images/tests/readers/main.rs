//! Tests of the public interface, in one binary so that they share what is compiled or unpacked.
//!
//! `CULPRIT_TEST_NVCC` names an nvcc, `CULPRIT_TEST_NEWEST_CUDA` a toolkit with `nvdisasm`, and `CULPRIT_TEST_CORES` a
//! folder of `NAME.core.xz` files. Tests that need one are skipped, with a note, when it is unset.

mod accesses;
mod cubins;
mod fatbins;
mod host;
mod real_dumps;
mod signatures;
mod support;
mod synthetic_dumps;
