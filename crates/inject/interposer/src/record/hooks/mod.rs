//! What each role of call records. A hook forwards its call and returns what the program should get.

pub mod entry_points;
pub mod graphs;
pub mod launches;
pub mod lifetime;
pub mod memory;
pub mod modules;
pub mod pools;
pub mod spares;
pub mod transfers;
pub mod unknown;
pub mod waits;

pub use modules::Kernels;
pub use pools::Pools;
