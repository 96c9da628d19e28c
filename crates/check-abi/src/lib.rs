//! What checked kernels share with the host.

mod arithmetic;
mod bounds;
mod console;
mod gauge;
mod kernel;
mod mailbox;
mod plane;
mod race;
mod selection;
mod serial;
mod sites;
mod table;
mod textures;
mod unchecked;

pub use arithmetic::{Arithmetic, Real, birth};
pub use bounds::{Bounds, FAR, Owner, ZONE, tag};
pub use gauge::{Gauge, Index};
pub use kernel::{CONSTANTS, Holding, MARK, Refusal, SharedNeed, SharedPlan, Slot, Twin, VariableUse, Variant};
pub use mailbox::{Gap, Mailbox, PARTITIONS, Problem, RecordId, Sighting};
pub use plane::Plane;
pub use race::{Clash, Disorder, Kinship, Parting, Race, RaceUsage, Rival};
pub use selection::{Check, Checks};
pub use serial::{MARKS_BYTES, MOST_NUMBERED, NOTES_BYTES, SERIAL_WORD, scratch_bytes, serials_of};
pub use sites::{Frame, Legend, Operation, Root, Site, Ties, Variable};
pub use table::{Entry, TABLE_AT, Table};
pub use textures::{TEXTURE_ENTRIES, TEXTURE_ENTRY_BYTES, TEXTURES_AT};
pub use unchecked::{Declared, Float, Guarded};
