//! This process's addresses: reserving and protecting them, and reading ones that may not be mapped.

use rustix::mm::{self, Advice, MapFlags, MprotectFlags, ProtFlags};
use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;

const SPARSE: MapFlags = MapFlags::PRIVATE.union(MapFlags::NORESERVE);

pub fn page_bytes() -> u64 {
    // SAFETY: no preconditions.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as u64 }
}

/// Opens whole pages for reading and writing, or closes them.
///
/// # Safety
/// Nothing relies on pages that are closed.
pub unsafe fn protect(address: u64, bytes: usize, is_open: bool) -> io::Result<()> {
    let access = if is_open { MprotectFlags::READ | MprotectFlags::WRITE } else { MprotectFlags::empty() };
    // SAFETY: the caller's promise.
    Ok(unsafe { mm::mprotect(address as _, bytes, access) }?)
}

/// Closes whole pages to writing only.
///
/// # Safety
/// Nothing relies on writing them.
pub unsafe fn allow_only_reads(address: u64, bytes: usize) -> io::Result<()> {
    // SAFETY: the caller's promise.
    Ok(unsafe { mm::mprotect(address as _, bytes, MprotectFlags::READ) }?)
}

/// This process's memory as a device sees it: whatever the protection of its pages.
pub struct OwnMemory(File);

impl OwnMemory {
    pub fn open() -> Option<Self> {
        File::options().read(true).write(true).open("/proc/self/mem").ok().map(Self)
    }

    /// Says whether it could.
    pub fn read(&self, address: u64, into: &mut [u8]) -> bool {
        self.0.read_exact_at(into, address).is_ok()
    }

    /// Says whether it could.
    ///
    /// # Safety
    /// Nothing relies on what is there.
    pub unsafe fn write(&self, address: u64, from: &[u8]) -> bool {
        self.0.write_all_at(from, address).is_ok()
    }
}

/// Addresses that nothing else will be given. They are closed at first.
pub struct Reservation {
    pub start: usize,
    pub bytes: usize,
}

impl Reservation {
    /// Takes the address `wanted` if that is free.
    pub fn new(wanted: u64, bytes: usize) -> io::Result<Self> {
        // SAFETY: without `FIXED` the address is only a hint, so no existing mapping is disturbed.
        let start = unsafe { mm::mmap_anonymous(wanted as _, bytes, ProtFlags::empty(), SPARSE) }? as usize;
        Ok(Self { start, bytes })
    }

    /// Makes a part show the start of `file`, or else zeroes.
    ///
    /// # Safety
    /// Nothing relies on what the part showed.
    pub unsafe fn show(&self, offset: usize, bytes: usize, file: Option<&File>, is_open: bool) -> io::Result<()> {
        (offset + bytes <= self.bytes).then_some(()).ok_or(io::ErrorKind::InvalidInput)?;
        let access = if is_open { ProtFlags::READ | ProtFlags::WRITE } else { ProtFlags::empty() };
        let at = (self.start + offset) as *mut _;
        // SAFETY: the range is within this reservation.
        unsafe {
            match file {
                Some(file) => mm::mmap(at, bytes, access, MapFlags::SHARED | MapFlags::FIXED, file, 0)?,
                None => mm::mmap_anonymous(at, bytes, access, SPARSE | MapFlags::FIXED)?,
            };
            // A host core dump would otherwise fill in every page.
            Ok(mm::madvise(at, bytes, Advice::LinuxDontDump)?)
        }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        // SAFETY: the range is ours.
        let _ = unsafe { mm::munmap(self.start as _, self.bytes) };
    }
}

/// Cuts a range of whole pages into runs, each with whether it is in memory now. The answer is only a hint.
pub fn resident_runs(pages: Range<usize>) -> Vec<(Range<usize>, bool)> {
    let (page, mut end) = (page_bytes() as usize, pages.start);
    let mut resident = vec![0u8; pages.len() / page];
    // SAFETY: there is a byte for each page.
    unsafe { libc::mincore(pages.start as _, pages.len(), resident.as_mut_ptr()) };
    let runs = resident.chunk_by(|one, other| one & 1 == other & 1).map(|run| {
        end += run.len() * page;
        (end - run.len() * page..end, run[0] & 1 == 1)
    });
    runs.collect()
}

/// The pages of `bytes`, if that is the start of a block for which `malloc` has made a mapping, so that nothing else is there.
pub fn own_mapping(bytes: &Range<u64>) -> Option<Range<u64>> {
    const HEADER_BYTES: u64 = 16;
    const IS_MAPPED: u64 = 2;
    let (page, mut header) = (page_bytes(), [0; HEADER_BYTES as usize]);
    let start = bytes.start.checked_sub(HEADER_BYTES).filter(|start| start % page == 0 && read(*start, &mut header))?;
    let [before, size] = [0, 1].map(|index| u64::from_ne_bytes(header.as_chunks().0[index]));
    let is_whole = before == 0 && size % page == IS_MAPPED && bytes.end - start <= size - IS_MAPPED;
    is_whole.then(|| start..bytes.end.next_multiple_of(page))
}

/// Whether a device's driver has mapped this address. What it makes of the pages' protection is its own affair.
pub fn is_devices(address: u64) -> bool {
    let all = super::process::mappings(std::process::id()).unwrap_or_default();
    all.iter().find(|it| it.range.contains(&address)).is_none_or(|it| it.path.starts_with("/dev/"))
}

/// Says whether it could fill `bytes`. Here and below the kernel does the reading, so a bad address is no crash.
pub fn read(address: u64, bytes: &mut [u8]) -> bool {
    let ours = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: bytes.len() };
    let theirs = libc::iovec { iov_base: address as _, ..ours };
    // SAFETY: `bytes` has that much room, and the call checks the other range itself.
    unsafe { libc::process_vm_readv(libc::getpid(), &ours, 1, &theirs, 1, 0) == ours.iov_len as isize }
}

/// Slower than [`read`], but no sandbox forbids it.
pub fn read_word(address: usize) -> Option<usize> {
    let ((mut reader, writer), mut word) = (io::pipe().ok()?, [0; size_of::<usize>()]);
    // SAFETY: `write` checks the range itself.
    let written = unsafe { libc::write(writer.as_raw_fd(), address as _, word.len()) };
    (written == word.len() as isize && reader.read_exact(&mut word).is_ok()).then(|| usize::from_ne_bytes(word))
}

/// Copies as much as can be read to `offset` in a file. Says whether that was all.
pub fn copy_to_file(address: u64, bytes: u64, file: &File, offset: u64) -> bool {
    let mut done = 0;
    while done < bytes {
        let (from, to) = (address.wrapping_add(done), offset + done);
        // SAFETY: `pwrite` checks the range itself.
        match unsafe { libc::pwrite(file.as_raw_fd(), from as _, (bytes - done) as _, to as _) } {
            ..=0 => return false,
            written => done += written as u64,
        }
    }
    true
}
