//! Which files in a case folder are culprit's. The folder may be the user's, and the program may write there too.

use super::ignore;
use culprit_os::files::make_private;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{fs, io};
use twox_hash::XxHash3_128;

#[derive(Clone, Copy, PartialEq)]
enum Contents {
    Written {
        bytes: u64,
        hash: u128,
    },
    /// An array that has a name, and that a worker has yet to finish.
    Awaited,
    /// An array is too large to read again.
    Saved {
        bytes: u64,
        modified: SystemTime,
    },
}

impl Contents {
    fn saved_at(path: &Path) -> Option<Self> {
        let file = path.symlink_metadata().ok()?;
        Some(Self::Saved { bytes: file.len(), modified: file.modified().ok()? })
    }

    fn are_at(self, path: &Path) -> bool {
        match self {
            Self::Written { bytes, hash } => {
                path.symlink_metadata().is_ok_and(|file| file.is_file() && file.len() == bytes)
                    && fs::read(path).is_ok_and(|contents| XxHash3_128::oneshot(&contents) == hash)
            }
            Self::Awaited => false,
            saved => Self::saved_at(path) == Some(saved),
        }
    }
}

#[derive(Default)]
pub struct OwnFiles {
    /// By their paths inside the folder.
    files: BTreeMap<String, Contents>,
    /// The folder that each awaited array will appear in. The case may have left it by then.
    due: BTreeMap<String, PathBuf>,
    /// The subfolders that the case has left behind.
    left: Vec<PathBuf>,
}

pub fn exists(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}

impl OwnFiles {
    pub fn note_written(&mut self, name: &str, bytes: &[u8]) {
        self.files
            .insert(name.into(), Contents::Written { bytes: bytes.len() as u64, hash: XxHash3_128::oneshot(bytes) });
    }

    pub fn await_array(&mut self, folder: &Path, name: &str) {
        self.files.insert(name.into(), Contents::Awaited);
        self.due.insert(name.into(), folder.into());
    }

    /// Whether the file is there, as culprit left it.
    pub fn holds(&self, folder: &Path, name: &str) -> bool {
        self.files.get(name).is_some_and(|contents| contents.are_at(&folder.join(name)))
    }

    pub fn is_anothers(&self, folder: &Path, name: &str) -> bool {
        exists(&folder.join(name)) && !self.holds(folder, name)
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.files.keys().map(String::as_str)
    }

    /// Whether `folder` has nothing else in it.
    pub fn are_alone(&self, folder: &Path, inside: &str) -> bool {
        folder.join(inside).read_dir().into_iter().flatten().flatten().all(|entry| {
            let name = format!("{inside}{}", entry.file_name().display());
            match entry.file_type().is_ok_and(|it| it.is_dir()) {
                true => self.are_alone(folder, &format!("{name}/")),
                false => self.files.contains_key(&name) || name.ends_with(".partial"),
            }
        })
    }

    /// Takes in the arrays that have been finished.
    pub fn note_finished_arrays(&mut self, folder: &Path) {
        for (name, from) in self.due.extract_if(.., |name, from| exists(&from.join(name))) {
            if from == folder || move_file(&from, folder, &name).is_ok() {
                self.files.extend(Contents::saved_at(&folder.join(&name)).map(|contents| (name, contents)));
            }
        }
    }

    pub fn move_all(&mut self, from: &Path, to: &Path) {
        self.note_finished_arrays(from);
        if self.holds(from, ignore::FILE) {
            let _ = fs::remove_file(from.join(ignore::FILE));
        }
        self.files.retain(|name, contents| {
            self.left.extend(Path::new(name).ancestors().skip(1).filter(|it| *it != "").map(|it| from.join(it)));
            *contents == Contents::Awaited || (contents.are_at(&from.join(name)) && move_file(from, to, name).is_ok())
        });
    }

    /// Call this at the end, when no worker needs them. A subfolder with anything in it stays.
    pub fn remove_left_folders(&mut self) {
        self.left.drain(..).for_each(|folder| _ = fs::remove_dir(folder));
    }
}

fn move_file(from: &Path, to: &Path, name: &str) -> io::Result<()> {
    let target = to.join(name);
    if exists(&target) {
        return Err(io::ErrorKind::AlreadyExists.into());
    }
    target.parent().into_iter().try_for_each(make_private)?;
    fs::rename(from.join(name), target)
}
