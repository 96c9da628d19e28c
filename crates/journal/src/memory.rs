//! The layout of the shared memory: a header, the markers, the checks' mailbox, the samples of `--watch`, and the ring.

use crate::event::Position;
use crate::watch::Samples;
use crate::{MAX_FRAMES, VERSION};
use culprit_check_abi::Mailbox;
use memmap2::MmapRaw;
use std::fs::File;
use std::io;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};

/// Marker `n` lives in slot `n % MARKERS`: far more than the launches that a driver keeps in flight.
pub const MARKERS: usize = 1 << 16;
pub(crate) const RING_BYTES: usize = 8 << 20;

// A multiple of every page size, so that each part that the GPU writes can be registered with the driver on their own.
const MARKERS_AT: usize = 64 << 10;
const MAILBOX_AT: usize = MARKERS_AT + MARKERS * size_of::<u32>();
const SAMPLES_AT: usize = MAILBOX_AT + size_of::<Mailbox>().next_multiple_of(MARKERS_AT);
const RING_AT: usize = SAMPLES_AT + size_of::<Samples>().next_multiple_of(MARKERS_AT);
const TOTAL_BYTES: usize = RING_AT + RING_BYTES;

/// Keeps a counter that one side writes often off the other side's cache line.
#[repr(C, align(128))]
pub(crate) struct Padded(pub AtomicU64);

/// Every field is an atomic, so any bytes are valid and either side may look at any time.
#[repr(C)]
pub struct Header {
    version: AtomicU32,
    dump: AtomicU32,
    rescue: AtomicU32,
    /// How many threads failed an assert: counted by the process, or made 1 by the supervisor if only the dump tells.
    pub asserted: AtomicU32,
    /// Set by the process when the driver reports a sticky error.
    pub faulted: AtomicU32,
    /// Set by the process when it has found a sticky error that no call of the program's has met.
    pub noticed: AtomicU32,
    /// Advances once the supervisor has taken the process on, and while it works on a fault. A held
    /// process lets go when it stands still.
    pub heartbeat: AtomicU64,
    /// Records dropped because the supervisor was not draining the ring.
    pub lost: AtomicU64,
    /// [`QUIT_ASKED`] while the process holds back a SIGQUIT, until the supervisor makes it [`QUIT_ANSWERED`].
    pub quit: AtomicU32,
    /// How many of the process's `Paused` events the supervisor has dealt with.
    pub resumed: AtomicU32,
    /// How many of the process's requests to save its arrays the supervisor has dealt with.
    pub saved: AtomicU32,
    /// The marker of the last launch that has reached the GPU. A launch call can spend minutes compiling first.
    pub submitted: AtomicU32,
    pub crash: Crash,
    pub(crate) written: Padded,
    pub(crate) read: Padded,
}

pub const QUIT_ASKED: u32 = 1;
pub const QUIT_ANSWERED: u32 = 2;

/// How far the process has got with taking in the driver's core dump.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum DumpStage {
    None,
    Begun,
    /// All but the last page has been read. The GPU stands still until the rest is.
    Paused,
    Ended,
}

/// How far the supervisor has got with a faulted process.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum RescueStage {
    Pending,
    /// The dump may end.
    Saved,
    /// The program may go on.
    Released,
}

/// Stages only advance.
impl Header {
    pub fn dump(&self) -> DumpStage {
        use DumpStage::*;
        [None, Begun, Paused, Ended][self.dump.load(Ordering::Acquire).min(Ended as u32) as usize]
    }

    pub fn rescue(&self) -> RescueStage {
        use RescueStage::*;
        [Pending, Saved, Released][self.rescue.load(Ordering::Acquire).min(Released as u32) as usize]
    }

    pub fn advance_dump(&self, stage: DumpStage) {
        self.dump.fetch_max(stage as u32, Ordering::AcqRel);
    }

    pub fn advance_rescue(&self, stage: RescueStage) {
        self.rescue.fetch_max(stage as u32, Ordering::AcqRel);
    }

    /// Whether the GPU has faulted, by any account.
    pub fn has_fault(&self) -> bool {
        self.faulted.load(Ordering::Acquire) != 0
            || self.noticed.load(Ordering::Acquire) != 0
            || self.dump() != DumpStage::None
    }
}

/// A fatal signal. A signal handler cannot take the ring's lock, so this has a place of its own.
#[repr(C)]
pub struct Crash {
    /// Written last. Zero until there is a crash.
    pub signal: AtomicU32,
    pub thread: AtomicU32,
    pub address: AtomicU64,
    /// Return addresses, innermost first, ended by zero.
    pub frames: [AtomicU64; MAX_FRAMES],
}

