//! The file that `--junit` names.

use super::folder::{file_stem, masked_program};
use culprit_console as console;
use culprit_console::secrets;
use culprit_report::Report;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Instant;

/// How culprit's own XML goes on after its declaration.
const OWN_START: &str = "?>\n<testsuites name=\"culprit\" ";

pub struct JunitFile {
    given: PathBuf,
    /// Differs once somebody else's file is found there.
    path: PathBuf,
    has_written: bool,
    started: Instant,
    has_failed: bool,
}

impl JunitFile {
    /// A folder, given with a final slash, gets a file for each run: `cargo test` and `mpirun` start culprit many times.
    pub fn new(given: &Path, program: &Path) -> Self {
        let mut path = given.to_owned();
        if given.is_dir() || given.to_string_lossy().ends_with('/') {
            let program = masked_program(program);
            let name = program.file_name().unwrap_or_default().to_string_lossy();
            path.push(format!("culprit-{}-{}.xml", file_stem(&name), culprit_os::unique_word()));
        }
        Self { given: path.clone(), path, has_written: false, started: Instant::now(), has_failed: false }
    }

    /// Called at the start too, so that a run that is killed leaves a failure and never an earlier run's success.
    pub fn write(&mut self, report: &Report, folder: Option<&str>) {
        let Ok(report) = Report::from_json(secrets::masked_json(report).as_bytes()) else { return };
        let folder = folder.map(secrets::mask);
        let xml = culprit_report::junit(&report, folder.as_deref(), self.started.elapsed().as_secs_f64());
        self.switch_if_taken();
        let made = self.path.parent().map_or(Ok(()), std::fs::create_dir_all);
        if let Err(error) = made.and_then(|()| std::fs::write(&self.path, xml))
            && !std::mem::replace(&mut self.has_failed, true)
        {
            console::say(format!("cannot write {}: {error}", self.path.display()));
        }
    }

    /// The program may be a test runner that writes its own results to the same file.
    fn switch_if_taken(&mut self) {
        // An empty file is from `mktemp` at first. Later, the program has opened it for writing.
        let may_be_empty = !std::mem::replace(&mut self.has_written, true);
        if is_anothers(&self.path, may_be_empty) {
            let (stem, extension) = (self.given.file_stem().unwrap_or_default(), self.given.extension());
            let numbered = |number: u32| {
                let name = format!("{}-{number}", stem.display());
                self.given.with_file_name(name).with_added_extension(extension.unwrap_or_default())
            };
            let free = (2..).map(numbered).find(|path| !is_anothers(path, false)).expect("some number is free");
            let taken = std::mem::replace(&mut self.path, free);
            console::say(format!("{} is not culprit's, so its results go to {}", taken.display(), self.path.display()));
        }
    }
}

/// A stream, such as stdout, is there to be written to.
fn is_anothers(path: &Path, may_be_empty: bool) -> bool {
    let Some(file) = path.metadata().ok().filter(|file| file.is_file() && !culprit_os::files::is_stream(path)) else {
        return false;
    };
    let mut start = Vec::new();
    let _ = std::fs::File::open(path).and_then(|file| file.take(128).read_to_end(&mut start));
    if file.len() == 0 { !may_be_empty } else { !String::from_utf8_lossy(&start).contains(OWN_START) }
}
