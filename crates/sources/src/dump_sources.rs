//! The source files that a core dump names. It may be a stranger's, so it cannot have just any file quoted.

use super::Files;
use culprit_diagnose::Environment;
use culprit_report::{CaseFiles, Excerpt};
use std::path::Path;
use std::rc::Rc;

const EXTENSIONS: &str = "cu cuh c cc cpp cxx h hh hpp hxx inl inc ipp tpp ptx py rs jl cuf f f90";
const MOST_LINES: usize = 1 << 18;

pub enum DumpSources {
    /// This machine's files of code.
    Files(Box<Files>),
    /// The lines that the dump's own case holds.
    Excerpts(Vec<Excerpt>),
}

impl DumpSources {
    pub fn on_this_machine() -> Self {
        Self::Files(Box::default())
    }

    pub fn in_case(folder: &Path) -> Self {
        let excerpts = |files: CaseFiles| {
            let recordings = files.recording_names().into_iter().flat_map(|name| files.recording(&name));
            recordings.flat_map(|recording| recording.excerpts).collect()
        };
        Self::Excerpts(CaseFiles::new(folder).map(excerpts).unwrap_or_default())
    }
}

impl Environment for DumpSources {
    fn source(&self, path: &str) -> Option<Rc<str>> {
        match self {
            Self::Files(files) => {
                // A link may have any name.
                let path = Path::new(path).canonicalize().ok()?;
                let extension = path.extension()?.to_str()?.to_lowercase();
                EXTENSIONS.split(' ').any(|known| known == extension).then(|| files.source(path.to_str()?))?
            }
            Self::Excerpts(excerpts) => {
                let mut lines = Vec::new();
                for excerpt in excerpts.iter().filter(|excerpt| excerpt.file == path) {
                    for (at, line) in (excerpt.first_line.saturating_sub(1) as usize..MOST_LINES).zip(&excerpt.lines) {
                        lines.resize(lines.len().max(at + 1), "");
                        lines[at] = line;
                    }
                }
                (!lines.is_empty()).then(|| lines.join("\n").into())
            }
        }
    }
}
