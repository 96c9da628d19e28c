//! What checked kernels share with the host. The constants, and the types with a `repr`, are the one definition of each
//! layout: `tests/header.rs` writes them to `layout.h`, which the device code includes.

#![forbid(unsafe_code)]

mod checks;
mod console;
mod kernel;
pub mod lifted;
mod mailbox;
mod purpose;
mod report;
mod scratch;
mod selection;
mod shadow_map;
mod sites;
mod state;
mod watch;

pub use checks::*;
pub use kernel::*;
pub use mailbox::*;
pub use purpose::*;
pub use report::*;
pub use scratch::*;
pub use selection::{CHECKS, Check, Checks};
pub use shadow_map::*;
pub use sites::*;
pub use state::*;
pub use watch::*;
