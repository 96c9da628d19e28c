//! The supervisor: starts the program, gives each of its CUDA processes a monitor, and outlives them.
//!
//! [`supervise`] runs on the main thread. Each monitor, in `process`, has a thread of its own, and they share a `Run`.

mod agent;
mod alarm;
mod bypass;
mod config;
mod environment;
mod inbox;
mod instrumenter;
mod limits;
mod main_loop;
mod on_drop;
mod outcome;
mod process;
pub mod replay;
pub mod rescue;
mod run;
mod start;
mod suppressions;
mod survivors;
mod test_runner;

pub use config::{Checking, Config, Stop};
pub use instrumenter::compiler::main as compile_worker;
pub use start::{CANNOT_START, Ending, supervise};
pub use suppressions::Suppressions;

/// A program that supervises calls this [at load](culprit_os::at_load).
pub fn before_main() {
    culprit_os::signals::forward::before_main();
    culprit_sources::note_start_of_run();
}
