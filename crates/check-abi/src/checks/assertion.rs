//! Where a thread leaves the record of a failed index check or assert that its framework's own compiler put in.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};

/// The variable of a mended module that holds the address of the [`Mailbox`](crate::Mailbox).
pub const MAILBOX_VARIABLE: &str = "__culprit_mailbox";

pub const ASSERTIONS: usize = 64;
/// As Taichi lays it out: a message of 2,048 bytes, 32 values for it, a lock, and a code that marks it as written.
pub const ASSERTION_BYTES: usize = 2320;

#[repr(C)]
pub struct Assertions {
    /// In nanoseconds.
    pub longest_wait: AtomicU64,
    begun: AtomicU32,
    reserved: AtomicU32,
    slots: [FailedAssertion; ASSERTIONS],
}

#[repr(C)]
pub struct FailedAssertion {
    /// Zero, [`POSTED`](crate::POSTED) while its thread waits, and then [`TAKEN`](crate::TAKEN).
    stage: AtomicU32,
    pub block: AtomicU32,
    pub thread: AtomicU32,
    reserved: AtomicU32,
    record: [AtomicU8; ASSERTION_BYTES],
}

impl Assertions {
    /// Those that are whole, by their numbers.
    pub fn posted(&self) -> impl Iterator<Item = (usize, &FailedAssertion)> {
        let begun = self.slots.iter().take(self.begun.load(Acquire) as usize);
        begun.enumerate().filter(|(_, slot)| slot.stage.load(Acquire) != 0)
    }
}

impl FailedAssertion {
    pub fn is_waiting(&self) -> bool {
        self.stage.load(Acquire) == crate::POSTED
    }

    /// Lets its thread go on.
    pub fn take(&self) {
        self.stage.store(crate::TAKEN, Release);
    }

    pub fn record(&self) -> [u8; ASSERTION_BYTES] {
        self.record.each_ref().map(|byte| byte.load(Relaxed))
    }
}
