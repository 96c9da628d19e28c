//! What `culprit check` adds to the contract between a process, its kernels and the supervisor.

mod arithmetic;
mod bounds;
mod console;
mod footprint;
mod gauge;
mod mailbox;
mod observation;
mod order;
mod plane;
mod race;
mod selection;
mod serial;
mod steps;
mod table;
mod textures;
mod twin;
mod unchecked;

pub use arithmetic::{Arithmetic, Real, birth};
pub use bounds::{Bounds, FAR, Owner, ZONE, tag};
pub use footprint::{Aim, Footprint, Stretch, Usage};
pub use gauge::{Gauge, Index};
pub use mailbox::{Gap, Mailbox, PARTITIONS, Problem, RecordId, Sighting};
pub use observation::{Attachment, LaunchMark, Observation, Touch};
pub use order::{Clock, Stamp, StreamOrder};
pub use plane::Plane;
pub use race::{Clash, Disorder, Kinship, Parting, Race, RaceUsage, Rival};
pub use selection::{Check, Checks};
pub use serial::{MARKS_BYTES, MOST_NUMBERED, NOTES_BYTES, SERIAL_WORD, scratch_bytes, serials_of};
pub use steps::{Extent, GraphNode, Lane, Movement, NodeWork, Repeat, Step};
pub use table::{Entry, TABLE_AT, Table};
pub use textures::{TEXTURE_ENTRIES, TEXTURE_ENTRY_BYTES, TEXTURES_AT};
pub use twin::*;
pub use unchecked::{Declared, Float, Guarded};
