//! Runs a case's faulting launch again, with checks.
//!
//! The launch is made by an ordinary driver program, [`program`], under a `culprit check` of its own. What that finds is
//! then put in the case's terms.

mod attempts;
mod cuda;
pub mod program;
pub mod saved;

pub(crate) use attempts::Replay;
