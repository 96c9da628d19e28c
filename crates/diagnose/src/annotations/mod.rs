//! What the program says of itself through `culprit.h` and `gpu_culprit`: Python stacks, arrays, an allocator's blocks,
//! the origin of generated kernels, and findings of its own.

mod cuts;
mod findings;
mod labels;
mod message;
mod python;
mod view;

use crate::process_state::{Origin, Stack};
use crate::{Incident, ProcessState};
use culprit_journal::annotation::{Annotation, PythonFrame};
use culprit_journal::event::StackId;
use culprit_report::{Finding, Kind, Stored, Unchecked, Unsaved};
pub(crate) use cuts::cut_view;
pub use findings::ProgramFinding;
pub use labels::Labelled;
use labels::Labels;
pub use message::Message;
use python::Delegation;
pub use python::is_interpreter;
use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::rc::Rc;
pub use view::{Lane, Layout, View};

const MOST_SOURCE_BYTES: usize = 64 << 20;
const MOST_GAPS: usize = 100;
const MOST_KERNELS: usize = 32_768;

/// The part of a process state that only the program's own word supports.
#[derive(Default)]
pub struct Annotations {
    frames: HashMap<u64, Rc<PythonFrame>>,
    pub(crate) labels: Labels,
    sources: HashMap<String, Rc<str>>,
    source_bytes: usize,
    /// What to call those that have made-up paths.
    titles: HashMap<String, String>,
    /// Arrays that the last array scan found and cannot describe.
    unsaved: Vec<Unsaved>,
    /// What failed asserts mean, by a part of their text.
    meanings: Vec<(String, Finding)>,
    program_findings: Vec<ProgramFinding>,
    failures: Vec<ProgramFinding>,
    gaps: Vec<Unchecked>,
    /// By a kernel's mangled name and its number of parameters. Absent where two such kernels disagree.
    pub(crate) parameters: HashMap<(String, usize), Option<Vec<String>>>,
    /// The files of the allocators that report running out of memory by themselves.
    pub(crate) self_reporting: Vec<String>,
    /// The latest bytes on which a framework races by design.
    pub(crate) racy: Range<u64>,
    wants_save: bool,
    pub(crate) delegation: Delegation,
    pub(crate) scopes: crate::frameworks::torch::scopes::Scopes,
    pub(crate) operations: crate::frameworks::compiled::Operations,
    /// The names of the tensors that the last array scan found with no memory.
    pub(crate) without_storage: Vec<String>,
    pub(crate) copies_ahead: crate::frameworks::torch::CopiesAhead,
}

impl Annotations {
    pub(crate) fn source(&self, path: &str) -> Option<Rc<str>> {
        self.sources.get(path).cloned()
    }

    fn title<'a>(&'a self, path: &'a str) -> &'a str {
        self.titles.get(path).map_or(path, String::as_str)
    }

    fn gap(&mut self, gap: Unchecked) {
        if self.gaps.len() < MOST_GAPS && !self.gaps.contains(&gap) {
            self.gaps.push(gap);
        }
    }
}

impl ProcessState {
    /// The program's own findings since the last call.
    pub fn take_program_findings(&mut self) -> Vec<ProgramFinding> {
        std::mem::take(&mut self.annotations.program_findings)
    }

    /// The failed checks that a framework has reported since the last call.
    pub fn take_failures(&mut self) -> Vec<ProgramFinding> {
        std::mem::take(&mut self.annotations.failures)
    }

    /// Whether the process has asked, since the last call, to wait until those have been dealt with.
    pub fn take_save(&mut self) -> bool {
        std::mem::take(&mut self.annotations.wants_save)
    }

    /// The latest launch of each task of the kernel that its framework calls `name`.
    fn latest_launches_of(&self, name: &str) -> Incident {
        const LOOKED_AT: usize = 256;
        let mut seen = std::collections::HashSet::new();
        let mut is_new = |node: &crate::process_state::Node| {
            node.kernel.labelled.as_ref().is_some_and(|it| it.label.kernel == name)
                && seen.insert(node.kernel.name.clone())
        };
        let latest = self.work.queued().rev().take(LOOKED_AT).filter(|work| work.nodes().iter().any(&mut is_new));
        Incident::about(latest.map(|work| work.origin.position).collect())
    }

    /// What the program says was not checked, and what it said that made no sense.
    pub fn annotated_gaps(&self) -> &[Unchecked] {
        &self.annotations.gaps
    }

    pub fn annotated_unsaved(&self) -> &[Unsaved] {
        &self.annotations.unsaved
    }

