//! Folders of unpacked files, private to the user and named by their contents.

use anyhow::{Context, Result, bail, ensure};
use culprit_console as console;
use culprit_os::files::{self, is_irreplaceable, symlink};
use culprit_os::partial::Partial;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::sync::Once;
use std::{fs, io};

#[derive(Hash)]
pub enum Entry<'a> {
    File(&'a [u8]),
    Link(&'a Path),
}

/// A folder that holds these entries. Any number of culprits may ask for it at once.
pub fn folder_with(entries: &[(&str, Entry)]) -> Result<PathBuf> {
    let mut hasher = DefaultHasher::new();
    entries.hash(&mut hasher);
    let name = format!("{:016x}", hasher.finish());
    let mut reasons = Vec::new();
    for (root, is_safe) in roots() {
        let folder = root.join(&name);
        match prepare(&root, is_safe).and_then(|()| fill(&folder, entries)) {
            Ok(()) => return Ok(folder),
            // No other folder would do better.
            Err(error) if error.downcast_ref().is_some_and(culprit_os::descriptors::are_used_up) => {
                return Err(error);
            }
            Err(error) => reasons.push(format!("{}: {error:#}", root.display())),
        }
    }
    bail!("no folder can hold culprit's libraries ({}); set XDG_CACHE_HOME to one that can", reasons.join("; "))
}

/// A folder for files that are worth keeping between runs.
pub fn private_folder(name: &str) -> Result<PathBuf> {
    let usable = |(root, is_safe): (PathBuf, bool)| {
        let folder = root.join(name);
        prepare(&root, is_safe).and_then(|()| make_private(&folder)).ok().map(|()| folder)
    };
    roots().find_map(usable).context("there is no cache folder")
}

/// Each place, and whether no other user can replace it. Those that are not come last, since some containers have no
/// other.
fn roots() -> impl Iterator<Item = (PathBuf, bool)> {
    let mut roots: Vec<_> =
        files::cache_folders("culprit").map(|root| (root.clone(), is_irreplaceable(&root))).collect();
    roots.sort_by_key(|(_, is_safe)| !is_safe);
    roots.into_iter()
}

/// Code is loaded from here, so nobody else may be able to put any in.
fn prepare(root: &Path, was_safe: bool) -> Result<()> {
    static WARNING: Once = Once::new();
    files::make_for_libraries(root)?;
    make_private(root)?;
    if !is_irreplaceable(root) {
        ensure!(!was_safe, "another user has just made a folder above it");
        let advice = "set XDG_CACHE_HOME to a folder of your own";
        WARNING.call_once(|| console::say(format!("other users could replace {}: {advice}", root.display())));
    }
    Ok(())
}

fn make_private(folder: &Path) -> Result<()> {
    files::make_private(folder)?;
    ensure!(files::is_private(folder)?, "other users can write to it");
    Ok(())
}

fn fill(folder: &Path, entries: &[(&str, Entry)]) -> Result<()> {
    make_private(folder)?;
    for (name, entry) in entries {
        if let Some((inner, _)) = name.rsplit_once('/') {
            files::make_private(&folder.join(inner))?;
        }
        place(&folder.join(name), entry).with_context(|| format!("cannot write {name}"))?;
    }
    Ok(())
}

/// A file that is right is never replaced, since another run's program may have it loaded.
fn place(path: &Path, entry: &Entry) -> io::Result<()> {
    let is_right = || match entry {
        Entry::File(bytes) => fs::read(path).is_ok_and(|old| old == *bytes),
        Entry::Link(target) => fs::read_link(path).is_ok_and(|old| old == *target),
    };
    let is_there = path.symlink_metadata().is_ok();
    if is_there && is_right() {
        return Ok(());
    }
    match entry {
        Entry::File(bytes) => {
            let partial = Partial::shared(path)?.with_contents(bytes)?;
            if is_there { partial.finish() } else { partial.finish_first().map(drop) }
        }
        Entry::Link(target) => {
            if is_there {
                let _ = fs::remove_file(path);
            }
            symlink(target, path).or_else(|error| if is_right() { Ok(()) } else { Err(error) })
        }
    }
}
