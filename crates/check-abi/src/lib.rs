//! What checked kernels share with the host.

mod arithmetic;
mod bounds;
mod console;
mod kernel;
mod mailbox;
mod precomputed_range;
mod race;
mod selection;
mod serial;
mod shadow_map;
mod sites;
mod table;
mod textures;
mod unchecked;

pub use arithmetic::{Arithmetic, Real, nan_origin};
pub use bounds::{Bounds, FAR, Owner, ZONE, tag};
pub use kernel::{CONSTANTS, HeapUsage, InstrumentedKernel, MARK, SharedNeed, SharedPlan, Slot, VariableUse, Variant};
pub use mailbox::{DeviceReport, Gap, Mailbox, PARTITIONS, Problem, RecordId};
pub use precomputed_range::{Index, PrecomputedRange};
pub use race::{CommonScope, Conflict, ConflictingAccess, Divergence, MissingSync, Race, RaceUsage};
pub use selection::{CHECKS, Check, Checks};
pub use serial::{MARKS_BYTES, MOST_NUMBERED, NOTES_BYTES, SERIAL_WORD, scratch_bytes, serials_of};
pub use shadow_map::ShadowMap;
pub use sites::{Frame, LoadDependencies, Operation, Root, Site, SiteTable, Variable};
pub use table::{Entry, TABLE_AT, Table};
pub use textures::{TEXTURE_ENTRIES, TEXTURE_ENTRY_BYTES, TEXTURES_AT};
pub use unchecked::{Declared, Float, Guarded};
