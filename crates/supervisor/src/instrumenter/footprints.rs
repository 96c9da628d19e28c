//! Keeps the PTX of a process's kernels, to work out what a launch touches when two streams share a buffer.

use super::forms::Module;

use culprit_cuda_abi::types::Handle;
use culprit_instrument::{KernelSlice, Program};
use culprit_journal::event::Launch;
use culprit_journal::host_checks::NamedVariable;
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

/// A module, a kernel, and where its variables are.
type SliceKey = (u128, String, Vec<NamedVariable>);

#[derive(Default)]
pub struct Footprints {
    pub modules: SharedModules,
    slices: RefCell<HashMap<SliceKey, Option<KernelSlice>>>,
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
    /// For another thread.
    pub fn sharing(modules: SharedModules) -> Self {
        Self { modules, slices: RefCell::default() }
    }

    /// For a kernel that has faulted.
    pub fn keep_texts(&self, kernel: &str, texts: Vec<String>) {
        let (mut modules, module) = (self.modules.0.lock(), super::cache::hash(&texts));
        modules.kernels.insert(kernel.to_owned(), Some(module));
        modules.texts.insert(module, Some(texts));
    }

    pub fn of(
        &self,
        kernel: &str,
        launch: &Launch,
        variables: &[NamedVariable],
        aim: Option<Aim>,
    ) -> Option<Footprint> {
        let mut slices = self.slices.borrow_mut();
        let modules = self.modules.0.lock();
        let (module, texts) = modules.of(kernel, launch)?;
        let key = (module, kernel.to_owned(), variables.to_vec());
        let unread = (!slices.contains_key(&key)).then(|| texts.clone());
        drop(modules);
        let place = |name: &str| Some(variables.iter().find(|variable| variable.symbol == name)?.address);
        // A kernel that trips this up is judged like one with no PTX.
        let analyse = || {
            let read = || Program::parse(unread?).and_then(|program| program.slice(kernel, place)).ok();
            Some(slices.entry(key).or_insert_with(read).as_ref()?.footprint(launch, aim))
        };
        catch_unwind(AssertUnwindSafe(analyse)).ok()?
    }

    /// Whether the kernel, or a function of its module, has an instruction by which it could talk to the host as it runs.
    pub fn may_signal(&self, kernel: &str, launch: &Launch) -> bool {
        let modules = self.modules.0.lock();
        modules.of(kernel, launch).is_some_and(|(_, texts)| texts.iter().any(|text| may_signal(text, kernel)))
    }
}

impl Modules {
    fn of(&self, kernel: &str, launch: &Launch) -> Option<(u128, &Vec<String>)> {
        let by_handle = || self.handles.get(&(launch.kernel, kernel.into())).copied();
        let module = (*self.kernels.get(kernel)?).or_else(by_handle)?;
        Some((module, self.texts.get(&module)?.as_ref()?))
    }
}

fn may_signal(text: &str, kernel: &str) -> bool {
    let mut is_reachable = false;
    text.split(|letter: char| letter.is_whitespace() || "(;{".contains(letter))
        .scan("", |last, word| {
            match std::mem::replace(last, word) {
                ".entry" => is_reachable = word == kernel,
                ".func" => is_reachable = true,
                _ => {}
            }
            let has = |modifiers: [&str; 2]| word.split('.').skip(1).any(|it| modifiers.contains(&it));
            Some(is_reachable && has(["volatile", "sys"]) && !has(["shared", "local"]))
        })
        .any(|signals| signals)
}
