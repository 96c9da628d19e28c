//! What is worked out about a kernel before any of it is printed.

pub mod blocks;
pub mod branches;
pub mod demand;
pub mod footprint;
pub mod gather;
pub mod intervals;
pub mod limits;
pub mod live;
pub mod needs;
pub mod provenance;
pub mod slice;
pub mod sources;
pub mod strides;
pub mod trace;
pub mod variation;
