//! Address ranges and what backs them.
//!
//! Memory lives in sparse in-memory files, which cost nothing until touched and which another process can map. Each is
//! mapped as a private window, so the addresses that the program sees can stay inaccessible to the host.

use super::{GRANULARITY, HOST_PAGE};
use crate::{Result, require};
use culprit_cuda_abi::Code;
use culprit_cuda_abi::types::{Address, Ordinal};
use rustix::fs::{FallocateFlags, MemfdFlags, SeekFrom, fallocate, memfd_create, seek};
use rustix::io::Errno;
use rustix::mm::{Advice, MapFlags, MprotectFlags, ProtFlags, madvise, mmap, mmap_anonymous, mprotect, munmap};
use rustix::process::{Resource, getrlimit};
use std::any::Any;
use std::collections::HashSet;
use std::fs::File;
use std::ops::Range;
use std::os::fd::{AsRawFd, IntoRawFd};
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Mutex, PoisonError};

const READ_WRITE: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);
const SPARSE: MapFlags = MapFlags::PRIVATE.union(MapFlags::NORESERVE);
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
        // Growing a file beyond this limit raises a signal.
        if getrlimit(Resource::Fsize).current.is_some_and(|limit| bytes as u64 > limit) {
            return Err(Code::OUT_OF_MEMORY);
        }
        let file = memfd_create(format!("culprit-sim-{purpose}-{device}"), MemfdFlags::CLOEXEC);
        let file = File::from(file.map_err(|_| Code::OUT_OF_MEMORY)?);
        let id = file.set_len(bytes as u64).and_then(|()| file.metadata()).map_err(|_| Code::OUT_OF_MEMORY)?.ino();
        Ok(Self { file: file.into(), bytes, device, id })
    }

    /// Opens what some process holds as `descriptor`, if it was created for `purpose`.
    pub fn open(purpose: &str, process: u32, descriptor: u64) -> Result<Self> {
        let open = || {
            let path = format!("/proc/{process}/fd/{descriptor}");
            let name = std::fs::read_link(&path).ok()?;
            let device = name.to_str()?.strip_prefix(&format!("/memfd:culprit-sim-{purpose}-"))?.split(' ').next()?;
            let file = File::options().read(true).write(true).open(path).ok()?;
            let metadata = file.metadata().ok()?;
            Some(Self {
                file: file.into(),
                bytes: metadata.len() as usize,
                device: device.parse().ok()?,
                id: metadata.ino(),
            })
        };
        open().ok_or(Code::INVALID_VALUE)
    }

    pub fn descriptor(&self) -> u64 {
        self.file.as_raw_fd() as u64
    }

    /// A descriptor that the caller owns.
    pub fn export(&self) -> Result<i32> {
        Ok(self.file.try_clone().map_err(|_| OPERATING_SYSTEM)?.into_raw_fd())
    }

    /// Gives the pages back to the system.
    pub fn discard(&self, offset: usize, bytes: usize) {
        let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        let _ = fallocate(&self.file, flags, offset as u64, bytes as u64);
    }
}

/// Host addresses that nothing else will be given.
struct Reservation {
    start: usize,
    bytes: usize,
}

impl Reservation {
    fn new(wanted: Address, bytes: usize) -> Result<Self> {
        // SAFETY: without `FIXED` the address is only a hint, so no existing mapping is disturbed.
        let start = unsafe { mmap_anonymous(wanted as *mut _, bytes, ProtFlags::empty(), SPARSE) };
        Ok(Self { start: start.map_err(|_| Code::OUT_OF_MEMORY)? as usize, bytes })
    }

