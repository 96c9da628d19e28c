//! Executables, libraries and source files, each read once.

use crate::builds::{Change, Sources, Stamp, since_build, since_start};
use culprit_diagnose::{Code, CodeSource, Environment};
use culprit_images::fatbin::{self, Entry};
use culprit_images::host::{CallOrdinal, HostFrame, HostObject};
use culprit_journal::event::Object;
use culprit_report::{Finding, words};
use std::cell::{Cell, OnceCell, RefCell};
use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::Metadata;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::SystemTime;

/// Set for a culprit that must not read the source files that a kernel names.
pub const NO_SOURCES_VARIABLE: &str = "CULPRIT_NO_SOURCE_FILES";
const LARGEST_SOURCE: u64 = 16 << 20;
const MOST_CHANGES_NOTED: usize = 3;

pub struct Files {
    binaries: RefCell<HashMap<Vec<u8>, Option<Rc<Binary>>>>,
    /// The files that modules were loaded from.
    modules: RefCell<HashMap<String, Module>>,
    sources: RefCell<HashMap<String, Option<Rc<Source>>>>,
    changed: RefCell<BTreeMap<String, Change>>,
    installed: RefCell<HashMap<PathBuf, bool>>,
    /// When the process began to use CUDA.
    connected: SystemTime,
}

/// An executable or a library.
struct Binary {
    file: HostObject,
    built: SystemTime,
    /// Those that its debug information has named so far.
    host_sources: RefCell<HashSet<String>>,
    device_sources: OnceCell<Sources>,
}

/// Its sources and when it was built, read when a finding first needs them.
type Module = OnceCell<Option<(Sources, SystemTime)>>;

struct Source {
    text: Rc<str>,
    metadata: Metadata,
    /// How much was known of the binaries when it was last found to be current.
    checked_with: Cell<Option<usize>>,
}

impl Default for Files {
    fn default() -> Self {
        let (binaries, modules, sources, changed, installed) = Default::default();
        Self { binaries, modules, sources, changed, installed, connected: SystemTime::now() }
    }
}

impl Binary {
    fn open(path: &str) -> Option<Self> {
        let (file, built) = (HostObject::open(path).ok()?, std::fs::metadata(path).ok()?.modified().ok()?);
        Some(Self { file, built, host_sources: RefCell::default(), device_sources: OnceCell::new() })
    }

    /// An item for each time that the file went into this binary.
    fn stamps_of(&self, path: &str) -> Vec<Option<Stamp>> {
        let of_device = self.device_sources.get_or_init(|| Sources::of_object(self.file.bytes()));
        let stamps: Vec<_> = of_device.stamps_of(path).collect();
        if stamps.is_empty() && self.host_sources.borrow().contains(path) { vec![None] } else { stamps }
    }
}

impl Files {
    fn binary(&self, object: &Object) -> Option<Rc<Binary>> {
        let open = || Binary::open(&String::from_utf8_lossy(&object.path)).map(Rc::new);
        self.binaries.borrow_mut().entry(object.path.clone()).or_insert_with(open).clone()
    }

    pub fn note_module(&self, path: &str) {
        self.modules.borrow_mut().entry(path.into()).or_default();
    }

    fn is_current(&self, path: &str, source: &Source) -> bool {
        let (binaries, modules) = (self.binaries.borrow(), self.modules.borrow());
        let of_binaries = binaries.values().flatten().map(|binary| 1 + binary.host_sources.borrow().len());
        let known = modules.len() + of_binaries.sum::<usize>();
        if source.checked_with.replace(Some(known)) != Some(known) {
            let mut verdicts = Vec::new();
            // No binary is made from Python, and looking would unpack a framework's kernels.
            let is_compiled = !path.ends_with(".py");
            for binary in binaries.values().flatten().filter(|_| is_compiled) {
                let judge = |stamp| since_build(&source.metadata, binary.built, stamp);
                verdicts.extend(binary.stamps_of(path).into_iter().map(judge));
            }
            if verdicts.is_empty() {
                verdicts.push(since_start(path.as_ref(), &source.metadata, self.connected));
            }
            // The program may have built a module again since it loaded it, so one that is up to date clears nothing.
            for (file, module) in modules.iter().filter(|_| is_compiled) {
                let Some((sources, built)) = module.get_or_init(|| Sources::of_module(file)) else { continue };
                verdicts.extend(sources.stamps_of(path).map(|stamp| since_build(&source.metadata, *built, stamp)));
            }
            match verdicts.into_iter().flatten().next() {
                Some(change) => self.changed.borrow_mut().insert(path.into(), change),
                None => self.changed.borrow_mut().remove(path),
            };
        }
        !self.changed.borrow().contains_key(path)
    }

