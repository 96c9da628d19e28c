//! `--for race`. The device's `race.h` and `order.h` say how it works.

use crate::{MISSING_WAIT_AT, MissingWait, VALUES};

pub const STAMP_BITS: u32 = 15;
/// Of a store whose value is compared with another's.
pub const MOST_WORDS: usize = 8;
pub const DIGEST_BITS: usize = 5;
/// Digests are remainders of this, and it stands for a value that is not known.
pub const ANY_DIGEST: u32 = (1 << DIGEST_BITS) - 1;
/// A mark keeps the remainder of its site's number by this.
pub const MARK_SITES: u32 = 512;

/// A kernel has at most this many groups of accesses that are not always watched. An access's form has the number of its
/// own at this bit, counted from one.
pub const GROUPS: u32 = 31;
pub const GROUP_AT: u32 = 11;
/// In the form of a read that guards an atomic. Its word is data, even if that atomic is in a function and passes for a ticket.
pub const GUARDS: u32 = 1 << 9;

/// Is added to a thread's first cell if that is a shared address, and not a place in the arena.
pub const IN_SHARED: u32 = 1;

/// A thread's traits. The rewriter gives the first, or else the last if the kernel has any poll. Otherwise the thread
/// earns them.
pub const RELEASES: u32 = 1;
pub const HAS_MET: u32 = 2;
pub const HAS_POLLED: u32 = 4;

/// A race is reported as its conflict above its missing synchronisation, and these flags. `SameValue` says only that the
/// digests allow it, unless `COMPARED`.
pub const ANONYMOUS: u32 = 1 << 8;
pub const CERTAIN: u32 = 1 << 9;
pub const COMPARED: u32 = 1 << 10;

/// What a thread knows of the order between its accesses and others'.
#[repr(C)]
pub struct RaceThread {
    /// Its own number in the launch and its block's, and how many of the launch's threads are checked.
    pub index: u32,
    pub block: u32,
    pub count: u32,
    stride: u32,
    pub clock: u32,
    ticks: u32,
    traits: u32,
    /// Stamps below these are behind it, of all its warp and of the lanes among `mates`.
    warp_known: u32,
    mates_known: u32,
    mates: u32,
    seen: [u32; 2],
    acquired: [u32; 2],
    /// A hash of the lock that it last tried, and a bit for each scope at which it has made no fence since.
    lock: u32,
    unfenced: u32,
    pub first_cell: u32,
    finding: u32,
    pub first_serial: u64,
    /// A filter of the cells that it has written in this phase.
    pub written: u64,
    /// The other access of its latest finding, and where they met.
    other: u64,
    address: u64,
}

/// Of a fence or an atomic. A cluster counts as the device.
#[repr(u32)]
#[derive(Clone, Copy, PartialEq)]
pub enum Scope {
    OfBlock,
    OfDevice,
}

/// What an access is for.
#[repr(u32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::FromRepr)]
pub enum RaceUsage {
    Read,
    Write,
    VolatileRead,
    VolatileWrite,
    /// A read of a flag.
    Poll,
    /// An atomic on a flag, a lock or a ticket.
    Signal,
    /// An atomic that replaces a value, such as an exchange or a minimum.
    Update,
    Sum,
}

/// Why two accesses need an order. Only `ScopeTooNarrow` and `Plain` can be errors.
#[repr(u32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::FromRepr)]
pub enum Conflict {
    SameValue = 1,
    /// Each is volatile or atomic.
    Volatile,
    /// A plain read may get the value from before an atomic replaced it.
    StaleRead,
    /// An atomic for its own block met another block's.
    ScopeTooNarrow,
    Plain,
    /// Two stores whose values may be equal, and could not be compared.
    Uncompared,
}

/// What is missing between them. From `FenceTooNarrow` on, nothing orders the two.
#[repr(u32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::FromRepr)]
pub enum MissingSync {
    /// The later thread saw a flag, and made no fence after that.
    Unacquired = 1,
    /// The earlier one did the same with a lock that both took.
    OtherUnacquired,
    /// The earlier thread's fence was for its own block only.
    FenceTooNarrow,
    /// There is a flag or a lock, but the earlier thread made no fence before it.
    Unreleased,
    Unordered,
}

/// The least that two threads share.
#[repr(u32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::FromRepr)]
pub enum CommonScope {
    SameThread,
    SameWarp,
    SameBlock,
    SameGrid,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Race {
    pub conflict: Conflict,
    pub missing_sync: MissingSync,
    /// The earlier access is an asynchronous copy that may still be under way. It may be the same thread's.
    pub missing_wait: Option<MissingWait>,
    pub common_scope: CommonScope,
    pub usage: RaceUsage,
    pub other_usage: RaceUsage,
    /// Absent if all that was kept of the earlier access is that there was one.
    pub other: Option<ConflictingAccess>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ConflictingAccess {
    /// The instrumented kernel's own number for it, modulo [`MARK_SITES`].
    pub site: u32,
    pub block: [u32; 3],
    pub thread: [u32; 3],
}

impl Race {
    pub(crate) fn decode([.., how, thread, block]: [u64; VALUES]) -> Option<Self> {
        let (field, has) = (|at: u32| how as u32 >> at & 7, |flag: u32| how as u32 & flag != 0);
        let triple = |word: u64| [word as u32, (word >> 32) as u16 as u32, (word >> 48) as u32];
        let other = ConflictingAccess { site: (how >> 32) as u32, block: triple(block), thread: triple(thread) };
        let missing_wait = MissingWait::from_repr(field(MISSING_WAIT_AT));
        let is_possible = |scope: &CommonScope| *scope != CommonScope::SameThread || missing_wait.is_some();
        Some(Self {
            missing_wait,
            missing_sync: MissingSync::from_repr(field(0))?,
            conflict: match Conflict::from_repr(field(4))? {
                Conflict::SameValue if !has(COMPARED) => Conflict::Uncompared,
                conflict => conflict,
            },
            common_scope: CommonScope::from_repr(field(12)).filter(is_possible)?,
            usage: RaceUsage::from_repr(field(16))?,
            other_usage: RaceUsage::from_repr(field(20))?,
            other: (!has(ANONYMOUS)).then_some(other),
        })
    }
}
