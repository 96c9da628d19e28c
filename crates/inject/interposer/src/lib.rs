//! A `libcuda.so.1` that records each call and passes it on to the real driver.
//!
//! It lives in somebody else's process. Under `culprit run` it only records, and holds the process at a fault. The checks
//! and the snapshots that must run inside the process are here too, and do nothing unless they are asked for. No panic
//! crosses the C boundary, no lock is held across a driver call, and if it cannot record, the program still runs.

mod agent;
mod api;
mod captures;
mod checks;
mod contexts;
mod debug;
mod dispatch;
mod driver;
mod exports;
mod fault;
mod interpreter;
mod invocation;
mod notices;
mod process;
mod record;
mod snapshots;
mod torch;
mod trivial;
