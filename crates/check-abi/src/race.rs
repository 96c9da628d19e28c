//! What the race and sync checks report. `race.h`, `order.h` and `sync.h` in `crates/instrument/device` say the same.

use super::DeviceReport;

/// What an access is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RaceUsage {
    Read,
    Write,
    VolatileRead,
    VolatileWrite,
    /// A read of a flag.
    Poll,
    /// An atomic on a flag, a lock or a launch id.
    Signal,
    /// An atomic that replaces a value, such as an exchange or a minimum.
    Update,
    Sum,
}

/// Why two accesses need an order. Only the last two can be errors.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Conflict {
    SameValue,
    /// Two stores whose values may be equal, and could not be compared.
    Uncompared,
    /// Each is volatile or atomic.
    Volatile,
    /// A plain read may get the value from before an atomic replaced it.
    StaleRead,
    /// An atomic for its own block met another block's.
    ScopeTooNarrow,
    Plain,
}

/// What is missing between them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MissingSync {
    /// The later thread saw a flag, and made no fence after that.
    Unacquired,
    /// The earlier one did the same with a lock that both took.
    OtherUnacquired,
    /// The earlier thread's fence was for its own block only.
    FenceTooNarrow,
    /// There is a flag or a lock, but the earlier thread made no fence before it.
    Unreleased,
    Unordered,
}

/// The least that two threads share.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CommonScope {
    Warp,
    Block,
    Grid,
}

/// The last three values of a race's device report.
pub struct Race {
    pub conflict: Conflict,
    pub missing_sync: MissingSync,
    pub common_scope: CommonScope,
    pub usage: RaceUsage,
    pub other_usage: RaceUsage,
    /// Absent if all that was kept of the earlier access is that there was one.
    pub other: Option<ConflictingAccess>,
}

pub struct ConflictingAccess {
    /// The instrumented kernel's own number for it, modulo [`ConflictingAccess::SITES`].
    pub site: u32,
    pub block: [u32; 3],
    pub thread: [u32; 3],
}

impl ConflictingAccess {
    pub const SITES: u32 = 512;
}

impl Race {
    pub fn of(device_report: &DeviceReport) -> Option<Self> {
        use Conflict::*;
        use MissingSync::*;
        use RaceUsage::*;
        let [.., how, thread, block] = device_report.values;
        let field = |at: u32| (how >> at & 7) as usize;
        let usage = |at| [Read, Write, VolatileRead, VolatileWrite, Poll, Signal, Update, Sum][field(at)];
        let triple = |word: u64| [word as u32, (word >> 32) as u16 as u32, (word >> 48) as u32];
        let stores = if field(10) & 1 == 1 { SameValue } else { Uncompared };
        Some(Self {
            missing_sync: *[Unacquired, OtherUnacquired, FenceTooNarrow, Unreleased, Unordered]
                .get(field(0).checked_sub(1)?)?,
            conflict: *[stores, Volatile, StaleRead, ScopeTooNarrow, Plain].get(field(4).checked_sub(1)?)?,
            common_scope: *[CommonScope::Warp, CommonScope::Block, CommonScope::Grid].get(field(12).checked_sub(1)?)?,
            usage: usage(16),
            other_usage: usage(20),
            other: (field(8) & 1 == 0).then(|| ConflictingAccess {
                site: (how >> 32) as u32,
                block: triple(block),
                thread: triple(thread),
            }),
        })
    }
}

/// How threads failed to meet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Divergence {
    /// So many of the block's threads came here, and others to the barrier at that site.
    OtherBarrier {
        came: u32,
        threads: u32,
        site: u32,
    },
    ExitedBlock {
        came: u32,
        threads: u32,
    },
    CountTooLarge {
        wanted: u32,
        threads: u32,
    },
    OutsideMask {
        mask: u32,
        lane: u32,
    },
    /// A lane of the mask came with another.
    OtherMask {
        mask: u32,
        other: u32,
    },
    OtherOperation {
        mask: u32,
        lanes: u32,
        site: u32,
    },
    /// These lanes of the mask are running elsewhere.
    Absent {
        mask: u32,
        lanes: u32,
    },
    ExitedWarp {
        mask: u32,
        lanes: u32,
    },
}

impl Divergence {
    pub fn of(device_report: &DeviceReport) -> Option<Self> {
        let [how, first, second, site, ..] = device_report.values.map(|value| value as u32);
        Some(match how {
            0 => Self::OtherBarrier { came: first, threads: second, site },
            1 => Self::ExitedBlock { came: first, threads: second },
            2 => Self::CountTooLarge { wanted: first, threads: second },
            3 => Self::OutsideMask { mask: first, lane: second },
            4 => Self::OtherMask { mask: first, other: second },
            5 => Self::OtherOperation { mask: first, lanes: second, site },
            6 => Self::Absent { mask: first, lanes: second },
            7 => Self::ExitedWarp { mask: first, lanes: second },
            _ => return None,
        })
    }
}
