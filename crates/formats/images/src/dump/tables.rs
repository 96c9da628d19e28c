//! The fields of each table, at their offsets in the structures of `cudacoredump.h`.

use super::sections::{self, Entry, Kind, Sections};
use super::{Device, Dim3};
use crate::bytes::Bytes;

const LANES: usize = 32;
const MAX_DEVICES: usize = 256;

fn dim3(bytes: &[u8], at: usize) -> Option<Dim3> {
    Some([bytes.u32_at(at)?, bytes.u32_at(at + 4)?, bytes.u32_at(at + 8)?])
}

pub(super) fn device_entries<'a>(sections: &Sections<'a>) -> impl Iterator<Item = Entry<'a>> {
    sections.of_kind(Kind::Devices).take(1).flat_map(sections::entries).take(MAX_DEVICES)
}

pub(super) fn devices(sections: &Sections<'_>) -> Vec<Device> {
    let strings = sections.strings();
    let device = |Entry { bytes, .. }: Entry<'_>| {
        Some(Device {
            name: strings.str_at(bytes.u64_at(0)?).unwrap_or_default().to_owned(),
            ordinal: bytes.u32_at(24)?,
            pci_bus: bytes.u32_at(28)?,
            pci_device: bytes.u32_at(32)?,
            sm_major: bytes.u32_at(56)?,
            sm_minor: bytes.u32_at(60)?,
        })
    };
    device_entries(sections).map(|entry| device(entry).unwrap_or_default()).collect()
}

pub(super) struct GridEntry<'a> {
    pub id: u64,
    /// The address of the kernel's first instruction.
    pub kernel: u64,
    pub grid_dim: Dim3,
    pub block_dim: Dim3,
    pub parameters: Option<&'a [u8]>,
}

pub(super) fn grids<'a>(sections: &Sections<'a>, device: Entry<'_>) -> Vec<GridEntry<'a>> {
    let grid = |entry: Entry<'a>| {
        Some(GridEntry {
            id: entry.bytes.u64_at(0)?,
            kernel: entry.bytes.u64_at(24)?,
            grid_dim: dim3(entry.bytes, 72)?,
            block_dim: dim3(entry.bytes, 84)?,
            parameters: sections.child(entry, Kind::Parameters).map(|section| section.data),
        })
    };
    sections.children(device, Kind::Grids).filter_map(grid).collect()
}

/// The exception code and error PC that an SM recorded. Drivers before 555 record neither.
pub(super) fn sm_error(sm: Entry<'_>) -> Option<(u32, Option<u64>)> {
    let code = sm.bytes.u32_at(8).filter(|&code| code != 0)?;
    let is_valid = sm.bytes.u32_at(12)? != 0;
    Some((code, sm.bytes.u64_at(16).filter(|_| is_valid)))
}

#[derive(Clone, Copy)]
pub(super) struct Warp<'a> {
    pub entry: Entry<'a>,
    pub grid: u64,
    pub block: Dim3,
    pub error_pc: Option<u64>,
    pub active_lanes: u32,
    /// Whether it stopped at a breakpoint or trap.
    pub is_broken: bool,
}

pub(super) fn warps<'a>(sections: &Sections<'a>, sm: Entry<'_>) -> impl Iterator<Item = Warp<'a>> {
    sections.children(sm, Kind::Blocks).flat_map(|block| {
        sections.children(block, Kind::Warps).filter_map(move |entry| {
            let has_error_pc = entry.bytes.u32_at(24)? != 0;
            Some(Warp {
                entry,
                grid: block.bytes.u64_at(0)?,
                block: dim3(block.bytes, 8)?,
                error_pc: entry.bytes.u64_at(0).filter(|_| has_error_pc),
                active_lanes: entry.bytes.u32_at(16)?,
                is_broken: entry.bytes.u32_at(20)? != 0,
            })
        })
    })
}

#[derive(Clone, Copy)]
pub(super) struct Thread<'a> {
    pub entry: Entry<'a>,
    /// The next instruction that it would have run.
    pub pc: u64,
    pub index: Dim3,
    pub is_active: bool,
    /// Zero if it has no exception. The driver gives a warp's exception to all of its active threads.
    pub code: u32,
}

pub(super) fn threads<'a>(sections: &Sections<'a>, warp: Warp<'_>) -> impl Iterator<Item = Thread<'a>> {
    sections.children(warp.entry, Kind::Threads).take(LANES).filter_map(move |entry| {
        Some(Thread {
            entry,
            pc: entry.bytes.u64_at(0)?,
            is_active: warp.active_lanes.checked_shr(entry.bytes.u32_at(16)?)? & 1 == 1,
            index: dim3(entry.bytes, 20)?,
            code: entry.bytes.u32_at(32)?,
        })
    })
}

/// A thread's return addresses, innermost first.
pub(super) fn return_addresses(sections: &Sections<'_>, thread: &Thread<'_>) -> Vec<u64> {
    let level_and_address = |entry: Entry<'_>| entry.bytes.u32_at(16).zip(entry.bytes.u64_at(8));
    let mut levels: Vec<_> = sections.children(thread.entry, Kind::Backtrace).filter_map(level_and_address).collect();
    levels.sort_by_key(|&(level, _)| level);
    levels.into_iter().map(|(_, address)| address).collect()
}
