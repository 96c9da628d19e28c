//! One CUDA process, from its first driver call to its end.
//!
//! Its [`monitor`] polls a few parts, each with its own state: `fault`, `device_checks`, `snapshots`, `hang` and
//! `recording`. They all work on the process's `context`, which holds what its journal has said so far.

mod arrays;
mod calls;
mod connection;
mod context;
mod device_checks;
mod ending;
mod fault;
mod hang;
mod host_checks;
pub mod monitor;
mod origins;
mod recipes;
mod recording;
mod replays;
mod slow_compile;
mod snapshots;

pub use monitor::RAISE_LIMITS;
