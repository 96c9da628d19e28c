//! Executables, libraries and source files, each read once.

use culprit_diagnose::{Code, CodeSource, Scene};
use culprit_images::fatbin::{self, Entry};
use culprit_images::host::{CallOrdinal, HostFrame, HostObject};
use culprit_journal::event::Object;
use std::cell::RefCell;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;

const LARGEST_SOURCE: u64 = 16 << 20;

#[derive(Default)]
pub struct Files {
    pub rehearsals: crate::workshop::Rehearsals,
    objects: RefCell<HashMap<Vec<u8>, Option<Rc<HostObject>>>>,
    sources: RefCell<HashMap<String, Option<Rc<str>>>>,
    installed: RefCell<HashMap<PathBuf, bool>>,
}

impl Files {
    fn object(&self, object: &Object) -> Option<Rc<HostObject>> {
        let open = || HostObject::open(&*String::from_utf8_lossy(&object.path)).ok().map(Rc::new);
        self.objects.borrow_mut().entry(object.path.clone()).or_insert_with(open).clone()
    }
}

pub fn describe<'a>(entries: impl IntoIterator<Item = Entry<'a>>) -> Vec<Code> {
    let describe =
        |entry: Entry| Code { kind: entry.kind, architecture: entry.architecture, ptx_version: entry.ptx_version };
    entries.into_iter().map(describe).collect()
}

impl Scene for Files {
    fn frames(&self, object: &Object, return_address: u64) -> Vec<HostFrame> {
        let call = return_address.wrapping_sub(object.bias).wrapping_sub(1);
        self.object(object).map(|file| file.frames(call)).unwrap_or_default()
    }

    fn tail_calls(&self, object: &Object, return_address: u64, callee: &str) -> Vec<u64> {
        let found = self.object(object).map(|file| file.tail_calls(return_address.wrapping_sub(object.bias), callee));
        found.into_iter().flatten().map(|address| address.wrapping_add(object.bias)).collect()
    }

    fn variable_at(&self, object: &Object, address: u64) -> Option<String> {
        self.object(object)?.variable_at(address.wrapping_sub(object.bias))
    }

    fn call_ordinal(&self, object: &Object, return_address: u64) -> Option<CallOrdinal> {
        self.object(object)?.call_ordinal(return_address.wrapping_sub(object.bias))
    }

    /// The path comes from the program or from a stranger's dump, so it may name a device or a pipe.
    fn source(&self, path: &str) -> Option<Rc<str>> {
        let read = || {
            std::env::var_os(crate::replay::NO_SOURCES_VARIABLE).is_none().then_some(())?;
            std::fs::metadata(path).ok().filter(|file| file.is_file() && (1..=LARGEST_SOURCE).contains(&file.len()))?;
            Some(String::from_utf8_lossy(&std::fs::read(path).ok()?).into())
        };
        self.sources.borrow_mut().entry(path.to_owned()).or_insert_with(read).clone()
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
                Some(describe(fatbin::in_host_file(self.object(object)?.bytes()).ok()?.into_iter().flatten()))
            }
            CodeSource::Memory(_) => None,
        };
        code().unwrap_or_default()
    }
}
