//! Rewritten kernels and their machine code, on disk.
//!
//! A file appears whole or not at all, and starts with a hash of the rest, so any number of runs can share the folder.

use culprit_os::partial::Partial;
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::fs::{self, TryLockError};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use std::time::{Duration, Instant, SystemTime};
use twox_hash::XxHash3_128;

const MOST_BYTES: u64 = 512 << 20;
/// The folder is measured each time that about this much has been written, by all processes together.
const BYTES_PER_SWEEP: u128 = 16 << 20;
/// The other process may have been stopped.
const PATIENCE: Duration = Duration::from_secs(30);

static FOLDER: LazyLock<Option<PathBuf>> = LazyLock::new(|| culprit_launcher::private_folder("kernels").ok());
/// Another build of culprit may rewrite otherwise.
static BUILD: LazyLock<Option<(u64, SystemTime)>> = LazyLock::new(|| {
    let own = culprit_os::process::own_executable().metadata().ok()?;
    Some((own.len(), own.modified().ok()?))
});

pub fn hash(value: &impl Serialize) -> u128 {
    XxHash3_128::oneshot(&postcard::to_stdvec(value).unwrap_or_default())
}

fn path_of(key: u128) -> Option<PathBuf> {
    Some(FOLDER.as_ref()?.join(format!("{:032x}", hash(&(key, (*BUILD)?)))))
}

pub fn get<T: DeserializeOwned>(key: u128) -> Option<T> {
    read(&path_of(key)?)
}

/// Any trouble with the disk only costs the time to make the value again.
pub fn put(key: u128, value: &impl Serialize) {
    FOLDER.iter().zip(path_of(key)).for_each(|(folder, path)| write(folder, &path, value));
}

pub fn remembering<T: Serialize + DeserializeOwned>(key: u128, make: impl FnOnce() -> T) -> T {
    get(key).unwrap_or_else(|| {
        let value = make();
        put(key, &value);
        value
    })
}

/// The same for a value that takes long, so that a process waits for another that is making it.
pub fn made_once<T: Serialize + DeserializeOwned>(key: u128, make: impl FnOnce() -> Option<T>) -> Option<T> {
    let (path, start) = (path_of(key).map(|path| path.with_extension("lock")), Instant::now());
    let lock = path.as_ref().and_then(|path| fs::File::create(path).ok());
    while lock.as_ref().is_some_and(|lock| matches!(lock.try_lock(), Err(TryLockError::WouldBlock)))
        && start.elapsed() < PATIENCE
    {
        std::thread::sleep(Duration::from_millis(1));
    }
    let value = get(key).or_else(|| make().inspect(|value| put(key, value)));
    let _ = path.map(fs::remove_file);
    value
}

fn read<T: DeserializeOwned>(path: &Path) -> Option<T> {
    let bytes = fs::read(path).ok()?;
    let (_, rest) =
        bytes.split_first_chunk().filter(|(check, rest)| **check == XxHash3_128::oneshot(rest).to_le_bytes())?;
    let _ = fs::File::open(path).and_then(|file| file.set_modified(SystemTime::now()));
    postcard::from_bytes(rest).ok()
}

fn write(folder: &Path, path: &Path, value: &impl Serialize) {
    let Ok(bytes) = postcard::to_stdvec(value) else { return };
    let check = XxHash3_128::oneshot(&bytes);
    let whole = [&check.to_le_bytes()[..], &bytes].concat();
    let _ = Partial::shared(path).and_then(|partial| partial.with_contents(&whole)?.finish());
    if hash(&(check, path)) % BYTES_PER_SWEEP < whole.len().max(4096) as u128 {
        sweep(folder, MOST_BYTES);
    }
}

/// Removes the files that have gone unused for longest, until the rest fit.
fn sweep(folder: &Path, most_bytes: u64) {
    let describe =
        |entry: fs::DirEntry| entry.metadata().ok().map(|file| (file.modified().ok(), file.len(), entry.path()));
    let mut files: Vec<_> = fs::read_dir(folder).into_iter().flatten().flatten().filter_map(describe).collect();
    files.sort_by(|a, b| b.cmp(a));
    let mut total = 0;
    for (_, bytes, path) in files {
        total += bytes;
        if total > most_bytes {
            let _ = fs::remove_file(path);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_damaged_file_is_not_believed_and_old_ones_go_first() {
        let folder = tempfile::tempdir().unwrap();
        let [old, new] = ["old", "new"].map(|name| folder.path().join(name));
        write(folder.path(), &old, &"first".to_owned());
        write(folder.path(), &new, &"second".to_owned());
        assert_eq!(read::<String>(&old).as_deref(), Some("first"));

        fs::File::open(&old).unwrap().set_modified(SystemTime::now() - Duration::from_secs(60)).unwrap();
        sweep(folder.path(), 30);
        assert!(!old.exists() && new.exists());

        let mut bytes = fs::read(&new).unwrap();
        *bytes.last_mut().unwrap() ^= 1;
        fs::write(&new, bytes).unwrap();
        assert_eq!(read::<String>(&new), None);
    }
}
