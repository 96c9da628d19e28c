//! What goes into the journal. Under `culprit run`, this is all that happens before a fault.

pub mod driver_log;
pub mod failure;
pub mod fork;
pub mod hooks;
pub mod images;
pub mod libraries;
pub mod markers;
pub mod mirrors;
pub mod recorder;
pub mod resources;
pub mod stacks;
pub mod uploads;
