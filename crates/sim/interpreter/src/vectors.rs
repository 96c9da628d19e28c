//! A hot handler is generic over [`Isa`], and [`vectorised!`] compiles it once for each.

use crate::code::Handler;
pub(crate) use culprit_os::per_lane;
pub(crate) use culprit_os::vectors::{Isa, Portable};

/// One handler in each of its builds, by [`Vectors`].
#[derive(Clone, Copy)]
pub(crate) struct Handlers(pub [Handler; 3]);

impl Handlers {
    /// For a handler that gains nothing from vectors.
    pub const fn plain(handler: Handler) -> Self {
        Self([handler; 3])
    }
}

/// Builds a handler for each [`Isa`]. In the argument, `I` is the one being built for.
macro_rules! vectorised {
    ($handler:expr) => {{
        use $crate::code::{Op, Step};
        use $crate::machine::{Context, Warp};
        $crate::vectors::Handlers(culprit_os::for_each_isa!(
            I => fn(warp: &mut Warp, op: &Op, context: &mut Context) -> Step { $handler(warp, op, context) }
        ))
    }};
}
pub(crate) use vectorised;

/// The mask of the lanes for which a condition holds, where `I` is in scope.
macro_rules! lanes_where {
    (|$lane:ident| $condition:expr) => {
        I::mask($crate::vectors::per_lane!(|$lane| 0u8.wrapping_sub(u8::from($condition))))
    };
}
pub(crate) use lanes_where;

/// What one lane of a register can hold: 4 or 8 bytes, of which any pattern is valid.
pub(crate) trait Element: Copy + Default {}

impl Element for u32 {}
impl Element for i32 {}
impl Element for f32 {}
impl Element for u64 {}
impl Element for i64 {}
impl Element for f64 {}
