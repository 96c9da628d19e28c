//! The part of `--for race` that follows asynchronous copies. The device's `copies.h` says how it works.

/// A race's [`MissingWait`] is reported from this bit on.
pub const MISSING_WAIT_AT: u32 = 24;
pub const COPY_QUEUES: usize = 3;

/// What a thread can wait for, group by group.
#[repr(u32)]
#[derive(Clone, Copy, PartialEq)]
pub enum CopyQueue {
    /// That `cp.async` has written shared memory.
    Loads,
    /// That a bulk copy has read shared memory.
    Sources,
    /// That it has written global memory.
    Stores,
}

/// A thread's copies in one queue. A batch of them ends at a commit, or where an mbarrier takes them over.
#[repr(C)]
pub struct Batches {
    current: u32,
    /// Those below it have been waited for.
    waited: u32,
    /// A bit for each batch that a commit ended, the latest lowest.
    commits: u64,
}

#[repr(C)]
pub struct Copier {
    queues: [Batches; COPY_QUEUES],
}

/// Why a copy may not be over when its memory is used.
#[repr(u32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::FromRepr)]
pub enum MissingWait {
    /// It is in no group yet, so `wait_group` passes it over.
    NoCommit = 1,
    NoGroupWait,
    NoMbarrierWait,
    /// Its thread and the one that uses it have both waited for the group, and have not met since.
    NoBarrierAfterWait,
    NoSourceWait,
    NoStoreWait,
    /// It was started while an earlier one to the same place was still under way.
    Overtaking,
}
