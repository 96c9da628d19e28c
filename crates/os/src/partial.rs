//! A file that gets its name only when it is whole. Where the file system allows, it has no name at all until then, so
//! that a process that is killed leaves nothing.

use crate::files::{link, private, unnamed};
use std::fs::{self, File};
use std::io::{self, ErrorKind, Seek, Write};
use std::path::{Path, PathBuf};

/// Removed when dropped unfinished.
pub struct Partial {
    pub file: File,
    path: PathBuf,
    /// Its name meanwhile, if it has one.
    draft: Option<PathBuf>,
}

impl Partial {
    /// For a file that has one writer. A second may be refused, with `AlreadyExists`.
    pub fn create(path: &Path) -> io::Result<Self> {
        Self::with_draft(path, Self::only_draft(path))
    }

    /// For a file that any number of processes may write at once.
    pub fn shared(path: &Path) -> io::Result<Self> {
        Self::with_draft(path, Self::own_draft(path))
    }

    fn with_draft(path: &Path, draft: PathBuf) -> io::Result<Self> {
        match path.parent().and_then(|folder| unnamed(folder).ok()) {
            Some(file) => Ok(Self { file, path: path.to_owned(), draft: None }),
            None => Self::named(path, draft),
        }
    }

    fn named(path: &Path, draft: PathBuf) -> io::Result<Self> {
        Ok(Self { file: private().create_new(true).open(&draft)?, path: path.to_owned(), draft: Some(draft) })
    }

    pub fn with_contents(mut self, bytes: &[u8]) -> io::Result<Self> {
        self.file.write_all(bytes).map(|()| self)
    }

    /// Takes the place of any file of that name.
    pub fn finish(mut self) -> io::Result<()> {
        if self.draft.is_none() {
            if link(&self.file, &self.path).is_ok() {
                return Ok(());
            }
            self.name_temporarily()?;
        }
        self.draft.iter().try_for_each(|draft| fs::rename(draft, &self.path))?;
        self.draft = None;
        Ok(())
    }

    /// Gives way to any file of that name. Says whether there was none.
    pub fn finish_first(self) -> io::Result<bool> {
        if self.draft.is_none() && link(&self.file, &self.path).is_ok() {
            Ok(true)
        } else if self.path.symlink_metadata().is_ok() {
            Ok(false)
        } else {
            self.finish().map(|()| true)
        }
    }

    fn name_temporarily(&mut self) -> io::Result<()> {
        let draft = Self::own_draft(&self.path);
        match link(&self.file, &draft) {
            Ok(()) => self.draft = Some(draft),
            Err(error) if matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded) => {
                return Err(error);
            }
            // A security policy may forbid links.
            Err(_) => {
                let mut copy = Self::named(&self.path, draft)?;
                self.file.rewind().and_then(|()| io::copy(&mut self.file, &mut copy.file))?;
                *self = copy;
            }
        }
        Ok(())
    }

    /// Removes what a writer that was killed left of `path`.
    pub fn discard(path: &Path) {
        let _ = fs::remove_file(Self::only_draft(path));
    }

    fn only_draft(path: &Path) -> PathBuf {
        path.with_added_extension("partial")
    }

    fn own_draft(path: &Path) -> PathBuf {
        path.with_added_extension(format!("{}.partial", crate::unique_word()))
    }
}

impl Drop for Partial {
    fn drop(&mut self) {
        self.draft.iter().for_each(|draft| _ = fs::remove_file(draft));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_files_are_left_with_or_without_a_draft() {
        let with_draft = |path: &Path| Partial::named(path, Partial::own_draft(path));
        for create in [Partial::shared, with_draft] {
            let folder = tempfile::tempdir().unwrap();
            let path = folder.path().join("file");
            let holding = |text: &str| {
                let mut partial = create(&path).unwrap();
                partial.file.write_all(text.as_bytes()).map(|()| partial).unwrap()
            };
            let [first, second, third, dropped] = ["first", "second", "third", "dropped"].map(holding);
            assert!(!path.exists() && first.finish_first().unwrap() && !second.finish_first().unwrap());
            assert_eq!(fs::read_to_string(&path).unwrap(), "first");
            third.finish().unwrap();
            drop(dropped);
            assert_eq!(fs::read_to_string(&path).unwrap(), "third");
            assert_eq!(folder.path().read_dir().unwrap().count(), 1);
        }
    }
}
