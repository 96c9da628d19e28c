//! The CUDA driver's C types, calls and error codes.

mod arguments;
mod call;
pub mod card;
mod code;
mod driver;
pub mod image;
pub mod launch;
pub mod ptx;
mod table;
pub mod texture_rules;
pub mod textures;
pub mod types;
pub mod unknown;
pub mod variants;

pub use arguments::Argument;
pub use call::{Call, Role};
pub use code::Code;
pub use driver::{Driver, answer};

/// Names a file that the simulator tells, like stderr, what it could not simulate.
pub const SIM_LIMIT_VARIABLE: &str = "CULPRIT_SIM_LIMIT_FILE";
