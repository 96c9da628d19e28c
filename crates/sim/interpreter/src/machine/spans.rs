//! Turns addresses into host memory. Every access of simulated code is checked against a [`Region`] from here.

use super::{Context, Warp};
use crate::address::*;
use crate::code::Op;
use crate::{Access, AccessKind, FaultKind, Space};
use culprit_os::arch::Quadword;
use std::ops::Range;

/// A worker caches this many regions. An entry serves only one kind of [`Via`], so a hit needs no other test.
pub const CACHED_REGIONS: usize = 128;
const GENERIC_ENTRIES: Range<usize> = 0..61;
const GLOBAL_ENTRIES: Range<usize> = 61..124;
pub const SHARED_ENTRY: usize = 124;
pub const PARAMETER_ENTRY: usize = 125;
const EMPTY_ENTRY: usize = 126;

/// And it remembers this many of the host's answers.
pub const KNOWN_SPANS: usize = 32;

/// The state space that an instruction names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Via {
    Generic,
    Global,
    Constant,
    Shared,
    Local,
    Parameter,
}

impl Via {
    /// From the low bits of an op's mode.
    #[inline(always)]
    pub fn of(op: &Op) -> Self {
        Self::from_mode(op.mode)
    }

    #[inline(always)]
    pub fn from_mode(mode: u32) -> Self {
        match mode & 7 {
            0 => Self::Generic,
            1 => Self::Global,
            2 => Self::Constant,
            3 => Self::Shared,
            4 => Self::Local,
            _ => Self::Parameter,
        }
    }

    /// The cache entry for the op at some position. Neighbouring ops get different ones.
    pub fn cache(self, position: usize) -> u8 {
        (match self {
            Self::Generic => GENERIC_ENTRIES.start + position % GENERIC_ENTRIES.len(),
            Self::Global | Self::Constant => GLOBAL_ENTRIES.start + position % GLOBAL_ENTRIES.len(),
            Self::Shared => SHARED_ENTRY,
            Self::Parameter => PARAMETER_ENTRY,
            Self::Local => EMPTY_ENTRY,
        }) as u8
    }

    /// Where the space appears among generic addresses.
    pub fn window(self) -> u64 {
        match self {
            Self::Generic | Self::Global | Self::Constant => 0,
            Self::Shared => SHARED_WINDOW,
            Self::Local => LOCAL_WINDOW,
            Self::Parameter => PARAMETER_WINDOW,
        }
    }
}

/// Addresses that are backed by host memory for as long as the current block runs. An address and its host address
/// are congruent modulo 16.
pub type Region = crate::Span;

impl Region {
    pub(crate) const EMPTY: Self = Self { start: 0, bytes: 0, host: std::ptr::null_mut(), writable: false };

    #[inline(always)]
    pub(crate) fn holds(&self, address: u64) -> bool {
        address.wrapping_sub(self.start) < self.bytes
    }

    /// The host address of `bytes` bytes, if they are all inside.
    #[inline(always)]
    pub(crate) fn locate(&self, address: u64, bytes: u64) -> Option<*mut u8> {
        let offset = address.wrapping_sub(self.start);
        (offset < self.bytes && bytes <= self.bytes - offset).then(|| self.host.wrapping_add(offset as usize))
    }
}

/// Where one lane's access goes.
#[derive(Clone, Copy)]
pub enum Place {
    /// Aligned, and good for the access that was asked about.
    Host(*mut u8),
    Local(u32),
}

