//! Address ranges and what backs them.
//!
//! Memory lives in sparse in-memory files, which cost nothing until touched and which another process can map. Each is
//! mapped as a private window, so the addresses that the program sees can stay inaccessible to the host.

use super::GRANULARITY;
use crate::{Result, require};
use culprit_cuda_abi::Code;
use culprit_cuda_abi::types::{Address, Ordinal};
use culprit_os::pages::{self, OwnMemory, Reservation};
use culprit_os::sync::Mutex;
use culprit_os::{descriptors, shared_memory};
use std::any::Any;
use std::collections::HashSet;
use std::fs::File;
use std::ops::Range;
use std::sync::Arc;

const OPERATING_SYSTEM: Code = Code(304);

/// A file that holds device memory.
pub struct Backing {
    file: Arc<File>,
    pub bytes: usize,
    pub device: Ordinal,
    /// The same in every process.
    pub id: u64,
}

impl Backing {
    /// The name carries `purpose` and the device to whoever is given a descriptor.
    pub fn create(purpose: &str, device: Ordinal, bytes: usize) -> Result<Self> {
        let file = shared_memory::sized(&format!("culprit-sim-{purpose}-{device}"), bytes as u64);
        file.ok().and_then(|file| Self::of(file, device)).ok_or(Code::OUT_OF_MEMORY)
    }

    /// Opens what some process holds as `descriptor`, if it was created for `purpose`.
    pub fn open(purpose: &str, process: u32, descriptor: u64) -> Result<Self> {
        let theirs = shared_memory::open_theirs(process, descriptor, &format!("culprit-sim-{purpose}-"));
        theirs.and_then(|(file, device)| Self::of(file, device.parse().ok()?)).ok_or(Code::INVALID_VALUE)
    }

    fn of(file: File, device: Ordinal) -> Option<Self> {
        let (bytes, (_, id)) = (file.metadata().ok()?.len() as usize, descriptors::identity(&file).ok()?);
        Some(Self { file: file.into(), bytes, device, id })
    }

    pub fn descriptor(&self) -> u64 {
        descriptors::number(&self.file) as u64
    }

    /// A descriptor that the caller owns.
    pub fn export(&self) -> Result<i32> {
        self.file.try_clone().map(descriptors::into_number).or(Err(OPERATING_SYSTEM))
    }

    /// Gives the pages back to the system.
    pub fn discard(&self, offset: usize, bytes: usize) {
        shared_memory::discard(&self.file, offset as u64, bytes as u64);
    }
}

fn reserve(wanted: Address, bytes: usize) -> Result<Reservation> {
    Reservation::new(wanted, bytes).or(Err(Code::OUT_OF_MEMORY))
}

/// Makes a part show the start of `backing`, or else zeroes.
fn show(within: &Reservation, offset: usize, bytes: usize, backing: Option<&Backing>, is_open: bool) -> Result {
    require(offset + bytes <= within.bytes)?;
    // SAFETY: the caller keeps the part open for any `Span` into it.
    unsafe { within.show(offset, bytes, backing.map(|backing| &*backing.file), is_open) }.or(Err(Code::OUT_OF_MEMORY))
}

/// A range of device addresses, and the window in which the simulator sees their contents.
pub struct Space {
    pub base: Address,
    pub bytes: usize,
    addresses: Reservation,
    window: Reservation,
    /// What the whole window shows, if it is one file.
    file: Option<Arc<File>>,
    /// The numbers of the window's pages that are open, if they open only as they are used.
    opened: Option<Mutex<HashSet<usize>>>,
}

impl Space {
    /// Takes the address `wanted` if that is aligned and free.
    pub fn reserve(wanted: Address, bytes: usize, alignment: usize) -> Result<Self> {
        let mut addresses = reserve(wanted, bytes)?;
        if !addresses.start.is_multiple_of(alignment) {
            addresses = reserve(0, bytes.checked_add(alignment).ok_or(Code::OUT_OF_MEMORY)?)?;
        }
        let base = addresses.start.next_multiple_of(alignment) as Address;
        Ok(Self { base, bytes, addresses, window: reserve(0, bytes)?, file: None, opened: None })
    }

