//! Which pieces of GPU work are ordered, by vector clocks, and which memory each touches.

#![forbid(unsafe_code)]

mod clocks;
mod footprint;
mod steps;

pub use clocks::{Clock, Stamp, StreamOrder};
pub use footprint::{Aim, Footprint, Outline, Span, Usage};
pub use steps::{Extent, GraphNode, Movement, NodeWork, Product, Repeat, Step, WorkQueue};