impl Context<'_> {
    /// The region that an op used last.
    #[inline(always)]
    pub fn cached(&self, op: &Op) -> &Region {
        &self.regions[usize::from(op.cache) % CACHED_REGIONS]
    }

    /// The region around an address, or else one that does not hold it. Local memory is in none.
    #[inline(always)]
    pub fn region(&mut self, op: &Op, via: Via, address: u64) -> Region {
        if via == Via::of(op) && self.cached(op).holds(address) {
            *self.cached(op)
        } else {
            self.look_up(op, via, address)
        }
    }

    #[inline(never)]
    fn look_up(&mut self, op: &Op, via: Via, address: u64) -> Region {
        let region = match via {
            Via::Shared | Via::Parameter | Via::Local => return self.regions[usize::from(via.cache(0))],
            Via::Generic if in_window(address, SHARED_WINDOW) => {
                Region { start: SHARED_WINDOW, ..self.regions[SHARED_ENTRY] }
            }
            Via::Generic if in_window(address, PARAMETER_WINDOW) => {
                Region { start: PARAMETER_WINDOW, ..self.regions[PARAMETER_ENTRY] }
            }
            _ if in_window(address, GRID_WORKSPACE) => self.grid.workspace(),
            _ if (CHILD_ARGUMENTS..FUNCTIONS).contains(&address) => self.grid.children.lock().arguments_at(address),
            _ if (SHARED_WINDOW..GRID_WORKSPACE).contains(&address) => return Region::EMPTY,
            _ => {
                let Some(span) = self.span(address) else { return Region::EMPTY };
                self.tally.avoid(span, address)
            }
        };
        if via == Via::of(op) {
            self.regions[usize::from(op.cache) % CACHED_REGIONS] = region;
        }
        region
    }

    /// The host's span around an address.
    pub fn span(&mut self, address: u64) -> Option<Region> {
        if let Some(&known) = self.spans.iter().find(|span| span.holds(address)) {
            return Some(known);
        }
        let span = self.grid.host.span(address)?;
        if !span.holds(address) || !(span.host.addr() as u64).wrapping_sub(span.start).is_multiple_of(16) {
            return None;
        }
        self.spans[self.spans_seen % KNOWN_SPANS] = span;
        self.spans_seen += 1;
        Some(span)
    }

    pub fn forget_regions(&mut self) {
        self.regions[..GLOBAL_ENTRIES.end].fill(Region::EMPTY);
    }

    /// Turns to another block's shared memory.
    #[inline]
    pub(super) fn use_shared(&mut self, host: *mut u8) {
        if host != self.regions[SHARED_ENTRY].host {
            let in_shared = self.regions[GENERIC_ENTRIES].iter_mut().filter(|region| region.start == SHARED_WINDOW);
            in_shared.for_each(|region| region.host = host);
            self.regions[SHARED_ENTRY] =
                Region { start: 0, bytes: self.grid.shared_bytes.into(), host, writable: true };
        }
    }

    /// The lowest local address that the running lanes may use.
    #[inline]
    pub fn stack_floor(&self, warp: &Warp) -> u32 {
        STACK_TOP.saturating_sub(warp.current().local_bytes + self.grid.stack_limit)
    }

    /// Checks one lane's access of a power of two bytes. On `None`, the fault has been recorded.
    #[inline]
    pub fn place(
        &mut self,
        warp: &mut Warp,
        op: &Op,
        lane: usize,
        (via, address): (Via, u64),
        bytes: u32,
        kind: AccessKind,
    ) -> Option<Place> {
        let (space, offset) = match via {
            Via::Generic if in_window(address, SHARED_WINDOW) => (Space::Shared, address - SHARED_WINDOW),
            Via::Generic if in_window(address, LOCAL_WINDOW) => (Space::Local, address - LOCAL_WINDOW),
            Via::Generic if in_window(address, PARAMETER_WINDOW) => (Space::Parameter, address - PARAMETER_WINDOW),
            Via::Generic | Via::Global => (Space::Global, address),
            Via::Constant => (Space::Constant, address),
            Via::Shared => (Space::Shared, address & 0xffff_ffff),
            Via::Local => (Space::Local, address & 0xffff_ffff),
            Via::Parameter => (Space::Parameter, address),
        };
        let fault = if offset & u64::from(bytes - 1) != 0 {
            FaultKind::Misaligned
        } else if space == Space::Local {
            if kind == AccessKind::Atomic {
                FaultKind::InvalidAddressSpace
            } else if (self.stack_floor(warp).into()..WINDOW_BYTES).contains(&offset) {
                return Some(Place::Local(offset as u32));
            } else {
                FaultKind::OutOfRange
            }
        } else {
            let address = if via == Via::Shared { offset } else { address };
            let region = self.region(op, via, address);
            match region.locate(address, bytes.into()) {
                Some(host) if region.writable || kind == AccessKind::Read => return Some(Place::Host(host)),
                None if matches!(space, Space::Shared | Space::Parameter) => FaultKind::OutOfRange,
                _ => FaultKind::IllegalAddress,
            }
        };
        self.fault(warp, op, lane, fault, Some(Access { kind, space, bytes, address: offset, parameter: None }));
        None
    }

    /// Reads for one lane. On `None`, the fault has been recorded.
    #[inline]
    pub fn read(&mut self, warp: &mut Warp, op: &Op, lane: usize, address: (Via, u64), bytes: u32) -> Option<u128> {
        let value = match self.place(warp, op, lane, address, bytes, AccessKind::Read)? {
            Place::Local(address) => warp.local.read(lane, address, bytes),
            // SAFETY: `place` checked the bounds and the alignment.
            Place::Host(host) => unsafe {
                match bytes {
                    1 => host.read_volatile().into(),
                    2 => host.cast::<u16>().read_volatile().into(),
                    4 => host.cast::<u32>().read_volatile().into(),
                    8 => host.cast::<u64>().read_volatile().into(),
                    _ => read_quadword(host),
                }
            },
        };
        Some(value & u128::MAX >> (128 - 8 * bytes))
    }

    /// Reads a C string of at most `limit` bytes for one lane. On `None`, the fault has been recorded.
    pub fn string(&mut self, warp: &mut Warp, op: &Op, lane: usize, address: u64, limit: usize) -> Option<Vec<u8>> {
        if address == 0 {
            return Some(b"(null)".to_vec());
        }
        let mut text = Vec::new();
        while text.len() < limit {
            match self.read(warp, op, lane, (Via::Generic, address.wrapping_add(text.len() as u64)), 1)? {
                0 => break,
                byte => text.push(byte as u8),
            }
        }
        Some(text)
    }

    /// Writes for one lane. On `None`, the fault has been recorded.
    #[inline]
    pub fn write(
        &mut self,
        warp: &mut Warp,
        op: &Op,
        lane: usize,
        address: (Via, u64),
        bytes: u32,
        value: u128,
    ) -> Option<()> {
        match self.place(warp, op, lane, address, bytes, AccessKind::Write)? {
            Place::Local(address) => warp.local.write(lane, address, bytes, value),
            // SAFETY: `place` checked the bounds, the alignment and that the memory is writable.
            Place::Host(host) => unsafe {
                match bytes {
                    1 => host.write_volatile(value as u8),
                    2 => host.cast::<u16>().write_volatile(value as u16),
                    4 => host.cast::<u32>().write_volatile(value as u32),
                    8 => host.cast::<u64>().write_volatile(value as u64),
                    _ => write_quadword(host, value),
                }
            },
        }
        Some(())
    }
}

/// CUB's look-back counts on a status and a value arriving together.
///
/// # Safety
/// The 16 bytes are readable and aligned.
#[inline(always)]
pub unsafe fn read_quadword(host: *const u8) -> u128 {
    // SAFETY: the caller's promise, and both types are 16 plain bytes.
    unsafe { std::mem::transmute::<Quadword, u128>(host.cast::<Quadword>().read_volatile()) }
}

/// # Safety
/// The 16 bytes are writable and aligned.
#[inline(always)]
pub unsafe fn write_quadword(host: *mut u8, value: u128) {
    // SAFETY: the caller's promise, and both types are 16 plain bytes.
    unsafe { host.cast::<Quadword>().write_volatile(std::mem::transmute::<u128, Quadword>(value)) }
}
