//! A job's folder: one subfolder for each rank, all of one run. The ranks share nothing but the file system, and none
//! waits for another.

use super::ignore;
use culprit_journal::launcher::Place;
use culprit_os::files;
use culprit_os::partial::Partial;
use culprit_report::REPORT_FILE;
use culprit_report::job::RANK_FOLDER;
use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

/// A folder that holds one empty folder, named for the job. Renaming it into place is atomic on every file system.
pub const MARK: &str = ".job";

/// This process's place, if it is one rank of several.
pub fn place() -> Option<Place> {
    Place::of_this_process().filter(Place::has_peers)
}

/// A hash, since some launchers name a job by its secret key.
fn identity(place: &Place) -> String {
    let mut hasher = DefaultHasher::new();
    place.job.hash(&mut hasher);
    format!("{:016x}", hasher.finish())
}

/// The rank's new subfolder of `folder`, unless that holds another run.
pub fn join(folder: &Path, place: &Place) -> io::Result<Option<PathBuf>> {
    if folder.join(REPORT_FILE).symlink_metadata().is_ok() {
        return Ok(None);
    }
    if let Some(parent) = folder.parent() {
        fs::create_dir_all(parent)?;
    }
    let (mark, identity) = (folder.join(MARK), identity(place));
    if !mark.exists() {
        let offer =
            folder.join(format!("{MARK}.{}.{}.{}", culprit_os::machine::host_name(), std::process::id(), place.rank));
        files::make_private(&offer.join(&identity))?;
        if let Err(error) = fs::rename(&offer, &mark) {
            let _ = fs::remove_dir_all(&offer);
            if !matches!(error.kind(), ErrorKind::DirectoryNotEmpty | ErrorKind::AlreadyExists) {
                return Err(error);
            }
        }
    }
    if !mark.join(identity).exists() {
        return Ok(None);
    }
    if holds_only_ranks(folder) {
        // Each rank's subfolder ignores itself too, so this may fail.
        let partial = Partial::shared(&folder.join(ignore::FILE));
        let _ = partial.and_then(|partial| partial.with_contents(ignore::EVERYTHING.as_bytes())?.finish_first());
    }
    // Where a launcher gives its jobs no name, a rank that is here already shows that this is an earlier run.
    let own = folder.join(format!("{RANK_FOLDER}{}", place.rank));
    match files::make_new_private(&own) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(None),
        made => made.map(|()| Some(own)),
    }
}

fn holds_only_ranks(folder: &Path) -> bool {
    folder.read_dir().into_iter().flatten().flatten().all(|entry| {
        let name = entry.file_name().to_string_lossy().into_owned();
        let is_rank = name.strip_prefix(RANK_FOLDER).is_some_and(|number| number.parse::<u32>().is_ok());
        is_rank || name.starts_with(MARK) || name.starts_with(ignore::FILE)
    })
}

/// If `own` is a rank's subfolder, and the program has written beside it, git must see that.
pub fn unignore_others_files(own: &Path) {
    let Some(folder) = own.parent().filter(|folder| folder.join(MARK).exists()) else { return };
    let file = folder.join(ignore::FILE);
    if !holds_only_ranks(folder) && fs::read_to_string(&file).is_ok_and(|rules| rules == ignore::EVERYTHING) {
        let _ = fs::remove_file(file);
    }
}

/// The folder in the working directory that another rank of this job has made.
pub fn find(place: &Place) -> Option<PathBuf> {
    let identity = place.is_unique.then(|| identity(place))?;
    let names = fs::read_dir(".").ok()?.flatten().map(|entry| PathBuf::from(entry.file_name()));
    let is_this_jobs = |name: &Path| name.join(MARK).join(&identity).exists();
    names.filter(|name| name.to_string_lossy().starts_with("culprit-") && is_this_jobs(name)).min()
}
