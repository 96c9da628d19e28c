//! Whether a source file is still the one that the running code was made from. A line of any other is the wrong line.

use culprit_images::fatbin::{self, Entry, Kind};
use culprit_os::files::changed_at;
use object::{Object, ObjectSection};
use std::fs::Metadata;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::{SystemTime, UNIX_EPOCH};

/// A framework's kernels would take seconds to unpack, and their sources are seldom at hand.
const LARGEST_OBJECT: usize = 256 << 20;
const MOST_UNPACKED: usize = 64 << 20;

static RUN_STARTED: LazyLock<SystemTime> = LazyLock::new(SystemTime::now);

pub fn note_start_of_run() {
    LazyLock::force(&RUN_STARTED);
}

#[derive(Clone, Copy, PartialEq)]
pub enum Change {
    OtherSize,
    NewerThanBuild,
    DuringRun,
}

/// What the compiler saw of a source file.
#[derive(Clone, Copy)]
pub struct Stamp {
    /// In seconds since 1970.
    modified: u64,
    bytes: u64,
}

pub fn since_build(source: &Metadata, built: SystemTime, stamp: Option<Stamp>) -> Option<Change> {
    let seconds = |time: SystemTime| time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
    match stamp {
        Some(stamp) if stamp.bytes != source.len() => Some(Change::OtherSize),
        // Reproducible builds and some archives give an object a date from before its sources.
        Some(stamp) if seconds(built) < stamp.modified => {
            (stamp.modified != seconds(source.modified().unwrap_or(UNIX_EPOCH))).then_some(Change::NewerThanBuild)
        }
        _ => (changed_at(source) > built).then_some(Change::NewerThanBuild),
    }
}

/// For a source that is read as the program runs. A job may write its own scripts before it starts the process that
/// uses them, so only a file on the command line counts from the start of the run. The others count from `connected`.
pub fn since_start(path: &Path, source: &Metadata, connected: SystemTime) -> Option<Change> {
    let is_argument = || std::env::args_os().any(|word| is_same_file(word.as_ref(), path));
    let changed = changed_at(source);
    let is_edited = changed > *RUN_STARTED && (is_argument() || (changed > connected && !is_generated(path)));
    is_edited.then_some(Change::DuringRun)
}

/// Frameworks write a kernel's source just before they compile it: to a cache, a new folder or the temporary one.
fn is_generated(path: &Path) -> bool {
    let Some(folder) = path.parent() else { return false };
    let is_cache = |name: &str| name.starts_with('.') || name.contains("cache") || name.starts_with("torchinductor");
    folder == std::env::temp_dir()
        || folder.iter().any(|name| name != ".." && is_cache(&name.to_string_lossy()))
        || folder.metadata().and_then(|it| it.created()).is_ok_and(|created| created > *RUN_STARTED)
}

fn is_same_file(one: &Path, other: &Path) -> bool {
    one == other
        || (one.file_name() == other.file_name()
            && one.canonicalize().is_ok_and(|one| other.canonicalize().is_ok_and(|other| one == other)))
}

/// The sources of some kernels.
pub struct Sources(Vec<(PathBuf, Option<Stamp>)>);

impl Sources {
    pub fn of_object(object: &[u8]) -> Self {
        let fatbins = (object.len() <= LARGEST_OBJECT).then(|| fatbin::in_host_file(object).ok()).flatten();
        named_in_fatbins(fatbins.unwrap_or_default())
    }

    /// From a PTX, cubin or fatbin file, with the time when that was built.
    pub fn of_module(path: &str) -> Option<(Self, SystemTime)> {
        let file = std::fs::metadata(path).ok().filter(|it| it.is_file() && it.len() <= LARGEST_OBJECT as u64)?;
        let image = std::fs::read(path).ok()?;
        Some((named_in_fatbins(vec![fatbin::entries(&image).ok()?]), file.modified().ok()?))
    }

    /// An item for each time that the file went into the kernels.
    pub fn stamps_of(&self, path: &str) -> impl Iterator<Item = Option<Stamp>> {
        self.0.iter().filter(move |(named, _)| is_same_file(named, path.as_ref())).map(|(_, stamp)| *stamp)
    }
}

fn named_in_fatbins(fatbins: Vec<Vec<Entry>>) -> Sources {
    let (mut sources, mut unpacked) = (Vec::new(), 0);
    for entries in fatbins {
        // They are all made from the same files, and only machine code has stamps.
        let entry: Option<&Entry> = entries.iter().min_by_key(|entry| entry.kind == Kind::Ptx);
        let Some((kind, Ok(contents))) = entry.map(|entry| (entry.kind, entry.contents())) else { continue };
        match kind {
            Kind::Ptx => sources.extend(named_in_ptx(&String::from_utf8_lossy(&contents)).map(|path| (path, None))),
            _ => sources.extend(named_in_cubin(&contents).unwrap_or_default()),
        }
        unpacked += contents.len();
        if unpacked > MOST_UNPACKED {
            break;
        }
    }
    Sources(sources)
}

fn named_in_ptx(text: &str) -> impl Iterator<Item = PathBuf> {
    text.lines().filter_map(|line| Some(line.trim_start().strip_prefix(".file")?.split('"').nth(1)?.into()))
}

fn named_in_cubin(cubin: &[u8]) -> Option<Vec<(PathBuf, Option<Stamp>)>> {
    let section = object::File::parse(cubin).ok()?.section_by_name(".debug_line")?.data().ok()?;
    let lines = gimli::DebugLine::new(section, gimli::LittleEndian);
    let (mut sources, mut offset) = (Vec::new(), 0);
    while let Ok(program) = lines.program(gimli::DebugLineOffset(offset), 8, None, None) {
        let header = program.header();
        let text = |value| match value {
            Some(gimli::AttributeValue::String(text)) => PathBuf::from(&*gimli::EndianSlice::to_string_lossy(&text)),
            _ => PathBuf::new(),
        };
        sources.extend(header.file_names().iter().map(|file| {
            let stamp = Stamp { modified: file.timestamp(), bytes: file.size() };
            (text(file.directory(header)).join(text(Some(file.path_name()))), (stamp.bytes > 0).then_some(stamp))
        }));
        offset += usize::from(header.format().initial_length_size()) + header.unit_length();
    }
    Some(sources)
}
