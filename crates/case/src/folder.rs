//! The case folder: where it goes, and what its files are called.

use super::own::{OwnFiles, exists};
use super::{ignore, job};
use anyhow::{Context, Result, ensure};
use culprit_console as console;
use culprit_console::secrets;
use culprit_os::files::{self, make_private};
use culprit_os::partial::Partial;
use culprit_report::{ARRAYS_FOLDER, REPORT_FILE, Report, SNAPSHOTS_FOLDER};
use std::cell::RefCell;
use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

/// Enough for a report of some dozens of findings.
const RESERVE_BYTES: u64 = 256 << 10;

pub struct Folder {
    path: PathBuf,
    /// In lower case, so that a case can be copied to a file system that ignores case.
    names: HashSet<String>,
    has_arrays: bool,
    /// Holds some of the disk for the report, in case the program fills the rest.
    reserve: Option<File>,
    own: RefCell<OwnFiles>,
}

impl Folder {
    /// Makes `out`, or else a folder named after `program`, with `report` in it. If an earlier run is there already,
    /// the name gets a number. One rank of a job gets a subfolder there.
    pub fn create(out: Option<&Path>, program: &OsStr, report: &Report) -> Result<Self> {
        let place = job::place().filter(|_| report.rank.is_some());
        let default = || place.as_ref().and_then(job::find).unwrap_or_else(|| default_name(program));
        let wanted = out.map_or_else(default, |out| out.components().collect());
        let failure = || format!("cannot write the case folder {}", wanted.display());
        let json = secrets::masked_json(report);
        for number in 1.. {
            let path = numbered(&wanted, number);
            // They could swap the case's files, and a replay runs those.
            if files::is_taken_by_another_user(&path) {
                console::say(format!("{} belongs to another user, so the case does not go there", path.display()));
                continue;
            }
            let joined = place.as_ref().map_or(Ok(Some(path.clone())), |place| job::join(&path, place));
            if let Some(path) = joined.with_context(failure)?
                && claim(&path, &json).with_context(failure)?
            {
                if number > 1 && out.is_some() && place.as_ref().is_none_or(|place| place.rank == 0) {
                    let (wanted, path) = (wanted.display(), path.display());
                    console::say(format!("{wanted} holds an earlier run, so this one goes to {path}"));
                }
                let (names, own) = Default::default();
                let folder = Self { reserve: reserve(&path), path, names, has_arrays: false, own };
                // Counts only if it is there, as it is after `rm -r case/*`.
                folder.own.borrow_mut().note_written(ignore::FILE, ignore::EVERYTHING.as_bytes());
                folder.note_written(REPORT_FILE, json.as_bytes());
                return Ok(folder);
            }
        }
        unreachable!("some number is free")
    }

    /// Like [`Self::create`] with no `out`, in one of the system's temporary folders.
    pub fn create_temporary(program: &OsStr, report: &Report) -> Result<Self> {
        let mut name = default_name(program);
        name.as_mut_os_string().push(format!("-{}", &culprit_os::unique_word()[..6]));
        let inside = |folder: &Path| {
            let path = folder.join(&name);
            // Not one that is there already: in a shared folder, that could be somebody else's.
            files::make_new_private(&path).with_context(|| format!("cannot make {}", path.display()))?;
            Self::create(Some(&path), program, report).inspect_err(|_| _ = std::fs::remove_dir(&path))
        };
        let [usual, other, ..] = files::temporary_folders();
        inside(&usual).or_else(|error| inside(&other).or(Err(error)))
    }

    /// As by a program that begins by emptying the folder that it writes to.
    pub fn was_deleted(&self) -> bool {
        self.path.join(REPORT_FILE).try_exists().is_ok_and(|exists| !exists)
    }

