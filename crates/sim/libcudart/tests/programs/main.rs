//! Runs the programs of `tests/programs/runtime` on the simulator. Each checks its own results.
//!
//! `CULPRIT_TEST_NVCC` is the path of nvcc. `CULPRIT_TEST_OLDER_CUDA` lists the folders, each with `include` and `lib`,
//! of older runtimes to try as well.

mod api;
mod linking;
mod support;