/// One process's shared memory.
pub struct Journal {
    map: MmapRaw,
}

impl Journal {
    /// Shows among the mappings of a process that has one.
    pub const NAME: &str = "culprit-journal";

    /// Makes a journal, and the file through which the supervisor opens it.
    pub fn create() -> io::Result<(Self, File)> {
        let file = culprit_os::shared_memory::sized(Self::NAME, TOTAL_BYTES as u64)?;
        let journal = Self { map: MmapRaw::map_raw(&file)? };
        journal.header().version.store(VERSION, Ordering::Release);
        Ok((journal, file))
    }

    pub fn open(file: &File) -> io::Result<Self> {
        if file.metadata()?.len() != TOTAL_BYTES as u64 {
            return Err(io::Error::other("the journal has the wrong size"));
        }
        let journal = Self { map: MmapRaw::map_raw(file)? };
        match journal.header().version.load(Ordering::Acquire) {
            VERSION => Ok(journal),
            other => Err(io::Error::other(format!("the journal has version {other}, not {VERSION}"))),
        }
    }

    pub fn header(&self) -> &Header {
        const { assert!(size_of::<Header>() <= MARKERS_AT) };
        // SAFETY: the mapping is page-aligned, large enough and lives as long as `self`; any bytes are a valid header.
        unsafe { &*self.map.as_ptr().cast() }
    }

    pub fn markers(&self) -> &[AtomicU32; MARKERS] {
        // SAFETY: as for the header.
        unsafe { &*self.map.as_ptr().add(MARKERS_AT).cast() }
    }

    pub fn mailbox(&self) -> &Mailbox {
        // SAFETY: as for the header.
        unsafe { &*self.map.as_ptr().add(MAILBOX_AT).cast() }
    }

    pub fn samples(&self) -> &Samples {
        // SAFETY: as for the header.
        unsafe { &*self.map.as_ptr().add(SAMPLES_AT).cast() }
    }

    /// Whether the GPU has written `marker`, or a later one in its slot.
    pub fn reached(&self, marker: u32) -> bool {
        let written = self.markers()[marker as usize % MARKERS].load(Ordering::Acquire);
        written != 0 && written.wrapping_sub(marker) as i32 >= 0
    }

    /// The position that the next record will have.
    pub fn written(&self) -> Position {
        self.header().written.0.load(Ordering::Acquire)
    }

    /// The position up to which the supervisor has taken the records in.
    pub fn read(&self) -> Position {
        self.header().read.0.load(Ordering::Acquire)
    }

    /// Copies `bytes`, at most a ring's worth, into the ring at `position`, wrapping round its end.
    pub(crate) fn put(&self, position: Position, bytes: &[u8]) {
        let (at, room) = Self::locate(position);
        let (first, second) = bytes.split_at(room.min(bytes.len()));
        assert!(second.len() <= at);
        // SAFETY: both parts lie inside the ring, and the reader leaves them alone until `written` has passed them.
        unsafe {
            let ring = self.map.as_mut_ptr().add(RING_AT);
            ring.add(at).copy_from_nonoverlapping(first.as_ptr(), first.len());
            ring.copy_from_nonoverlapping(second.as_ptr(), second.len());
        }
    }

    /// Asks for the lines that the next record will take. The reader's core has them, and waiting for those costs more than the rest of a write.
    pub(crate) fn prefetch(&self, position: Position, bytes: usize) {
        for line in (0..bytes as u64).step_by(64) {
            culprit_os::arch::prefetch_for_write(
                self.map.as_ptr().wrapping_add(RING_AT + Self::locate(position.wrapping_add(line)).0),
            );
        }
    }

    /// The reverse of [`Self::put`].
    pub(crate) fn get(&self, position: Position, bytes: &mut [u8]) {
        let (at, room) = Self::locate(position);
        let (first, second) = bytes.split_at_mut(room.min(bytes.len()));
        assert!(second.len() <= at);
        // SAFETY: both parts lie inside the ring, and the writer leaves them alone until `read` has passed them.
        unsafe {
            let ring = self.map.as_ptr().add(RING_AT);
            ring.add(at).copy_to_nonoverlapping(first.as_mut_ptr(), first.len());
            ring.copy_to_nonoverlapping(second.as_mut_ptr(), second.len());
        }
    }

    fn locate(position: Position) -> (usize, usize) {
        let at = (position % RING_BYTES as u64) as usize;
        (at, RING_BYTES - at)
    }
}