    /// Whether any array has been given a place here.
    pub fn has_arrays(&self) -> bool {
        self.has_arrays
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// If the program has put a report of its own here, the case moves out.
    pub fn write_report(&mut self, report: &Report) -> Result<()> {
        let json = secrets::masked_json(report);
        let written = self.put(REPORT_FILE, json.as_bytes());
        // With no descriptor to spare, culprit cannot recognise its own file.
        let can_look = || std::fs::File::open(&self.path).is_ok();
        if written.is_err() && can_look() && self.own.get_mut().is_anothers(&self.path, REPORT_FILE) {
            return self.move_out(&json);
        }
        written.or_else(|_| {
            self.reserve = None;
            let written = self.put(REPORT_FILE, json.as_bytes());
            self.reserve = reserve(&self.path);
            written
        })?;
        self.note_written(REPORT_FILE, json.as_bytes());
        Ok(())
    }

    fn move_out(&mut self, json: &str) -> Result<()> {
        let (old, taken) = (&self.path, self.path.join(REPORT_FILE));
        // Files cannot be renamed to another disk, and a container keeps nothing beside its volume.
        let [disk, outer_disk] = [".", ".."].map(|step| files::disk_of(&old.join(step)));
        let beside = (disk == outer_disk).then(|| claim_next(|number| numbered(old, number), json).ok()).flatten();
        let failure = || format!("the program wrote {}, and there is no other place for the case", taken.display());
        let inside = || claim_next(|number| numbered_inside(old, number), json);
        let new = beside.map_or_else(inside, Ok).with_context(failure)?;
        self.own.get_mut().move_all(old, &new);
        console::say(format!("the program wrote {}, so the case moves to {}", taken.display(), new.display()));
        self.path = new;
        self.note_written(REPORT_FILE, json.as_bytes());
        Ok(())
    }

    /// Fails if somebody else has a file of that name.
    pub fn write(&self, name: &str, bytes: &[u8]) -> Result<()> {
        let masked = match (name.rsplit('.').next(), || str::from_utf8(bytes).ok()) {
            (Some("json"), text) => text().map(secrets::mask_json),
            (Some("txt"), text) => text().map(secrets::mask),
            _ => None,
        };
        let bytes = masked.as_ref().map_or(bytes, |text| text.as_bytes());
        self.put(name, bytes).map(|()| self.note_written(name, bytes))
    }

    fn put(&self, name: &str, bytes: &[u8]) -> Result<()> {
        let path = self.path.join(name);
        let put = || {
            let partial = Partial::create(&path)?.with_contents(bytes)?;
            // Looked at last, to leave the program the least time to come between.
            if self.own.borrow().holds(&self.path, name) {
                return Ok(partial.finish()?);
            }
            ensure!(partial.finish_first()?, "this run did not write the {name} that is there, so it is left alone");
            Ok(())
        };
        put().with_context(|| format!("cannot write {}", path.display()))
    }

    /// Also brings the `.gitignore` up to date, unless that is the user's.
    fn note_written(&self, name: &str, bytes: &[u8]) {
        let rules = {
            let mut own = self.own.borrow_mut();
            own.note_written(name, bytes);
            own.note_finished_arrays(&self.path);
            if own.are_alone(&self.path, "") { ignore::EVERYTHING.into() } else { ignore::only(own.names()) }
        };
        // The list only grows, so its length tells.
        let is_current = std::fs::metadata(self.path.join(ignore::FILE)).is_ok_and(|it| it.len() == rules.len() as u64);
        if !is_current && self.put(ignore::FILE, rules.as_bytes()).is_ok() {
            self.own.borrow_mut().note_written(ignore::FILE, rules.as_bytes());
        }
        job::unignore_others_files(&self.path);
    }

    /// A new file for the array `name`, relative to the folder.
    pub fn name_array(&mut self, name: &str) -> Result<String> {
        self.name_inside(ARRAYS_FOLDER, name)
    }

    /// A new snapshot's name, which is also its folder's.
    pub fn name_snapshot(&mut self, name: &str) -> String {
        self.free_stem(SNAPSHOTS_FOLDER, name, "")
    }

    pub fn name_in_snapshot(&mut self, snapshot: &str, name: &str) -> Result<String> {
        self.name_inside(&format!("{SNAPSHOTS_FOLDER}/{snapshot}"), name)
    }

    pub fn name_inside(&mut self, inside: &str, name: &str) -> Result<String> {
        self.make(inside)?;
        self.has_arrays = true;
        let file = format!("{inside}/{}.npy", self.free_stem(inside, name, ".npy"));
        self.own.get_mut().await_array(&self.path, &file);
        Ok(file)
    }

    pub fn make(&self, inside: &str) -> Result<()> {
        let folder = self.path.join(inside);
        let is_new = !exists(&folder);
        make_private(&folder).with_context(|| format!("cannot make {}", folder.display()))?;
        // The user's own `.gitignore` cannot be added to.
        if is_new && self.own.borrow().is_anothers(&self.path, ignore::FILE) {
            let _ = self.write(&format!("{inside}/{}", ignore::FILE), ignore::EVERYTHING.as_bytes());
        }
        Ok(())
    }

    fn free_stem(&mut self, inside: &str, name: &str, ending: &str) -> String {
        let stem = file_stem(name);
        let mut numbered = (1..).map(|number| if number == 1 { stem.clone() } else { format!("{stem}~{number}") });
        let is_free = |stem: &String| {
            self.names.insert(format!("{inside}/{stem}").to_lowercase())
                && !exists(&self.path.join(format!("{inside}/{stem}{ending}")))
        };
        numbered.find(is_free).unwrap_or(stem.clone())
    }

    /// The bytes that may be written. Some of the disk is left for the report and for the program's own files.
    pub fn room(&self) -> u64 {
        let free = files::free_bytes(&self.path).unwrap_or(u64::MAX);
        free - (free / 10).clamp(free.min(256 << 10), 1 << 30)
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        self.own.get_mut().note_finished_arrays(&self.path);
        self.own.get_mut().remove_left_folders();
    }
}

fn numbered(wanted: &Path, number: u32) -> PathBuf {
    match number {
        1 => wanted.into(),
        _ if wanted.file_name().is_none() => numbered_inside(wanted, number),
        _ => [wanted.as_os_str(), format!("-{number}").as_ref()].join(OsStr::new("")).into(),
    }
}

fn numbered_inside(folder: &Path, number: u32) -> PathBuf {
    folder.join(format!("culprit-{number}"))
}

/// Claims the first of the names from number 2 on that is free.
fn claim_next(name: impl Fn(u32) -> PathBuf, json: &str) -> io::Result<PathBuf> {
    let paths = (2..).map(name).filter(|path| !files::is_taken_by_another_user(path));
    let mut claims = paths.map(|path| Ok(claim(&path, json)?.then_some(path)));
    claims.find_map(Result::transpose).expect("some number is free")
}

/// As much of [`RESERVE_BYTES`] as the disk has.
fn reserve(folder: &Path) -> Option<File> {
    let file = files::unnamed(folder).ok()?;
    let mut sizes = std::iter::successors(Some(RESERVE_BYTES), |bytes| (*bytes > 4096).then_some(bytes / 4 * 3));
    sizes.find(|bytes| files::allocate(&file, *bytes).is_ok())?;
    Some(file)
}

/// Whether `path` is now ours. Whoever puts the first report there has it.
fn claim(path: &Path, json: &str) -> io::Result<bool> {
    let is_taken = || [REPORT_FILE, ARRAYS_FOLDER, job::MARK].iter().any(|name| exists(&path.join(name)));
    if is_taken() {
        return Ok(false);
    }
    if let Some(parent) = path.parent() {
        std::fs::create_dir_all(parent)?;
    }
    make_private(path)?;
    match Partial::create(&path.join(REPORT_FILE)) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(false),
        Ok(_) if is_taken() => Ok(false),
        partial => partial?.with_contents(json.as_bytes())?.finish_first(),
    }
}

