//! Rewritten kernels on disk. The driver keeps its own cache of what it compiles from them.
//!
//! A file appears whole or not at all, and starts with a hash of the rest, so any number of runs can share the folder.

use culprit_os::partial::Partial;
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::SystemTime;
use twox_hash::XxHash3_128;

const MOST_BYTES: u64 = 512 << 20;
/// The folder is measured at a run's first write, and after each this many.
const WRITES_PER_SWEEP: u64 = 256;

static FOLDER: LazyLock<Option<PathBuf>> = LazyLock::new(|| culprit_launcher::private_folder("kernels").ok());
/// Another build of culprit may rewrite otherwise.
static BUILD: LazyLock<Option<(u64, SystemTime)>> = LazyLock::new(|| {
    let own = culprit_os::process::own_executable().metadata().ok()?;
    Some((own.len(), own.modified().ok()?))
});

pub fn hash(value: &impl Serialize) -> u128 {
    XxHash3_128::oneshot(&postcard::to_stdvec(value).unwrap_or_default())
}

/// Any trouble with the disk only costs the time to make the value again.
pub fn remembering<T: Serialize + DeserializeOwned>(key: u128, make: impl FnOnce() -> T) -> T {
    let (Some(folder), Some(build)) = (&*FOLDER, *BUILD) else { return make() };
    let path = folder.join(format!("{:032x}", hash(&(key, build))));
    read(&path).unwrap_or_else(|| {
        let value = make();
        write(folder, &path, &value);
        value
    })
}

fn read<T: DeserializeOwned>(path: &Path) -> Option<T> {
    let bytes = fs::read(path).ok()?;
    let (_, rest) =
        bytes.split_first_chunk().filter(|(check, rest)| **check == XxHash3_128::oneshot(rest).to_le_bytes())?;
    let _ = fs::File::open(path).and_then(|file| file.set_modified(SystemTime::now()));
    postcard::from_bytes(rest).ok()
}

fn write(folder: &Path, path: &Path, value: &impl Serialize) {
    static WRITES: AtomicU64 = AtomicU64::new(0);
    let (Ok(bytes), number) = (postcard::to_stdvec(value), WRITES.fetch_add(1, Ordering::Relaxed)) else { return };
    let whole = [&XxHash3_128::oneshot(&bytes).to_le_bytes()[..], &bytes].concat();
    let _ = Partial::shared(path).and_then(|partial| partial.with_contents(&whole)?.finish());
    if number.is_multiple_of(WRITES_PER_SWEEP) {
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
    use std::time::Duration;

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
