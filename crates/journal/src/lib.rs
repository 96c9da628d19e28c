//! What the interposer driver and the supervisor say to each other.
//!
//! Each process that uses CUDA connects to the supervisor once ([`link`]) and hands it a [`Journal`]: shared memory
//! that outlives the process. The process appends [`event`]s to the journal's ring, and the supervisor drains it.

pub mod annotation;

pub mod host_checks;

pub mod coverage;
pub mod dumps;
pub mod event;
pub mod instrumenter;
pub mod launch_id;
pub mod launcher;
pub mod link;
mod memory;
pub mod nvidia;
mod ring;
pub mod snapshot;
pub mod torch;
pub mod watch;

pub use memory::{Crash, DumpStage, Header, Journal, MARKERS, QUIT_ANSWERED, QUIT_ASKED, RescueStage};
pub use ring::{Full, Reader, Writer};

/// Changes whenever anything in this crate changes its layout or meaning.
pub const VERSION: u32 = 1;

/// The deepest host stack that is recorded.
pub const MAX_FRAMES: usize = 64;

/// Both sides keep a table of this many stacks, indexed by [`event::StackId::slot`]. A stack is sent again whenever
/// it has lost its slot, so both tables stay bounded and in step.
pub const STACK_SLOTS: usize = 1 << 15;
