//! What a checked kernel reports. [`Problem::decode`] is the only code that knows which of a record's values is which.

use crate::{Bounds, Divergence, NonFinite, Race, SITE_BITS, VALUES};

#[repr(u32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::FromRepr)]
pub enum Problem {
    BadAccess,
    Misaligned,
    /// The address is a pointer to no function.
    BadCall,
    HeapExhausted,
    BadFree,
    Unwritten,
    /// The site is where it was made, and the address is the one that it reached.
    NonFinite,
    /// The same, for one that has only reached other threads of its block.
    NonFiniteShared,
    /// Only the store is known, since the thread did not make what it stored.
    NonFiniteRelayed,
    /// As `NonFinite`, for a `-Inf` that may be a mask: its operand was as low as a type allows.
    NonFiniteMask,
    /// The first store of a NaN that its thread was given.
    NonFinitePassed,
    Race,
    DoubtfulRace,
    Divergence,
    DoubtfulDivergence,
    /// The thread is about to execute a `trap`.
    Trap,
    StackOverflow,
    /// The address is the handle of a texture or surface object that has been destroyed, or has lost its memory.
    DeadTexture,
}

/// What went wrong at one site: how often, and the nearest miss of its first launch.
#[derive(Clone, Debug, PartialEq)]
pub struct DeviceReport {
    pub problem: Problem,
    pub site: u32,
    /// The user's line that called the library function that holds `site`, or zero.
    pub caller: u32,
    /// Names the launch, as the journal's `launch_id_at` does.
    pub launch_id: u32,
    pub block: [u32; 3],
    pub thread: [u32; 3],
    /// Exact up to 65,536, and then short by less than 1,024.
    pub count: u64,
    pub access: ReportedAccess,
    pub detail: Detail,
}

/// It has a meaning only for the problems that are about an address.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ReportedAccess {
    pub address: u64,
    pub bytes: u64,
    pub alignment: u64,
    pub bounds: Bounds,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Detail {
    /// The sites that allocated and freed the access's heap block, if it has one.
    HeapBlock([u32; 2]),
    HeapExhausted(HeapExhaustion),
    /// The first address that nothing wrote, and whether the kernel may never use the value.
    Unwritten(u64, bool),
    NonFinite(NonFinite),
    Race(Race),
    Divergence(Divergence),
    /// The bytes of stack that the original's recursion would have taken, and its limit.
    StackOverflow(u64, u64),
}

/// In bytes, with the site that holds the most.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct HeapExhaustion {
    pub asked: u64,
    pub limit: u64,
    pub live: u64,
    pub most: crate::HeapUsage,
}

impl Problem {
    /// `tag` is that of the pointer's bounds. Absent if the values make no sense.
    pub fn decode(self, tag: u32, values: [u64; VALUES]) -> Option<(ReportedAccess, Detail)> {
        let [a, b, c, d, e, f, ..] = values;
        let bounds = Bounds { low: c as i64, high: d as i64, tag };
        let detail = match self {
            Self::HeapExhausted => {
                let most = crate::HeapUsage { site: e % (1 << SITE_BITS), blocks: e >> SITE_BITS, bytes: d };
                Detail::HeapExhausted(HeapExhaustion { asked: a, limit: b, live: c, most })
            }
            Self::Unwritten => Detail::Unwritten(e, f != 0),
            Self::NonFinite
            | Self::NonFiniteShared
            | Self::NonFiniteRelayed
            | Self::NonFiniteMask
            | Self::NonFinitePassed => {
                let (store_site, stored) = (b as u32, (b >> 32) as u32);
                Detail::NonFinite(NonFinite { store_site, stored, form: c as u32, operands: [d, e, f] })
            }
            Self::Race | Self::DoubtfulRace => Detail::Race(Race::decode(values)?),
            Self::Divergence | Self::DoubtfulDivergence => Detail::Divergence(Divergence::decode(values)?),
            Self::StackOverflow => Detail::StackOverflow(a, b),
            _ => Detail::HeapBlock([(e >> 32) as u32, e as u32]),
        };
        Some((ReportedAccess { address: a, bytes: b & 0xffff_ffff, alignment: b >> 32, bounds }, detail))
    }
}