    /// Says why a finding lacks its lines' text and its buffers' names.
    pub fn note_changed_sources(&self, finding: &mut Finding) {
        for (path, change) in self.changed.borrow().iter().take(MOST_CHANGES_NOTED) {
            let (what, remedy) = match change {
                Change::OtherSize => ("has changed since the program was built", "build it again"),
                Change::NewerThanBuild => ("is newer than the program", "build it again"),
                Change::DuringRun => ("has changed since the program started", "run it again"),
            };
            let name = words::file_name(path);
            let note = format!("{name} {what}, so no line or buffer name is taken from it: {remedy} to see them");
            finding.details.notes.push_once(note);
        }
    }
}

pub fn describe<'a>(entries: impl IntoIterator<Item = Entry<'a>>) -> Vec<Code> {
    let describe =
        |entry: Entry| Code { kind: entry.kind, architecture: entry.architecture, ptx_version: entry.ptx_version };
    entries.into_iter().map(describe).collect()
}

impl Environment for Files {
    fn frames(&self, object: &Object, return_address: u64) -> Vec<HostFrame> {
        let call = return_address.wrapping_sub(object.bias).wrapping_sub(1);
        let Some(binary) = self.binary(object) else { return Vec::new() };
        let frames = binary.file.frames(call);
        binary.host_sources.borrow_mut().extend(frames.iter().filter_map(|frame| frame.file.clone()));
        frames
    }

    fn tail_calls(&self, object: &Object, return_address: u64, callee: &str) -> Vec<u64> {
        let found = self.binary(object).map(|it| it.file.tail_calls(return_address.wrapping_sub(object.bias), callee));
        found.into_iter().flatten().map(|address| address.wrapping_add(object.bias)).collect()
    }

    fn variable_at(&self, object: &Object, address: u64) -> Option<String> {
        self.binary(object)?.file.variable_at(address.wrapping_sub(object.bias))
    }

    fn call_ordinal(&self, object: &Object, return_address: u64) -> Option<CallOrdinal> {
        self.binary(object)?.file.call_ordinal(return_address.wrapping_sub(object.bias))
    }

    /// The path comes from the program or from a stranger's dump, so it may name a device or a pipe. A file that has
    /// changed since the code was made from it is not given.
    fn source(&self, path: &str) -> Option<Rc<str>> {
        let read = || {
            std::env::var_os(NO_SOURCES_VARIABLE).is_none().then_some(())?;
            let metadata = std::fs::metadata(path).ok();
            metadata.filter(|file| file.is_file() && (1..=LARGEST_SOURCE).contains(&file.len()))?;
            let text = String::from_utf8_lossy(&std::fs::read(path).ok()?).into();
            // Taken afterwards, so that it shows an edit that came in between.
            Some(Rc::new(Source { text, metadata: std::fs::metadata(path).ok()?, checked_with: Cell::new(None) }))
        };
        let source = self.sources.borrow_mut().entry(path.to_owned()).or_insert_with(read).clone()?;
        self.is_current(path, &source).then(|| source.text.clone())
    }

    /// An installer leaves a `.dist-info` beside a package. An editable install leaves none beside the user's source.
    fn package<'f>(&self, file: &'f str) -> Option<&'f str> {
        let top = Path::new(file).ancestors().skip(1).filter(|it| it.join("__init__.py").is_file()).last()?;
        let name = top.file_name()?.to_str()?;
        let look = || {
            let start = name.to_lowercase();
            let is_record = |it: &str| it.to_lowercase().starts_with(&start) && it.ends_with(".dist-info");
            let beside = top.parent().and_then(|folder| folder.read_dir().ok());
            beside.into_iter().flatten().flatten().any(|entry| is_record(&entry.file_name().to_string_lossy()))
        };
        self.installed.borrow_mut().entry(top.to_owned()).or_insert_with(look).then_some(name)
    }

    fn code(&self, source: CodeSource) -> Vec<Code> {
        let code = || match source {
            CodeSource::File(path) => Some(describe(fatbin::entries(&std::fs::read(path).ok()?).ok()?)),
            CodeSource::Object(object) => {
                Some(describe(fatbin::in_host_file(self.binary(object)?.file.bytes()).ok()?.into_iter().flatten()))
            }
            CodeSource::Memory(_) => None,
        };
        code().unwrap_or_default()
    }
}
