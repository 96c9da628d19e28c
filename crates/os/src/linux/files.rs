//! Files and folders: who may touch them, how much room there is, and the quick ways to write.

use rustix::fs::{AtFlags, CWD, FallocateFlags, OFlags, StatVfsMountFlags};
use std::ffi::OsStr;
use std::fs::{self, DirBuilder, File, Metadata, OpenOptions};
use std::io::{self, Read, Seek};
use std::os::unix::ffi::OsStrExt;
pub use std::os::unix::fs::symlink;
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

const STICKY: u32 = 0o1000;
const WRITABLE_BY_OTHERS: u32 = 0o022;

/// The path that a C program means by these bytes.
pub fn path_from(bytes: &[u8]) -> &Path {
    OsStr::from_bytes(bytes).as_ref()
}

/// For a program, a library or a finished file of ours.
pub fn map(path: &Path) -> Option<memmap2::Mmap> {
    let file = File::open(Some(path).filter(|path| path.is_file())?).ok()?;
    // SAFETY: nobody rewrites such a file in place.
    unsafe { memmap2::Mmap::map(&file) }.ok()
}

/// From the start, wherever another process has left the file's position.
pub fn read_all(mut file: &File) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.rewind().and_then(|()| file.read_to_end(&mut bytes)).map(|_| bytes)
}

pub fn read_at(file: &File, bytes: &mut [u8], offset: u64) -> io::Result<()> {
    file.read_exact_at(bytes, offset)
}

pub fn write_at(file: &File, bytes: &[u8], offset: u64) -> io::Result<()> {
    file.write_all_at(bytes, offset)
}

/// For a file that only its owner can read.
pub(crate) fn private() -> OpenOptions {
    File::options().read(true).write(true).mode(0o600).clone()
}

/// A file with no name, on the disk that holds `folder`.
pub fn unnamed(folder: &Path) -> io::Result<File> {
    private().custom_flags(OFlags::TMPFILE.bits() as i32).open(Path::new(".").join(folder))
}

/// Gives such a file a name.
pub(crate) fn link(file: &File, name: &Path) -> io::Result<()> {
    Ok(rustix::fs::linkat(CWD, super::shared_memory::path_of(file), CWD, name, AtFlags::SYMLINK_FOLLOW)?)
}

/// Takes room for the file's first `bytes`.
pub fn allocate(file: &File, bytes: u64) -> io::Result<()> {
    Ok(rustix::fs::fallocate(file, FallocateFlags::empty(), 0, bytes)?)
}

/// Opens a file again for writes that go straight to the disk, if its file system has them.
pub fn open_direct(file: &File) -> Option<File> {
    let path = super::shared_memory::path_of(file);
    File::options().write(true).custom_flags(OFlags::DIRECT.bits() as i32).open(path).ok()
}

/// Makes a folder that only its owner can enter, with those above it, unless it is there.
pub fn make_private(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

/// The same for one folder, which must be new.
pub fn make_new_private(folder: &Path) -> io::Result<()> {
    DirBuilder::new().mode(0o700).create(folder)
}

pub fn free_bytes(folder: &Path) -> Option<u64> {
    rustix::fs::statvfs(folder).ok().map(|disk| disk.f_bavail.saturating_mul(disk.f_frsize))
}

pub fn disk_of(path: &Path) -> Option<u64> {
    path.metadata().ok().map(|it| it.dev())
}

/// A file's date may be set to the future, or come from a clock that is ahead. The time of its last change is not later
/// than that of its inode's.
pub fn changed_at(file: &Metadata) -> SystemTime {
    let inode = UNIX_EPOCH + Duration::new(file.ctime().max(0) as u64, file.ctime_nsec() as u32);
    file.modified().map_or(inode, |modified| modified.min(inode))
}

/// Whether the path names one of a process's streams, even if that leads to a file.
pub fn is_stream(path: &Path) -> bool {
    ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc"].iter().any(|it| path.starts_with(it))
}

/// The best first. The last is in memory.
pub fn temporary_folders() -> [PathBuf; 3] {
    [std::env::temp_dir(), "/var/tmp".into(), "/dev/shm".into()]
}

/// Where this user's `name` may keep a cache, the best first.
pub fn cache_folders(name: &str) -> impl Iterator<Item = PathBuf> {
    let variable = |name| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let own =
        variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME").filter(|home| home.is_dir())?.join(".cache")));
    let shared = format!("{name}-cache-{}", user());
    own.map(|cache| cache.join(name)).into_iter().chain(temporary_folders().map(|folder| folder.join(&shared)))
}

fn user() -> u32 {
    rustix::process::geteuid().as_raw()
}

/// Whether only this user can put files in the folder.
pub fn is_private(folder: &Path) -> io::Result<bool> {
    let (link, target) = (folder.symlink_metadata()?, folder.metadata()?);
    Ok(link.uid() == user() && target.uid() == user() && target.mode() & WRITABLE_BY_OTHERS == 0)
}

/// Whether no other user can put something else in `root`'s place, by renaming it or a folder above it.
pub fn is_irreplaceable(root: &Path) -> bool {
    // In a user namespace, the system's own folders belong to some other number than 0.
    let owners = [user(), 0, fs::metadata("/proc").map_or(0, |system| system.uid())];
    let is_safe = |above: &Path| {
        above.symlink_metadata().ok().is_none_or(|it| {
            owners.contains(&it.uid())
                && (it.is_symlink() || it.mode() & WRITABLE_BY_OTHERS == 0 || it.mode() & STICKY != 0)
        })
    };
    let mut resolved = root.ancestors().filter_map(|above| above.canonicalize().ok());
    root.ancestors().all(is_safe) && resolved.all(|path| path.ancestors().all(is_safe))
}

/// Whether somebody else has taken this name in a shared folder such as `/tmp`. If nobody has, it is made there. A
/// folder that is mounted there is the user's own doing, as with a container's volume.
pub fn is_taken_by_another_user(path: &Path) -> bool {
    const SHARED: u32 = STICKY | 0o002;
    let parent = path.parent().and_then(|parent| Path::new(".").join(parent).metadata().ok());
    let Some(parent) = parent.filter(|parent| parent.mode() & SHARED == SHARED) else { return false };
    // Made first, so that nobody can slip in after the look.
    let is_new = make_new_private(path).is_ok();
    let owners = [user(), parent.uid()];
    !is_new && path.symlink_metadata().is_ok_and(|own| !owners.contains(&own.uid()) && own.dev() == parent.dev())
}

/// Makes a private folder from which the loader can take libraries.
pub fn make_for_libraries(folder: &Path) -> io::Result<()> {
    if folder.as_os_str().as_bytes().iter().any(|byte| b":; $".contains(byte)) {
        return Err(io::Error::other("the loader cannot take this path"));
    }
    make_private(folder)?;
    let forbids_code = rustix::fs::statvfs(folder)?.f_flag.contains(StatVfsMountFlags::NOEXEC);
    if forbids_code { Err(io::Error::other("it is mounted noexec")) } else { Ok(()) }
}
