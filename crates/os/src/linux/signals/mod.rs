//! Signals: [`forward`] is the supervisor's half, and the rest is for the program's process.

#[cfg(target_arch = "x86_64")]
#[path = "x86_64.rs"]
mod context;
pub mod crashes;
pub mod forward;
pub mod interrupts;
pub mod page_faults;
mod raw;
pub mod steps;
pub mod teardown;
mod witness;

pub use context::Interrupted;
pub(super) use raw::{CRASHES, change_mask, every_signal, set_of};
pub use raw::{crash_name, is_abort, is_memory_fault, may_be_in_handler};
