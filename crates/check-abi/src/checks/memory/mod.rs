//! The checks that every `culprit check` makes.

mod bounds;
mod precomputed_range;
mod table;

pub use bounds::*;
pub use precomputed_range::*;
pub use table::*;

/// A site's number has these bits. Above them are three flags for what the rewriter knows of its address.
pub const SITE_BITS: u32 = 24;
/// Its pointer may have been made from another.
pub const DOUBTFUL: u32 = 1 << SITE_BITS;
/// It may have been rounded down to a word.
pub const ROUNDED: u32 = 2 << SITE_BITS;
/// The kernel may branch on what it loads.
pub const STEERS: u32 = 4 << SITE_BITS;

/// Where a thread is: which launch, which instruction, and from which of the user's lines.
#[repr(C)]
pub struct Place {
    pub launch_id: u32,
    pub epoch: u32,
    pub site: u32,
    pub caller: u32,
}

/// An access, as the slow path of its instruction writes it down for the runtime to judge.
#[repr(C)]
pub struct AccessQuestion {
    pub base: u64,
    pub low: i64,
    pub high: i64,
    pub tag: u32,
    pub offset: i32,
    /// The owner of the address's window, if any, above its alignment.
    pub form: u32,
    pub bytes: u32,
    pub place: Place,
}

/// How many of a thread's loads were refused. Nothing sets it up, so it says whose it is.
#[repr(C)]
pub struct Refusals {
    pub owner: u64,
    pub count: u32,
}

/// The start of the local memory in which a thread's slow paths work.
#[repr(C)]
pub struct FrameHeader {
    pub question: AccessQuestion,
    pub refusals: Refusals,
    /// The stack that the original's recursion would have taken.
    pub stack_used: u32,
}