    /// Addresses for the whole of `backing`.
    pub fn over(backing: &Backing) -> Result<Self> {
        // At exit, valgrind searches all readable memory for pointers. That would take minutes, and fill in every page.
        let opened = culprit_os::sanitizer::valgrind::is_running().then(Mutex::default);
        let space = Self { file: Some(backing.file.clone()), opened, ..Self::reserve(0, backing.bytes, GRANULARITY)? };
        show(&space.window, 0, backing.bytes, Some(backing), space.opened.is_none()).map(|()| space)
    }

    pub fn show(&self, address: Address, bytes: usize, backing: Option<&Backing>) -> Result {
        show(&self.window, (address - self.base) as usize, bytes, backing, true)
    }

    /// Gives the host a mapping of its own at the addresses, closed at first. Protecting that does not stop the device.
    pub fn show_to_host(&self, backing: &Backing) -> Result {
        show(&self.addresses, self.base as usize - self.addresses.start, self.bytes, Some(backing), false)
    }

    /// Opens or closes a part of what [`Self::show_to_host`] has mapped.
    pub fn set_host_access(&self, address: Address, bytes: usize, allowed: bool) -> Result {
        require((address - self.base) as usize + bytes <= self.bytes)?;

        // SAFETY: the range is within our reservation, and spans point into the window instead.
        unsafe { pages::protect(address, bytes, allowed) }.map_err(|_| Code::OUT_OF_MEMORY)
    }

    /// The caller has checked that the range has been shown.
    pub fn span(self: &Arc<Self>, address: Address, bytes: usize) -> Span {
        let offset = (address - self.base) as usize;
        assert!(offset + bytes <= self.bytes);
        self.open(offset..offset + bytes);
        Span { start: self.window.start + offset, bytes, owner: Some(self.clone()) }
    }

    fn open(&self, part: Range<usize>) {
        let Some(opened) = &self.opened else { return };
        let mut opened = opened.lock();
        for page in (part.start / GRANULARITY..part.end.div_ceil(GRANULARITY)).filter(|page| opened.insert(*page)) {
            let offset = page * GRANULARITY;
            let bytes = GRANULARITY.min(self.bytes - offset);
            // SAFETY: the page is within the window, and only gains access.
            let _ = unsafe { pages::protect((self.window.start + offset) as u64, bytes, true) };
        }
    }
}

/// Bytes of simulated or host memory, which stay accessible while this lives, even if the program frees them.
///
/// Its methods panic if a range is out of bounds.
#[derive(Clone)]
pub struct Span {
    start: usize,
    bytes: usize,
    owner: Option<Arc<dyn Any + Send + Sync>>,
}

impl Span {
    /// # Safety
    /// The program keeps these bytes of its own valid for as long as the span is used.
    pub(crate) unsafe fn of_host(address: Address, bytes: usize) -> Self {
        Self { start: address as usize, bytes, owner: None }
    }

    /// Zeroes that belong to no allocation.
    pub(crate) fn scratch(bytes: usize) -> Result<Self> {
        let space = Arc::new(Space::reserve(0, bytes, 1)?);
        space.show(space.base, bytes, None)?;
        Ok(space.span(space.base, bytes))
    }

    /// A copy of the contents as they are now, only to be read.
    pub(crate) fn snapshot(&self) -> Self {
        let contents = Arc::new(self.to_vec());
        Self { start: contents.as_ptr() as usize, bytes: self.bytes, owner: Some(contents) }
    }

    fn at(&self, offset: usize, bytes: usize) -> *mut u8 {
        assert!(offset <= self.bytes && bytes <= self.bytes - offset);
        (self.start + offset) as *mut u8
    }

