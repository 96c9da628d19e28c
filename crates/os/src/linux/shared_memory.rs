//! Files in memory, which leave nothing behind and which other processes can open or map.

use memmap2::{Advice, MmapRaw};
use rustix::fs::{FallocateFlags, MemfdFlags, SealFlags, SeekFrom};
use rustix::process::{Resource, getrlimit};
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;

/// An empty one. `name` shows among a process's mappings.
pub fn new(name: &str) -> io::Result<File> {
    Ok(rustix::fs::memfd_create(name, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?.into())
}

/// Zeroes that cost nothing until they are touched. Nobody can change their length.
pub fn sized(name: &str, bytes: u64) -> io::Result<File> {
    if bytes > largest_file() {
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, "the file size limit (ulimit -f) is too small"));
    }
    let file = new(name)?;
    file.set_len(bytes)?;
    rustix::fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW)?;
    Ok(file)
}

/// Growing a file past this raises SIGXFSZ, which would kill the program.
pub fn largest_file() -> u64 {
    getrlimit(Resource::Fsize).current.unwrap_or(u64::MAX)
}

/// A path to a file that we hold open, for this process and its user's others.
pub fn path_of(file: &File) -> String {
    // `/proc` may be another namespace's, where we have another number.
    let own = std::fs::read_link("/proc/self").unwrap_or_else(|_| std::process::id().to_string().into());
    format!("/proc/{}/fd/{}", own.display(), file.as_raw_fd())
}

/// Opens the file in memory that a process holds under this number, if its name starts so. Also gives the rest of that.
pub fn open_theirs(process: u32, number: u64, prefix: &str) -> Option<(File, String)> {
    let path = format!("/proc/{process}/fd/{number}");
    let name = std::fs::read_link(&path).ok()?;
    let rest = name.to_str()?.strip_prefix("/memfd:")?.strip_prefix(prefix)?.split(' ').next()?;
    Some((File::options().read(true).write(true).open(path).ok()?, rest.into()))
}

/// Gives the pages back to the system.
pub fn discard(file: &File, offset: u64, bytes: u64) {
    let _ = rustix::fs::fallocate(file, FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, offset, bytes);
}

/// Whether this part has never been touched.
pub fn is_hole(file: &File, part: Range<u64>) -> bool {
    let next_data = rustix::fs::seek(file, SeekFrom::Data(part.start));
    next_data.map_or_else(|error| error == rustix::io::Errno::NXIO, |data| data >= part.end)
}

/// Maps a file where neither the program's children nor its core files get it.
pub fn map_privately(file: &File) -> io::Result<MmapRaw> {
    let map = MmapRaw::map_raw(file)?;
    let _ = (map.advise(Advice::DontDump), map.advise(Advice::DontFork));
    Ok(map)
}

/// Gives a mapped file its memory, in steps that each hold up the program's own page faults only briefly.
pub fn populate(file: &File, map: &MmapRaw) -> io::Result<()> {
    const STEP_BYTES: usize = 16 << 20;
    super::files::allocate(file, map.len() as u64)?;
    for offset in (0..map.len()).step_by(STEP_BYTES) {
        let _ = map.advise_range(Advice::PopulateWrite, offset, STEP_BYTES.min(map.len() - offset));
    }
    Ok(())
}
