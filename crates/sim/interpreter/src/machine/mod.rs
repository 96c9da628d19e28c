//! Runs decoded code: a grid on workers, a block on one worker, and a warp 32 lanes at a time.

mod block;
mod children;
mod context;
mod grid;
mod local;
mod pool;
mod registers;
mod spans;
mod tally;
mod warp;

pub use context::{Context, Halt};
pub use grid::run;
pub use spans::{Place, Region, Via, read_quadword, write_quadword};
pub use warp::{Hint, Pause, Strand, Warp};
