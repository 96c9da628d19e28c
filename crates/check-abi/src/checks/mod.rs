//! What each check keeps and reports.

mod assertion;
mod copies;
mod guard;
mod memory;
mod nan;
mod probe;
mod race;
mod sync;

pub use assertion::*;
pub use copies::*;
pub use guard::*;
pub use memory::*;
pub use nan::*;
pub use probe::*;
pub use race::*;
pub use sync::*;