    /// For an engine that cannot afford a call for each access.
    pub fn as_ptr(&self) -> *mut [u8] {
        std::ptr::slice_from_raw_parts_mut(self.at(0, 0), self.bytes)
    }

    pub fn to_vec(&self) -> Vec<u8> {
        let mut contents = vec![0; self.bytes];
        self.read(0, &mut contents);
        contents
    }

    pub fn read(&self, offset: usize, into: &mut [u8]) {
        // SAFETY: `at` checks the range, and the span keeps it mapped.
        unsafe { self.at(offset, into.len()).copy_to(into.as_mut_ptr(), into.len()) }
    }

    pub fn write(&self, offset: usize, from: &[u8]) {
        // SAFETY: `at` checks the range, and the span keeps it mapped.
        unsafe { self.at(offset, from.len()).copy_from(from.as_ptr(), from.len()) }
    }

    fn part(&self, offset: usize, bytes: usize) -> Self {
        Self { start: self.at(offset, bytes) as usize, bytes, owner: self.owner.clone() }
    }

    /// The span in pieces, each with whether it is known never to have been touched. Even reading such a piece would
    /// take memory. A small span is not worth asking about.
    fn pieces(&self) -> Vec<(Range<usize>, bool)> {
        let space = self.owner.as_ref().filter(|_| self.bytes >= GRANULARITY).and_then(|owner| owner.downcast_ref());
        let Some(Space { window, file: Some(file), .. }) = space else { return vec![(0..self.bytes, false)] };
        let page = pages::page_bytes() as usize;
        let whole = self.start.next_multiple_of(page)..(self.start + self.bytes) / page * page;
        let piece = |(run, is_resident): (Range<usize>, bool)| {
            // A page that is not resident may be in swap, which the file knows.
            let in_file = (run.start - window.start) as u64..(run.end - window.start) as u64;
            (run.start - self.start..run.end - self.start, !is_resident && shared_memory::is_hole(file, in_file))
        };
        let [first, last] = [0..whole.start - self.start, whole.end - self.start..self.bytes].map(|end| [(end, false)]);
        first.into_iter().chain(pages::resident_runs(whole).into_iter().map(piece)).chain(last).collect()
    }

    pub(crate) fn clear(&self) {
        for (range, _) in self.pieces().into_iter().filter(|(_, untouched)| !untouched) {
            // SAFETY: `at` checks the range, and the span keeps it mapped.
            unsafe { self.at(range.start, range.len()).write_bytes(0, range.len()) }
        }
    }

    /// Copies as a card does, to which the protection of the host's pages means nothing. Says whether it could.
    pub(crate) fn copy_through(&self, memory: &OwnMemory, to: usize, source: &Span, from: usize, bytes: usize) -> bool {
        let mut room = vec![0; bytes.min(GRANULARITY)];
        (0..bytes).step_by(GRANULARITY).all(|done| {
            let part = &mut room[..GRANULARITY.min(bytes - done)];
            let (from, to) = (source.at(from + done, part.len()), self.at(to + done, part.len()));
            // SAFETY: `at` has checked the range, and the span keeps it mapped.
            memory.read(from as u64, part) && unsafe { memory.write(to as u64, part) }
        })
    }

    pub(crate) fn copy_from(&self, offset: usize, source: &Span, source_offset: usize, bytes: usize) {
        // SAFETY: `at` checks both ranges, the spans keep them mapped, and they may overlap.
        let copy = |from, bytes| unsafe {
            self.at(offset + from, bytes).copy_from(source.at(source_offset + from, bytes), bytes)
        };
        if bytes < GRANULARITY {
            return copy(0, bytes);
        }
        for (range, untouched) in source.part(source_offset, bytes).pieces() {
            if untouched {
                self.part(offset + range.start, range.len()).clear()
            } else {
                copy(range.start, range.len())
            }
        }
    }
}