    pub(crate) fn apply_annotation(&mut self, annotation: Annotation, origin: Origin) {
        let annotations = &mut self.annotations;
        match annotation {
            Annotation::PythonStack { id, keys, new, afresh } => {
                if afresh {
                    annotations.frames.clear();
                }
                annotations.frames.extend(new.into_iter().map(|(key, frame)| (key, Rc::new(frame))));
                let stack = self.stacks.0[id.slot()].as_mut().and_then(Rc::get_mut).filter(|stack| stack.id == id);
                // With a frame missing, its caller's line would be taken for the user's last.
                let frames: Option<_> = keys.iter().map(|key| annotations.frames.get(key).cloned()).collect();
                if let Some((stack, frames)) = stack.zip(frames) {
                    stack.python = frames;
                }
            }
            Annotation::Array { name, address, dtype, shape, strides } => {
                // A negative extent becomes one that no memory holds.
                let shape: Vec<u64> = shape.into_iter().map(|extent| extent as u64).collect();
                let lane =
                    Lane::new(address, &shape, strides.as_deref(), Stored::named(&dtype).map_or(1, Stored::bytes));
                let array = Message::Array { name, dtype, shape, lanes: vec![lane], found: false, is_weights: false };
                self.apply_message(array, origin);
            }
            Annotation::BlockAllocated { address, bytes } => {
                self.has_new_arrays = true;
                if !self.buffers.hand_out(address, bytes, origin) {
                    let why = "they are not inside memory that the program has from CUDA";
                    annotations.gap(Unchecked::new("some of an allocator's blocks", why));
                }
            }
            Annotation::BlockFreed { address } => self.buffers.take_back(address, &origin),
            Annotation::Launches(label) => annotations.labels.set(origin.thread, label),
            Annotation::Tasks(names) => annotations.labels.learn_tasks(&names),
            Annotation::NotChecked { what, why } => annotations.gap(Unchecked::new(what, why)),
            Annotation::Finding { kind, is_error, message, help } => {
                let kind = if kind.is_empty() { Kind::ApiError } else { kind.into() };
                let mut finding = Finding::new(kind, message).note("the program itself reported this");
                finding.help.extend((!help.is_empty()).then_some(help));
                let finding = if is_error { finding } else { finding.warning() };
                annotations.program_findings.push(ProgramFinding { finding, origin });
            }
            Annotation::Delegating(on) => {
                annotations.delegation.set(origin.thread, origin.stack.filter(|_| on));
                if annotations.delegation.is_idle() {
                    annotations.scopes.end_backward_pass();
                }
            }
            Annotation::Scope(scope) => annotations.scopes.enter(origin.thread, scope),
            Annotation::CopiedAhead(copies) => annotations.copies_ahead.add(&origin, copies),
            Annotation::Local(local) => self.buffers.name_after_local(local),
            Annotation::Save => annotations.wants_save = true,
            Annotation::Json(json) => match serde_json::from_str(&json) {
                Ok(message) => self.apply_message(message, origin),
                Err(error) => {
                    annotations
                        .gap(Unchecked::new("a message from gpu_culprit", format!("it makes no sense: {error}")));
                }
            },
        }
    }

    fn apply_message(&mut self, message: Message, origin: Origin) {
        let annotations = &mut self.annotations;
        match message {
            Message::NewArrays {} => self.has_new_arrays = true,
            Message::ArrayScan {} => {
                self.has_new_arrays = false;
                self.buffers.forget_found();
                annotations.unsaved.clear();
                annotations.meanings.clear();
                annotations.without_storage.clear();
            }
            Message::Array { name, dtype, shape, lanes, found, is_weights } => {
                let named = View::new(name.clone(), &dtype, shape, lanes, found).and_then(|view| match view.elements {
                    0 => Ok(()),
                    _ => self.buffers.name(View { is_weights, ..view }).map_err(str::to_owned),
                });
                match named {
                    Ok(()) => {}
                    Err(why) if found => annotations.unsaved.push(Unsaved { name, bytes: 0, why }),
                    Err(why) => annotations.gap(Unchecked::new(format!("the array `{name}`"), why)),
                }
            }
            Message::Block { address, bytes, frames } => {
                let stack = (!frames.is_empty()).then(|| Rc::new(python_stack(frames)));
                self.buffers.find_block(address, bytes, Origin { stack, ..origin });
            }
            Message::Segment(address) => self.buffers.mark_segment(address),
            Message::BlockName { address, name } => self.buffers.name_block(address, name),
            Message::Internal { address, name } => self.buffers.mark_internal(address, name),
            Message::Racy { address, bytes } => annotations.racy = address..address.saturating_add(bytes),
            Message::Unsaved(array) => annotations.unsaved.push(array),
            Message::Source { path, text, title } => {
                annotations.source_bytes += text.len();
                if annotations.source_bytes > MOST_SOURCE_BYTES {
                    (annotations.sources, annotations.source_bytes) = (HashMap::new(), text.len());
                    annotations.titles.clear();
                }
                let text: Rc<str> = text.into();
                if let Some(title) = title {
                    annotations.sources.insert(title.clone(), text.clone());
                    annotations.titles.insert(path.clone(), title);
                }
                annotations.sources.insert(path, text);
            }
            Message::Parameters { kernel, names } if annotations.parameters.len() < MOST_KERNELS => {
                let known = annotations.parameters.entry((kernel, names.len())).or_insert_with(|| Some(names.clone()));
                known.take_if(|known| *known != names);
            }
            Message::Parameters { .. } => {}
            Message::ReportsOutOfMemory { library } => annotations.self_reporting.push(library),
            Message::Modules(modules) => annotations.scopes.name_modules(modules),
            Message::WithoutStorage(name) => annotations.without_storage.push(name),
            Message::Operations { key, operations } => annotations.operations.add(key, operations),
            Message::Unchecked(gap) => annotations.gap(gap),
            Message::Finding(finding) => {
                annotations.program_findings.push(ProgramFinding { finding: *finding, origin })
            }
            Message::Failure(finding) => annotations.failures.push(ProgramFinding { finding: *finding, origin }),
            Message::Meaning { assertion, finding } => annotations.meanings.push((assertion, *finding)),
        }
    }
}

/// A stack that a framework recorded.
fn python_stack(frames: Vec<PythonFrame>) -> Stack {
    let mut hasher = DefaultHasher::new();
    frames.iter().for_each(|frame| (&frame.file, frame.line).hash(&mut hasher));
    let python = frames.into_iter().map(Rc::new).collect();
    Stack { id: StackId(hasher.finish() | 1), frames: Vec::new(), objects: Rc::default(), python }
}
