//! The host half, through its C interface.
//!
//! Faults, captures and memory totals belong to a whole process, so each test runs in one of its own.

#[macro_use]
mod harness;

mod capture;
mod faults;
mod hints;
mod launches;
mod memory;
mod sharing;
