//! A `libcuda.so.1` that records each call and passes it on to the real driver.
//!
//! It lives in somebody else's process, so it records and never thinks. No panic crosses the C boundary, no lock is
//! held across a driver call, and if it cannot record, the program still runs.

mod agent;
mod api;
mod captures;
mod checks;
mod console;
mod contexts;

mod debug;
mod dispatch;
mod driver;
mod driver_log;
mod exports;
mod failure;
mod fault;
mod fork;
mod hooks;

mod images;

mod interpreter;
mod invocation;
mod libraries;
mod managed;
mod markers;
mod mirrors;
mod notices;
mod process;
mod recorder;
mod resources;
mod snapshots;
mod stacks;
mod streams;
mod threads;
mod trivial;
mod uploads;
