//! The race and sync checks give each thread of each launch a serial number, so that what one launch leaves in their
//! memory means nothing to the next. `crates/instrument/device/scratch.h` has that memory's layout.

use super::{Check, Checks};
use culprit_cuda_abi::launch::Shape;

/// Where the number of a launch's first thread is, among the words of an instrumented kernel's own argument. Zero
/// leaves it unchecked.
pub const SERIAL_WORD: usize = 1;
/// Is added to that number if an equal launch has been watched for races.
pub const REPEATED: u64 = 1;
/// A mark has room for twice this many numbers. So a launch gets no more, and marks are wiped this often.
pub const MOST_NUMBERED: u64 = 1 << 27;

/// The start of the scratch memory, which is never wiped.
pub const NOTES_BYTES: usize = 9 << 20;
/// The rest, which holds marks.
pub const MARKS_BYTES: usize = 80 << 20;

pub fn scratch_bytes(checks: Checks) -> usize {
    match (checks.has(Check::Race), checks.has(Check::Sync)) {
        (true, _) => NOTES_BYTES + MARKS_BYTES,
        (false, true) => NOTES_BYTES,
        (false, false) => 0,
    }
}

/// How many numbers a launch wants: its blocks have whole warps.
pub fn serials_of(shape: Shape) -> u64 {
    let product = |sizes: [u32; 3]| sizes.into_iter().fold(1u64, |all, size| all.saturating_mul(size.into()));
    product(shape.block).min(MOST_NUMBERED).next_multiple_of(32).saturating_mul(product(shape.grid))
}