/// A name from the program, made safe as part of a file name.
pub(super) fn file_stem(name: &str) -> String {
    let safe = |c: char| if c.is_ascii_alphanumeric() || "_.-".contains(c) { c } else { '_' };
    let stem: String = name.chars().take(100).map(safe).collect();
    // Windows keeps these names for devices, whatever follows the dot.
    let base = stem.split('.').next().unwrap_or_default().to_lowercase();
    let is_device = matches!(base.as_bytes(), b"con" | b"prn" | b"aux" | b"nul")
        || matches!(base.as_bytes(), [b'c', b'o', b'm', digit] | [b'l', b'p', b't', digit] if digit.is_ascii_digit());
    let is_plain = stem.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_') && !is_device;
    if is_plain { stem } else { format!("_{stem}") }
}

/// By mistake, what is given as the program may be an assignment such as `TOKEN=...`.
pub(super) fn masked_program(program: &Path) -> PathBuf {
    secrets::mask_command(&[program.to_string_lossy().into_owned()]).concat().into()
}

fn default_name(program: &OsStr) -> PathBuf {
    let stem = file_stem(&masked_program(program.as_ref()).file_stem().unwrap_or_default().to_string_lossy());
    format!("culprit-{stem}-{}", culprit_os::machine::local_time()).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn array_files_stay_inside_and_apart() {
        let root = tempfile::tempdir().unwrap();
        let mut folder = Folder::create(Some(root.path()), "p".as_ref(), &Report::default()).unwrap();
        let files =
            ["x", "X", "../../x", "", "ps.x", "Aux.x", "com1", "-\x1b"].map(|name| folder.name_array(name).unwrap());
        assert_eq!(
            files,
            ["x", "X~2", "_.._.._x", "_", "ps.x", "_Aux.x", "_com1", "_-_"].map(|stem| format!("arrays/{stem}.npy"))
        );
    }

    #[test]
    fn an_array_that_is_finished_after_a_move_follows_the_case() {
        let root = tempfile::tempdir().unwrap();
        let out = root.path().join("case");
        let mut folder = Folder::create(Some(&out), "p".as_ref(), &Report::default()).unwrap();
        let [early, late] = ["early", "late"].map(|name| folder.name_array(name).unwrap());
        std::fs::write(out.join(&early), "early").unwrap();
        std::fs::write(out.join(REPORT_FILE), "theirs").unwrap();
        folder.write_report(&Report::default()).unwrap();
        std::fs::write(out.join(&late), "late").unwrap();
        drop(folder);
        let moved = [early, late].map(|name| std::fs::read_to_string(root.path().join("case-2").join(name)).unwrap());
        assert_eq!((moved, out.read_dir().unwrap().count()), (["early", "late"].map(String::from), 1));
    }

    #[test]
    fn runs_that_start_together_get_a_folder_each() {
        let root = tempfile::tempdir().unwrap();
        let out = root.path().join("case");
        let create = || Folder::create(Some(&out), "p".as_ref(), &Report::default()).unwrap().path.clone();
        let paths: HashSet<PathBuf> = std::thread::scope(|scope| {
            let threads: Vec<_> = (0..8).map(|_| scope.spawn(create)).collect();
            threads.into_iter().map(|thread| thread.join().unwrap()).collect()
        });
        assert_eq!(paths.len(), 8);
    }
}
