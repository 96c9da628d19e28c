//! Keeps the PTX of a process's kernels, to work out what a launch touches when two streams share a buffer.

use super::forms::Module;

use culprit_cuda_abi::types::Handle;
use culprit_instrument::{KernelSlice, Program};
use culprit_journal::event::Launch;

use culprit_os::sync::Mutex;
use culprit_stream_order::{Aim, Footprint};
use std::cell::RefCell;
use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

/// The kernels of modules that do not fit count as having no PTX.
const MOST_BYTES: usize = 256 << 20;

/// What the instrumenter's thread shares with the monitor's.
#[derive(Clone, Default)]
pub struct SharedModules(Arc<Mutex<Modules>>);

#[derive(Default)]
struct Modules {
    /// By hash.
    texts: HashMap<u128, Option<Vec<String>>>,
    bytes: usize,
    /// Each kernel's module, unless several have one of that name.
    kernels: HashMap<String, Option<u128>>,
    /// Triton gives all of a kernel's variants one name. A graph has other handles, so there only the name can tell.
    handles: HashMap<(Handle, String), u128>,
}

#[derive(Default)]
pub struct Footprints {
    pub modules: SharedModules,
    slices: RefCell<HashMap<(u128, String), Option<KernelSlice>>>,
}

impl SharedModules {
    pub(super) fn keep(&self, whole: &Module, kernel: &str, handle: Handle) {
        // A module that is lifted has a text for each kernel.
        let module = if whole.is_lifted() { super::cache::hash(&(whole.hash, kernel)) } else { whole.hash };
        let is_new = !self.0.lock().texts.contains_key(&module);
        let own = is_new.then(|| whole.texts(kernel).ok()).flatten();
        let Modules { texts, bytes, kernels, handles } = &mut *self.0.lock();
        handles.insert((handle, kernel.to_owned()), module);
        // A second module with a kernel of this name leaves it with none.
        kernels.entry(kernel.to_owned()).or_insert(Some(module)).take_if(|known| *known != module);
        texts.entry(module).or_insert_with(|| {
            let texts = own.filter(|_| *bytes < MOST_BYTES)?;
            *bytes += texts.iter().map(String::len).sum::<usize>();
            Some(texts)
        });
    }
}

impl Footprints {
    /// For a kernel that has faulted.
    pub fn keep_texts(&self, kernel: &str, texts: Vec<String>) {
        let (mut modules, module) = (self.modules.0.lock(), super::cache::hash(&texts));
        modules.kernels.insert(kernel.to_owned(), Some(module));
        modules.texts.insert(module, Some(texts));
    }

    pub fn of(&self, kernel: &str, launch: &Launch, aim: Option<Aim>) -> Option<Footprint> {
        let mut slices = self.slices.borrow_mut();
        let modules = self.modules.0.lock();
        let module = (*modules.kernels.get(kernel)?)
            .or_else(|| modules.handles.get(&(launch.kernel, kernel.into())).copied())?;
        let (texts, key) = (modules.texts.get(&module)?.as_ref()?, (module, kernel.to_owned()));
        let unread = (!slices.contains_key(&key)).then(|| texts.clone());
        drop(modules);
        // A kernel that trips this up is judged like one with no PTX.
        let analyse = || {
            let read = || Program::parse(unread?).and_then(|program| program.slice(kernel, |_| None)).ok();
            Some(slices.entry(key).or_insert_with(read).as_ref()?.footprint(launch, aim))
        };
        catch_unwind(AssertUnwindSafe(analyse)).ok()?
    }
}
