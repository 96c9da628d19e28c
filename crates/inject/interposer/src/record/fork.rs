//! A child that was forked after its parent had started CUDA. The driver refuses every call there.

use super::stacks::python::PythonStack;
use crate::process::Process;
use culprit_cuda_abi::Code;
use culprit_journal::event::{Event, HostThread};
use std::sync::OnceLock;

/// The process that started CUDA, and the stack on which it did. A forked child inherits this, with the driver's state.
static STARTED: OnceLock<HostThread> = OnceLock::new();

pub fn note_start(process: &Process) {
    let (id, python) = (std::process::id(), PythonStack::current().map(PythonStack::describe_all).unwrap_or_default());
    process.recorder.unwinder.capture(|stack| {
        let frames = stack.frames().to_vec();
        let _ = STARTED.set(HostThread { id, name: String::new(), call: None, frames, python });
    });
}

/// Whether a call failed because this is such a child. If so, the journal is told.
pub fn explains(process: &Process, code: Code) -> bool {
    let parent = STARTED.get().filter(|parent| code == Code::NOT_INITIALIZED && parent.id != std::process::id());
    parent.inspect(|parent| process.recorder.note(None, Event::Forked((*parent).clone()))).is_some()
}
