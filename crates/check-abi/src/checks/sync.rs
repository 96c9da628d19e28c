//! `--for sync`.

use crate::VALUES;

/// A thread that has parted from the others is out of step at each barrier after that, so only the first is reported.
#[repr(C)]
pub struct SyncThread {
    pub first_serial: u64,
    pub parted_block: u32,
    pub parted_warp: u32,
}

/// How threads failed to meet. Each says what the two numbers of its [`Divergence`] are.
#[repr(u32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::FromRepr)]
pub enum DivergenceKind {
    /// So many threads came here, of so many in the block. Others went to the barrier at the site.
    OtherBarrier,
    /// The same numbers.
    ExitedBlock,
    /// The barrier waits for so many, and the block has so many.
    CountTooLarge,
    /// The mask, and a lane that is not in it.
    OutsideMask,
    /// The mask, and another with which one of its lanes came.
    OtherMask,
    /// The mask, and those of its lanes that went to the operation at the site.
    OtherOperation,
    /// The mask, and those of its lanes that are running elsewhere.
    Absent,
    /// The mask, and those of its lanes that have exited.
    ExitedWarp,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Divergence {
    pub kind: DivergenceKind,
    pub numbers: [u32; 2],
    pub site: u32,
}

impl Divergence {
    pub(crate) fn decode(values: [u64; VALUES]) -> Option<Self> {
        let [kind, first, second, site, ..] = values.map(|value| value as u32);
        Some(Self { kind: DivergenceKind::from_repr(kind)?, numbers: [first, second], site })
    }
}