    /// Makes a part show the start of `backing`, or else zeroes.
    fn show(&self, offset: usize, bytes: usize, backing: Option<&Backing>, access: ProtFlags) -> Result {
        require(offset + bytes <= self.bytes)?;
        let at = (self.start + offset) as *mut _;
        // SAFETY: the range is within this reservation, and the caller keeps it open for any `Span` into it.
        let mapped = unsafe {
            match backing {
                Some(backing) => mmap(at, bytes, access, MapFlags::SHARED | MapFlags::FIXED, &backing.file, 0),
                None => mmap_anonymous(at, bytes, access, SPARSE | MapFlags::FIXED),
            }
            // A host core dump would otherwise fill in every page.
            .and_then(|_| madvise(at, bytes, Advice::LinuxDontDump))
        };
        mapped.map_err(|_| Code::OUT_OF_MEMORY)
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        // SAFETY: the range is ours, and every `Span` into it holds it alive.
        let _ = unsafe { munmap(self.start as *mut _, self.bytes) };
    }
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
        let mut addresses = Reservation::new(wanted, bytes)?;
        if !addresses.start.is_multiple_of(alignment) {
            addresses = Reservation::new(0, bytes.checked_add(alignment).ok_or(Code::OUT_OF_MEMORY)?)?;
        }
        let base = addresses.start.next_multiple_of(alignment) as Address;
        Ok(Self { base, bytes, addresses, window: Reservation::new(0, bytes)?, file: None, opened: None })
    }

    /// Addresses for the whole of `backing`.
    pub fn over(backing: &Backing) -> Result<Self> {
        // At exit, valgrind searches all readable memory for pointers. That would take minutes, and fill in every page.
        let (file, opened) =
            (Some(backing.file.clone()), culprit_sanitizer::valgrind::is_running().then(Mutex::default));
        let access = if opened.is_some() { ProtFlags::empty() } else { READ_WRITE };
        let space = Self { file, opened, ..Self::reserve(0, backing.bytes, GRANULARITY)? };
        space.window.show(0, backing.bytes, Some(backing), access).map(|()| space)
    }

    pub fn show(&self, address: Address, bytes: usize, backing: Option<&Backing>) -> Result {
        self.window.show((address - self.base) as usize, bytes, backing, READ_WRITE)
    }

    /// Gives the host a mapping of its own at the addresses, closed at first. Protecting that does not stop the device.
    pub fn show_to_host(&self, backing: &Backing) -> Result {
        self.addresses.show(self.base as usize - self.addresses.start, self.bytes, Some(backing), ProtFlags::empty())
    }

    /// Opens or closes a part of what [`Self::show_to_host`] has mapped.
    pub fn admit_host(&self, address: Address, bytes: usize, admitted: bool) -> Result {
        require((address - self.base) as usize + bytes <= self.bytes)?;
        let flags = if admitted { MprotectFlags::READ | MprotectFlags::WRITE } else { MprotectFlags::empty() };
        // SAFETY: the range is within our reservation, and spans point into the window instead.
        unsafe { mprotect(address as *mut _, bytes, flags) }.map_err(|_| Code::OUT_OF_MEMORY)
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
        let mut opened = opened.lock().unwrap_or_else(PoisonError::into_inner);
        for page in (part.start / GRANULARITY..part.end.div_ceil(GRANULARITY)).filter(|page| opened.insert(*page)) {
            let (offset, flags) = (page * GRANULARITY, MprotectFlags::READ | MprotectFlags::WRITE);
            // SAFETY: the page is within the window, and only gains access.
            let _ = unsafe {
                mprotect((self.window.start + offset) as *mut _, GRANULARITY.min(self.bytes - offset), flags)
            };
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
        let first = self.start.next_multiple_of(HOST_PAGE) - self.start;
        let mut resident = vec![0u8; (self.bytes - first) / HOST_PAGE];
        // SAFETY: the pages are within the span, and there is a byte for each. The answer is only a hint.
        unsafe { libc::mincore(self.at(first, 0).cast(), resident.len() * HOST_PAGE, resident.as_mut_ptr()) };
        // A page that is not resident may be in swap, which the file knows.
        let is_hole = |range: &Range<usize>| {
            let in_file = |offset| (self.start - window.start + offset) as u64;
            let next_data = seek(file, SeekFrom::Data(in_file(range.start)));
            next_data.map_or_else(|error| error == Errno::NXIO, |data| data >= in_file(range.end))
        };
        let (mut pieces, mut end) = (vec![(0..first, false)], first);
        for run in resident.chunk_by(|one, other| one & 1 == other & 1) {
            let range = end..end + run.len() * HOST_PAGE;
            end = range.end;
            pieces.push((range.clone(), run[0] & 1 == 0 && is_hole(&range)));
        }
        pieces.push((end..self.bytes, false));
        pieces
    }

    pub(crate) fn clear(&self) {
        for (range, _) in self.pieces().into_iter().filter(|(_, untouched)| !untouched) {
            // SAFETY: `at` checks the range, and the span keeps it mapped.
            unsafe { self.at(range.start, range.len()).write_bytes(0, range.len()) }
        }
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
